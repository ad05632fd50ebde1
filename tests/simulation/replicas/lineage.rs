//! All that any master has ever appended, as a tree: each start of a master begins a branch where
//! its log then ends. It says what a log must hold, with none of the product's logic.

use std::collections::BTreeMap;
use std::iter::successors;

use ringmq::message::LogOffset;
use ringmq::store::FlushMode;
use ringmq::store::catalog::Change;
use ringmq::store::commit_log::Position;

use crate::ledger::{Append, Ledger};

/// The log that ends at this offset of this run. The empty log is of run 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub run: u64,
    pub offset: LogOffset,
}

impl From<Position> for Point {
    fn from(end: Position) -> Self {
        Self { run: end.run_id, offset: end.offset }
    }
}

struct Run {
    from: Point,
    term: u32,
    flush: FlushMode,
    appends: Vec<(LogOffset, Append)>,
}

#[derive(Default)]
pub struct Lineage(BTreeMap<u64, Run>);

impl Lineage {
    pub fn begin(&mut self, run: u64, from: Point, term: u32, flush: FlushMode) {
        self.0.insert(run, Run { from, term, flush, appends: Vec::new() });
    }

    pub fn append(&mut self, at: Point, append: Append) {
        self.0.get_mut(&at.run).expect("only a master appends").appends.push((at.offset, append));
    }

    /// Where each run ends in this log, the last one first.
    pub fn path(&self, log: Point) -> impl Iterator<Item = Point> {
        successors(Some(log), |point| self.0.get(&point.run).map(|run| run.from))
    }

    /// Where two logs part.
    pub fn common(&self, one: Point, other: Point) -> LogOffset {
        let shared = self.path(one).find_map(|ours| {
            let theirs = self.path(other).find(|theirs| theirs.run == ours.run)?;
            Some(ours.offset.min(theirs.offset))
        });
        shared.unwrap_or_default()
    }

    pub fn covers(&self, log: Point, part: Point) -> bool {
        self.common(log, part) >= part.offset
    }

    /// The part of `log` up to `offset`.
    pub fn until(&self, log: Point, offset: LogOffset) -> Point {
        let begins_before =
            |it: &Point| self.0.get(&it.run).is_some_and(|it| it.from.offset < offset);
        Point { run: self.path(log).find(begins_before).map_or(0, |it| it.run), offset }
    }

    pub fn term(&self, point: Point) -> u32 {
        self.0.get(&point.run).map_or(0, |run| run.term)
    }

    /// Whether `run` and all that came before it, back to that of `record`, flushed each write.
    pub fn is_flushed(&self, run: u64, record: Point) -> bool {
        let path =
            self.path(Point { run, ..record }).filter_map(|it| self.0.get_key_value(&it.run));
        let mut decisive =
            path.filter(|(id, it)| **id == record.run || it.flush == FlushMode::Async);
        decisive.next().is_some_and(|(_, run)| run.flush == FlushMode::Sync)
    }

    /// Whether anything that would wait for a slave lies in `log` after `from`.
    pub fn has_messages(&self, log: Point, from: LogOffset) -> bool {
        self.appends(log).any(|(at, append)| {
            *at > from && !matches!(append, Append::Change(it) if !matches!(it, Change::Finish(_)))
        })
    }

    fn appends(&self, log: Point) -> impl Iterator<Item = &(LogOffset, Append)> {
        Vec::from_iter(self.path(log)).into_iter().rev().flat_map(|end| {
            let appends = self.0.get(&end.run).into_iter().flat_map(|run| &run.appends);
            appends.take_while(move |(at, _)| *at < end.offset)
        })
    }

    pub fn ledger(&self, log: Point) -> Ledger {
        let mut ledger = Ledger::default();
        for (_, append) in self.appends(log) {
            ledger.apply(append);
        }
        ledger
    }
}
