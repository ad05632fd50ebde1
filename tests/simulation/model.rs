//! What the store has promised so far, and so what a recovery may come back with.

use std::collections::VecDeque;

use ringmq::message::record::Record;
use ringmq::message::{LogOffset, QueueOffset};
use ringmq::store::catalog::Change;
use ringmq::store::commit_log::{Batch, Commit, Placed, Refused};

use crate::audit::check_record;
use crate::ledger::{Append, Ledger, Summary};
use crate::verdict::{Verdict, ensure};

struct Accepted {
    append: Append,
    queue_offset: QueueOffset,
}

/// A batch that is not answered yet.
struct Submitted {
    /// For each append that has an outcome, its place in `accepted`, unless it is refused.
    places: Vec<Option<usize>>,
    waiting: VecDeque<Append>,
}

#[derive(Default)]
pub struct Model {
    /// What the last recovery found.
    recovered: Ledger,
    /// That, and every append since.
    pub latest: Ledger,
    /// The appends since the last recovery, in the order of the log.
    accepted: Vec<Accepted>,
    /// How many of them survive a kill, and how many a power cut.
    committed: usize,
    durable: usize,
    /// The end of each committed frame that is not durable, and `committed` as of that frame.
    unsynced: VecDeque<(LogOffset, usize)>,
    unanswered: VecDeque<Submitted>,
    /// Until then, store times must not go back.
    pub clock_has_jumped_back: bool,
}

impl Model {
    pub fn submit(&mut self, appends: Vec<Append>) {
        self.unanswered.push_back(Submitted { places: Vec::new(), waiting: appends.into() });
    }

    /// Whether a change has yet to be accepted or refused.
    pub fn awaits_change(&self) -> bool {
        let mut waiting = self.unanswered.iter().flat_map(|batch| &batch.waiting);
        waiting.any(|append| matches!(append, Append::Change(_)))
    }

    /// Learns the new outcomes of the unanswered batches. Whether a shortage refuses an append is
    /// the store's choice, if the disk gave it cause. All else is the ledger's.
    pub fn place<'a>(
        &mut self,
        batches: impl Iterator<Item = &'a Batch>,
        was_short: bool,
    ) -> Verdict {
        for (Submitted { places, waiting }, batch) in self.unanswered.iter_mut().zip(batches) {
            for outcome in &batch.outcomes()[places.len()..] {
                let mut append = waiting.pop_front().ok_or("a batch has too many outcomes")?;
                if let Err(Refused::Shortage(why)) = outcome {
                    ensure!(was_short, "an append is refused without cause: {why}");
                    places.push(None);
                    continue;
                }
                if let Ok(placed) = outcome {
                    self.latest.allows(&append)?;
                    if let Append::Defer(deferred_id, _) = &mut append {
                        deferred_id.log_offset = placed.log_offset;
                    }
                }
                match (self.latest.apply(&append), outcome) {
                    (None, Err(Refused::TopicDeleted)) => places.push(None),
                    (Some(queue_offset), Ok(_)) => {
                        places.push(Some(self.accepted.len()));
                        self.accepted.push(Accepted { append, queue_offset });
                    }
                    _ => return Err(format!("an append is wrongly given {outcome:?}").into()),
                }
            }
        }
        Ok(())
    }

    /// A commit is what consumers are shown. It must hold the next appends, each of them whole.
    pub fn commit(&mut self, Commit { offset, blocks, contents, .. }: &Commit) -> Verdict {
        let (mut shown, mut changes) = (contents.messages.iter(), contents.changes.iter());
        let mut holds = contents.deferred.iter();
        while shown.len() + changes.len() + holds.len() > 0 {
            let next = self.accepted.get(self.committed).ok_or("a commit invents a record")?;
            match &next.append {
                Append::Change(change) => {
                    ensure!(changes.next() == Some(change), "a commit skips {change:?}");
                }
                Append::Defer(deferred_id, encoded) => {
                    let is_next = holds.next() == Some(&(*deferred_id, encoded.clone()));
                    ensure!(is_next, "a commit skips the hold of {deferred_id:?}");
                }
                Append::Release { deferred_id, .. } => {
                    let is_next = changes.next() == Some(&Change::Finish(*deferred_id));
                    ensure!(is_next, "a commit parts {deferred_id:?} from its end");
                }
                Append::Messages(..) => {}
            }
            if let Some((queue, messages)) = next.append.messages() {
                for (at, message) in (next.queue_offset.0..).map(QueueOffset).zip(messages) {
                    let found = shown.next().ok_or("a commit splits a client's batch")?;
                    ensure!(
                        (found.queue, found.queue_offset) == (queue, at),
                        "{found:?} is committed in place of message {at} of {queue:?}"
                    );
                    let bytes = &blocks[(found.entry.log_offset - *offset) as usize..];
                    let record = Record::parse(bytes).ok_or("a commit garbles a record")?;
                    check_record(message, at, found.entry, record.as_bytes())?;
                    let time = record.stamps().stored_at;
                    let before = std::mem::replace(&mut self.latest.newest, time);
                    ensure!(
                        before <= time || self.clock_has_jumped_back,
                        "store times go back from {before} to {time}"
                    );
                }
            }
            self.committed += 1;
        }
        self.unsynced.push_back((contents.end.offset, self.committed));
        Ok(())
    }

    pub fn answer(&mut self, batch: &Batch) -> Verdict {
        let Submitted { places, waiting } =
            self.unanswered.pop_front().ok_or("a batch is answered twice")?;
        ensure!(waiting.is_empty(), "an answer lacks outcomes");
        for (place, outcome) in places.into_iter().zip(batch.outcomes()) {
            match (place, outcome) {
                (None, Err(_)) => {}
                (Some(place), Ok(placed)) => {
                    ensure!(place < self.committed, "{placed:?} is acknowledged before its commit");
                    ensure!(self.accepted[place].lies_at(placed), "{placed:?} is the wrong place");
                }
                _ => return Err(format!("an append is wrongly answered {outcome:?}").into()),
            }
        }
        Ok(())
    }

    /// The committed frames that end at or before `offset` must now survive a power cut.
    pub fn synced(&mut self, offset: LogOffset) {
        while let Some((_, committed)) = self.unsynced.pop_front_if(|(end, _)| *end <= offset) {
            self.durable = committed;
        }
    }

    pub fn is_all_durable(&self) -> bool {
        self.unanswered.is_empty() && self.durable == self.accepted.len()
    }

    pub fn cut_power(&mut self) {
        self.committed = self.durable;
    }

    /// A recovery must find what was promised and then, at most, some of the appends that came
    /// next. It settles the matter: what it found is durable, and what it did not never returns.
    pub fn recover(&mut self, found: &Summary) -> Verdict {
        let mut ledger = std::mem::take(&mut self.recovered);
        let (promised, possible) = self.accepted.split_at(self.committed);
        for accepted in promised {
            ledger.apply(&accepted.append);
        }
        let (least, mut possible) = (ledger.summary.clone(), possible.iter());
        while ledger.summary != *found {
            let next = possible.next().ok_or_else(|| {
                format!("recovery lost or invented appends\npromised: {least:?}\nfound: {found:?}")
            })?;
            ledger.apply(&next.append);
        }
        let Self { clock_has_jumped_back, .. } = *self;
        *self = Self {
            latest: ledger.clone(),
            recovered: ledger,
            clock_has_jumped_back,
            ..Self::default()
        };
        Ok(())
    }
}

impl Accepted {
    fn lies_at(&self, placed: &Placed) -> bool {
        let Some((_, messages)) = self.append.messages() else { return true };
        messages[0].stamps.get().is_some_and(|stamps| {
            (stamps.queue_offset, stamps.log_offset) == (placed.queue_offset, placed.log_offset)
        })
    }
}
