//! A master's work on the archive: copies sealed segments, expires objects, and deletes them.
//!
//! [`Archiver`] blocks, and learns of its own changes only through the [`Journal`], as the next master
//! would. It promises that:
//!
//! - An object is named in the log before its upload begins, and counts only after it is durable.
//! - Nothing is deleted until the record that gives it up is committed.

mod source;
mod stretch;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::source::Source;
use self::stretch::Stretch;
use super::archive::{self, ObjectWriter, Objects};
use super::catalog::{Archived, ArchivedTopic, Catalog, PER_RECORD, Retention};
use super::commit_log::segment;
use super::error::ReadError;
use super::format::archive::{ArchiveChange, Object, ObjectName};
use super::reader::Reader;
use crate::bucket::Fault;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};

/// A busy topic gets an object for each so much of the log. The page cache must hold as much.
const STEP_BYTES: u64 = 256 << 20;
/// A quieter topic waits until it has this part of a step, or until its messages are about to expire.
const LEAST_SHARE: u64 = 16;
/// The archiver offers its CPU to other threads after so many bytes of records.
const BYTES_PER_PAUSE: usize = 32 << 10;

/// The log, and the thread that the archiver runs on.
pub trait Journal {
    /// With every change that has been logged.
    fn catalog(&self) -> Arc<Catalog>;
    fn log(&self, change: ArchiveChange) -> io::Result<()>;
    /// Returns once all that has been logged is sure to outlast a failover.
    fn await_commit(&self) -> io::Result<()>;
    /// Lets other threads run, unless the archiver `is_behind`. False if the work is to end.
    fn pause(&self, is_behind: bool) -> bool;
}

pub struct Archiver {
    reader: Reader,
    objects: Arc<Objects>,
    source: Source,
    /// Each with the name of its object, once that is logged. From then on it stays as it is, so that
    /// an upload that is repeated has the same bytes.
    stretches: BTreeMap<TopicId, (Stretch, Option<ObjectName>)>,
}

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
}

impl Archiver {
    /// `None` without an archive.
    pub fn new(reader: &Reader) -> Option<Self> {
        let (objects, reader) = (reader.objects.clone()?, reader.patient());
        Some(Self {
            source: Source::new(reader.clone()),
            reader,
            objects,
            stretches: BTreeMap::new(),
        })
    }

    /// Another master may go on from here.
    pub fn resign(&mut self) {
        self.stretches.clear();
    }

    /// Up to here, every object that is due has been copied.
    pub fn done_until(&self) -> LogOffset {
        let until = |(it, name): &(Stretch, Option<_>)| name.and(it.first).unwrap_or(it.log.end);
        self.stretches.values().map(until).min().unwrap_or_else(|| self.reader.sealed())
    }

    /// Does some of what is due, and at most one upload for each topic. True if more may be due.
    /// One job's failure does not stop the others: a deletion may make room in a full archive.
    pub fn work(&mut self, journal: &dyn Journal, now: Timestamp) -> io::Result<bool> {
        let (expired, deleted) = (self.expire(journal), self.delete(journal));
        let copied = self.copy_all(journal, now);
        let firsts = self.stretches.values().map(|(it, _)| it.first.unwrap_or(it.log.end));
        self.source.release(firsts.min().unwrap_or(LogOffset(u64::MAX)));
        Ok(copied? | deleted? | expired.map(|()| false)?)
    }

    fn expire(&self, journal: &dyn Journal) -> io::Result<()> {
        let catalog = journal.catalog();
        for (&topic, ArchivedTopic { objects, .. }) in &catalog.archived.topics {
            let horizon = match catalog.retentions.get(&topic) {
                Some(Retention::For(time)) => self.reader.store.state.lock().ages.horizon(*time),
                Some(Retention::Forever) => continue,
                None => Timestamp(u64::MAX),
            };
            let is_due = |it: &&Object| it.newest.min(it.copied_at) < horizon;
            let Some(last) = objects.iter().take_while(is_due).last() else { continue };
            if Some(last) != objects.last() {
                match self.ends_of(last) {
                    Ok(ends) => {
                        Archived::floors(topic, &ends).try_for_each(|it| journal.log(it))?
                    }
                    // Consumers pass over the offsets below the next object by themselves.
                    Err(fault) if fault.cause.is_of_one_object() => {}
                    Err(fault) => return Err(fault.into()),
                }
            }
            journal.log(ArchiveChange::Expire { topic, until: last.until })?;
        }
        Ok(())
    }

    fn ends_of(&self, object: &Object) -> Result<Vec<QueueOffset>, Fault> {
        let end = |queue| {
            self.objects.bucket.wait(self.objects.slot(object, queue)).map(|it| QueueOffset(it.end))
        };
        (0..object.queues).map(end).collect()
    }

    fn delete(&self, journal: &dyn Journal) -> io::Result<bool> {
        let is_own = |name: &ObjectName| {
            self.stretches.get(&name.topic).is_some_and(|it| it.1 == Some(*name))
        };
        let catalog = journal.catalog();
        let loose = catalog.archived.loose.iter().filter(|it| !is_own(it));
        let names = Vec::from_iter(loose.take(PER_RECORD).copied());
        if names.is_empty() {
            return Ok(false);
        }
        journal.await_commit()?;
        let path = |name| archive::path(self.reader.identity.id, name);
        names.iter().try_for_each(|name| self.objects.bucket.delete(&path(name)))?;
        journal.log(ArchiveChange::Deleted(names)).map(|()| true)
    }

    fn copy_all(&mut self, journal: &dyn Journal, now: Timestamp) -> io::Result<bool> {
        let (catalog, config) = (journal.catalog(), self.reader.store.config);
        let is_kept = |topic: &TopicId| {
            catalog.retentions.get(topic).is_some_and(|it| config.is_outlasted_by(*it))
        };
        self.stretches.retain(|topic, (it, name)| {
            let is_next = catalog.archived.copied_until(*topic) <= it.log.start;
            is_kept(topic) && is_next && name.is_none_or(|it| catalog.archived.awaits(&it))
        });
        let (sealed, urgent) = (self.reader.sealed(), self.expires_soon());
        let (mut has_copied, mut outcome) = (false, Ok(()));
        for &topic in catalog.retentions.keys().filter(|it| is_kept(it)) {
            let from = catalog.archived.copied_until(topic).max(self.reader.log_start());
            let known = self.stretches.remove(&topic);
            // A slave whose log reaches further back must not wait for a copy of that part.
            if known.is_none()
                && from > catalog.archived.copied_until(topic)
                && !catalog.archived.has_objects(topic)
            {
                journal.log(ArchiveChange::Expire { topic, until: from })?;
            }
            let (mut stretch, mut name) =
                known.unwrap_or_else(|| (Stretch::new(topic, from), None));
            let mut attempt = || {
                let is_due = name.is_some() || self.gather(&mut stretch, sealed, urgent)?;
                is_due.then(|| self.copy(journal, &stretch, &mut name, now)).transpose()
            };
            match attempt() {
                Ok(None) => _ = self.stretches.insert(topic, (stretch, name)),
                Ok(Some(())) => {
                    self.stretches.insert(topic, (Stretch::new(topic, stretch.log.end), None));
                    has_copied = true;
                }
                Err(ReadError::Io(error)) => {
                    if name.is_some() {
                        self.stretches.insert(topic, (stretch, name));
                    }
                    // A damaged message holds up its own topic alone.
                    if error.kind() != io::ErrorKind::InvalidData {
                        return Err(error);
                    }
                    outcome = Err(error);
                }
                // The index has changed, and the next round finds the stretch anew.
                Err(_) => {}
            }
        }
        outcome.map(|()| has_copied).or_else(|error| if has_copied { Ok(true) } else { Err(error) })
    }

    /// The log before this offset is halfway to its expiry.
    fn expires_soon(&self) -> LogOffset {
        let (config, sealed) = (&self.reader.store.config, self.reader.sealed());
        let by_size = config
            .retention_bytes
            .map(|limit| (sealed + config.segment_bytes).0.saturating_sub(limit / 2));
        let ages = &self.reader.store.state.lock().ages;
        ages.too_old(config.retention.map(|it| it / 2), ages.now())
            .max(LogOffset(by_size.unwrap_or(0)))
    }

    /// Extends a stretch step by step, and says whether it is to be copied now.
    fn gather(
        &self,
        stretch: &mut Stretch,
        sealed: LogOffset,
        urgent: LogOffset,
    ) -> Result<bool, ReadError> {
        let least_bytes = STEP_BYTES.min(self.reader.store.config.segment_bytes) / LEAST_SHARE;
        let mut next = Some(stretch.log.end);
        while stretch.log.end < sealed && stretch.bytes < least_bytes {
            let at = next.unwrap_or(sealed).max(stretch.log.end);
            let segment = segment::containing(&self.reader.segments.extents.read(), at);
            let step_end = segment
                .map(|it| it.end.min(it.start + (at - it.start + 1).next_multiple_of(STEP_BYTES)));
            let until = step_end.unwrap_or(self.reader.log_start().max(at + 1)).min(sealed);
            next = stretch.extend(&self.reader.index, until)?;
        }
        Ok(stretch.bytes >= least_bytes || stretch.first.is_some_and(|first| first < urgent))
    }

    fn copy(
        &mut self,
        journal: &dyn Journal,
        stretch: &Stretch,
        name: &mut Option<ObjectName>,
        now: Timestamp,
    ) -> Result<(), ReadError> {
        let (topic, config) = (stretch.topic, self.reader.store.config);
        if journal.catalog().archived.count >= config.max_objects {
            let limit = config.max_objects;
            return Err(io::Error::other(format!(
                "the archive has its limit of {limit} objects; raise --memory"
            ))
            .into());
        }
        if name.is_none() {
            let new = ObjectName { topic, from: stretch.log.start, nonce: fastrand::u64(..) };
            journal.log(ArchiveChange::Loose(vec![new]))?;
            *name = Some(new);
        }
        let object = self.upload(journal, stretch, name.expect("it has just been given"), now)?;
        if !journal.catalog().archived.has_objects(topic) {
            Archived::floors(topic, &stretch.starts()).try_for_each(|it| journal.log(it))?;
        }
        Ok(journal.log(ArchiveChange::Put(vec![object]))?)
    }

    fn upload(
        &mut self,
        journal: &dyn Journal,
        stretch: &Stretch,
        name: ObjectName,
        now: Timestamp,
    ) -> Result<Object, ReadError> {
        let (bucket, config) = (&self.objects.bucket, self.reader.store.config);
        let is_behind =
            self.reader.is_held() || self.reader.sealed() - stretch.log.end > config.segment_bytes;
        self.source.prepare(stretch, &mut || journal.pause(is_behind));
        let upload = bucket
            .upload(archive::path(self.reader.identity.id, &name), config.archive_cache_bytes);
        let (mut writer, mut bytes) = (ObjectWriter::new(upload, name, stretch.log.end, now), 0);
        for (queue, share) in (0..).zip(&stretch.queues) {
            let key = QueueKey { topic: stretch.topic, queue };
            let mut offsets = share.clone().unwrap_or_default().offsets;
            while !offsets.is_empty() {
                offsets.start = self.source.records(key, offsets.clone(), &mut |record| {
                    bytes += record.as_bytes().len();
                    if bytes >= BYTES_PER_PAUSE {
                        bytes = 0;
                        journal.pause(is_behind).then_some(()).ok_or(ReadError::Expired)?;
                    }
                    Ok(writer.push(record).map_err(io::Error::from)?)
                })?;
            }
            writer.end_queue(offsets.end).map_err(io::Error::from)?;
        }
        Ok(writer.finish().map_err(io::Error::from)?)
    }
}
