//! Blocking reads of messages that are no longer in memory. Every record is checked against its
//! checksum and its index entry before anyone sees it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::commit_log::envelope::{self, Content};
use super::commit_log::segment::Table;
use super::commit_log::{ColdLog, Salt, Window};
use super::consume_queue::{Entry, Index};
use super::damaged;
use super::disk::Disk;
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};
use crate::protocol::MAX_FRAME_BYTES;

/// Records that lie closer together than this, on average, are read in large spans.
const DENSE_GAP_BYTES: u64 = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the message has expired")]
    Expired,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Reader {
    index: Arc<Index>,
    segments: Arc<Table>,
    log: ColdLog,
    salt: Salt,
}

impl Reader {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        segments: Arc<Table>,
        index: Arc<Index>,
        salt: Salt,
    ) -> Self {
        Self { index, log: ColdLog::new(disk, segments.clone()), segments, salt }
    }

    /// Every message below this log offset is in the index that this reader sees.
    pub fn indexed(&self) -> LogOffset {
        self.segments.settled()
    }

    /// The offsets of a queue's retained, indexed messages.
    pub fn bounds(&self, queue: QueueKey) -> Range<QueueOffset> {
        self.index.bounds(queue)
    }

    /// Up to `count` entries from `from` on: at least one, unless `from` is the end.
    pub fn entries(
        &self,
        queue: QueueKey,
        from: QueueOffset,
        count: u64,
    ) -> Result<Vec<Entry>, ReadError> {
        self.index.read(queue, from, count)
    }

    /// Passes the records of `messages`, which are in order, to `visit`.
    pub fn records(
        &self,
        queue: QueueKey,
        messages: &[(QueueOffset, Entry)],
        mut visit: impl FnMut(Bytes),
    ) -> Result<(), ReadError> {
        let dense = match messages {
            [(_, first), .., (_, last)] => {
                last.log_offset - first.log_offset < DENSE_GAP_BYTES * (messages.len() as u64 - 1)
            }
            _ => false,
        };
        let mut window = Window::default();
        for (at, &(queue_offset, entry)) in messages.iter().enumerate() {
            let start = entry.log_offset.0.checked_sub(envelope::BYTES as u64);
            let end = i64::try_from(entry.log_offset.0).ok();
            let end = end.map(|offset| offset as u64 + u64::from(entry.size));
            let (Some(start), Some(end), ..=MAX_FRAME_BYTES) = (start, end, entry.size as usize)
            else {
                return Err(self.mismatch(queue, queue_offset, entry));
            };
            let range = LogOffset(start)..LogOffset(end);
            if window.get(&range).is_none() {
                window = self.log.read(&range, dense)?;
                window.prefetch(messages[at..].iter().map(|(_, entry)| entry));
            }
            let opened =
                window.get(&range).and_then(|bytes| envelope::open(bytes, range.start, self.salt));
            match opened.map(|opened| opened.content) {
                Some(Content::Message(topic, record))
                    if QueueKey { topic, queue: record.queue() } == queue
                        && record.stamps().queue_offset == queue_offset =>
                {
                    visit(window.share(record.as_bytes()));
                }
                _ => return Err(self.mismatch(queue, queue_offset, entry)),
            }
        }
        Ok(())
    }

    fn mismatch(&self, queue: QueueKey, offset: QueueOffset, entry: Entry) -> ReadError {
        let problem = format!(
            "does not hold message {offset} of queue {} intact at log offset {}",
            queue.queue, entry.log_offset
        );
        damaged(&self.log.path_of(entry.log_offset), problem).into()
    }

    pub fn stored_at(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
        entry: Entry,
    ) -> Result<Timestamp, ReadError> {
        let mut time = Timestamp(0);
        self.records(queue, &[(offset, entry)], |bytes| {
            time = Record::parse(&bytes).map_or(time, |record| record.stamps().stored_at);
        })?;
        Ok(time)
    }

    /// The first offset in `range`, which is indexed, that was stored at or after `time`.
    pub fn search(
        &self,
        queue: QueueKey,
        range: Range<QueueOffset>,
        time: Timestamp,
    ) -> Result<QueueOffset, ReadError> {
        self.index.partition_point(queue, range, |offset, &entry| {
            Ok(self.stored_at(queue, offset, entry)? < time)
        })
    }

    /// Reads ahead of dense backlogs. Call it on threads of its own.
    pub fn read_ahead_forever(&self) {
        self.log.read_ahead_forever();
    }
}
