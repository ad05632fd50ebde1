//! Gives the log what has changed, in one record a turn as a rule, and acts on the log's answers.

use std::time::Duration;

use super::super::events::{Effect, PopAppend};
use super::super::pop_request::Handoff;
use super::journal::{Appended, DeadLetter, Then, Waiter};
use super::owner::Owner;
use crate::broker::api::{Answer, Caller, CreateRequest, Error, Popped};
use crate::broker::features::retry;
use crate::message::record::Host;
use crate::message::{QueueKey, QueueOffset, names};
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::Batch;
use crate::store::pop::{self, PopChange};

/// A delivery that nobody waits for is logged within this time. Most share a record with their ack.
const WRITE_WITHIN: Duration = Duration::from_millis(10);
/// What the log has refused is tried again after this time.
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A message whose group's topic of dead letters is being created is tried again after this time.
const AWAIT_TOPIC: Duration = Duration::from_millis(50);

/// What a shard needs in order to write dead letters.
pub struct DeadLetterSite<'a> {
    pub catalog: &'a Catalog,
    pub store_host: &'a Host,
    /// The shard may add messages to its batch.
    pub has_credit: bool,
}

impl<C> Owner<'_, C> {
    pub fn write_if_due(&mut self) {
        let (journal, now) = (&mut self.state.journal, self.now.instant);
        let due = self
            .state
            .table
            .has_unlogged()
            .then(|| *journal.write_at.get_or_insert(now + WRITE_WITHIN));
        journal.write_at = due;
        if !journal.waiters.is_empty() || due.is_some_and(|at| at <= now) {
            self.write();
        }
    }

    pub fn write(&mut self) {
        let (mut changes, (clock, now)) = (Vec::new(), (self.clock, self.now));
        self.state.table.for_unlogged(|key, deliveries| {
            changes.extend(deliveries.take_changes(key, |time| clock.to_wall(time, now)))
        });
        let journal = &mut self.state.journal;
        // Even with nothing new, an answer waits for the records that are on their way.
        let last = (changes.is_empty() && !journal.waiters.is_empty()).then(Vec::new);
        let mut records = pop::records(changes).chain(last).peekable();
        while let Some(changes) = records.next() {
            let waiters = records.peek().is_none().then(|| journal.waiters.drain(..).collect());
            journal.in_log.push_back(waiters.map_or(Appended::Part, Appended::Last));
            self.out.effects.push(Effect::Append(PopAppend { changes, dead_letter: None }));
        }
        journal.write_at = None;
    }

    /// Each dead letter goes to the log in one append with the ack of its message.
    pub fn write_dead_letters(&mut self, site: &DeadLetterSite) {
        let mut asked_for = None;
        for DeadLetter { key, offset, record, deliveries: count } in
            std::mem::take(&mut self.state.journal.dead_lettering)
        {
            let deliveries = self.state.table.get(key).filter(|it| it.is_dying(offset));
            let Some(head) = deliveries.map(|deliveries| deliveries.head(key)) else { continue };
            let group = site.catalog.group_by_id(key.1).map(|group| &group.name);
            let topic = group.and_then(|name| site.catalog.topic(&names::dead_letter_topic(name)));
            let letter = topic.filter(|_| site.has_credit).map(|topic| {
                retry::dead_letter(&record, count, topic, site.store_host, self.now.wall)
            });
            if let Some(Ok(letter)) = letter {
                let changes = head.with_marks([(offset, None)].into_iter()).collect();
                self.state.journal.in_log.push_back(Appended::DeadLetter(offset));
                self.out
                    .effects
                    .push(Effect::Append(PopAppend { changes, dead_letter: Some(letter) }));
                continue;
            }
            if let Some(name) =
                group.filter(|_| topic.is_none() && asked_for.replace(key.1) != Some(key.1))
            {
                self.out.effects.push(Effect::Create(CreateRequest::DeadLetters(name.clone())));
            }
            self.end_dead_letter(
                &head,
                offset,
                Some(if letter.is_none() { AWAIT_TOPIC } else { RETRY_AFTER }),
            );
        }
    }

    fn end_dead_letter(
        &mut self,
        change: &PopChange,
        offset: QueueOffset,
        retry_after: Option<Duration>,
    ) {
        let retry_at = retry_after.map(|time| self.clock.visible_at(self.now.instant, time));
        let key = (change.queue, change.group);
        self.state.counts.dead_letters += u64::from(retry_at.is_none());
        if let Some(deliveries) = self.state.table.change(key).filter(|it| it.since == change.since)
        {
            deliveries.end_dead_letter(offset, retry_at);
            retry_at.inspect(|at| self.state.table.set_alarm(key, *at));
        }
    }

    /// Takes one of this shard's batches, back from the log.
    pub fn appended(&mut self, batch: &Batch) {
        let mut refusal = None;
        for (at, outcome) in batch.outcomes().iter().enumerate() {
            let Some(Change::Pop(changes)) = batch.change(at) else { continue };
            let appended =
                self.state.journal.in_log.pop_front().expect("each append has its entry");
            if let (Appended::DeadLetter(offset), [change]) = (&appended, &changes[..]) {
                self.end_dead_letter(change, *offset, outcome.is_err().then_some(RETRY_AFTER));
                continue;
            }
            changes.iter().for_each(|change| self.note_outcome(change, outcome.is_ok()));
            refusal = refusal.or(outcome.clone().err().map(Error::from));
            if let Appended::Last(waiters) = appended {
                let failure = refusal.take().or(batch.shortfall.map(Error::from));
                waiters.into_iter().for_each(|waiter| self.answer(waiter, failure.as_ref()));
            }
        }
    }

    fn note_outcome(&mut self, change: &PopChange, is_stored: bool) {
        let (key, table) = ((change.queue, change.group), &mut self.state.table);
        match table.get(key).filter(|it| it.since == change.since).map(|it| it.is_logged) {
            Some(_) if !is_stored => {
                table.change(key).expect("it is there").log_again(change);
                self.state.journal.write_at = Some(self.now.instant + RETRY_AFTER);
            }
            Some(false) => table.touch(key).expect("it is there").is_logged = true,
            _ => {}
        }
    }

    fn answer(&mut self, Waiter { caller, then }: Waiter, failure: Option<&Error>) {
        match (then, failure) {
            (Then::Answer(Answer::Popped(popped)), Some(Error::Unreplicated(_)))
                if !popped.handle.is_ordered() =>
            {
                self.out.reply(caller, Answer::Popped(popped))
            }
            (Then::Answer(Answer::Popped(popped)), _)
                if failure.is_some() || caller.peer.is_closed() =>
            {
                self.unhide(&caller, &popped);
                self.out.reply(caller, failure.cloned().unwrap_or_else(Error::shutting_down))
            }
            (_, Some(error)) => self.out.reply(caller, error.clone()),
            (Then::Answer(answer), None) => self.out.reply(caller, answer),
            (Then::Acknowledge(acks), None) => {
                self.out.hand(self.out.owners.of(acks[0].queue), Handoff::Acks(caller, acks))
            }
        }
    }

    /// No consumer gets these messages, so they have not used an attempt.
    fn unhide(&mut self, caller: &Caller, Popped { handle, messages, .. }: &Popped) {
        let (topic, group) = caller.reads.expect("a POP says what it reads");
        // Once they have returned, an earlier holder may have hidden them again.
        let have_returned = handle.pop_time.after(handle.invisible) < self.now.wall;
        for message in messages.iter().filter(|_| !have_returned) {
            let deliveries =
                self.state.table.change((QueueKey { topic, queue: message.queue }, group));
            if let Some(deliveries) = deliveries.filter(|it| it.is_latest(*handle, message)) {
                deliveries.unhide(message.offset);
            }
        }
    }
}
