//! A run on the disk: a slot for each bucket, and then the buckets.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::run::{ENTRY_BYTES, Entry, MAX_BUCKETS, Run};
use crate::message::LogOffset;
use crate::message::record::be_u32;
use crate::store::applied::KeyHash;
use crate::store::disk::{Access, Disk, File};
use crate::store::files::{numbered, write_file};
use crate::store::format::v1::Sealed;

pub use crate::store::folders::KEYS as DIRECTORY;
/// The entries before a bucket, the entries in it, and a checksum.
const SLOT_BYTES: usize = 12;

pub fn path(first: LogOffset) -> String {
    numbered(DIRECTORY, first.0)
}

/// Damage to the file is an error of the kind `InvalidData`.
impl Sealed {
    pub fn of(run: &Run) -> Self {
        Self { span: run.span, buckets: run.buckets.len() as u16, entries: run.entries as u32 }
    }

    /// Makes `run` durable.
    pub fn write(disk: &dyn Disk, run: &Run) -> io::Result<Self> {
        let (sealed, mut before) = (Self::of(run), 0);
        write_file(disk, &path(run.span.first), |out| {
            for (number, bucket) in run.buckets.iter().enumerate() {
                let slot = [before, bucket.len() as u32, sealed.checksum(number, before, bucket)];
                out.push(slot.map(u32::to_be_bytes).as_flattened())?;
                before += bucket.len() as u32;
            }
            run.buckets.iter().try_for_each(|bucket| out.push(bucket.as_flattened()).map(drop))
        })?;
        disk.sync_dir(DIRECTORY).map(|()| sealed)
    }

    /// The checksum covers the bucket's place too, so that no bucket passes for another.
    fn checksum(&self, number: usize, before: u32, bucket: &[Entry]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.span.first.0.to_be_bytes());
        let place = [self.buckets.into(), number as u32, before];
        hasher.update(place.map(u32::to_be_bytes).as_flattened());
        hasher.update(bucket.as_flattened());
        hasher.finalize()
    }

    pub fn is_coherent(&self) -> bool {
        (1..=MAX_BUCKETS).contains(&self.buckets.into())
    }

    fn position_of(&self, entry: u32) -> u64 {
        u64::from(self.buckets) * SLOT_BYTES as u64 + u64::from(entry) * ENTRY_BYTES as u64
    }

    pub fn open(&self, disk: &dyn Disk) -> io::Result<Arc<dyn File>> {
        let file = match disk.open(&path(self.span.first), Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.damage("is missing")),
            opened => opened,
        }?;
        let (size, right) = (file.size()?, self.position_of(self.entries));
        if size != right {
            return Err(self.damage(format_args!("is {size} bytes long, and should be {right}")));
        }
        Ok(file)
    }

    fn bucket(&self, file: &dyn File, number: usize) -> io::Result<Vec<Entry>> {
        let mut slot = [0; SLOT_BYTES];
        file.read_at(&mut slot, (number * SLOT_BYTES) as u64)?;
        let [before, count, checksum] = [0, 4, 8].map(|at| be_u32(&slot, at));
        if before.checked_add(count).is_some_and(|end| end <= self.entries) {
            let mut bucket = vec![Entry::default(); count as usize];
            file.read_at(bucket.as_flattened_mut(), self.position_of(before))?;
            if self.checksum(number, before, &bucket) == checksum {
                return Ok(bucket);
            }
        }
        Err(self.damage(format_args!("is damaged in bucket {number}")))
    }

    pub fn candidates(&self, disk: &dyn Disk, hash: KeyHash) -> io::Result<Vec<LogOffset>> {
        let bucket = self.bucket(&*self.open(disk)?, hash.bucket(self.buckets.into()))?;
        Ok(self.span.candidates(&bucket, hash))
    }

    /// Reads the whole file.
    pub fn verify(&self, disk: &dyn Disk) -> io::Result<()> {
        let file = self.open(disk)?;
        (0..self.buckets.into()).try_for_each(|number| self.bucket(&*file, number).map(drop))
    }

    fn damage(&self, problem: impl Display) -> io::Error {
        io::Error::new(ErrorKind::InvalidData, format!("{} {problem}", path(self.span.first)))
    }
}
