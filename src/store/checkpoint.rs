//! A snapshot of all state at one durable log offset, from which a restart replays.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::ages::Ages;
use super::catalog::{Catalog, Change, MAX_QUEUES};
use super::consume_queue::QueueIndex;
use super::deferred::DeferredTable;
use super::disk::{Access, Disk, File};
use super::files::{list_numbered, numbered, write_file};
use super::format;
use super::format::v1::{History, KeyRuns};
use super::format::{MAX_OFFSET, POP, Position, Tagged, Unreadable, check_version};
use super::offsets::{OffsetTable, PopTable};
use super::pop;
use crate::message::record::be_u32;
use crate::message::{LogOffset, QueueKey, names};

pub(super) use crate::store::folders::CHECKPOINTS as DIRECTORY;
const TEMPORARY: &str = "checkpoint/next.tmp";
const MAGIC: &[u8; 8] = b"RINGMQCP";
/// The magic, the format version, and at the very end a CRC-32 of all before it.
const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: u64 = 4;
const READ_BYTES: u64 = 1 << 20;
/// The sections that this build reads. Format 1 is the values of the first eight, in this order.
const SECTIONS: &[&str] =
    &["log", "catalog", "offsets", "queues", "keys", "ages", "deferred", "history", "changes", POP];

#[derive(Debug, Default)]
pub(super) struct Checkpoint {
    pub log_id: u64,
    /// The base of the oldest segment that is retained.
    pub log_start: LogOffset,
    pub position: Position,
    pub catalog: Catalog,
    pub offsets: OffsetTable,
    pub pops: PopTable,
    pub queues: Vec<(QueueKey, QueueIndex)>,
    pub keys: KeyRuns,
    pub ages: Ages,
    pub deferred: DeferredTable,
    pub history: History,
}

/// The body of a checkpoint, which has no names in format 1.
enum Sections<'a> {
    InOrder(&'a [u8]),
    Named(Vec<Tagged>),
}

impl Sections<'_> {
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Unreadable> {
        match self {
            Self::InOrder(rest) => {
                let value;
                (value, *rest) = postcard::take_from_bytes(rest)?;
                Ok(value)
            }
            Self::Named(_) => self.take_later(name)?.ok_or(Unreadable::Malformed),
        }
    }

    /// For a section that format 1 lacks, and that a checkpoint of format 2 may lack too.
    fn take_later<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Unreadable> {
        let Self::Named(all) = self else { return Ok(None) };
        let section = all.iter().find(|section| &*section.name == name);
        Ok(section.map(|section| postcard::from_bytes(&section.value)).transpose()?)
    }
}

impl Checkpoint {
    /// The format version and the body. The version is 1 until the log has needed format 2.
    pub fn encode(&self) -> (u32, Vec<u8>) {
        let mut sections = vec![
            Tagged::required("log", &(self.log_id, self.log_start, self.position)),
            Tagged::required("catalog", &self.catalog),
            Tagged::required("offsets", &self.offsets),
            Tagged::required("queues", &self.queues),
            Tagged::required("keys", &self.keys),
            Tagged::required("ages", &self.ages),
            Tagged::required("deferred", &self.deferred),
            Tagged::required("history", &self.history),
        ];
        if !self.pops.is_empty() {
            let all = self.pops.iter().flat_map(|((queue, group), it)| it.changes(*queue, *group));
            let records = pop::records(all).map(|it| Bytes::from(Change::Pop(it).encode()));
            sections.push(Tagged::required(POP, &Vec::from_iter(records)));
        }
        if self.catalog.needed.is_empty() {
            assert_eq!(sections.len(), 8, "a later section's name is logged before it has content");
            return (1, Vec::from_iter(sections.iter().map(|it| &*it.value)).concat());
        }
        let changes = self.catalog.beyond_format_1().map(|change| Bytes::from(change.encode()));
        sections.push(Tagged::required("changes", &Vec::from_iter(changes)));
        (2, format::encode(&sections))
    }

    /// An optional section that this build does not know is dropped. A copy of it in the next
    /// checkpoint would be stale, since this build skips the records that keep it up.
    pub fn decode(version: u32, body: &[u8]) -> Result<Self, Unreadable> {
        let mut sections = Sections::InOrder(body);
        if version > 1 {
            let all: Vec<Tagged> = postcard::from_bytes(body)?;
            all.iter().try_for_each(|section| section.check("section", SECTIONS))?;
            sections = Sections::Named(all);
        }
        let (log_id, log_start, position) = sections.take("log")?;
        let mut checkpoint = Self {
            log_id,
            log_start,
            position,
            catalog: sections.take("catalog")?,
            offsets: sections.take("offsets")?,
            pops: PopTable::new(),
            queues: sections.take("queues")?,
            keys: sections.take("keys")?,
            ages: sections.take("ages")?,
            deferred: sections.take("deferred")?,
            history: sections.take("history")?,
        };
        for change in sections.take_later::<Vec<Bytes>>("changes")?.unwrap_or_default() {
            checkpoint.catalog.apply(&Change::decode(&change)?);
        }
        for record in sections.take_later::<Vec<Bytes>>(POP)?.unwrap_or_default() {
            let Change::Pop(changes) = Change::decode(&record)? else {
                return Err(Unreadable::Malformed);
            };
            for change in changes {
                checkpoint.pops.entry((change.queue, change.group)).or_default().apply(&change);
            }
        }
        Some(checkpoint).filter(Self::is_coherent).ok_or(Unreadable::Malformed)
    }

    /// Whether a checkpoint that was read keeps the invariants that its users rely on.
    fn is_coherent(&self) -> bool {
        (self.log_start.0..MAX_OFFSET).contains(&self.position.offset.0)
            && self.catalog.topics().all(|topic| names::topic(topic.name.as_bytes()).is_ok())
            && self.keys.is_coherent(self.position.offset)
            && self.deferred.is_coherent()
            && (self.pops.is_empty() || self.catalog.needed.contains(POP))
            && self.queues.iter().all(|(key, queue)| {
                let Range { start, end } = queue.in_files();
                let is_possible =
                    self.catalog.topic_by_id(key.topic).is_some() && key.queue < MAX_QUEUES;
                // Each message took room in the log, and a rebuild makes an entry for each.
                is_possible && start <= end && end.0 <= self.position.offset.0
            })
    }
}

/// The checkpoint files, numbered in the order of their writing.
#[derive(Debug, Default)]
pub(super) struct Checkpoints {
    /// The number of the newest intact checkpoint.
    newest: Option<u64>,
    next: u64,
    pub newest_bytes: u64,
}

impl Checkpoints {
    /// Reads the newest intact checkpoint, if there is one.
    pub fn load(disk: &dyn Disk) -> io::Result<(Self, Option<Checkpoint>)> {
        let numbers = list_numbered(disk, DIRECTORY)?;
        let next = numbers.last().map_or(0, |last| last.saturating_add(1));
        for &number in numbers.iter().rev() {
            match read(disk, &numbered(DIRECTORY, number)) {
                Ok((found, newest_bytes)) => {
                    return Ok((Self { newest: Some(number), next, newest_bytes }, Some(found)));
                }
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    tracing::warn!("{error}; recovering without it");
                }
                Err(error) => return Err(error),
            }
        }
        Ok((Self { next, ..Self::default() }, None))
    }

    /// Sees to it that the next start replays from `offset` or from before it. False if it cannot.
    pub fn fall_back_to(disk: &dyn Disk, offset: LogOffset) -> io::Result<bool> {
        let is_early = |it: &Checkpoint| it.position.offset <= offset;
        let (Self { newest: Some(newest), .. }, Some(found)) = Self::load(disk)? else {
            return Ok(true);
        };
        if is_early(&found) {
            return Ok(true);
        }
        let older = list_numbered(disk, DIRECTORY)?.into_iter().rfind(|&number| number < newest);
        match older.map(|number| read(disk, &numbered(DIRECTORY, number))) {
            // Segments may have expired since the older one, and it cannot replay without them.
            Some(Ok((older, _))) if is_early(&older) && older.log_start == found.log_start => {
                // A start distrusts the index files behind a damaged checkpoint, as it must here.
                write_file(disk, TEMPORARY, |_| Ok(()))?;
                disk.rename(TEMPORARY, &numbered(DIRECTORY, newest))?;
                disk.sync_dir(DIRECTORY).map(|()| true)
            }
            Some(Err(error)) if error.kind() != ErrorKind::InvalidData => Err(error),
            _ => Ok(false),
        }
    }

    /// For a writer that replaces every checkpoint there is.
    pub fn unread(disk: &dyn Disk) -> io::Result<Self> {
        let last = list_numbered(disk, DIRECTORY)?.pop();
        Ok(Self { next: last.map_or(0, |last| last.saturating_add(1)), ..Self::default() })
    }

    /// Whether any checkpoint file exists, intact or not.
    pub fn any(&self) -> bool {
        self.next > 0
    }

    /// Whether a damaged checkpoint is newer than the one that was loaded.
    pub fn fell_back(&self) -> bool {
        self.newest.map_or(0, |newest| newest + 1) != self.next
    }

    /// Makes `checkpoint` durable, and removes all others but its predecessor.
    pub fn save(&mut self, disk: &dyn Disk, checkpoint: &Checkpoint) -> io::Result<()> {
        let (version, mut bytes) = checkpoint.encode();
        bytes.splice(..0, MAGIC.iter().copied().chain(version.to_be_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let size = write_file(disk, TEMPORARY, |out| out.push(&bytes).map(drop))?;
        disk.rename(TEMPORARY, &numbered(DIRECTORY, self.next))?;
        disk.sync_dir(DIRECTORY)?;

        let kept = [self.newest.replace(self.next), Some(self.next)];
        (self.next, self.newest_bytes) = (self.next + 1, size);
        for number in list_numbered(disk, DIRECTORY)? {
            if !kept.contains(&Some(number)) {
                disk.remove(&numbered(DIRECTORY, number))?;
            }
        }
        Ok(())
    }
}

/// A checkpoint and its size. Damage is an error of the kind `InvalidData`.
pub(super) fn read(disk: &dyn Disk, path: &str) -> io::Result<(Checkpoint, u64)> {
    let invalid = |problem| io::Error::new(ErrorKind::InvalidData, format!("{path} {problem}"));
    let file = disk.open(path, Access::Read)?;
    let size = file.size()?;
    let length = size.saturating_sub(CHECKSUM_BYTES);
    if size == 0 {
        return Err(invalid("is empty, as after a cut of the log"));
    } else if length < HEADER_BYTES as u64 || !passes_checksum(&*file, length)? {
        return Err(invalid("fails its checksum"));
    }
    let mut content = vec![0; length as usize];
    file.read_at(&mut content, 0)?;
    if !content.starts_with(MAGIC) {
        return Err(invalid("is not a checkpoint"));
    }
    let version = be_u32(&content, MAGIC.len());
    check_version(path, version)?;
    match Checkpoint::decode(version, &content[HEADER_BYTES..]) {
        Ok(checkpoint) => Ok((checkpoint, length)),
        Err(Unreadable::Malformed) => Err(invalid("cannot be decoded")),
        Err(unknown) => Err(io::Error::new(ErrorKind::Unsupported, format!("{path} {unknown}"))),
    }
}

/// Reads in pieces, because the length of a damaged file says nothing about the memory to spend.
fn passes_checksum(file: &dyn File, length: u64) -> io::Result<bool> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; length.min(READ_BYTES) as usize];
    for position in (0..length).step_by(READ_BYTES as usize) {
        let piece = &mut buffer[..(length - position).min(READ_BYTES) as usize];
        file.read_at(piece, position)?;
        hasher.update(piece);
    }
    let mut stored = [0; CHECKSUM_BYTES as usize];
    file.read_at(&mut stored, length)?;
    Ok(hasher.finalize() == u32::from_be_bytes(stored))
}
