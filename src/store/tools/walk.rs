//! Goes through the log by its chain of frames, and where that breaks, record by record.

use std::io;
use std::ops::Range;

use super::fault::Fault;
use super::layout::{Layout, Slot};
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::runtime::buffers::BLOCK;
use crate::store::applied::Descriptor;
use crate::store::catalog::Change;
use crate::store::commit_log::envelope::{Content, Opened};
use crate::store::commit_log::frame::{self, HEADER_BYTES, Header};
use crate::store::commit_log::{RawLog, envelope};
use crate::store::disk::Disk;
use crate::store::format::Position;

const HEADER: u64 = HEADER_BYTES as u64;
/// How far past the end of the chain a record without a frame is sought.
const LITTER_BYTES: u64 = 1 << 20;

/// A part of one segment that was durable, and where the chain is broken.
#[derive(Clone, Debug)]
pub struct Breach {
    /// From where a frame started to where the next one starts.
    pub extent: Range<LogOffset>,
    /// Where records may have been.
    pub records: Range<LogOffset>,
    pub header_is_intact: bool,
    pub term: u32,
    pub slot: Slot,
}

impl Breach {
    /// `None` where the file is cut off, which is a fault of the segment.
    pub fn fault(&self) -> Option<Fault> {
        let at = self.extent.start;
        let part = if self.header_is_intact { "a record" } else { "the header" };
        let byte = at - self.slot.header.base;
        let problem = format!("is damaged in {part} of the frame at byte {byte} (log offset {at})");
        (at < self.slot.file_end()).then(|| Fault::primary(&self.slot.path(), problem))
    }
}

/// A record that has passed its checksum. A filler is neither a message nor a change.
pub struct Intact<'a> {
    /// The record's place, with its envelope.
    pub place: Range<LogOffset>,
    pub checksum: u32,
    pub message: Option<(Descriptor, Record<'a>)>,
    pub change: Option<Change>,
}

impl<'a> Intact<'a> {
    /// Refuses what a start would refuse, since a repair would drop its effects.
    fn read(at: LogOffset, Opened { content, checksum, length }: Opened<'a>) -> io::Result<Self> {
        let change = content.change().map_err(|problem| {
            io::Error::new(io::ErrorKind::Unsupported, format!("the log at offset {at} {problem}"))
        })?;
        let message = match content {
            Content::Message(topic, record) => Some((Descriptor::of(topic, &record), record)),
            _ => None,
        };
        Ok(Self { place: at..at + length as u64, checksum, message, change })
    }
}

pub enum Met<'a> {
    /// A record in a whole frame.
    Record(Intact<'a>),
    /// A frame that an earlier repair wrote.
    Mended(LogOffset),
    /// What is `Salvaged` or `Remains` next lies in this breach.
    Breach(Breach),
    Salvaged(Intact<'a>),
    /// What a damaged message claims to be.
    Remains(QueueKey, QueueOffset),
}

type Visit<'a> = &'a mut dyn FnMut(Met) -> io::Result<()>;

pub struct Walk<'a> {
    disk: &'a dyn Disk,
    pub layout: &'a mut Layout,
    log: RawLog<'a>,
    pub position: Position,
    /// The furthest place between two frames up to which the log is known to have been durable.
    durable: LogOffset,
    /// The last header that a broker wrote.
    last: Option<Header>,
    /// Something follows the end of the log.
    pub torn: bool,
}

impl<'a> Walk<'a> {
    /// Starts in the segment that holds `from`.
    pub fn new(disk: &'a dyn Disk, layout: &'a mut Layout, from: LogOffset) -> Self {
        let position = Position::start_of(layout.slot_at(from).header.base);
        let (log, durable) = (layout.raw_log(disk), layout.durable());
        Self { disk, layout, log, position, durable, last: None, torn: false }
    }

    /// Passes one frame or one breach. False at the end of the log.
    pub fn step(&mut self, visit: Visit) -> io::Result<bool> {
        let (at, salt) = (self.position.offset, self.layout.log.salt);
        if at >= self.layout.end() {
            self.layout.add_missing(self.layout.end(), self.durable.max(at))?;
            self.log = self.layout.raw_log(self.disk);
        }
        let read = Header::read(self.log.read(at, HEADER_BYTES)?, at, salt);
        let Some((header, checksum)) = read.filter(|(it, _)| it.continues(self.position)) else {
            return self.cross(None, visit);
        };
        self.durable = self.durable.max(header.durable);
        let payload = self.log.read(header.payload().start, header.payload_bytes as usize)?;
        let mut records = Vec::new();
        if !header.open_records(payload, salt, |at, opened| records.push((at, opened))) {
            return self.cross(Some(header), visit);
        }
        if header.is_mended() {
            visit(Met::Mended(at))?;
        } else {
            self.last = Some(header);
        }
        for (at, opened) in records {
            visit(Met::Record(Intact::read(at, opened)?))?;
        }
        self.position = header.extend(checksum);
        Ok(true)
    }

    /// Deals with a frame that is not whole, of which `header` may be left.
    fn cross(&mut self, header: Option<Header>, visit: Visit) -> io::Result<bool> {
        let at = self.position.offset;
        let slot = self.layout.slot_at(at);
        // No crash shortens a file. Nothing tells how much the rest held, so all of it is given
        // up, and its message ids are not used again.
        if header.map_or(at + HEADER, |header| header.payload().end) > slot.file_end() {
            self.durable = self.durable.max(slot.header.base + (slot.header.size - BLOCK as u64));
        }
        if !self.was_durable(at)? {
            return Ok(false);
        }
        let next = match header {
            Some(header) => header.next(),
            None => self.next_frame_after(at, slot)?,
        };
        let breach = Breach {
            extent: at..next,
            records: header.map_or(at + HEADER..next.min(slot.header.end()), |it| it.payload()),
            header_is_intact: header.is_some(),
            term: header.map_or(self.position.term, |header| header.term),
            slot,
        };
        self.position =
            Position { offset: next, term: breach.term, committed: next, ..Position::default() };
        let records = breach.records.clone();
        visit(Met::Breach(breach))?;
        self.salvage(records, visit).map(|()| true)
    }

    /// Whether anything says that the log was durable beyond `at`. Unlike a broker's start, this
    /// looks through all the rest of the log.
    fn was_durable(&mut self, at: LogOffset) -> io::Result<bool> {
        let (mut from, mut torn) = (at, false);
        while self.durable <= at {
            let Some(header) = self.next_live_header(from..self.layout.end())? else {
                let litter = self.log.next_glance(at..at + LITTER_BYTES)?;
                self.torn = torn
                    || frame::is_placed(self.log.read(at, HEADER_BYTES)?, at)
                    || litter.is_some_and(|(_, it)| it.message.is_some());
                return Ok(false);
            };
            self.durable = self.durable.max(header.durable);
            (from, torn) = (header.offset + HEADER, true);
        }
        Ok(true)
    }

    /// Passes over what is left of torn writes that an earlier start has cut. The durable offset
    /// never falls along the chain, and rises with each new run.
    fn next_live_header(&mut self, mut range: Range<LogOffset>) -> io::Result<Option<Header>> {
        while let Some(header) = self.log.next_header(range.clone())? {
            let follows = |last: Header| {
                header.durable > last.durable
                    || (header.durable, header.run_id) == (last.durable, last.run_id)
            };
            if header.is_mended() || self.last.is_none_or(follows) {
                return Ok(Some(header));
            }
            range.start = header.offset + HEADER;
        }
        Ok(None)
    }

    /// The first place after `at` where a frame is known to start.
    fn next_frame_after(&mut self, at: LogOffset, slot: Slot) -> io::Result<LogOffset> {
        let next_segment = Position::start_of(slot.header.end()).offset;
        let marks = self.layout.marks.iter().copied().filter(|&mark| mark > at);
        let limit = marks.fold(self.durable.min(next_segment), LogOffset::min).max(at + HEADER);
        Ok(self.next_live_header(at + HEADER..limit)?.map_or(limit, |header| header.offset))
    }

    fn salvage(&mut self, mut range: Range<LogOffset>, visit: Visit) -> io::Result<()> {
        while !range.is_empty() {
            // A record of any kind is found where the one before it ends.
            let at = range.start;
            if let Some(opened) = self.log.open(range.clone())? {
                range.start += opened.length as u64;
                visit(Met::Salvaged(Intact::read(at, opened)?))?;
                continue;
            }
            let glance = envelope::glance(self.log.read(at, envelope::GLANCE_BYTES)?, at);
            if let Some((queue, offset)) = glance.and_then(|glance| glance.message) {
                visit(Met::Remains(queue, offset))?;
            }
            range.start = self.log.next_glance(at + 1..range.end)?.map_or(range.end, |(at, _)| at);
        }
        Ok(())
    }
}
