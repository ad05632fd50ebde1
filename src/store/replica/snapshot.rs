//! Gives a slave a store to start from: the master's newest checkpoint, the files of deferred messages
//! that it names, and the log up to it. The slave makes its own indexes.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shipping::MAX_FETCH_BYTES;
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};
use crate::store::checkpoint::{self, Checkpoint, Checkpoints};
use crate::store::commit_log::segment::{self, Header, LogIdentity};
use crate::store::commit_log::{Salt, Segment};
use crate::store::disk::{Access, Disk, File};
use crate::store::error::ReadError;
use crate::store::files::list_numbered;
use crate::store::format::{Position, check_version};
use crate::store::reader::Reader;
use crate::store::{deferred, folders, rebuild, reserve};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Kind {
    /// The part's bytes are those after the segment's header.
    Segment {
        base: LogOffset,
        size: u64,
    },
    #[serde(rename = "Held")]
    Deferred {
        number: u64,
    },
    Checkpoint,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Part {
    kind: Kind,
    bytes: u64,
}

/// The oldest segment comes first, as it is the first to expire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    log_id: u64,
    salt: u64,
    parts: Vec<Part>,
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.bytes))
    }
}

/// The master's side.
pub struct Snapshot {
    pub manifest: Manifest,
    checkpoint: Vec<u8>,
    /// The files of deferred messages. They are open, so that later checkpoints cannot remove them.
    files: Vec<(u64, Arc<dyn File>)>,
}

impl Snapshot {
    /// Fails if a new checkpoint comes meanwhile. Another try will do.
    pub fn gather(reader: &Reader) -> Result<Self, ReadError> {
        let (disk, log) = (&*reader.disk, reader.identity);
        let position = Position::start_of(LogOffset(0));
        let blank = || Checkpoint { log_id: log.id, position, ..Checkpoint::default() };
        let checkpoint = Checkpoints::load(disk)?.1.unwrap_or_else(blank);
        let (start, end) = (checkpoint.log_start, checkpoint.position.offset);
        if start < reader.log_start() {
            return Err(ReadError::Expired);
        }
        let extents = reader.segments.extents.read().clone();
        let mut parts = Vec::from_iter(extents.range(start..=end).map(|(&base, &next)| Part {
            kind: Kind::Segment { base, size: next - base },
            bytes: next.min(end) - (base + BLOCK as u64),
        }));
        let mut files = Vec::new();
        for number in checkpoint.deferred.files() {
            let file = disk.open(&deferred::path(number), Access::Read)?;
            parts.push(Part { kind: Kind::Deferred { number }, bytes: file.size()? });
            files.push((number, file));
        }
        let (format_version, checkpoint) = checkpoint.encode();
        parts.push(Part { kind: Kind::Checkpoint, bytes: checkpoint.len() as u64 });
        let (log_id, salt) = (log.id, log.salt.0);
        let manifest = Manifest { format_version, log_id, salt, parts };
        Ok(Self { manifest, checkpoint, files })
    }

    /// The next bytes of a part.
    pub fn read(&self, reader: &Reader, part: usize, position: u64) -> Result<Vec<u8>, ReadError> {
        let found = self.manifest.parts.get(part).filter(|part| position < part.bytes);
        let part = found.ok_or_else(|| invalid("the seed has no such bytes"))?;
        let length = MAX_FETCH_BYTES.min((part.bytes - position) as usize);
        Ok(match part.kind {
            Kind::Segment { base, .. } => {
                let start = base + BLOCK as u64 + position;
                let range = start..start + length as u64;
                reader.log.read(&range, None)?.get(&range).unwrap_or_default().into()
            }
            Kind::Deferred { number } => {
                let (mut bytes, mut files) = (vec![0; length], self.files.iter());
                let (_, file) = files.find(|it| it.0 == number).expect("each is opened");
                file.read_at(&mut bytes, position)?;
                bytes
            }
            Kind::Checkpoint => self.checkpoint[position as usize..][..length].into(),
        })
    }
}

/// Whether the directory has ever had a log.
pub fn has_log(disk: &dyn Disk) -> io::Result<bool> {
    let is_empty = |folder| list_numbered(disk, folder).map(|numbers| numbers.is_empty());
    Ok(!is_empty(segment::DIRECTORY)? || !is_empty(checkpoint::DIRECTORY)?)
}

/// The slave's side. The replica state must ask for a snapshot until the installer has finished.
pub struct Installer {
    disk: Arc<dyn Disk>,
    manifest: Manifest,
    part: usize,
    position: u64,
    file: Option<Arc<dyn File>>,
    checkpoint: Vec<u8>,
}

impl Installer {
    /// Removes the store that the directory has, unless that is of another log.
    pub fn begin(disk: Arc<dyn Disk>, manifest: Manifest) -> io::Result<Self> {
        check_version("the master's store", manifest.format_version)?;
        let old = Header::read_all(&*disk).unwrap_or_default();
        if old.iter().any(|header| header.log.id != manifest.log_id) {
            return Err(invalid("the master has another log; move this data directory away"));
        }
        empty_all(&*disk)?;
        let mut installer =
            Self { disk, manifest, part: 0, position: 0, file: None, checkpoint: Vec::new() };
        installer.open_part()?;
        Ok(installer)
    }

    /// The part and the position to [`read`](Snapshot::read) next, until all is there.
    pub fn next_piece(&self) -> Option<(usize, u64)> {
        (self.part < self.manifest.parts.len()).then_some((self.part, self.position))
    }

    /// The bytes that have been written, and those of the whole snapshot.
    pub fn progress(&self) -> [u64; 2] {
        let done = self.manifest.parts[..self.part].iter().map(|part| part.bytes);
        [done.sum::<u64>() + self.position, self.manifest.bytes()]
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let part = self.manifest.parts.get(self.part).copied();
        let rest = part.map_or(0, |part| part.bytes - self.position);
        if rest == 0 || bytes.len() as u64 != rest.min(MAX_FETCH_BYTES as u64) {
            return Err(invalid("the master has sent a piece of the wrong length"));
        }
        match (&self.file, part.map(|part| part.kind)) {
            (Some(file), Some(Kind::Segment { .. })) => {
                let mut blocks = buffers::zeroed(bytes.len().next_multiple_of(BLOCK));
                blocks[..bytes.len()].copy_from_slice(bytes);
                file.write_at(&blocks, BLOCK as u64 + self.position)?;
            }
            (Some(file), _) => file.write_at(bytes, self.position)?,
            (None, _) => self.checkpoint.extend_from_slice(bytes),
        }
        self.position += bytes.len() as u64;
        if bytes.len() as u64 == rest {
            self.close_part()?;
        }
        Ok(())
    }

    fn open_part(&mut self) -> io::Result<()> {
        let Some(&Part { kind, bytes }) = self.manifest.parts.get(self.part) else { return Ok(()) };
        self.file = match kind {
            Kind::Segment { base, size } => {
                if !Header::is_possible(base, size) || bytes > size - BLOCK as u64 {
                    return Err(invalid("the master names a segment that cannot be"));
                }
                let log = LogIdentity { id: self.manifest.log_id, salt: Salt(self.manifest.salt) };
                Some(Segment::build(&*self.disk, Header { log, base, size })?.file().clone())
            }
            Kind::Deferred { number } => {
                Some(self.disk.open(&deferred::path(number), Access::Write)?)
            }
            Kind::Checkpoint => None,
        };
        if bytes == 0 { self.close_part() } else { Ok(()) }
    }

    fn close_part(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.sync())?;
        (self.part, self.position) = (self.part + 1, 0);
        self.open_part()
    }

    pub fn finish(self) -> io::Result<()> {
        let disk = &*self.disk;
        let checkpoint = Checkpoint::decode(self.manifest.format_version, &self.checkpoint)
            .map_err(|problem| invalid(&format!("the master's checkpoint {problem}")))?;
        [segment::DIRECTORY, deferred::DIRECTORY].iter().try_for_each(|it| disk.sync_dir(it))?;
        Checkpoints::default().save(disk, &checkpoint)?;
        rebuild::arrange(disk)
    }
}

/// Removes the store, and leaves its folders in place. The checkpoints go first.
fn empty_all(disk: &dyn Disk) -> io::Result<()> {
    reserve::remove(disk)?;
    segment::remove_spare(disk)?;
    folders::ALL.iter().try_for_each(|folder| {
        disk.create_dir(folder)?;
        disk.list(folder)?.iter().try_for_each(|name| disk.remove(&format!("{folder}/{name}")))?;
        disk.sync_dir(folder)
    })
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
