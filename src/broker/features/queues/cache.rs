//! The newest frames of the log. O_DIRECT leaves no page cache, so these stand in for one.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::message::LogOffset;
use crate::store::consume_queue::Entry;

/// One shard's views of the frames that have its queues' messages. The memory is the log's.
#[derive(Default)]
pub struct FrameCache {
    frames: VecDeque<(LogOffset, Bytes)>,
}

impl FrameCache {
    /// A frame that has waited long for a slave has no blocks.
    pub fn push(&mut self, offset: LogOffset, blocks: Bytes) {
        if !blocks.is_empty() {
            self.frames.push_back((offset, blocks));
        }
    }

    pub fn evict(&mut self, below: LogOffset) {
        while self.frames.pop_front_if(|(offset, _)| *offset < below).is_some() {}
    }

    /// A frame's blocks repeat the earlier bytes of its first block, so the last frame that starts
    /// at or before a record has the whole record, even if an earlier frame wrote it.
    #[inline]
    pub fn record(&self, entry: &Entry) -> Option<Bytes> {
        let starts_before = |(offset, _): &(LogOffset, Bytes)| *offset <= entry.log_offset;
        let search = || self.frames.get(self.frames.partition_point(starts_before).checked_sub(1)?);
        // A consumer that keeps up reads the newest frame.
        let (offset, blocks) = self.frames.back().filter(|it| starts_before(it)).or_else(search)?;
        let start = (entry.log_offset - *offset) as usize;
        let record = blocks.get(start..start + entry.size as usize)?;
        Some(blocks.slice_ref(record))
    }
}
