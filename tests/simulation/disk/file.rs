//! An open file of the simulated disk, and the rules that its user must keep.

use std::io::{self, ErrorKind};

use ringmq::runtime::buffers::BLOCK;
use ringmq::runtime::driver::Handle;
use ringmq::store::disk::{Access, File};

use super::faults::{Ignored, Operation};
use super::versions::Moment;
use super::{Device, SimulatedDisk};

pub struct SimulatedFile {
    pub(super) disk: SimulatedDisk,
    pub(super) number: usize,
    pub(super) path: String,
    pub(super) access: Access,
}

impl SimulatedFile {
    fn check_alignment(&self, memory: &[u8], position: u64) {
        let numbers = [memory.as_ptr().addr(), memory.len(), position as usize];
        assert!(
            matches!(self.access, Access::Read | Access::Write)
                || numbers.iter().all(|number| number.is_multiple_of(BLOCK)),
            "direct I/O on {} is misaligned: address, length and position are {numbers:?}",
            self.path
        );
    }

    pub(super) fn check_write(&self, device: &Device, data: &[u8], position: u64) {
        let path = &self.path;
        assert!(matches!(self.access, Access::Write | Access::WriteLog), "{path} is read-only");
        self.check_alignment(data, position);
        assert!(
            !device.is_writing(self.number, position, data.len()),
            "two writes to {path} overlap at {position}"
        );
        assert!(
            self.access == Access::Write
                || position as usize + data.len() <= device.tree.files[self.number].size(),
            "a write at {position} passes the space reserved for {path}"
        );
    }
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.check_alignment(buffer, position);
        let content = &self.disk.after_interlude().tree.files[self.number];
        if position as usize + buffer.len() > content.size() {
            return Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                format!("{} is short", self.path),
            ));
        }
        content.read(buffer, position as usize);
        Ok(())
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        let mut device = self.disk.after_interlude();
        self.check_write(&device, data, position);
        let (path, length, crc) = (&self.path, data.len(), crc32fast::hash(data));
        device.admit(Operation::Write, format_args!("{path} {position}+{length} {crc:08x}"))?;
        // A write that runs out of space is short.
        let reach = device.tree.files[self.number].size().saturating_add(device.free_bytes());
        let fitting = length.min(reach.saturating_sub(position as usize));
        if fitting > 0 {
            device.tree.files[self.number].write(&data[..fitting], position as usize, false);
        }
        if fitting < length { Err(device.no_space(path)) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let mut device = self.disk.after_interlude();
        device.admit(Operation::Sync, &self.path)?;
        device.try_sync(&self.path).inspect_err(|_| match self.access {
            Access::Read | Access::Write => device.tree.files[self.number].strand(),
            Access::ReadLog | Access::WriteLog => device.forget_log(self.number),
        })?;
        let is_ignored = match device.ignored {
            Some(Ignored::IndexSyncs) => self.path.starts_with("consumequeue/"),
            Some(Ignored::DeferredSyncs) => self.path.starts_with("held/"),
            _ => false,
        };
        if !is_ignored {
            device.tree.files[self.number].sync(Moment::MAX);
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut device = self.disk.after_interlude();
        device.admit(Operation::Allocate, format_args!("{} {size}", self.path))?;
        let growth = (size as usize).saturating_sub(device.tree.files[self.number].size());
        if growth > device.free_bytes() {
            return Err(device.no_space(&self.path));
        }
        device.tree.files[self.number].resize(size as usize);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.after_interlude().tree.files[self.number].size() as u64)
    }

    fn handle(&self) -> Option<Handle> {
        None
    }
}
