//! Files that do nothing but hold space for the next checkpoints: one in the data directory, and one
//! in each folder that a checkpoint writes to on another file system.
//!
//! No segment may go before two checkpoints have passed it, so without a reserve a full disk could
//! never free itself. The reserve grows with what they will write, and sends are refused when it
//! cannot, which also bounds the index entries that wait in memory.

use std::io;
use std::sync::Arc;

use super::applied::Applied;
use super::commit_log::segment;
use super::disk::{Access, Disk, File};
use super::shortage::lacks_space;
use crate::runtime::buffers::BLOCK;

pub(super) const PATH: &str = "reserve";
/// The reserve's name in a folder. No topic can have this name.
const NAME_IN_FOLDER: &str = ".reserve";
/// The space of an index entry in its file, or inline in each of the checkpoints.
const BYTES_PER_MESSAGE: u64 = 48;
/// The space of an entry of the key index, counted in the same way.
const BYTES_PER_KEY: u64 = 24;
/// A checkpoint is written before the oldest is removed, and the two that are kept may grow.
const CHECKPOINTS: u64 = 3;
/// The space, in all of those checkpoints, of a message that a group has in flight.
pub(super) const RESERVE_PER_DELIVERY: u64 = CHECKPOINTS * 12;

fn paths(disk: &dyn Disk) -> impl Iterator<Item = String> {
    let folders = disk.folders_elsewhere().into_iter().filter(|it| *it != segment::DIRECTORY);
    [PATH.into()].into_iter().chain(folders.map(|folder| format!("{folder}/{NAME_IN_FOLDER}")))
}

/// Gives the space to a rebuild, a repair or a snapshot. The next start reserves it again.
pub(super) fn remove(disk: &dyn Disk) -> io::Result<()> {
    paths(disk).try_for_each(|path| disk.remove(&path))
}

/// What a frame adds to the space that the next checkpoints need.
pub(super) fn bytes_for(frame: &Applied) -> u64 {
    let deferred: usize = frame.deferred.iter().map(|(_, encoded)| encoded.weight()).sum();
    BYTES_PER_MESSAGE * frame.messages.len() as u64
        + BYTES_PER_KEY * frame.keys.len() as u64
        + CHECKPOINTS * deferred as u64
}

/// Each file holds all the space that is needed, since any one file system may be the full one.
pub(super) struct Reserve {
    files: Vec<ReserveFile>,
}

impl Reserve {
    pub fn new(disk: &dyn Disk) -> Self {
        let files = paths(disk).map(|path| ReserveFile { path, reserved_bytes: 0, file: None });
        Self { files: files.collect() }
    }

    /// Reserves space for checkpoints as large as the newest, and `added_bytes` more. A file system
    /// that is full does not keep the files on the others from growing.
    pub fn fill(&mut self, disk: &dyn Disk, newest_bytes: u64, added_bytes: u64) -> io::Result<()> {
        let mut outcome = Ok(());
        for file in &mut self.files {
            match file.fill(disk, CHECKPOINTS * newest_bytes + added_bytes) {
                Err(error) if lacks_space(&error) => outcome = Err(error),
                result => result?,
            }
        }
        outcome
    }

    pub fn release(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.files.iter_mut().try_for_each(|file| file.release(disk))
    }
}

struct ReserveFile {
    path: String,
    reserved_bytes: u64,
    /// Kept open, so that a lack of descriptors does not become one of space.
    file: Option<Arc<dyn File>>,
}

impl ReserveFile {
    /// If the disk has too little, this takes what there is before another program does.
    fn fill(&mut self, disk: &dyn Disk, needed_bytes: u64) -> io::Result<()> {
        if self.reserved_bytes >= needed_bytes {
            return Ok(());
        }
        let file = self.open(disk)?;
        self.reserved_bytes = file.size()?;
        // A quarter more than is needed, so that it seldom has to grow.
        let mut step = (needed_bytes + needed_bytes / 4).saturating_sub(self.reserved_bytes);
        while self.reserved_bytes < needed_bytes {
            match file.allocate(self.reserved_bytes + step) {
                Err(error) if lacks_space(&error) && step > BLOCK as u64 => step /= 2,
                result => result?,
            }
            self.reserved_bytes = file.size()?;
        }
        Ok(())
    }

    fn release(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let file = self.open(disk)?;
        self.reserved_bytes = 0;
        file.allocate(0)?;
        // A file system hands out freed blocks only once its journal knows of them.
        file.sync()
    }

    fn open(&mut self, disk: &dyn Disk) -> io::Result<Arc<dyn File>> {
        match &self.file {
            Some(file) => Ok(file.clone()),
            None => Ok(self.file.insert(disk.open(&self.path, Access::Write)?).clone()),
        }
    }
}
