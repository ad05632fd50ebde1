//! Which run of which master wrote each stretch of a log, and so where two logs part.

use serde::{Deserialize, Serialize};

use super::applied::Applied;
use super::commit_log::frame::REPAIR_RUN;
use super::format::Position;
use super::format::v1::{History, Run};
use crate::message::LogOffset;

/// A slave that is further behind than this many starts of its master counts as having diverged.
const MAX_RUNS: usize = 4096;

impl History {
    /// Takes note of frames of one run, which begin at `start`.
    #[inline]
    pub fn note(&mut self, start: LogOffset, frames: &Applied) {
        let end = &frames.end;
        if frames.awaits_slave() {
            self.messages_end = self.messages_end.max(frames.quiet_from.unwrap_or(end.offset));
        }
        let is_known =
            self.runs.last().is_some_and(|last| last.id == end.run_id || last.start >= start);
        if !is_known && end.run_id != REPAIR_RUN {
            self.runs.drain(..self.runs.len().saturating_sub(MAX_RUNS - 1));
            self.runs.push(Run { id: end.run_id, start });
        }
    }
}

/// As much of a log as it takes to compare it with another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub log_id: u64,
    pub start: LogOffset,
    pub end: Position,
    pub history: History,
}

impl Outline {
    /// The offset up to which two copies of one log are the same. A run writes each offset once,
    /// so they agree for as long as both have the last run that they share.
    pub fn agrees_until(&self, other: &Self) -> LogOffset {
        let theirs = rustc_hash::FxHashMap::from_iter(other.run_ends());
        let shared = self.run_ends().filter_map(|(id, end)| Some(end.min(*theirs.get(&id)?)));
        shared.last().unwrap_or(Position::start_of(LogOffset(0)).offset)
    }

    /// How much of this log the other lacks.
    pub fn beyond(&self, other: &Self) -> u64 {
        self.end.offset - self.agrees_until(other)
    }

    fn run_ends(&self) -> impl Iterator<Item = (u64, LogOffset)> {
        let ends = self.history.runs.iter().skip(1).map(|run| run.start).chain([self.end.offset]);
        self.history.runs.iter().zip(ends).map(|(run, end)| (run.id, end.min(self.end.offset)))
    }
}
