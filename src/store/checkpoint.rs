//! A snapshot of all state at one durable log offset, from which a restart replays.

use std::io::{self, ErrorKind};
use std::ops::Range;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::ages::Ages;
use super::catalog::{Catalog, MAX_QUEUES};
use super::commit_log::Position;
use super::consume_queue::QueueIndex;
use super::deferred::DeferredTable;
use super::disk::{Access, Disk, File};
use super::replica::History;
use super::{FORMAT_VERSION, OffsetTable, check_version, key_index, list_numbered, numbered};
use crate::message::record::be_u32;
use crate::message::{LogOffset, QueueKey, names};

pub(super) const DIRECTORY: &str = "checkpoint";
const TEMPORARY: &str = "checkpoint/next.tmp";
const MAGIC: &[u8; 8] = b"RINGMQCP";
/// The magic, the format version, and at the very end a CRC-32 of all before it.
const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: u64 = 4;
const READ_BYTES: u64 = 1 << 20;
/// No log gets this far, and sums of smaller offsets cannot overflow.
pub(super) const MAX_OFFSET: u64 = 1 << 59;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub log_id: u64,
    /// The base of the oldest segment that is retained.
    pub log_start: LogOffset,
    pub position: Position,
    pub catalog: Catalog,
    pub offsets: OffsetTable,
    pub queues: Vec<(QueueKey, QueueIndex)>,
    pub keys: key_index::Snapshot,
    pub ages: Ages,
    pub deferred: DeferredTable,
    pub history: History,
}

impl Checkpoint {
    /// Whether it keeps the invariants that its users rely on.
    pub fn is_coherent(&self) -> bool {
        let topics: FxHashSet<_> = self.catalog.topics().map(|topic| topic.id).collect();
        (self.log_start.0..MAX_OFFSET).contains(&self.position.offset.0)
            && self.catalog.topics().all(|topic| names::topic(topic.name.as_bytes()).is_ok())
            && self.keys.is_coherent(self.position.offset)
            && self.deferred.is_coherent()
            && self.queues.iter().all(|(key, queue)| {
                let Range { start, end } = queue.in_files();
                let is_possible = topics.contains(&key.topic) && key.queue < MAX_QUEUES;
                // Each message took room in the log, and a rebuild makes an entry for each.
                is_possible && start <= end && end.0 <= self.position.offset.0
            })
    }
}

/// The checkpoint files, numbered in the order of their writing.
#[derive(Debug, Default)]
pub(super) struct Checkpoints {
    /// The number of the newest intact one.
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

    /// Makes `checkpoint` durable, and keeps only it and the one before.
    pub fn save(&mut self, disk: &dyn Disk, checkpoint: &Checkpoint) -> io::Result<()> {
        let header = [&MAGIC[..], &FORMAT_VERSION.to_be_bytes()].concat();
        let mut bytes = postcard::to_extend(checkpoint, header).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());

        disk.remove(TEMPORARY)?;
        let file = disk.open(TEMPORARY, Access::Write)?;
        file.write_at(&bytes, 0)?;
        file.sync()?;
        disk.rename(TEMPORARY, &numbered(DIRECTORY, self.next))?;
        disk.sync_dir(DIRECTORY)?;

        let kept = [self.newest.replace(self.next), Some(self.next)];
        (self.next, self.newest_bytes) = (self.next + 1, bytes.len() as u64);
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
    let length = file.size()?.saturating_sub(CHECKSUM_BYTES);
    if length < HEADER_BYTES as u64 || !passes_checksum(&*file, length)? {
        return Err(invalid("fails its checksum"));
    }
    let mut content = vec![0; length as usize];
    file.read_at(&mut content, 0)?;
    if !content.starts_with(MAGIC) {
        return Err(invalid("is not a checkpoint"));
    }
    check_version(path, be_u32(&content, MAGIC.len()))?;
    let checkpoint = postcard::from_bytes(&content[HEADER_BYTES..]).ok();
    Ok((
        checkpoint.filter(Checkpoint::is_coherent).ok_or_else(|| invalid("cannot be decoded"))?,
        length,
    ))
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
