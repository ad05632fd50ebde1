//! All ConsumeQueues: their files, and the newest entries, which are written behind.
//! The indexer adds topics and entries in memory. Maintenance writes and removes the files, outside
//! the lock, so a topic may be deleted at any point of that work. Readers only correct entries
//! that the disk has spoiled.

use std::collections::hash_map;
use std::io;
use std::ops::Range;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rustc_hash::FxHashMap;

use super::files::{self, QueueFiles, locate};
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
/// With more queues to sync than this, one sync of the file system is cheaper.
const MAX_SEPARATE_SYNCS: usize = 64;
/// A search reads about a page of entries at a time.
const SEARCH_ENTRIES: u64 = 200;

/// What becomes of queue offsets that the log skips.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gaps {
    Refused,
    Lost,
}

struct TopicEntry {
    name: Arc<str>,
    /// The numbers of its queues that are in the index, so that its deletion visits no others.
    queues: Vec<u32>,
}

#[derive(Default)]
struct Tables {
    topics: FxHashMap<TopicId, TopicEntry>,
    queues: FxHashMap<QueueKey, QueueIndex>,
    /// The queues that are due to be written behind.
    full: Vec<QueueKey>,
    /// The names of deleted topics whose files have yet to be removed.
    deleted: Vec<Arc<str>>,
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
    disk: Arc<dyn Disk>,
    tables: RwLock<Tables>,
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

    fn tables(&self) -> RwLockReadGuard<'_, Tables> {
        self.tables.read().expect("a panic ends the process")
    }

    fn tables_mut(&self) -> RwLockWriteGuard<'_, Tables> {
        self.tables.write().expect("a panic ends the process")
    }

    fn files(&self, tables: &Tables, key: QueueKey) -> QueueFiles<'_> {
        QueueFiles::new(&*self.disk, &tables.topics[&key.topic].name, key.queue)
    }

    /// The files of a queue and something that `look` sees in it, unless its topic is deleted.
    fn with_files<T>(
        &self,
        key: QueueKey,
        look: impl FnOnce(&QueueIndex) -> T,
    ) -> Option<(QueueFiles<'_>, T)> {
        let tables = self.tables();
        tables.queues.get(&key).map(|queue| (self.files(&tables, key), look(queue)))
    }

    /// The queues for which `wanted` holds.
    fn select(&self, wanted: impl Fn(&QueueIndex) -> bool) -> Vec<QueueKey> {
        let tables = self.tables();
        tables.queues.iter().filter(|(_, queue)| wanted(queue)).map(|(key, _)| *key).collect()
    }

    fn update(&self, key: QueueKey, change: impl FnOnce(&mut QueueIndex)) {
        self.tables_mut().queues.get_mut(&key).map(change);
    }

    pub fn add_topic(&self, topic: &Topic) {
        self.tables_mut().add_topic(topic);
    }

    pub fn remove_topic(&self, topic: TopicId) {
        let mut tables = self.tables_mut();
        let Some(TopicEntry { name, queues }) = tables.topics.remove(&topic) else { return };
        for queue in queues {
            tables.queues.remove(&QueueKey { topic, queue });
        }
        tables.deleted.push(name);
    }

    /// Durably removes the files of deleted topics. A new topic may have the name of a deleted one,
    /// so this comes between choosing queues to write and writing them.
    pub fn remove_deleted(&self) -> io::Result<()> {
        let names = self.tables().deleted.clone();
        if !names.is_empty() {
            names.iter().try_for_each(|name| self.disk.remove(&files::topic_directory(name)))?;
            self.disk.sync_dir(files::DIRECTORY)?;
            self.tables_mut().deleted.drain(..names.len());
        }
        Ok(())
    }

    /// Adds entries in memory. Those of deleted topics are dropped. A queue that is new to the
    /// index starts at its first entry, as it does when a log that has expired in part is read.
    pub fn append(&self, messages: &[Descriptor]) -> io::Result<()> {
        self.add(messages, Gaps::Refused)
    }

    /// As [`append`](Self::append), for a log in which a repair may have given up messages.
    pub fn append_across_losses(&self, messages: &[Descriptor]) -> io::Result<()> {
        self.add(messages, Gaps::Lost)
    }

    fn add(&self, messages: &[Descriptor], gaps: Gaps) -> io::Result<()> {
        let mut tables = self.tables_mut();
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

    pub fn write_behind(&self) -> io::Result<()> {
        let full = std::mem::take(&mut self.tables_mut().full);
        self.remove_deleted()?;
        // Entries that cannot be written stay in memory, and the next checkpoint tries again.
        if let Err(error) = full.into_iter().try_for_each(|key| self.write(key)) {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    fn write(&self, key: QueueKey) -> io::Result<()> {
        let found = self.with_files(key, |queue| (queue.written, queue.unwritten.clone()));
        let Some((files, (first, entries))) = found.filter(|(_, it)| !it.1.is_empty()) else {
            return Ok(());
        };
        files.write(first, &entries)?;
        self.update(key, |queue| {
            assert_eq!(queue.written, first, "one thread writes the index's files");
            queue.dirty_from.get_or_insert(first);
            queue.written += entries.len() as u64;
            queue.unwritten = queue.unwritten.split_off(entries.len());
        });
        Ok(())
    }

    /// Writes out the queues that have at least `inline` unwritten entries. The others keep
    /// theirs in the checkpoint, at most `total`, so that it need not touch many quiet queues' files.
    pub fn write_all(&self, inline: usize, total: usize) -> io::Result<()> {
        let inline = inline.min(total / self.tables().queues.len().max(1)).max(1);
        let long = self.select(|queue| queue.unwritten.len() >= inline);
        self.remove_deleted()?;
        long.into_iter().try_for_each(|key| self.write(key))
    }

    /// Makes all written entries durable.
    pub fn sync(&self) -> io::Result<()> {
        let dirty = self.select(|queue| queue.dirty_from.is_some());
        if dirty.len() > MAX_SEPARATE_SYNCS {
            self.disk.sync_everything()?;
        } else {
            let unsynced =
                |it: &QueueIndex| (it.dirty_from.unwrap_or(it.min)..it.written, it.named);
            for (files, (range, named)) in
                dirty.iter().filter_map(|&it| self.with_files(it, unsynced))
            {
                files.sync(range, !named)?;
            }
        }
        for key in dirty {
            self.update(key, |queue| (queue.named, queue.dirty_from) = (true, None));
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<(QueueKey, QueueIndex)> {
        self.tables().queues.iter().map(|(key, queue)| (*key, queue.clone())).collect()
    }

    pub fn all_bounds(&self) -> Vec<(QueueKey, Range<QueueOffset>)> {
        self.tables().queues.iter().map(|(key, queue)| (*key, queue.bounds())).collect()
    }

    pub fn bounds(&self, key: QueueKey) -> Range<QueueOffset> {
        self.tables().queues.get(&key).map(QueueIndex::bounds).unwrap_or_default()
    }

    /// The queues whose files are missing or too short. They are no longer written behind.
    pub fn mark_incomplete(&self) -> Vec<QueueKey> {
        let tables = self.tables();
        let queues = tables.queues.iter();
        let short = queues
            .filter(|(key, queue)| !self.files(&tables, **key).hold(queue.min..queue.written));
        let short: Vec<_> = short.map(|(key, _)| *key).collect();
        drop(tables);
        short.iter().for_each(|&key| self.update(key, |queue| queue.incomplete = true));
        short
    }

    /// Makes queues go on where they were, though their last messages have expired or are lost.
    pub fn extend_to(&self, ends: impl Iterator<Item = (QueueKey, QueueOffset)>) {
        let mut tables = self.tables_mut();
        for (key, end) in ends {
            if let Some(queue) = tables.queue(key, || QueueIndex::empty_at(end)) {
                queue.lose_until(end);
            }
        }
    }

    /// Whether this entry is read from a file, where it may have been spoiled.
    pub fn is_in_file(&self, key: QueueKey, offset: QueueOffset) -> bool {
        self.tables().queues.get(&key).is_some_and(|queue| queue.in_files().contains(&offset))
    }

    /// An entry's file, and its position there.
    pub fn place(&self, key: QueueKey, offset: QueueOffset) -> Option<(String, u64)> {
        self.with_files(key, |_| ()).map(|(files, ())| files.place(offset))
    }

    /// Overwrites an entry in its file. The lock keeps that file from being removed meanwhile.
    pub fn correct(&self, key: QueueKey, offset: QueueOffset, entry: Entry) -> io::Result<()> {
        let tables = self.tables();
        if tables.queues.get(&key).is_some_and(|queue| queue.in_files().contains(&offset)) {
            self.files(&tables, key).write(offset, &[entry])?;
        }
        drop(tables);
        self.pages.forget();
        Ok(())
    }

    /// As [`read`](Self::read), for one who will ask for the entries after these next.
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
        let tables = self.tables();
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

    /// Moves each queue's minimum past the records before `log`. If it comes to rest on a damaged
    /// entry, `seek` is asked for the queue's first offset there.
    pub fn expire(
        &self,
        log: Range<LogOffset>,
        seek: &mut dyn FnMut(QueueKey) -> io::Result<Option<QueueOffset>>,
    ) -> io::Result<()> {
        for key in self.select(|queue| queue.oldest < log.start && !queue.bounds().is_empty()) {
            let found = self.first_retained(key, log.start);
            let (first, (mut min, mut oldest)) =
                match found.and_then(|found| Ok((self.read(key, found.0, 2)?, found))) {
                    Err(_) if !self.tables().queues.contains_key(&key) => continue,
                    found => found.map_err(io::Error::other)?,
                };
            let fits =
                |it: &Entry| log.contains(&it.log_offset) && (it.is_plausible() || it.is_lost());
            if !first.iter().all(fits) || !first.is_sorted_by_key(|entry| entry.log_offset) {
                min = seek(key)?.unwrap_or(min).min(self.bounds(key).end).max(min);
                oldest = log.start;
            }
            self.update(key, |queue| {
                queue.unwritten.drain(..(min - queue.written) as usize);
                if min >= queue.written {
                    (queue.written, queue.named, queue.dirty_from) = (min, false, None);
                }
                if queue.dirty_from.is_some_and(|from| from < min) {
                    (queue.named, queue.dirty_from) = (false, Some(min));
                }
                (queue.min, queue.oldest) = (min, oldest);
            });
        }
        Ok(())
    }

    /// A queue's first entry at or after `log_start`, and a log offset at or before its record.
    fn first_retained(
        &self,
        key: QueueKey,
        log_start: LogOffset,
    ) -> Result<(QueueOffset, LogOffset), ReadError> {
        // A damaged entry must not take the messages before it along: one that no record fits
        // counts as retained, and one that points back is believed only with the one before it.
        let expired = |entry: &Entry| {
            entry.log_offset < log_start && (entry.is_plausible() || entry.is_lost())
        };
        let (mut range, mut oldest) = (self.bounds(key), LogOffset(0));
        loop {
            let min = self.partition_point(key, range.clone(), |_, entry| {
                oldest = if expired(entry) { oldest } else { entry.log_offset };
                Ok(expired(entry))
            })?;
            if min - range.start < 2 {
                return Ok((min, oldest));
            }
            range.end = QueueOffset(min.0 - 1);
            if self.read(key, QueueOffset(min.0 - 2), 1)?.iter().all(expired) {
                return Ok((min, oldest));
            }
        }
    }

    /// Removes the files that [`expire`](Self::expire) left without a live entry.
    pub fn remove_expired_files(&self, moved: &[(QueueKey, Range<QueueOffset>)]) -> io::Result<()> {
        let crossed = moved.iter().filter(|(_, mins)| locate(mins.start).0 != locate(mins.end).0);
        let mut live = crossed.filter_map(|(key, mins)| self.with_files(*key, |_| mins.end));
        live.try_for_each(|(files, min)| files.remove_before(min))
    }
}
