//! Finds a queue's offset for a time.
//!
//! Store times rise along the log, except where the clock was set far back. Each stretch between
//! such steps is bisected by itself.

use std::ops::Range;

use super::clock::is_far_ahead;
use super::error::ReadError;
use super::key_index::StepBack;
use super::reader::Reader;
use crate::message::{QueueKey, QueueOffset, Timestamp};

/// A search heeds this many of the newest steps. All earlier messages count as one stretch.
const MAX_STEPS: usize = 64;

impl Reader {
    /// The first offset in `range`, which is indexed, that was stored at or after `time`.
    ///
    /// Where several stretches have an answer, the answer stored nearest to `time` wins.
    /// A stretch that began well after `time` gives none: the messages before it may have wrong
    /// times, and a consumer that starts at `time` must not miss them.
    pub fn search(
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
