//! The floor's file, which it overwrites round and round.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use bytes::BytesMut;
use ringmq::runtime::buffers::{self, BLOCK};

/// The size of one of RingMQ's segments.
const FILE_BYTES: u64 = 1 << 30;

pub struct Log {
    file: File,
    position: u64,
    buffer: BytesMut,
    buffered_bytes: usize,
}

impl Log {
    /// Writes the whole file once, so that later writes change no metadata.
    pub fn create(path: &Path, buffer_bytes: usize) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).custom_flags(libc::O_DIRECT | libc::O_DSYNC);
        let (file, buffer) = (options.open(path)?, buffers::zeroed(buffer_bytes));
        for position in (0..FILE_BYTES).step_by(buffer_bytes) {
            file.write_all_at(&buffer, position)?;
        }
        Ok(Self { file, position: 0, buffer, buffered_bytes: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.buffer[self.buffered_bytes..][..bytes.len()].copy_from_slice(bytes);
        self.buffered_bytes += bytes.len();
    }

    /// Makes all that has been appended durable.
    pub fn write(&mut self) -> io::Result<()> {
        let length = std::mem::take(&mut self.buffered_bytes).next_multiple_of(BLOCK);
        if self.position + length as u64 > FILE_BYTES {
            self.position = 0;
        }
        self.file.write_all_at(&self.buffer[..length], self.position)?;
        self.position += length as u64;
        Ok(())
    }
}
