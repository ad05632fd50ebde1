//! A file that does nothing but hold space for the next checkpoints.
//!
//! No segment may go before two checkpoints have passed it, so without this a full disk could
//! never free itself. It grows with what they will have to write, and sends are refused when it
//! cannot, which also bounds the index entries that wait in memory.

use std::io;
use std::sync::Arc;

use super::Applied;
use super::checkpoint::Checkpoint;
use super::disk::{Access, Disk, File};
use super::shortage::lacks_space;
use crate::runtime::buffers::BLOCK;

pub(super) const PATH: &str = "reserve";
/// An index entry in its file, or in each of the checkpoints that it rides in.
const BYTES_PER_MESSAGE: u64 = 48;
/// The same for an entry of the key index.
const BYTES_PER_KEY: u64 = 24;
/// A checkpoint is written before the oldest is removed, and the two that are kept may grow.
const CHECKPOINTS: u64 = 3;

pub(super) struct Reserve {
    least_bytes: u64,
    needed_bytes: u64,
    held_bytes: u64,
    /// Kept open, so that a lack of descriptors does not become one of space.
    file: Option<Arc<dyn File>>,
}

impl Reserve {
    pub fn new(least_bytes: u64) -> Self {
        Self { least_bytes, needed_bytes: least_bytes, held_bytes: 0, file: None }
    }

    pub fn count_from(&mut self, newest: &Checkpoint) {
        let size = postcard::serialize_with_flavor(newest, postcard::ser_flavors::Size::default());
        let size = size.expect("a checkpoint has no type that postcard lacks");
        self.needed_bytes = self.least_bytes + CHECKPOINTS * size as u64;
    }

    pub fn count(&mut self, frame: &Applied) {
        let held: usize = frame.holds.iter().map(|(_, parcel)| parcel.weight()).sum();
        self.needed_bytes += BYTES_PER_MESSAGE * frame.messages.len() as u64
            + BYTES_PER_KEY * frame.keys.len() as u64
            + CHECKPOINTS * held as u64;
    }

    /// If the disk has too little, this takes what there is before another program does.
    pub fn fill(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if self.held_bytes >= self.needed_bytes {
            return Ok(());
        }
        let file = self.open(disk)?;
        self.held_bytes = file.size()?;
        // A quarter more than is needed, so that it seldom has to grow.
        let mut step = (self.needed_bytes + self.needed_bytes / 4).saturating_sub(self.held_bytes);
        while self.held_bytes < self.needed_bytes {
            match file.allocate(self.held_bytes + step) {
                Err(error) if lacks_space(&error) && step > BLOCK as u64 => step /= 2,
                result => result?,
            }
            self.held_bytes = file.size()?;
        }
        Ok(())
    }

    pub fn release(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let file = self.open(disk)?;
        self.held_bytes = 0;
        file.allocate(0)?;
        // A file system hands out freed blocks only once its journal knows of them.
        file.sync()
    }

    fn open(&mut self, disk: &dyn Disk) -> io::Result<Arc<dyn File>> {
        match &self.file {
            Some(file) => Ok(file.clone()),
            None => Ok(self.file.insert(disk.open(PATH, Access::Write)?).clone()),
        }
    }
}
