//! Finds a queue's offset for a time.
//!
//! Store times rise along the log, except where the clock was set far back. Each stretch between
//! such steps is bisected by itself.

use std::ops::Range;

use super::clock::is_far_ahead;
use super::error::ReadError;
use super::format::Entry;
use super::key_index::StepBack;
use super::reader::Reader;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};

/// A search heeds this many of the newest steps. All earlier messages count as one stretch.
const MAX_STEPS: usize = 64;

impl Reader {
    /// The first offset in `range`, which is indexed, that was stored at or after `time`.
    pub fn search(
        &self,
        queue: QueueKey,
        range: Range<QueueOffset>,
        time: Timestamp,
    ) -> Result<QueueOffset, ReadError> {
        loop {
            let in_log = self.index.bounds(queue).start.clamp(range.start, range.end);
            let found = match self.search_log(queue, in_log..range.end, time) {
                Err(ReadError::Expired)
                    if self.index.bounds(queue).start.min(range.end) > in_log =>
                {
                    continue;
                }
                found => found?,
            };
            if found > in_log || in_log == range.start {
                return Ok(found);
            }
            let archived = self.in_archive(queue, range.start, async |it| it.search(time).await)?;
            return Ok(archived.unwrap_or(in_log).clamp(range.start, in_log));
        }
    }

    /// As [`search`](Self::search), in the log and for each of these queues from an offset on.
    /// What one record tells of the log's times spares reads in all later queues.
    pub(super) fn search_each(
        &self,
        queues: impl Iterator<Item = (QueueKey, QueueOffset)>,
        time: Timestamp,
    ) -> Result<Vec<(QueueKey, QueueOffset)>, ReadError> {
        let (mut unknown, is_steady) =
            (LogOffset(0)..LogOffset(u64::MAX), self.keys.steps_back().is_empty());
        let search = |(queue, from): (QueueKey, QueueOffset)| {
            let Range { start, end } = self.index.bounds(queue);
            let is_older = |offset, entry: &Entry| {
                if unknown.contains(&entry.log_offset) {
                    match self.stored_at(queue, offset, *entry)? < time {
                        true => unknown.start = entry.log_offset + 1,
                        false => unknown.end = entry.log_offset,
                    }
                }
                Ok(entry.log_offset < unknown.start)
            };
            let found = match is_steady {
                true => self.index.partition_point(queue, from.max(start)..end, is_older),
                false => self.search_log(queue, start..end, time),
            };
            Ok((queue, found?))
        };
        queues.map(search).collect()
    }

    /// Where several stretches have an answer, the answer stored nearest to `time` wins.
    /// A stretch that began well after `time` gives none: the messages before it may have wrong
    /// times, and a consumer that starts at `time` must not miss them.
    fn search_log(
        &self,
        queue: QueueKey,
        range: Range<QueueOffset>,
        time: Timestamp,
    ) -> Result<QueueOffset, ReadError> {
        let bisect = |range| {
            self.index.partition_point(queue, range, |offset, &entry| {
                Ok(self.stored_at(queue, offset, entry)? < time)
            })
        };
        let steps = self.keys.steps_back();
        if steps.is_empty() {
            return bisect(range);
        }
        // Each is a distance from `time`, and an offset. The queue's end stands for the present.
        let mut next = (self.keys.last_stored_at().0.abs_diff(time.0), range.end);
        let (mut nearest, mut end) = ((u64::MAX, range.end), range.end);
        for step in steps.into_iter().rev().take(MAX_STEPS).chain([StepBack::default()]) {
            let start = self
                .index
                .partition_point(queue, range.start..end, |_, it| Ok(it.log_offset < step.at))?;
            let found = bisect(start..end)?;
            if found < end {
                let entry = self.entries(queue, found, 1)?.pop().ok_or(ReadError::Expired)?;
                next = (self.stored_at(queue, found, entry)? - time, found);
            }
            if !is_far_ahead(step.to, time) {
                nearest = nearest.min(next);
            }
            end = start;
        }
        Ok(nearest.1)
    }
}
