//! Maintenance's part in the index: writes, syncs and removes its files, and expires its entries.
//! No lock is kept during file work, so the indexer may delete a topic at any point of it.

use std::io;
use std::ops::Range;

use super::files::{self, locate};
use super::index::Index;
use super::queue::QueueIndex;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::error::ReadError;
use crate::store::format::Entry;

/// With more queues to sync than this, one sync of the file system is cheaper.
const MAX_SEPARATE_SYNCS: usize = 64;

impl Index {
    /// Durably removes the files of deleted topics. A new topic may have the name of a deleted one,
    /// so this comes between choosing queues to write and writing them.
    pub fn remove_deleted(&self) -> io::Result<()> {
        let names = self.tables.read().deleted.clone();
        if !names.is_empty() {
            names.iter().try_for_each(|name| self.disk.remove(&files::topic_directory(name)))?;
            self.disk.sync_dir(files::DIRECTORY)?;
            self.tables.write().deleted.drain(..names.len());
        }
        Ok(())
    }

    pub fn write_behind(&self) -> io::Result<()> {
        let full = std::mem::take(&mut self.tables.write().full);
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
    /// theirs in the checkpoint, at most `total`, which spares the files of many quiet queues.
    pub fn write_all(&self, inline: usize, total: usize) -> io::Result<()> {
        let inline = inline.min(total / self.tables.read().queues.len().max(1)).max(1);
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
                    Err(_) if !self.tables.read().queues.contains_key(&key) => continue,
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
        // A damaged entry must not take the messages before it along: an entry that no record
        // fits counts as retained, and one that points back is believed only with its predecessor.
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
