//! How the store names its files, and writes those that never change.

use std::io;

use super::disk::{Access, Disk, File};
use super::error::damaged;

const WRITE_BYTES: usize = 256 << 10;

/// Segments, index files and checkpoints are named by a number in 20 digits.
pub(super) fn numbered(directory: &str, number: u64) -> String {
    format!("{directory}/{number:020}")
}

/// The numbers of the files in `directory` that are so named, in order.
pub(super) fn list_numbered(disk: &dyn Disk, directory: &str) -> io::Result<Vec<u64>> {
    let names = disk.list(directory)?;
    let mut numbers: Vec<u64> =
        names.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    // Sums of smaller numbers cannot overflow.
    if let Some(&last) = numbers.last().filter(|&&last| i64::try_from(last).is_err()) {
        return Err(damaged(&numbered(directory, last), "has a number that no store reaches"));
    }
    Ok(numbers)
}

/// Writes and syncs a new file, and returns its size. Its name is not durable yet.
pub(super) fn write_file(
    disk: &dyn Disk,
    path: &str,
    fill: impl FnOnce(&mut Appender) -> io::Result<()>,
) -> io::Result<u64> {
    disk.remove(path)?;
    let file = disk.open(path, Access::Write)?;
    let mut out = Appender { file: &*file, buffer: Vec::new(), flushed: 0 };
    // Half a file would take space from a disk that has none.
    fill(&mut out).and_then(|()| out.flush()).inspect_err(|_| drop(disk.remove(path)))?;
    file.sync().map(|()| out.flushed)
}

pub(super) struct Appender<'a> {
    file: &'a dyn File,
    buffer: Vec<u8>,
    flushed: u64,
}

impl Appender<'_> {
    /// Returns the position of `bytes` in the file.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let position = self.flushed + self.buffer.len() as u64;
        for piece in bytes.chunks(WRITE_BYTES) {
            if self.buffer.len() >= WRITE_BYTES {
                self.flush()?;
            }
            self.buffer.extend_from_slice(piece);
        }
        Ok(position)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_at(&self.buffer, self.flushed)?;
        self.flushed += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
