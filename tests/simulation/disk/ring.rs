//! The writer's operations, which stay in flight until the simulation picks one to complete.

use std::any::Any;
use std::io;

use fastrand::Rng;
use ringmq::store::commit_log::{Io, IoId, IoKind};

use super::content::SECTOR;
use super::faults::{Ignored, Operation};
use super::file::SimulatedFile;
use super::versions::Moment;
use super::{Device, SimulatedDisk};

pub struct InFlight {
    id: IoId,
    file: usize,
    kind: IoKind,
    submitted: Moment,
}

impl SimulatedDisk {
    pub fn submit(&self, Io { id, segment, kind }: Io) {
        let file: &dyn Any = &**segment.file();
        let file: &SimulatedFile = file.downcast_ref().expect("a segment is on this disk");
        let mut device = self.device();
        if let IoKind::Write { position, data, .. } = &kind {
            file.check_write(&device, data, *position);
        }
        device.trace.push(format!("submit {id:?} to {}", segment.path()));
        let submitted = device.tree.files[file.number].moment();
        device.in_flight.push(InFlight { id, file: file.number, kind, submitted });
    }

    /// Completes any one operation, if there is one.
    pub fn complete(&self, random: &mut Rng) -> Option<(IoId, io::Result<usize>)> {
        let mut device = self.device();
        let at = random.choice(0..device.in_flight.len())?;
        let InFlight { id, file, .. } = device.in_flight[at];
        let (operation, syncs) = match device.in_flight[at].kind {
            IoKind::Write { durable, .. } => (Operation::Write, durable),
            IoKind::Sync => (Operation::Sync, true),
        };
        let percent = device.faults.turned_back_percent;
        if percent > 0 && random.u32(..100) < percent {
            let flight = device.in_flight.remove(at);
            device.trace.push(format!("turned back {id:?}"));
            // The write may have been done, and only the sync that is linked to it turned back.
            if random.bool() {
                device.land_unsynced(flight, random);
            }
            let number = if random.bool() { libc::EAGAIN } else { libc::EINTR };
            return Some((id, Err(io::Error::from_raw_os_error(number))));
        }
        // An operation that fails, or that the crash overtakes, may yet land.
        let result = device.admit(operation, format_args!("{id:?}")).and_then(|()| {
            if syncs {
                device.try_sync("the log").inspect_err(|_| device.forget_log(file))?;
            }
            let flight = device.in_flight.remove(at);
            Ok(device.perform(flight, random))
        });
        Some((id, result))
    }
}

impl Device {
    fn perform(&mut self, flight: InFlight, random: &mut Rng) -> usize {
        let content = &mut self.tree.files[flight.file];
        match flight.kind {
            IoKind::Write { position, data, durable } => {
                let short = random.u8(..16) == 0;
                let length =
                    if short { random.usize(1..=data.len() / SECTOR) * SECTOR } else { data.len() };
                let durable = durable && self.ignored != Some(Ignored::DurableFlag);
                content.write(&data[..length], position as usize, durable);
                length
            }
            IoKind::Sync => {
                if self.ignored != Some(Ignored::LogSyncs) {
                    content.sync(flight.submitted);
                }
                0
            }
        }
    }

    /// Most writes that a crash finds in flight still reach the cache, and none is durable.
    pub(super) fn abandon_in_flight(&mut self, random: &mut Rng) {
        for flight in std::mem::take(&mut self.in_flight) {
            if matches!(flight.kind, IoKind::Write { .. }) && random.u8(..8) != 0 {
                self.land_unsynced(flight, random);
            }
        }
    }

    fn land_unsynced(&mut self, flight: InFlight, random: &mut Rng) {
        if let IoKind::Write { position, data, .. } = flight.kind {
            let kind = IoKind::Write { position, data, durable: false };
            self.perform(InFlight { kind, ..flight }, random);
        }
    }

    pub(super) fn is_writing(&self, file: usize, position: u64, length: usize) -> bool {
        self.in_flight.iter().any(|flight| match &flight.kind {
            IoKind::Write { position: start, data, .. } if flight.file == file => {
                *start < position + length as u64 && position < start + data.len() as u64
            }
            _ => false,
        })
    }
}
