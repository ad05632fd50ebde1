//! One queue's index files. A file is open only for the length of one call.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::message::{LogOffset, QueueOffset, TagHash};
use crate::store::disk::{Access, Disk};
use crate::store::files::{list_numbered, numbered};
use crate::store::format::Entry;

pub use crate::store::folders::QUEUES as DIRECTORY;
const ENTRY_BYTES: u64 = 20;
const FILE_ENTRIES: u64 = 300_000;
const FILE_BYTES: u64 = FILE_ENTRIES * ENTRY_BYTES;

/// The number that names an entry's file, and the entry's position in that file.
#[inline]
pub fn locate(offset: QueueOffset) -> (u64, u64) {
    (offset.0 / FILE_ENTRIES * FILE_BYTES, offset.0 % FILE_ENTRIES * ENTRY_BYTES)
}

pub fn topic_directory(topic: &str) -> String {
    format!("{DIRECTORY}/{topic}")
}

/// Cuts a range of entries where it passes from one file to the next.
fn pieces(mut range: Range<QueueOffset>) -> impl Iterator<Item = Range<QueueOffset>> {
    std::iter::from_fn(move || {
        let end = range.end.min(QueueOffset((range.start.0 + 1).next_multiple_of(FILE_ENTRIES)));
        (range.start < range.end).then(|| std::mem::replace(&mut range.start, end)..end)
    })
}

fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = vec![0; entries.len() * ENTRY_BYTES as usize];
    for (entry, mut out) in entries.iter().zip(bytes.chunks_exact_mut(ENTRY_BYTES as usize)) {
        out.put_u64(entry.log_offset.0);
        out.put_u32(entry.size);
        out.put_i64(entry.tag.0.into());
    }
    bytes
}

/// How a stored entry differs from the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Absent,
    LogOffset,
    Size,
    Tag,
}

impl Flaw {
    fn between(right: &[u8], stored: Option<&[u8]>) -> Option<Self> {
        let Some(stored) = stored else { return Some(Self::Absent) };
        Some(match right.iter().zip(stored).position(|(right, stored)| right != stored)? {
            0..8 => Self::LogOffset,
            8..12 => Self::Size,
            _ => Self::Tag,
        })
    }
}

pub struct QueueFiles<'a> {
    disk: &'a dyn Disk,
    directory: String,
}

impl<'a> QueueFiles<'a> {
    pub fn new(disk: &'a dyn Disk, topic: &str, queue: u32) -> Self {
        Self { disk, directory: format!("{DIRECTORY}/{topic}/{queue}") }
    }

    pub fn place(&self, offset: QueueOffset) -> (String, u64) {
        let (number, position) = locate(offset);
        (numbered(&self.directory, number), position)
    }

    pub fn write(&self, first: QueueOffset, entries: &[Entry]) -> io::Result<()> {
        for piece in pieces(first..first + entries.len() as u64) {
            let entries = &entries[(piece.start - first) as usize..(piece.end - first) as usize];
            let (path, position) = self.place(piece.start);
            let file = match self.disk.open(&path, Access::Write) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    self.disk.create_dir(&self.directory)?;
                    self.disk.open(&path, Access::Write)
                }
                opened => opened,
            };
            file?.write_at(&encode(entries), position)?;
        }
        Ok(())
    }

    /// As much of `range` as lies in its first file.
    pub fn read(&self, range: Range<QueueOffset>) -> io::Result<Vec<Entry>> {
        let Some(piece) = pieces(range).next() else { return Ok(Vec::new()) };
        let mut bytes = vec![0; ((piece.end - piece.start) * ENTRY_BYTES) as usize];
        let (path, position) = self.place(piece.start);
        self.disk.open(&path, Access::Read)?.read_at(&mut bytes, position)?;
        let entries = bytes.chunks_exact(ENTRY_BYTES as usize).map(|mut bytes| Entry {
            log_offset: LogOffset(bytes.get_u64()),
            size: bytes.get_u32(),
            tag: TagHash(bytes.get_i64() as i32),
        });
        Ok(entries.collect())
    }

    /// Compares the files with the `right` entries from `first` on, byte for byte.
    pub fn compare(&self, first: QueueOffset, right: &[Entry]) -> io::Result<Vec<Option<Flaw>>> {
        let mut flaws = Vec::with_capacity(right.len());
        for piece in pieces(first..first + right.len() as u64) {
            let right = encode(&right[flaws.len()..(piece.end - first) as usize]);
            let (path, position) = self.place(piece.start);
            let mut stored = Vec::new();
            match self.disk.open(&path, Access::Read) {
                Ok(file) => {
                    let present = file.size()?.saturating_sub(position);
                    stored.resize(present.min(right.len() as u64) as usize, 0);
                    file.read_at(&mut stored, position)?;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            let mut stored = stored.chunks_exact(ENTRY_BYTES as usize);
            let right = right.chunks_exact(ENTRY_BYTES as usize);
            flaws.extend(right.map(|right| Flaw::between(right, stored.next())));
        }
        Ok(flaws)
    }

    /// The last whole entry in the files, whatever a checkpoint says of them.
    pub fn last(&self) -> io::Result<Option<(QueueOffset, Entry)>> {
        let numbers = list_numbered(self.disk, &self.directory)?;
        for number in numbers.into_iter().rev().filter(|number| number % FILE_BYTES == 0) {
            let size = self.disk.open(&numbered(&self.directory, number), Access::Read)?.size()?;
            if let Some(last) = (size.min(FILE_BYTES) / ENTRY_BYTES).checked_sub(1) {
                let offset = QueueOffset(number / ENTRY_BYTES + last);
                return Ok(self.read(offset..offset + 1)?.pop().map(|entry| (offset, entry)));
            }
        }
        Ok(None)
    }

    /// Whether the files exist, and are long enough to hold `range`.
    pub fn cover(&self, range: Range<QueueOffset>) -> bool {
        pieces(range).all(|piece| {
            let (path, position) = self.place(piece.start);
            let size = self.disk.open(&path, Access::Read).and_then(|file| file.size());
            size.is_ok_and(|size| size >= position + (piece.end - piece.start) * ENTRY_BYTES)
        })
    }

    /// Makes `range` durable. With `first_time`, also the directories that lead to it.
    pub fn sync(&self, range: Range<QueueOffset>, first_time: bool) -> io::Result<()> {
        let mut new_file = first_time;
        for piece in pieces(range) {
            let (path, position) = self.place(piece.start);
            self.disk.open(&path, Access::Read)?.sync()?;
            new_file |= position == 0;
        }
        if new_file {
            self.disk.sync_dir(&self.directory)?;
        }
        if first_time {
            for (slash, _) in self.directory.rmatch_indices('/') {
                self.disk.sync_dir(&self.directory[..slash])?;
            }
        }
        Ok(())
    }

    /// Removes the files that hold nothing from `min` on.
    pub fn remove_before(&self, min: QueueOffset) -> io::Result<()> {
        let numbers = list_numbered(self.disk, &self.directory)?;
        let mut expired = numbers.into_iter().filter(|&number| number < locate(min).0);
        expired.try_for_each(|number| self.disk.remove(&numbered(&self.directory, number)))
    }
}
