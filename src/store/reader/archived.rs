//! The reader's way into the archive, for offsets that have left the log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::FutureExt;

use super::Reader;
use crate::bucket::Bucket;
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::archive::{ArchivedQueue, Objects};
use crate::store::catalog::ArchivedTopic;
use crate::store::commit_log::segment;
use crate::store::error::ReadError;
use crate::store::format::Entry;
use crate::store::key_index::{Among, Located, Query};

impl Reader {
    /// Whether a segment that is due to expire waits for the archive.
    pub fn is_held(&self) -> bool {
        self.store.is_held.load(Relaxed)
    }

    /// Where the segment in use begins.
    pub fn sealed(&self) -> LogOffset {
        let in_use = segment::containing(&self.segments.extents.read(), self.indexed());
        in_use.map_or(LogOffset(0), |it| it.start)
    }

    pub fn with_archive(self, bucket: Option<Arc<Bucket>>) -> Self {
        let (log_id, memory_bytes) = (self.identity.id, self.store.config.archive_cache_bytes);
        Self { objects: bucket.map(|it| Objects::new(it, log_id, memory_bytes).into()), ..self }
    }

    /// A reader that waits for the archive, on a thread that nothing else needs.
    pub fn patient(&self) -> Self {
        Self { awaits_archive: true, ..self.clone() }
    }

    pub(super) fn archived(&self, topic: TopicId) -> ArchivedTopic {
        self.store.state.lock().catalog.archived.topics.get(&topic).cloned().unwrap_or_default()
    }

    fn objects(&self) -> Result<&Arc<Objects>, ReadError> {
        let why = "the messages are in the archive, and this node was started without --archive";
        Ok(self.objects.as_ref().ok_or_else(|| io::Error::other(why))?)
    }

    fn wait<T, E: Into<io::Error>>(
        &self,
        read: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ReadError> {
        let outcome = match self.awaits_archive {
            true => self.objects()?.bucket.wait(read),
            false => read.now_or_never().ok_or(ReadError::Archived)?,
        };
        Ok(outcome.map_err(Into::into)?)
    }

    /// Reads from the archive at an `offset` that the log has lost.
    pub(in crate::store) fn in_archive<T, E: Into<io::Error>>(
        &self,
        key: QueueKey,
        offset: QueueOffset,
        read: impl AsyncFnOnce(&ArchivedQueue) -> Result<T, E>,
    ) -> Result<T, ReadError> {
        let topic = self.archived(key.topic);
        if offset < topic.first_offset(key.queue, offset + 1) {
            return Err(ReadError::Expired);
        }
        let outcome =
            self.wait(read(&ArchivedQueue { objects: self.objects()?.clone(), topic, key }));
        // An object that is missing may have expired during the read.
        let has_expired = outcome.is_err() && offset < self.bounds(key).start;
        if has_expired { Err(ReadError::Expired) } else { outcome }
    }

    /// An offset that is in no object counts as lost: a repair has given it up, or it left the log
    /// while its topic was not being copied.
    pub(super) fn archived_entries(
        &self,
        queue: QueueKey,
        from: QueueOffset,
        count: u64,
    ) -> Result<Vec<Entry>, ReadError> {
        let entries = self.in_archive(queue, from, async |it| it.entries(from, count).await)?;
        if entries.is_empty() {
            tracing::warn!(
                "the archive has no message {from} in queue {} of topic {}",
                queue.queue,
                queue.topic.0
            );
            return Ok(vec![Entry::lost(LogOffset(0))]);
        }
        Ok(entries)
    }

    pub(super) fn archived_records(
        &self,
        queue: QueueKey,
        messages: &[(QueueOffset, Entry)],
        visit: &mut dyn FnMut(Bytes),
    ) -> Result<(), ReadError> {
        let Some(&(first, _)) = messages.first() else { return Ok(()) };
        let served = self.in_archive(queue, first, async |it| it.records(messages, visit).await)?;
        // Such an entry has come from the index, just before its segment expired.
        if served < messages.len() { Err(ReadError::Healed) } else { Ok(()) }
    }

    /// When a message that has left the log was stored. Its entry is not needed.
    pub fn archived_time(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
    ) -> Result<Timestamp, ReadError> {
        let time = self.in_archive(queue, offset, async |it| it.stored_at(offset).await)?;
        Ok(time
            .or_else(|| Some(self.archived(queue.topic).objects.last()?.newest))
            .unwrap_or_default())
    }

    /// Whether the message is older than the log.
    pub fn has_left_log(&self, queue: QueueKey, offset: QueueOffset) -> bool {
        offset < self.index.bounds(queue).start
    }

    /// As [`message_at`](Self::message_at), for an offset before the log's start.
    pub fn archived_at(&self, offset: LogOffset) -> Result<Option<Located>, ReadError> {
        let all = self.store.state.lock().catalog.archived.clone();
        if all.count == 0 || offset >= self.log_start() {
            return Ok(None);
        }
        self.wait(self.objects()?.message_at(&all, offset))
    }

    /// Adds to what a search of the log before `end` has `found` the older messages that are archived.
    /// If the archive could be searched only in part, the error says why.
    pub fn find_archived(
        &self,
        query: &Query,
        end: LogOffset,
        found: &mut Vec<Bytes>,
    ) -> Result<(), ReadError> {
        let (topic, bytes) =
            (self.archived(query.topic), found.iter().map(Bytes::len).sum::<usize>());
        let most =
            if query.among == Among::UniqueKey && bytes > 0 { found.len() } else { query.most };
        if topic.objects.is_empty() || found.len() >= most {
            return Ok(());
        }
        let oldest = found.last().and_then(|it| Record::parse(it)).map(|it| it.stamps().log_offset);
        let end = oldest.unwrap_or(end).min(self.log_start());
        let rest = Query {
            most: most - found.len(),
            most_bytes: query.most_bytes - bytes,
            ..query.clone()
        };
        self.wait(self.objects()?.find(&topic, &rest, end, &mut |record| found.push(record)))
    }
}
