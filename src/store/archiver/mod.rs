//! A master's work on the archive: copies sealed segments, expires objects, and deletes them.
//!
//! [`Archiver`] blocks, and learns of its own changes only through the [`Journal`], as the next master
//! would. It promises that:
//!
//! - An object is named in the log before its upload begins, and counts only after it is durable.
//! - Nothing is deleted until the record that gives it up is committed.

mod schedule;
mod source;
mod stretch;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use self::schedule::Schedule;
use self::source::Source;
use self::stretch::Stretch;
use super::archive::{self, ObjectWriter, Objects};
use super::catalog::{Archived, ArchivedTopic, Catalog, PER_RECORD, Retention};
use super::error::ReadError;
use super::format::archive::{ArchiveChange, Object, ObjectName};
use super::reader::Reader;
use crate::bucket::Fault;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};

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
        self.check_is_mounted(&catalog)?;
        journal.await_commit()?;
        let path = |name| archive::path(self.reader.identity.id, name);
        names.iter().try_for_each(|name| self.objects.bucket.delete(&path(name)))?;
        journal.log(ArchiveChange::Deleted(names)).map(|()| true)
    }

    fn check_is_mounted(&self, catalog: &Catalog) -> io::Result<()> {
        let folder = (catalog.archived.count > 0).then(|| archive::folder(self.reader.identity.id));
        Ok(folder.map_or(Ok(()), |it| self.objects.bucket.check_has(&it))?)
    }

    fn copy_all(&mut self, journal: &dyn Journal, now: Timestamp) -> io::Result<bool> {
        let (catalog, config) = (journal.catalog(), self.reader.store.config);
        let mut old = std::mem::take(&mut self.stretches);
        for (&topic, &retention) in catalog.retentions.iter().filter(|it| config.protects(*it.1)) {
            let schedule = Schedule::new(&self.reader, retention);
            let copied_until = catalog.archived.copied_until(topic);
            let is_valid = |(stretch, name): &(Stretch, Option<ObjectName>)| match name {
                Some(name) => catalog.archived.awaits(name),
                None => copied_until.max(schedule.skipped_until) <= stretch.log.start,
            };
            let from = copied_until.max(schedule.skipped_until).max(self.reader.log_start());
            let known = old.remove(&topic).filter(is_valid);
            // A slave whose log reaches further back must not wait for ever for a copy of that part.
            let is_first = known.is_none() && !catalog.archived.has_objects(topic);
            if is_first && from > copied_until && config.is_outlasted_by(retention) {
                journal.log(ArchiveChange::Expire { topic, until: from })?;
            }
            self.stretches
                .insert(topic, known.unwrap_or_else(|| (Stretch::new(topic, from), None)));
        }
        let (mut has_copied, mut damage) = (false, None);
        for topic in Vec::from_iter(self.stretches.keys().copied()) {
            match self.copy_if_due(journal, topic, catalog.retentions[&topic], now) {
                Ok(is_copied) => has_copied |= is_copied,
                // A damaged message holds up its own topic alone.
                Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    damage = Some(error)
                }
                Err(ReadError::Io(error)) => return Err(error),
                // The index has changed, and the next round finds the stretch anew.
                Err(_) => _ = self.stretches.remove(&topic),
            }
        }
        damage.filter(|_| !has_copied).map_or(Ok(has_copied), Err)
    }

    fn copy_if_due(
        &mut self,
        journal: &dyn Journal,
        topic: TopicId,
        retention: Retention,
        now: Timestamp,
    ) -> Result<bool, ReadError> {
        let (mut stretch, mut name) = self.stretches.remove(&topic).expect("each topic has one");
        if name.is_none() && !Schedule::new(&self.reader, retention).gather(&mut stretch)? {
            self.stretches.insert(topic, (stretch, None));
            return Ok(false);
        }
        let outcome = self.copy(journal, &stretch, &mut name, now);
        let next = if outcome.is_ok() {
            (Stretch::new(topic, stretch.log.end), None)
        } else {
            (stretch, name)
        };
        self.stretches.insert(topic, next);
        outcome.map(|()| true)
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
        self.check_is_mounted(&journal.catalog())?;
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
        let is_behind = || {
            self.reader.is_held()
                || self.reader.indexed() - stretch.log.end > 2 * config.segment_bytes
        };
        self.source.prepare(stretch, &mut || journal.pause(is_behind()));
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
                        journal.pause(is_behind()).then_some(()).ok_or(ReadError::Expired)?;
                    }
                    Ok(writer.push(record).map_err(io::Error::from)?)
                })?;
            }
            writer.end_queue(offsets.end).map_err(io::Error::from)?;
        }
        Ok(writer.finish().map_err(io::Error::from)?)
    }
}
