//! Makes the chain of frames pass through a breach, without moving any record.
//!
//! Each run of intact records gets a new header in the damaged bytes before it, and the stride of
//! the frame before leads over the rest of them.

use std::io;
use std::ops::Range;

use super::walk::Breach;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::commit_log::envelope;
use crate::store::commit_log::frame::{self, HEADER_BYTES, Header, REPAIR_RUN};
use crate::store::disk::File;

const HEADER: u64 = HEADER_BYTES as u64;
/// Empty frames lie this far apart in a long hole, because recovery looks no further for one.
const STEP_BYTES: u64 = 16 << 20;

/// An intact record in a breach.
#[derive(Clone, Debug)]
pub struct Kept {
    /// The record's place, with its envelope.
    pub place: Range<LogOffset>,
    pub checksum: u32,
    pub message: Option<(QueueKey, QueueOffset)>,
}

#[derive(Clone, Debug)]
pub struct Mend {
    pub breach: Breach,
    /// The breach's intact records, in order.
    pub kept: Vec<Kept>,
}

impl Mend {
    /// The parts of the breach that are not intact.
    pub fn holes(&self) -> impl Iterator<Item = Range<LogOffset>> {
        let Breach { extent, records, header_is_intact, .. } = &self.breach;
        let first = if *header_is_intact { records.start } else { extent.start };
        let starts = [first].into_iter().chain(self.kept.iter().map(|kept| kept.place.end));
        let ends = self.kept.iter().map(|kept| kept.place.start).chain([records.end]);
        starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..end)
    }

    /// Writes to `file`, the breach's segment. Each header says that the log was `durable` so
    /// far, so that what an interruption leaves undone is not taken for a torn tail.
    pub fn write(&self, file: &dyn File, durable: LogOffset) -> io::Result<()> {
        let Breach { extent, term, slot, .. } = &self.breach;
        let blank = Header { term: *term, run_id: REPAIR_RUN, durable, ..Header::default() };
        let frame = Header { offset: extent.start, committed: durable, ..blank };
        let mut chain = Chain { file, breach: &self.breach, frame };
        for kept in &self.kept {
            let hole = chain.frame.payload().end..kept.place.start;
            if hole.end - hole.start >= HEADER {
                chain.lead_to(LogOffset(hole.end.0 - HEADER))?;
            } else if !hole.is_empty() {
                let (filler, checksum) = envelope::filler(hole.clone(), slot.header.log.salt)
                    .ok_or_else(|| {
                        io::Error::other(format!("records overlap at log offset {}", hole.start))
                    })?;
                file.write_at(&filler, hole.start - slot.header.base)?;
                chain.take(&hole, checksum);
            }
            chain.take(&kept.place, kept.checksum);
        }
        chain.lead_to(extent.end)
    }
}

struct Chain<'a> {
    file: &'a dyn File,
    breach: &'a Breach,
    /// The frame that records are added to.
    frame: Header,
}

impl Chain<'_> {
    fn take(&mut self, place: &Range<LogOffset>, checksum: u32) {
        self.frame.payload_bytes += (place.end - place.start) as u32;
        self.frame.digest = frame::digest(self.frame.digest, checksum);
    }

    /// Ends the frame, and begins one at `target`.
    fn lead_to(&mut self, target: LogOffset) -> io::Result<()> {
        let segment = self.breach.slot.header;
        while self.frame.offset < target {
            let step = self.frame.payload().end.max(self.frame.offset + STEP_BYTES);
            let next = if step + HEADER <= target.min(segment.end()) { step } else { target };
            self.frame.stride = (next - self.frame.offset) as u32;
            let mut bytes = [0; HEADER_BYTES];
            self.frame.write(&mut bytes, segment.log.salt);
            self.file.write_at(&bytes, self.frame.offset - segment.base)?;
            self.frame = Header { offset: next, payload_bytes: 0, digest: 0, ..self.frame };
        }
        Ok(())
    }
}
