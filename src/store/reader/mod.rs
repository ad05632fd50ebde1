//! Blocking reads of messages that are no longer in memory. Every record is checked against its
//! checksum and its index entry before anyone sees it. What has left the log is read from the archive.

mod archived;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use crossbeam::channel::Receiver;

use super::applied::{Descriptor, Unindexed};
use super::archive::Objects;
use super::catalog::Change;
use super::commit_log::envelope::{self, Content};
use super::commit_log::segment::{self, LogIdentity, Table};
use super::commit_log::{ColdLog, Window};
use super::consume_queue::Index;
use super::disk::Disk;
use super::error::{ReadError, damaged};
use super::format::{Deferral, Entry};
use super::healing::Healer;
use super::key_index::{KeyIndex, Located, Query};
use super::pop::RecoveredPop;
use super::state::Shared;
use crate::message::record::{Record, Stamps};
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};

/// Records that lie closer together than this, on average, are read in large spans.
const DENSE_GAP_BYTES: u64 = 128 << 10;

#[derive(Clone)]
pub struct Reader {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) index: Arc<Index>,
    pub(super) keys: Arc<KeyIndex>,
    pub(super) segments: Arc<Table>,
    pub(super) log: Arc<ColdLog>,
    pub(super) identity: LogIdentity,
    pub(super) store: Arc<Shared>,
    /// `None` without `--archive`.
    pub(super) objects: Option<Arc<Objects>>,
    /// Otherwise a read that the archive's cache cannot serve fails with [`ReadError::Archived`].
    awaits_archive: bool,
}

impl Reader {
    pub(super) fn new(store: &Arc<Shared>) -> Self {
        let Shared { disk, segments, indexes, log, config, .. } = &**store;
        Self {
            disk: disk.clone(),
            index: indexes.queues.clone(),
            keys: indexes.keys.clone(),
            segments: segments.clone(),
            log: ColdLog::new(disk.clone(), segments.clone(), config.backlog_cache_bytes).into(),
            identity: *log,
            store: store.clone(),
            objects: None,
            awaits_archive: false,
        }
    }

    /// What the groups have in flight by POP, as far as the log is [indexed](Self::indexed).
    pub fn pops(&self) -> Vec<RecoveredPop> {
        self.store.state.lock().pops()
    }

    /// Every message below this log offset is in the index that this reader sees.
    pub fn indexed(&self) -> LogOffset {
        self.segments.indexed()
    }

    /// Blocks until the log is [indexed](Self::indexed) up to `end`, for `timeout` at most.
    pub fn await_indexed(&self, end: LogOffset, timeout: Duration) {
        self.segments.await_indexed(end, timeout);
    }

    /// Where the oldest segment that is retained starts.
    pub fn log_start(&self) -> LogOffset {
        self.segments.span().start
    }

    /// The offsets of a queue's indexed messages, in the log or the archive.
    pub fn bounds(&self, queue: QueueKey) -> Range<QueueOffset> {
        let Range { start, end } = self.index.bounds(queue);
        self.archived(queue.topic).first_offset(queue.queue, start)..end
    }

    /// Up to `count` entries from `from` on: at least one, unless `from` is the end.
    pub fn entries(
        &self,
        queue: QueueKey,
        from: QueueOffset,
        count: u64,
    ) -> Result<Vec<Entry>, ReadError> {
        match self.index.read_on(queue, from, count) {
            Err(ReadError::Expired) => self.archived_entries(queue, from, count),
            read => read,
        }
    }

    /// Passes the records of `messages`, which are in order, to `visit`.
    pub fn records(
        &self,
        queue: QueueKey,
        mut messages: &[(QueueOffset, Entry)],
        mut visit: impl FnMut(Bytes),
    ) -> Result<(), ReadError> {
        loop {
            let in_log = self.index.bounds(queue).start;
            let (archived, rest) = messages.split_at(messages.partition_point(|it| it.0 < in_log));
            self.archived_records(queue, archived, &mut visit)?;
            messages = rest;
            let outcome = self.records_in_log(queue, rest, |record| {
                visit(record);
                messages = &messages[1..];
            });
            match outcome {
                Err(ReadError::Expired) if self.index.bounds(queue).start > in_log => {}
                outcome => return outcome,
            }
        }
    }

    fn records_in_log(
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
        for (at, &(offset, entry)) in messages.iter().enumerate() {
            let Some(range) = Self::extent(entry) else {
                return Err(self.mismatch(queue, offset, entry));
            };
            if window.get(&range).is_none() {
                window = self.log.read(&range, dense.then_some(queue)).map_err(|error| {
                    if self.is_retained(&range) {
                        error
                    } else {
                        self.mismatch(queue, offset, entry)
                    }
                })?;
                window.prefetch(messages[at..].iter().map(|(_, entry)| entry));
            }
            let message = Descriptor { queue, queue_offset: offset, entry };
            match window.get(&range).and_then(|bytes| self.open(bytes, range.start, message)) {
                Some(record) => visit(window.share(record.as_bytes())),
                None => return Err(self.mismatch(queue, offset, entry)),
            }
        }
        Ok(())
    }

    /// The record in `bytes`, which lie `at` this place, if it is intact and the one that is expected.
    #[inline]
    pub(super) fn open<'a>(
        &self,
        bytes: &'a [u8],
        at: LogOffset,
        expected: Descriptor,
    ) -> Option<Record<'a>> {
        match envelope::open(bytes, at, self.identity.salt)?.content {
            Content::Message(topic, record) if Descriptor::of(topic, &record) == expected => {
                Some(record)
            }
            _ => None,
        }
    }

    /// The message whose record starts at `offset` and ends by `committed`. The offset may be made
    /// up: nothing else passes a checksum that covers the log's salt and the place.
    pub fn message_at(
        &self,
        offset: LogOffset,
        committed: LogOffset,
    ) -> Result<Option<Located>, ReadError> {
        let Some(start) = offset.0.checked_sub(envelope::BYTES as u64).map(LogOffset) else {
            return Ok(None);
        };
        let read = |range: &Range<LogOffset>| {
            (range.end <= committed && self.is_retained(range))
                .then(|| self.log.read(range, None))
                .transpose()
        };
        let Some(mut window) = read(&(start..offset))? else { return Ok(None) };
        let length = window.get(&(start..offset)).and_then(envelope::claimed_length);
        let range = start..start + length.unwrap_or(0) as u64;
        if window.get(&range).is_none() || range.end > committed {
            let Some(whole) = read(&range)? else { return Ok(None) };
            window = whole;
        }
        let opened =
            window.get(&range).and_then(|bytes| envelope::open(bytes, start, self.identity.salt));
        Ok(match opened.map(|opened| opened.content) {
            Some(Content::Message(topic, record)) => Some(Located {
                topic,
                record: Bytes::copy_from_slice(record.as_bytes()),
                is_deferred: false,
            }),
            Some(other) => other.change().ok().flatten().and_then(|change| {
                let Change::Defer(Deferral { encoded, .. }) = change else { return None };
                let (stamps, mut record) = (encoded.record()?.stamps(), encoded.record.to_vec());
                Stamps { log_offset: offset, ..stamps }.write(&mut record);
                Some(Located { topic: encoded.topic, record: record.into(), is_deferred: true })
            }),
            None => None,
        })
    }

    /// The indexed messages before `committed` that `query` asks for, newest first.
    pub fn find(&self, query: &Query, committed: LogOffset) -> Result<Vec<Bytes>, ReadError> {
        self.find_with(query, committed, &Unindexed { start: committed, frames: Vec::new() })
    }

    /// As [`find`](Self::find), and among the messages of the `tail` that follows the index.
    pub fn find_with(
        &self,
        query: &Query,
        committed: LogOffset,
        tail: &Unindexed,
    ) -> Result<Vec<Bytes>, ReadError> {
        self.keys.search(query, committed, tail, &|offset| match self.message_at(offset, committed)
        {
            Ok(Some(message)) => Ok(Some(message)),
            _ if !self.is_retained(&(offset..offset)) => Ok(None),
            Ok(None) => {
                let (path, byte) = self.log.place_of(offset);
                let problem = format!("is damaged at byte {byte} (log offset {offset})");
                Err(damaged(&path, problem).into())
            }
            Err(error) => Err(error),
        })
    }

    /// A topic's messages from before this time are hidden, since it is kept for less time than the log.
    pub fn visible_from(&self, topic: TopicId) -> Timestamp {
        let state = self.store.state.lock();
        let retention = self.store.config.short_retention(&state.catalog, topic);
        retention.map_or(Timestamp(0), |it| state.ages.horizon(it))
    }

    /// The store time of the last message that the key index has seen.
    pub fn newest_key(&self) -> Timestamp {
        self.keys.last_stored_at()
    }

    /// Where `entry` has its record and envelope, unless none can be there.
    #[inline]
    pub(super) fn extent(entry: Entry) -> Option<Range<LogOffset>> {
        let start = entry.log_offset.0.checked_sub(envelope::BYTES as u64)?;
        let possible = entry.is_plausible() && i64::try_from(start).is_ok();
        possible.then(|| LogOffset(start)..entry.log_offset + entry.size.into())
    }

    fn is_retained(&self, range: &Range<LogOffset>) -> bool {
        let segment = segment::containing(&self.segments.extents.read(), range.start);
        segment.is_some_and(|segment| range.end <= segment.end)
    }

    /// Finds out why `entry` does not lead to its message, and heals it if it is at fault.
    #[cold]
    fn mismatch(&self, queue: QueueKey, offset: QueueOffset, entry: Entry) -> ReadError {
        let healer =
            Healer::new(&*self.disk, &self.segments, &self.index, self.identity.salt, queue);
        match healer.heal(offset, entry) {
            _ if offset < self.index.bounds(queue).start => ReadError::Expired,
            // A deleted topic has no bounds left to show that its segment has expired since.
            _ if self.index.bounds(queue).end.0 == 0 && entry.log_offset < self.log_start() => {
                ReadError::Expired
            }
            Ok(true) => ReadError::Healed,
            Err(error) => error.into(),
            Ok(false) => {
                let (path, byte) = self.log.place_of(entry.log_offset);
                let problem = format!(
                    "is damaged at byte {byte} (log offset {}), in message {offset} of queue {}",
                    entry.log_offset, queue.queue
                );
                damaged(&path, problem).into()
            }
        }
    }

    /// The message at `offset`, whose entry is `entry`, or the last before it that is not lost.
    pub fn last_intact(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
        entry: Entry,
    ) -> Result<(QueueOffset, Entry), ReadError> {
        let earlier = self.index.bounds(queue).start..offset;
        if !entry.is_lost() || offset < earlier.start {
            return Ok((offset, entry));
        }
        let before = |_, other: &Entry| Ok(other.log_offset < entry.log_offset);
        let found = self.index.partition_point(queue, earlier, before)?;
        Ok((found, self.entries(queue, found, 1)?.pop().ok_or(ReadError::Expired)?))
    }

    /// The end of the run of lost messages that `offset`, whose entry is `lost`, belongs to.
    pub fn end_of_loss(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
        lost: Entry,
    ) -> Result<QueueOffset, ReadError> {
        let in_log = self.index.bounds(queue);
        if offset < in_log.start {
            let next = self.in_archive(queue, offset, async |it| it.next_message(offset).await)?;
            return Ok(next.unwrap_or(in_log.start).min(in_log.start));
        }
        self.index.partition_point(queue, offset..in_log.end, |_, entry| Ok(*entry == lost))
    }

    /// A lost message counts as stored with the last intact one before it.
    pub fn stored_at(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
        entry: Entry,
    ) -> Result<Timestamp, ReadError> {
        if offset < self.index.bounds(queue).start {
            return self.archived_time(queue, offset);
        }
        let (offset, entry) = self.last_intact(queue, offset, entry)?;
        let mut time = Timestamp(0);
        self.records(queue, &[(offset, entry)], |bytes| {
            time = Record::parse(&bytes).map_or(time, |record| record.stamps().stored_at);
        })?;
        Ok(time)
    }

    /// Reads ahead of dense backlogs, on a thread of its own, until `stop` is disconnected.
    pub fn read_ahead(&self, stop: &Receiver<()>) {
        self.log.read_ahead(stop);
    }
}
