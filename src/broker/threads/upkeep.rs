//! The thread of the store's blocking work: it takes the log's chores, and passes on the reports.

use std::sync::Arc;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use crate::broker::features::queues::Update;
use crate::broker::inboxes::{LogEvent, LogInbox, ShardEvent, Shards};
use crate::broker::{Now, halt};
use crate::runtime::memory::{Charge, Pool};
use crate::store::{Chore, Pace, Report, Upkeep};

/// One end of the channel from the log to the upkeep.
pub struct Chores<End> {
    end: End,
    /// The memory of the chores that have not been done. The log waits when it is used up.
    backlog: &'static Pool,
    pace: Arc<Pace>,
}

pub type ChoreSender = Chores<Sender<(Chore, Charge)>>;
type ChoreReceiver = Chores<Receiver<(Chore, Charge)>>;

pub fn channel(backlog: &'static Pool, pace: Arc<Pace>) -> (ChoreSender, ChoreReceiver) {
    let (sender, receiver) = channel::unbounded();
    (Chores { end: sender, backlog, pace: pace.clone() }, Chores { end: receiver, backlog, pace })
}

impl ChoreSender {
    /// With `is_urgent`, the log will soon have to wait for what it has asked of the upkeep.
    pub fn send(&self, chore: Chore, is_urgent: bool) {
        let charge = self.backlog.charge(chore.weight());
        if is_urgent || !self.backlog.is_ample() {
            self.pace.set_hurried(true);
        }
        // The upkeep stops only after this end is dropped, or with the process.
        let _ = self.end.send((chore, charge));
    }
}

/// Does the log's chores until the log is closed, and then closes the store.
pub fn run(mut upkeep: Upkeep, chores: ChoreReceiver, log: &LogInbox, shards: &Shards) {
    let Chores { end: chores, backlog, pace } = chores;
    let mut report = |report| match report {
        Report::Segment(segment) => log.post(LogEvent::Segment(segment)),
        Report::Admission(admission) => log.post(LogEvent::Admission(admission)),
        Report::EndSegment(base) => log.post(LogEvent::EndSegment(base)),
        Report::Minimums(minimums) => {
            let lots = shards.owners().deal(minimums.into_iter(), |(queue, _)| *queue);
            shards.post_each(lots, |lot| ShardEvent::Update(Update::Minimums(lot)));
        }
    };
    let mut charges = Vec::new();
    loop {
        let now = Now::read();
        let again_at = upkeep.work(now.instant, now.wall, &mut report);
        charges.clear();
        pace.set_hurried(!backlog.is_ample());
        let first = match chores.recv_deadline(again_at.unwrap_or_else(|error| halt(error))) {
            Err(RecvTimeoutError::Disconnected) => break,
            first => first.ok(),
        };
        // A segment that is asked for does not wait behind a round of work for each older chore.
        for (chore, charge) in first.into_iter().chain(chores.try_iter()) {
            upkeep.take(chore);
            charges.push(charge);
        }
    }
    pace.set_hurried(true);
    upkeep.close().unwrap_or_else(|error| halt(error));
}
