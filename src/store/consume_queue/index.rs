//! All ConsumeQueues: their files, and the newest entries, which are written behind.
//! The indexer adds topics and entries in memory, and readers correct entries that the disk has
//! spoiled. All other work on the files is in `writing.rs`.

use std::collections::hash_map;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::files::QueueFiles;
use super::pages::Pages;
use super::queue::QueueIndex;
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::applied::Descriptor;
use crate::store::catalog::{Catalog, Topic};
use crate::store::disk::Disk;
use crate::store::error::{ReadError, damaged};
use crate::store::format::Entry;

/// A queue's unwritten entries go to its file when there are this many.
const WRITE_BEHIND_ENTRIES: usize = 8192;
/// A search reads about a page of entries at a time.
const SEARCH_ENTRIES: u64 = 200;

/// What becomes of queue offsets that the log skips.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gaps {
    Refused,
    /// A repair may have given up their messages.
    Lost,
}

struct TopicEntry {
    name: Arc<str>,
    /// The numbers of its queues that are in the index, so that its deletion visits no others.
    queues: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Tables {
    topics: FxHashMap<TopicId, TopicEntry>,
    pub(super) queues: FxHashMap<QueueKey, QueueIndex>,
    /// The queues that are due to be written behind.
    pub(super) full: Vec<QueueKey>,
    /// The names of deleted topics whose files have yet to be removed.
    pub(super) deleted: Vec<Arc<str>>,
}

impl Tables {
    fn add_topic(&mut self, Topic { id, name, .. }: &Topic) {
        self.topics.entry(*id).or_insert_with(|| TopicEntry { name: name.clone(), queues: vec![] });
    }

    /// A queue, which is made if it is `new`. `None` if its topic is deleted.
    #[inline]
    fn queue(
        &mut self,
        key: QueueKey,
        new: impl FnOnce() -> QueueIndex,
    ) -> Option<&mut QueueIndex> {
        match self.queues.entry(key) {
            hash_map::Entry::Occupied(known) => Some(known.into_mut()),
            hash_map::Entry::Vacant(place) => {
                self.topics.get_mut(&key.topic)?.queues.push(key.queue);
                Some(place.insert(new()))
            }
        }
    }
}

pub struct Index {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) tables: RwLock<Tables>,
    pages: Pages,
}

impl Index {
    pub fn new(
        disk: Arc<dyn Disk>,
        catalog: &Catalog,
        queues: Vec<(QueueKey, QueueIndex)>,
    ) -> Self {
        let mut tables = Tables::default();
        catalog.topics().for_each(|topic| tables.add_topic(topic));
        for (key, queue) in queues {
            tables.queue(key, || queue);
        }
        Self { disk, tables: tables.into(), pages: Pages::new() }
    }

    fn files(&self, tables: &Tables, key: QueueKey) -> QueueFiles<'_> {
        QueueFiles::new(&*self.disk, &tables.topics[&key.topic].name, key.queue)
    }

    /// The files of a queue and something that `look` sees in it, unless its topic is deleted.
    pub(super) fn with_files<T>(
        &self,
        key: QueueKey,
        look: impl FnOnce(&QueueIndex) -> T,
    ) -> Option<(QueueFiles<'_>, T)> {
        let tables = self.tables.read();
        tables.queues.get(&key).map(|queue| (self.files(&tables, key), look(queue)))
    }

    /// The queues for which `wanted` holds.
    pub(super) fn select(&self, wanted: impl Fn(&QueueIndex) -> bool) -> Vec<QueueKey> {
        let tables = self.tables.read();
        tables.queues.iter().filter(|(_, queue)| wanted(queue)).map(|(key, _)| *key).collect()
    }

    pub(super) fn update(&self, key: QueueKey, change: impl FnOnce(&mut QueueIndex)) {
        self.tables.write().queues.get_mut(&key).map(change);
    }

    pub fn add_topic(&self, topic: &Topic) {
        self.tables.write().add_topic(topic);
    }

    pub fn remove_topic(&self, topic: TopicId) {
        let mut tables = self.tables.write();
        let Some(TopicEntry { name, queues }) = tables.topics.remove(&topic) else { return };
        for queue in queues {
            tables.queues.remove(&QueueKey { topic, queue });
        }
        tables.deleted.push(name);
    }

    /// Adds entries in memory. Deleted topics get none. A queue that is new to the
    /// index starts at its first entry, as in the rebuild of a partly expired log.
    pub fn append(&self, messages: &[Descriptor], gaps: Gaps) -> io::Result<()> {
        let mut tables = self.tables.write();
        for message in messages {
            let new = || QueueIndex::empty_at(message.queue_offset);
            let Some(queue) = tables.queue(message.queue, new) else { continue };
            if gaps == Gaps::Lost {
                queue.lose_until(message.queue_offset);
            }
            if queue.bounds().end != message.queue_offset {
                let at = message.entry.log_offset;
                return Err(damaged("the log", format_args!("skips a queue offset at {at}")));
            }
            queue.unwritten.push(message.entry);
            queue.newest = message.entry.log_offset;
            if queue.unwritten.len() % WRITE_BEHIND_ENTRIES == 0 && !queue.incomplete {
                tables.full.push(message.queue);
            }
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<(QueueKey, QueueIndex)> {
        self.tables.read().queues.iter().map(|(key, queue)| (*key, queue.clone())).collect()
    }

    pub fn all_bounds(&self) -> Vec<(QueueKey, Range<QueueOffset>)> {
        self.tables.read().queues.iter().map(|(key, queue)| (*key, queue.bounds())).collect()
    }

    /// Those of a topic's queues that have ever had a message.
    pub fn queues_of(&self, topic: TopicId) -> Vec<QueueKey> {
        let tables = self.tables.read();
        let numbers = tables.topics.get(&topic).into_iter().flat_map(|it| &it.queues);
        numbers.map(|&queue| QueueKey { topic, queue }).collect()
    }

    /// A queue's first offset whose record is at or after `at`, or else its end.
    pub fn first_from(&self, key: QueueKey, at: LogOffset) -> Result<QueueOffset, ReadError> {
        self.partition_point(key, self.bounds(key), |_, entry| Ok(entry.log_offset < at))
    }

    pub fn bounds(&self, key: QueueKey) -> Range<QueueOffset> {
        self.tables.read().queues.get(&key).map(QueueIndex::bounds).unwrap_or_default()
    }

    /// Finds the queues whose files are missing or too short, and stops writing them behind.
    pub fn mark_incomplete(&self) -> Vec<QueueKey> {
        let tables = self.tables.read();
        let queues = tables.queues.iter();
        let short = queues
            .filter(|(key, queue)| !self.files(&tables, **key).cover(queue.min..queue.written));
        let short: Vec<_> = short.map(|(key, _)| *key).collect();
        drop(tables);
        short.iter().for_each(|&key| self.update(key, |queue| queue.incomplete = true));
        short
    }

    /// Makes queues go on where they were, though their last messages have expired or are lost.
    pub fn extend_to(&self, ends: impl Iterator<Item = (QueueKey, QueueOffset)>) {
        let mut tables = self.tables.write();
        for (key, end) in ends {
            if let Some(queue) = tables.queue(key, || QueueIndex::empty_at(end)) {
                queue.lose_until(end);
            }
        }
    }

    /// Whether this entry is read from a file, where it may have been spoiled.
    pub fn is_in_file(&self, key: QueueKey, offset: QueueOffset) -> bool {
        self.tables.read().queues.get(&key).is_some_and(|queue| queue.in_files().contains(&offset))
    }

    /// An entry's file, and its position there.
    pub fn place(&self, key: QueueKey, offset: QueueOffset) -> Option<(String, u64)> {
        self.with_files(key, |_| ()).map(|(files, ())| files.place(offset))
    }

    /// Overwrites an entry in its file. The lock keeps that file from being removed meanwhile.
    pub fn correct(&self, key: QueueKey, offset: QueueOffset, entry: Entry) -> io::Result<()> {
        let tables = self.tables.read();
        if tables.queues.get(&key).is_some_and(|queue| queue.in_files().contains(&offset)) {
            self.files(&tables, key).write(offset, &[entry])?;
        }
        drop(tables);
        self.pages.forget();
        Ok(())
    }

    /// As [`read`](Self::read), for a reader that will ask for the following entries next.
    pub fn read_on(
        &self,
        key: QueueKey,
        from: QueueOffset,
        count: u64,
    ) -> Result<Vec<Entry>, ReadError> {
        if !self.is_in_file(key, from) {
            return self.read(key, from, count);
        }
        self.pages.get(key, from..from + count, |it| self.read(key, it.start, it.end - it.start))
    }

    /// Up to `count` entries from `from` on: at least one, unless `from` is the end.
    pub fn read(
        &self,
        key: QueueKey,
        from: QueueOffset,
        count: u64,
    ) -> Result<Vec<Entry>, ReadError> {
        let tables = self.tables.read();
        let Some(queue) = tables.queues.get(&key) else { return Ok(Vec::new()) };
        if from < queue.min {
            return Err(ReadError::Expired);
        }
        if from >= queue.written {
            let entries = queue.unwritten.iter().skip((from - queue.written) as usize);
            return Ok(entries.take(count as usize).copied().collect());
        }
        let (files, end) = (self.files(&tables, key), queue.written.min(from + count));
        drop(tables);
        files.read(from..end).map_err(|error| match error.kind() {
            _ if from < self.bounds(key).start => ReadError::Expired,
            kind @ (io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => {
                io::Error::new(kind, format!("{error}; the next start rebuilds the index")).into()
            }
            _ => error.into(),
        })
    }

    /// The first offset in `range` whose entry is not `before`, which must hold for a prefix.
    pub fn partition_point(
        &self,
        key: QueueKey,
        Range { start: mut low, end: mut high }: Range<QueueOffset>,
        mut before: impl FnMut(QueueOffset, &Entry) -> Result<bool, ReadError>,
    ) -> Result<QueueOffset, ReadError> {
        let (mut first, mut page) = (low, Vec::new());
        // Doubling steps from the front find a near answer, as expiry has, in one read.
        let mut step = SEARCH_ENTRIES / 2;
        while low < high {
            let probe = low + step.min((high - low) / 2);
            if probe < first || probe - first >= page.len() as u64 {
                first = low.max(QueueOffset(probe.0.saturating_sub(SEARCH_ENTRIES / 2)));
                page = self.read(key, first, SEARCH_ENTRIES)?;
                // A read stops short where a file ends.
                if probe - first >= page.len() as u64 {
                    (first, page) = (probe, self.read(key, probe, SEARCH_ENTRIES)?);
                }
            }
            let entry = page.get((probe - first) as usize).ok_or(ReadError::Expired)?;
            if before(probe, entry)? {
                (low, step) = (probe + 1, step.saturating_mul(2));
            } else {
                high = probe;
            }
        }
        Ok(low)
    }
}
