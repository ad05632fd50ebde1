//! Segment files: their headers, their creation, and the table of all segments.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use parking_lot::{Condvar, Mutex, RwLock};

use super::envelope::Salt;
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};
use crate::store::disk::{Access, Disk, File};
use crate::store::error::damaged;
use crate::store::files::{list_numbered, numbered};
use crate::store::format::{MAX_OFFSET, check_version};
use crate::store::shortage::lacks_space;

pub use crate::store::folders::LOG as DIRECTORY;
/// A segment has this name until it is complete. An expired segment waits here to be recycled.
pub const SPARE: &str = "commitlog/spare-segment";
/// Where earlier releases leave their spare, which a rename cannot take to another file system.
const FORMER_SPARE: &str = "spare-segment";
const MAGIC: &[u8; 8] = b"RINGMQLG";
const CHECKED_BYTES: usize = 44;
const ERASED_BYTES: usize = 1 << 20;

pub fn path(base: LogOffset) -> String {
    numbered(DIRECTORY, base.0)
}

pub fn block_floor(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0 - offset.0 % BLOCK as u64)
}

pub fn block_ceiling(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0.next_multiple_of(BLOCK as u64))
}

pub fn remove_spare(disk: &dyn Disk) -> io::Result<()> {
    [SPARE, FORMER_SPARE].iter().try_for_each(|path| disk.remove(path))
}

/// What all the segments of one log have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogIdentity {
    pub id: u64,
    pub salt: Salt,
}

/// The first block of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub log: LogIdentity,
    pub base: LogOffset,
    pub size: u64,
}

impl Header {
    pub fn read(disk: &dyn Disk, base: LogOffset) -> io::Result<Self> {
        let path = &path(base);
        let file = disk.open(path, Access::ReadLog)?;
        let file_size = file.size()?;
        let mut block = buffers::zeroed(BLOCK);
        if file_size >= BLOCK as u64 {
            file.read_at(&mut block, 0)?;
        }
        if !block.starts_with(MAGIC) {
            let problem = "is not a RingMQ segment: it is damaged, or another program's";
            return Err(damaged(path, problem));
        }
        let (header, version, is_intact) = Self::parse(&block);
        check_version(path, version)?;
        if !is_intact || header.base != base {
            return Err(damaged(path, "has a damaged header, or that of another segment"));
        }
        if header.size != file_size {
            let problem = format!("is {file_size} bytes long, and should be {}", header.size);
            return Err(damaged(path, problem));
        }
        Ok(header)
    }

    /// Whether a segment can have the base and the size that a master gives.
    pub fn is_possible(base: LogOffset, size: u64) -> bool {
        let is_whole = |bytes: u64| bytes < MAX_OFFSET && bytes.is_multiple_of(BLOCK as u64);
        is_whole(base.0) && is_whole(size) && size >= 3 * BLOCK as u64
    }

    pub fn read_all(disk: &dyn Disk) -> io::Result<Vec<Self>> {
        let bases = list_numbered(disk, DIRECTORY)?;
        bases.into_iter().map(|base| Self::read(disk, LogOffset(base))).collect()
    }

    /// The fields and the version in a header's block, and whether they are intact.
    pub(in crate::store) fn parse(block: &[u8]) -> (Self, u32, bool) {
        let mut rest = &block[MAGIC.len()..];
        let version = rest.get_u32();
        let log = LogIdentity { id: rest.get_u64(), salt: Salt(rest.get_u64()) };
        let header = Self { log, base: LogOffset(rest.get_u64()), size: rest.get_u64() };
        let intact = rest.get_u32() == crc32fast::hash(&block[..CHECKED_BYTES]);
        (header, version, intact && block.starts_with(MAGIC))
    }

    pub fn end(&self) -> LogOffset {
        self.base + self.size
    }

    /// Durably zeroes what lies in this segment of `range`, and the rest of that last block.
    pub(in crate::store) fn erase(
        &self,
        file: &dyn File,
        range: Range<LogOffset>,
    ) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (start, end) = (block_floor(range.start), block_ceiling(range.end).min(self.end()));
        let mut zeros = buffers::zeroed(ERASED_BYTES.min((end - start) as usize));
        let kept = (range.start - start) as usize;
        file.read_at(&mut zeros[..BLOCK], start - self.base)?;
        zeros[kept..BLOCK].fill(0);
        for at in (start.0..end.0).step_by(ERASED_BYTES) {
            file.write_at(&zeros[..ERASED_BYTES.min((end.0 - at) as usize)], at - self.base.0)?;
            zeros[..kept].fill(0);
        }
        file.sync()
    }

    /// A new segment is in format 1. The writer raises its version if it has to.
    pub(in crate::store) fn write(&self, file: &dyn File) -> io::Result<()> {
        file.write_at(&self.block(1), 0)
    }

    pub(super) fn block(&self, version: u32) -> BytesMut {
        let mut block = buffers::zeroed(BLOCK);
        let mut rest = &mut block[..];
        rest.put_slice(MAGIC);
        rest.put_u32(version);
        for field in [self.log.id, self.log.salt.0, self.base.0, self.size] {
            rest.put_u64(field);
        }
        let checksum = crc32fast::hash(&block[..CHECKED_BYTES]);
        (&mut block[CHECKED_BYTES..]).put_u32(checksum);
        block
    }
}

/// A segment that is open for writing.
pub struct Segment {
    pub(in crate::store) header: Header,
    /// `None` only in a writer that has closed for good.
    file: Option<Arc<dyn File>>,
    /// The file's blocks have been written before, so durable writes to them change no metadata.
    pub(super) recycled: bool,
}

impl Segment {
    pub(in crate::store) fn open(disk: &dyn Disk, header: Header) -> io::Result<Arc<Self>> {
        let file = disk.open(&path(header.base), Access::WriteLog)?;
        Ok(Arc::new(Self { header, file: Some(file), recycled: false }))
    }

    /// Makes a segment, out of the spare if there is one. The caller syncs the folder to make its
    /// name durable. A lack of space leaves no spare.
    pub(in crate::store) fn build(disk: &dyn Disk, header: Header) -> io::Result<Arc<Self>> {
        let file = disk.open(SPARE, Access::WriteLog)?;
        let recycled = file.size()? == header.size;
        file.forget_cached(header.size);
        let complete = || {
            file.allocate(header.size)?;
            header.write(&*file)?;
            file.sync()?;
            disk.rename(SPARE, &path(header.base))
        };
        match complete() {
            // Half a segment would keep the last free space from indexes and checkpoints.
            Err(error) if lacks_space(&error) => disk.remove(SPARE).and(Err(error)),
            result => result.map(|()| Arc::new(Self { header, file: Some(file), recycled })),
        }
    }

    pub fn file(&self) -> &Arc<dyn File> {
        self.file.as_ref().expect("a closed writer starts no I/O")
    }

    pub(super) fn without_file(&self) -> Arc<Self> {
        Arc::new(Self { file: None, ..*self })
    }

    pub fn path(&self) -> String {
        path(self.header.base)
    }
}

/// From each segment's base to its end.
pub type Extents = BTreeMap<LogOffset, LogOffset>;

/// The segments that exist, and how far the indexer has got in them.
pub struct Table {
    /// A reader keeps this lock while it reads, so that its segment is not recycled meanwhile.
    pub extents: RwLock<Extents>,
    indexed: AtomicU64,
    advanced: (Mutex<()>, Condvar),
}

impl Table {
    pub fn new(extents: impl IntoIterator<Item = (LogOffset, LogOffset)>, end: LogOffset) -> Self {
        let extents = Extents::from_iter(extents).into();
        Self { extents, indexed: end.0.into(), advanced: Default::default() }
    }

    /// From the first segment's base to the last one's end.
    pub fn span(&self) -> Range<LogOffset> {
        let extents = self.extents.read();
        let ends = extents.keys().next().zip(extents.values().next_back());
        ends.map(|(&start, &end)| start..end).expect("the log always has a segment")
    }

    /// The log below this offset is durable and in the index.
    pub fn indexed(&self) -> LogOffset {
        LogOffset(self.indexed.load(Ordering::Acquire))
    }

    pub fn set_indexed(&self, offset: LogOffset) {
        let before = self.indexed.swap(offset.0, Ordering::Release);
        assert!(before <= offset.0, "the index only grows");
        // A waiter that has seen the old index is asleep by the time this lock is had.
        drop(self.advanced.0.lock());
        self.advanced.1.notify_all();
    }

    pub fn await_indexed(&self, end: LogOffset, timeout: Duration) {
        let (lock, advanced) = &self.advanced;
        advanced.wait_while_for(&mut lock.lock(), |()| self.indexed() < end, timeout);
    }
}

/// The extent of the segment that holds `offset`.
pub fn containing(ends: &Extents, offset: LogOffset) -> Option<Range<LogOffset>> {
    let (&base, &end) = ends.range(..=offset).next_back()?;
    (offset < end).then_some(base..end)
}
