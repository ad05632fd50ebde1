//! The segments that a store should have, and its best checkpoint, as far as its files tell.

use std::io::{self, ErrorKind};

use super::fault::{Debris, Fault};
use super::salt::{self, Recovered};
use crate::message::LogOffset;
use crate::runtime::buffers::BLOCK;
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::segment::{self, Header, LogIdentity};
use crate::store::commit_log::{RawLog, Salt};
use crate::store::disk::{Access, Disk};
use crate::store::files::{list_numbered, numbered};
use crate::store::format::check_version;

const BLOCK_BYTES: u64 = BLOCK as u64;
/// For a segment whose size nothing tells.
const GUESSED_BYTES: u64 = 1 << 20;
/// A longer stretch without a segment is more likely the work of a stray file than a loss.
const MAX_MISSING_BYTES: u64 = 1 << 40;

/// A segment as it should be, and what is left of it.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub header: Header,
    header_is_intact: bool,
    /// `None` if the file is missing.
    file_bytes: Option<u64>,
}

impl Slot {
    pub fn is_whole(&self) -> bool {
        self.header_is_intact && self.file_bytes == Some(self.header.size)
    }

    pub fn file_end(&self) -> LogOffset {
        self.header.base + self.file_bytes.unwrap_or(0)
    }

    pub fn path(&self) -> String {
        segment::path(self.header.base)
    }

    pub fn faults(&self) -> Vec<Fault> {
        let (path, size) = (self.path(), self.header.size);
        let Some(bytes) = self.file_bytes else { return vec![Fault::primary(&path, "is missing")] };
        let problems = [
            (!self.header_is_intact).then(|| "has a damaged header at byte 0".into()),
            (bytes != size).then(|| format!("ends at byte {bytes}, and should have {size}")),
        ];
        problems.into_iter().flatten().map(|it: String| Fault::primary(&path, it)).collect()
    }

    pub fn debris(&self) -> impl Iterator<Item = Debris> {
        let header = 0..if self.header_is_intact { 0 } else { BLOCK_BYTES };
        let excess = self.header.size..self.file_bytes.unwrap_or(0);
        [header, excess].into_iter().map(|bytes| Debris { path: self.path(), bytes })
    }
}

pub struct Layout {
    pub log: LogIdentity,
    /// Consecutive segments, and at least one.
    pub slots: Vec<Slot>,
    /// The newest intact checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// The positions of all intact checkpoints. The log was durable up to each.
    pub marks: Vec<LogOffset>,
    /// Where the log should start, if that is known. Its first segments may be missing.
    pub rightful_start: Option<LogOffset>,
    /// The faults of checkpoints, and their bytes.
    pub faults: Vec<Fault>,
    pub debris: Vec<Debris>,
}

impl Layout {
    /// `None` if nothing in the directory is RingMQ's.
    pub fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let log = LogIdentity { id: 0, salt: Salt(0) };
        let (slots, marks, faults, debris) = Default::default();
        let mut layout =
            Self { log, slots, checkpoint: None, marks, rightful_start: None, faults, debris };
        let fell_back = layout.read_checkpoints(disk)?;
        let start = layout.checkpoint.as_ref().map_or(LogOffset(0), |it| it.log_start);
        // Segments before the start are what an interrupted expiry has left.
        let bases = list_numbered(disk, segment::DIRECTORY)?.into_iter().map(LogOffset);
        let found = bases.filter(|&base| base >= start).map(|base| read_slot(disk, base));
        let found = found.collect::<io::Result<Vec<_>>>()?;
        let Some(log) = layout.identify(disk, &found)? else { return Ok(None) };
        layout.log = log;
        layout.arrange(&found)?;
        if layout.slots.is_empty() {
            layout.add_missing(start, layout.durable())?;
        }
        // Without the newest checkpoint, segments that have expired look like missing ones.
        let trusted = layout.checkpoint.is_some() && !fell_back;
        layout.rightful_start = (trusted || layout.start() == start).then_some(start);
        Ok(Some(layout))
    }

    /// Reads all checkpoints, and tells whether the newest is damaged.
    fn read_checkpoints(&mut self, disk: &dyn Disk) -> io::Result<bool> {
        let mut fell_back = false;
        for number in list_numbered(disk, checkpoint::DIRECTORY)? {
            let path = numbered(checkpoint::DIRECTORY, number);
            match checkpoint::read(disk, &path).map(|(found, _)| found) {
                Ok(found)
                    if self.checkpoint.as_ref().is_some_and(|it| it.log_id != found.log_id) =>
                {
                    return Err(stray(&path, "and the checkpoint before it are of different logs"));
                }
                Ok(found) => {
                    self.marks.push(found.position.offset);
                    (self.checkpoint, fell_back) = (Some(found), false);
                }
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    self.faults.push(Fault::derived(error));
                    self.debris.push(Debris { path, bytes: 0..u64::MAX });
                    fell_back = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(fell_back)
    }

    fn identify(&self, disk: &dyn Disk, found: &[Slot]) -> io::Result<Option<LogIdentity>> {
        let id = self.checkpoint.as_ref().map(|checkpoint| checkpoint.log_id);
        let mut intact = found.iter().filter(|slot| slot.header_is_intact);
        if let Some(log) = intact.clone().next().map(|slot| slot.header.log) {
            return match intact.find(|slot| slot.header.log.id != id.unwrap_or(log.id)) {
                Some(foreign) => Err(stray(&foreign.path(), "belongs to another broker's log")),
                None => Ok(Some(log)),
            };
        }
        let written = found.first().map_or(self.log, |slot| slot.header.log);
        let extents = found.iter().map(|slot| slot.header.base..slot.file_end()).collect();
        match salt::recover(disk, extents, written.salt)? {
            Recovered::Salt(salt) => Ok(Some(LogIdentity { id: id.unwrap_or(written.id), salt })),
            // With no record left to check, any salt will do that nobody outside knows.
            Recovered::NoFrames => {
                Ok(id.map(|id| LogIdentity { id, salt: Salt(fastrand::u64(..)) }))
            }
            Recovered::TooFewFrames => Err(io::Error::other(
                "no segment header is intact, and too few frames are left to check records by",
            )),
        }
    }

    /// Gives a size to each segment that has lost its header, and a slot to each missing one.
    fn arrange(&mut self, found: &[Slot]) -> io::Result<()> {
        for (at, mut slot) in found.iter().copied().enumerate() {
            let (base, next) = (slot.header.base, found.get(at + 1).map(|next| next.header.base));
            if !slot.header_is_intact {
                let least_end = slot.file_end().max(self.durable() + BLOCK_BYTES);
                let size =
                    next.map_or_else(|| self.guess_size(base, least_end), |next| next - base);
                slot.header = Header { log: self.log, base, size };
            }
            let end = slot.header.end();
            self.push(slot)?;
            match next {
                Some(next) if next < end => {
                    return Err(stray(&slot.path(), "overlaps the next segment"));
                }
                Some(next) if next > end => self.push_missing(end, next - end)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn guess_size(&self, base: LogOffset, least_end: LogOffset) -> u64 {
        let usual = self.slots.last().map_or(GUESSED_BYTES, |slot| slot.header.size);
        usual.max((least_end - base).next_multiple_of(BLOCK_BYTES))
    }

    /// Adds a last segment, which is missing, with room for a frame at `reach`.
    pub fn add_missing(&mut self, base: LogOffset, reach: LogOffset) -> io::Result<()> {
        self.push_missing(base, self.guess_size(base, reach + BLOCK_BYTES))
    }

    fn push_missing(&mut self, base: LogOffset, size: u64) -> io::Result<()> {
        let header = Header { log: self.log, base, size };
        self.push(Slot { header, header_is_intact: false, file_bytes: None })
    }

    fn push(&mut self, slot: Slot) -> io::Result<()> {
        if !is_possible(slot.header.size) {
            let problem =
                format!("would have {} bytes, going by the files around it", slot.header.size);
            return Err(stray(&slot.path(), &problem));
        }
        self.slots.push(slot);
        Ok(())
    }

    pub fn start(&self) -> LogOffset {
        self.slots[0].header.base
    }

    pub fn end(&self) -> LogOffset {
        self.slots[self.slots.len() - 1].header.end()
    }

    /// How far the checkpoints say that the log was durable.
    pub fn durable(&self) -> LogOffset {
        self.marks.iter().copied().max().unwrap_or_default()
    }

    /// The segment that holds `offset`, or the nearest one.
    pub fn slot_at(&self, offset: LogOffset) -> Slot {
        let after = self.slots.partition_point(|slot| slot.header.base <= offset);
        self.slots[after.saturating_sub(1)]
    }

    pub fn raw_log<'a>(&self, disk: &'a dyn Disk) -> RawLog<'a> {
        let extents = self.slots.iter().map(|slot| slot.header.base..slot.header.end());
        RawLog::new(disk, self.log.salt, extents.collect())
    }
}

fn is_possible(size: u64) -> bool {
    (3 * BLOCK_BYTES..=MAX_MISSING_BYTES).contains(&size) && size.is_multiple_of(BLOCK_BYTES)
}

fn read_slot(disk: &dyn Disk, base: LogOffset) -> io::Result<Slot> {
    let path = segment::path(base);
    if !base.0.is_multiple_of(BLOCK_BYTES) || i64::try_from(base.0).is_err() {
        return Err(stray(&path, "has a name that no segment can have"));
    }
    let file = disk.open(&path, Access::Read)?;
    let (file_bytes, mut block) = (file.size()?, [0; BLOCK]);
    file.read_at(&mut block[..file_bytes.min(BLOCK_BYTES) as usize], 0)?;
    let (header, version, is_intact) = Header::parse(&block);
    is_intact.then(|| check_version(&path, version)).transpose()?;
    let header_is_intact = is_intact && header.base == base && is_possible(header.size);
    Ok(Slot { header: Header { base, ..header }, header_is_intact, file_bytes: Some(file_bytes) })
}

/// Only the operator can tell which of two stores is the wanted one.
fn stray(path: &str, problem: &str) -> io::Error {
    io::Error::other(format!("{path} {problem}; move away the files that are not this store's"))
}
