//! A POP's visit to an owner: where its group starts, which queues it reads, and where it goes next.

use super::super::events::Effect;
use super::super::job::Task;
use super::super::offsets::new_group_horizon;
use super::super::partition::Cached;
use super::super::pop_request::{ColdRead, Handoff, PendingPop, Pop, Purpose};
use super::super::pull::Pull;
use super::handout::{Handout, Step};
use super::owner::Owner;
use crate::broker::api::{Answer, Error, PopAction};
use crate::message::{QueueKey, QueueOffset};

/// A visit reads at most this many queues.
const MAX_QUEUES_READ: usize = 32;

enum Outcome {
    Messages(Handout),
    /// For a notification.
    HasMessage,
    Nothing,
    /// A reader must fetch messages, or else say where the group starts.
    Cold(QueueKey, Option<(Pull, QueueOffset)>),
}

impl<C> Owner<'_, C> {
    /// `read` is what a reader has found, if the POP has been there.
    pub fn visit(&mut self, pending: PendingPop, read: Option<ColdRead>) {
        let pop = &*pending.pop;
        let supply = self.state.supplies.entry(pop.scope).or_default();
        supply.note_visit(pop, read.is_none(), self.now.instant);
        self.state.to_offer.push(pop.scope);
        if let Some(ColdRead { queue, pull: Some(_), .. }) = read
            && let Some(deliveries) = self.state.table.touch((queue, pop.scope.group))
        {
            deliveries.is_reading = false;
        }
        let outcome = match pop.action {
            _ if pending.caller.peer.is_closed() => return self.settle(),
            PopAction::Take { .. } => {
                pending.caller.peer.check_has_room().and_then(|()| self.take(pop, read))
            }
            _ => Ok(self.look(pop)),
        };
        // The home hears of what is left before it hears of this POP's consumer again.
        self.settle();
        match outcome {
            Ok(Outcome::Messages(handout)) => self.deliver(pending, handout),
            Ok(Outcome::HasMessage) => self
                .out
                .reply(pending.caller, Answer::Notified { has_message: true, is_full: false }),
            Ok(Outcome::Nothing) => self.pass_on(pending),
            Ok(Outcome::Cold(queue, pull)) => self.leave_to_reader(pending, queue, pull),
            Err(error) => self.out.reply(pending.caller, error),
        }
    }

    /// Refuses a visit that this shard cannot keep track of. The home is to send the next POP too.
    pub fn turn_away(&mut self, PendingPop { caller, pop }: PendingPop, why: Error) {
        self.out.withdraw_offer(pop.scope, pop.way.part);
        self.out.reply(caller, why);
    }

    fn pass_on(&mut self, mut pending: PendingPop) {
        let Pop { scope, queues, way, .. } = &mut *pending.pop;
        if way.purpose != Purpose::Offer && way.part + 1 < scope.parts(*queues, self.out.owners) {
            way.part += 1;
            return self.out.visit(pending);
        }
        self.out.hand(self.out.owners.of(scope.home()), Handoff::Return(pending));
    }

    fn leave_to_reader(
        &mut self,
        pending: PendingPop,
        queue: QueueKey,
        pull: Option<(Pull, QueueOffset)>,
    ) {
        let PendingPop { caller, pop } = pending;
        let mut job = match pull {
            Some((pull, from)) => self.partition.pull_job(caller, queue, pull, from),
            None => {
                let task =
                    Task::ZeroIfSince(new_group_horizon(Some(pop.group_created_at), self.now.wall));
                self.partition.first_job(caller, queue, Default::default(), task)
            }
        };
        job.pop = Some(pop);
        self.out.effects.push(Effect::Read(job));
    }

    fn take(&mut self, pop: &Pop, read: Option<ColdRead>) -> Result<Outcome, Error> {
        let (first, read) = match read {
            Some(read @ ColdRead { pull: None, .. }) => (Some(read), None),
            read => (None, read),
        };
        if let Some(unplaced) = self.place(pop, first)? {
            return Ok(Outcome::Cold(unplaced, None));
        }
        let mut handout = Handout::default();
        if let Some(read) = read {
            let queue = read.queue.queue;
            self.hand_out_read(pop, read, &mut handout)?;
            self.recount(pop.scope, queue);
        }
        let queues = match pop.way.purpose {
            _ if !handout.is_empty() => Vec::new(),
            Purpose::Repeat => self.unhide_attempt(pop),
            _ => self.state.supplies[&pop.scope].choose(pop, MAX_QUEUES_READ),
        };
        let mut refusal = None;
        for queue in queues {
            let key = (pop.scope.key(queue), pop.scope.group);
            let step = self.hand_out(pop, key, &mut handout);
            self.recount(pop.scope, queue);
            let supply = self.state.supply(pop.scope);
            match step {
                // The next visit begins with this queue.
                Step::Cold(..) if !handout.is_empty() => {
                    supply.next_queue = queue;
                    break;
                }
                Step::Cold(pull, from) => {
                    supply.next_queue = queue + 1;
                    self.state.table.touch(key).expect("it has been read").is_reading = true;
                    return Ok(Outcome::Cold(key.0, Some((pull, from))));
                }
                Step::Refused(why) => refusal = Some(why),
                Step::Done => supply.next_queue = queue + 1,
            }
            let has_higher = pop.by_priority && supply.is_ready(queue);
            if has_higher || handout.is_full(pop) || self.state.work_left == 0 {
                break;
            }
        }
        match refusal {
            _ if !handout.is_empty() => Ok(Outcome::Messages(handout)),
            Some(why) => Err(why),
            None => Ok(Outcome::Nothing),
        }
    }

    /// Gives the group an offset in each of the part's queues, as a pull consumer would get one.
    /// Returns a queue for which that depends on the age of its first message.
    fn place(&mut self, pop: &Pop, mut first: Option<ColdRead>) -> Result<Option<QueueKey>, Error> {
        let Pop { scope, queues, action, .. } = *pop;
        let supply = self.state.supply(scope);
        if (supply.queues, supply.is_ordered) == (queues, pop.is_ordered()) {
            return Ok(None);
        }
        supply.clear();
        let own = || scope.queues_of(pop.way.part, queues, self.out.owners);
        let resumed_at = first.as_ref().map_or(0, |read| read.queue.queue);
        for key in own().filter(|queue| *queue >= resumed_at).map(|queue| scope.key(queue)) {
            let (read, queue) = (first.take(), self.partition.queues.get_or_add(key));
            queue.is_popped = true;
            let offset = match read {
                _ if self.offsets.get(key, scope.group).is_some() => continue,
                Some(ColdRead { answer: Answer::Offset(zero), .. }) => zero,
                Some(ColdRead { answer: Answer::Failed(Error::NotFound(_)), end, .. }) => end,
                Some(ColdRead { answer: Answer::Failed(error), .. }) => return Err(error),
                _ if matches!(action, PopAction::Take { from_first: true, .. }) => {
                    queue.bounds.start
                }
                _ if queue.bounds.start.0 > 0 || queue.bounds.is_empty() => queue.bounds.end,
                _ => return Ok(Some(key)),
            };
            self.offsets.commit(key, scope.group, offset, self.now.instant)?;
            // A group that lost this offset in a crash would start later, and miss messages.
            self.offsets.log_at = Some(self.now.instant);
        }
        (supply.queues, supply.is_ordered) = (queues, pop.is_ordered());
        Vec::from_iter(own()).into_iter().for_each(|queue| self.recount(scope, queue));
        Ok(None)
    }

    /// Takes back the batches that an earlier POP with this one's id has got, and returns their queues.
    fn unhide_attempt(&mut self, Pop { scope, attempt, .. }: &Pop) -> Vec<u32> {
        // The table learns of this turn's batches.
        self.settle();
        let keys = attempt.iter().flat_map(|id| self.state.table.keys_of_attempt(*id));
        let in_scope = |queue: QueueKey| queue == scope.key(scope.queue.unwrap_or(queue.queue));
        let mut keys = Vec::from_iter(keys.filter(|it| in_scope(it.0) && it.1 == scope.group));
        keys.retain(|key| self.state.table.change(*key).is_some_and(|it| it.unhide_batch()));
        keys.into_iter().map(|(queue, _)| queue.queue).collect()
    }

    /// Whether a POP would find a message. A message that is not in memory is taken to match.
    fn look(&mut self, pop: &Pop) -> Outcome {
        let pull = Pull { filter: pop.filter.clone(), ..Pull::default() };
        for queue in pop.scope.queues_of(pop.way.part, pop.queues, self.out.owners) {
            let key @ (queue, _) = (pop.scope.key(queue), pop.scope.group);
            self.partition.queues.get_or_add(queue).is_popped = true;
            let (ready, end) =
                (self.ready(key, pop.is_ordered()), self.partition.bounds(queue).end);
            if ready == 0 {
                continue;
            }
            let has_returned =
                self.state.table.get(key).is_some_and(|it| it.returned(end).next().is_some());
            let is_rejected =
                |it| matches!(it, Cached::Found(found, next) if found.is_empty() && next == end);
            if has_returned
                || !is_rejected(self.partition.read_cached(
                    queue,
                    &pull,
                    QueueOffset(end.0 - ready),
                ))
            {
                return Outcome::HasMessage;
            }
        }
        self.state.supply(pop.scope).is_watched = true;
        Outcome::Nothing
    }
}
