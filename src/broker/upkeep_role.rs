//! The thread of the store's blocking work: it takes the log's chores, and passes on the reports.

use crossbeam::channel::{Receiver, RecvTimeoutError};

use super::exchange::{ControlLetter, Exchange, LogLetter, ShardLetter};
use super::{Now, halt};
use crate::runtime::memory::Charge;
use crate::store::{Chore, Report, Upkeep};

/// Does the log's chores until the log is closed, and then closes the store.
pub fn run(mut upkeep: Upkeep, chores: &Receiver<(Chore, Charge)>, exchange: &Exchange) {
    let mut report = |report| match report {
        Report::Segment(segment) => exchange.log.post(LogLetter::Segment(segment)),
        Report::Admission(admission) => exchange.log.post(LogLetter::Admission(admission)),
        Report::EndSegment(base) => exchange.log.post(LogLetter::EndSegment(base)),
        Report::Minimums(minimums) => {
            let lots = exchange.by_owner(minimums.into_iter(), |(queue, _)| *queue);
            exchange
                .shards
                .iter()
                .zip(lots)
                .for_each(|(shard, lot)| shard.post(ShardLetter::Minimums(lot)));
        }
    };
    let mut charges = Vec::new();
    loop {
        let now = Now::read();
        let again_at = upkeep.work(now.instant, now.wall, &mut report);
        charges.clear();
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
    upkeep.close().unwrap_or_else(|error| halt(error));
    exchange.to_control(ControlLetter::StepDone);
}
