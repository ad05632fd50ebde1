//! Packs records into frames, in memory that is ready for O_DIRECT, and frames into segments.

mod sequencing;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::BytesMut;
use rustc_hash::FxHashMap;

use super::batch::Refused;
use super::frame::{HEADER_BYTES, Header, MAX_PAYLOAD_BYTES};
use super::segment::{Segment, block_ceiling, block_floor};
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::runtime::buffers::{BLOCK, ChunkPool, Pages};
use crate::store::applied::Applied;

/// A frame takes no further append once it would pass this size.
const FULL_BYTES: usize = 1 << 20;
/// A frame this large is padded to a block boundary, so that the next write need not wait for it.
/// Smaller ones are packed, since padding would multiply the size of a lightly used log.
pub(super) const PADDED_BYTES: usize = 32 << 10;
/// Frames this large are the sign of a heavy load, under which bandwidth counts more than latency.
const LARGE_BYTES: usize = 48 << 10;

/// The most that one append may take in a log with segments of this size, envelopes included.
pub fn max_append_bytes(segment_bytes: u64) -> usize {
    // A segment also holds its own header, and keeps a block for the frame that closes it.
    (segment_bytes as usize - 2 * BLOCK - HEADER_BYTES).min(MAX_PAYLOAD_BYTES)
}

/// A frame that has not been submitted yet.
pub(super) struct Frame {
    pub segment: Arc<Segment>,
    pub header: Header,
    /// Whole blocks, once sealed: room for the earlier bytes of the first block, room for the
    /// header, the records, and zeros.
    pub blocks: BytesMut,
    pub contents: Applied,
    /// `blocks` has one or more of a master's frames, headers and all, and `contents` has their end.
    pub is_copy: bool,
}

impl Frame {
    /// Where the header lies in `blocks`.
    pub fn lead(&self) -> usize {
        self.header.offset.0 as usize % BLOCK
    }

    /// The log offset just past `blocks`.
    pub fn end(&self) -> LogOffset {
        block_floor(self.header.offset) + self.blocks.len() as u64
    }

    /// How many more bytes the frame takes.
    #[inline]
    fn room(&self) -> usize {
        FULL_BYTES.min(self.blocks.capacity() / BLOCK * BLOCK).saturating_sub(self.blocks.len())
    }
}

/// What the log refuses for the sake of replication, and the remark that says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    Messages(&'static str),
    /// The log writes no frame of its own, once its earlier frames are marked as durable.
    Everything(&'static str),
}

pub(super) enum NextSegment {
    Awaited,
    Ready(Arc<Segment>),
    Failed(Arc<str>),
}

enum Room {
    /// The open frame takes this many bytes, which is at least what was asked for.
    Made(usize),
    /// The next segment is still being prepared.
    NotYet,
    Refused(Refused),
}

pub struct Framer {
    pub(super) segment: Arc<Segment>,
    pub(super) next_segment: NextSegment,
    /// Whether messages are taken, or why not. Changes always are.
    pub(super) admission: Result<(), Arc<str>>,
    pub(super) bar: Option<Bar>,
    /// The next offset of each queue of each live topic.
    queue_ends: FxHashMap<TopicId, Vec<QueueOffset>>,
    /// The last store time, which follows the wall clock back only over a jump, since a search by
    /// time must treat the stretch after each step back by itself.
    clock: Timestamp,
    pool: ChunkPool,
    /// A moving average of the frames' sizes.
    usual_bytes: usize,
    /// The unused rest of the current chunk, while no frame is open.
    spare: BytesMut,
    open: Option<Frame>,
    /// Where the frame after the last sealed one starts.
    sealed_end: LogOffset,
    pub(super) sealed: VecDeque<Frame>,
}

impl Framer {
    pub fn new(
        segment: Arc<Segment>,
        end: LogOffset,
        clock: Timestamp,
        topics: impl Iterator<Item = TopicId>,
        queues: impl Iterator<Item = (QueueKey, QueueOffset)>,
    ) -> Self {
        let mut queue_ends: FxHashMap<_, _> = topics.map(|id| (id, Vec::new())).collect();
        for (key, end) in queues {
            if let Some(next) = queue_end(&mut queue_ends, key) {
                *next = end;
            }
        }
        Self {
            segment,
            next_segment: NextSegment::Awaited,
            admission: Ok(()),
            bar: None,
            queue_ends,
            clock,
            pool: ChunkPool::default(),
            usual_bytes: 0,
            spare: BytesMut::new(),
            open: None,
            sealed_end: end,
            sealed: VecDeque::new(),
        }
    }

    /// The end of all that has been placed.
    pub(super) fn end(&self) -> LogOffset {
        self.open.as_ref().map_or(self.sealed_end, Frame::end)
    }

    /// The segment that is being filled, and the next if it is ready.
    pub(super) fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        let next =
            if let NextSegment::Ready(next) = &self.next_segment { Some(next) } else { None };
        [&self.segment].into_iter().chain(next)
    }

    pub(super) fn open_frame(&self) -> Option<&Frame> {
        self.open.as_ref()
    }

    /// Opens a frame with no records, if there is room, for the durable offset in its header.
    pub(super) fn place_mark(&mut self) {
        self.make_room(0, 0);
    }

    /// Leaves the rest of the segment unused, if the next is ready and a stride can reach it.
    pub(super) fn roll_early(&mut self) {
        let from = self.open.as_ref().map_or(self.sealed_end, |frame| frame.header.offset);
        if let NextSegment::Ready(next) = &self.next_segment
            && u32::try_from(next.header.base + BLOCK as u64 - from).is_ok()
        {
            self.roll(next.clone());
        }
    }

    /// Sees to it that a frame is open and can take `length` more bytes, which leave
    /// `kept_bytes` of the segment free unless the next is ready.
    fn make_room(&mut self, length: usize, kept_bytes: u64) -> Room {
        loop {
            let end = self.open.as_ref().map_or(self.sealed_end + HEADER_BYTES as u64, Frame::end);
            let is_last = !matches!(self.next_segment, NextSegment::Ready(_));
            let reach = end + BLOCK as u64 + if is_last { kept_bytes } else { 0 };
            let in_segment = (self.segment.header.end() - reach) as usize;
            if reach + length as u64 > self.segment.header.end() {
                match &self.next_segment {
                    NextSegment::Awaited => return Room::NotYet,
                    NextSegment::Failed(why) => {
                        return Room::Refused(Refused::Shortage(why.clone()));
                    }
                    NextSegment::Ready(next) if length > max_append_bytes(next.header.size) => {
                        return Room::Refused(Refused::TooLarge);
                    }
                    NextSegment::Ready(next) => self.roll(next.clone()),
                }
            } else if let Some(frame) = &self.open {
                if length <= frame.room() {
                    return Room::Made(frame.room().min(in_segment));
                }
                self.seal();
            } else if length > MAX_PAYLOAD_BYTES {
                return Room::Refused(Refused::TooLarge);
            } else {
                let frame = self.new_frame(length);
                return Room::Made(self.open.insert(frame).room().min(in_segment).max(length));
            }
        }
    }

    fn new_frame(&mut self, payload_bytes: usize) -> Frame {
        let offset = self.sealed_end;
        let records_at = offset.0 as usize % BLOCK + HEADER_BYTES;
        let needed = (records_at + payload_bytes).next_multiple_of(BLOCK);
        let mut blocks = std::mem::take(&mut self.spare);
        if blocks.capacity() < needed {
            let pages = if self.usual_bytes >= LARGE_BYTES { Pages::Huge } else { Pages::Small };
            blocks = self.pool.take(needed, pages);
        }
        blocks.resize(records_at, 0);
        let header = Header { offset, ..Header::default() };
        let (segment, contents) = (self.segment.clone(), Applied::default());
        Frame { segment, header, blocks, contents, is_copy: false }
    }

    /// Adds a master's frame, which starts at the [`end`](Self::end), to the next write. With
    /// `next`, the frame is the last of its segment.
    pub(super) fn place_copy(
        &mut self,
        bytes: &[u8],
        contents: Applied,
        next: Option<Arc<Segment>>,
    ) {
        let joins = |open: &Frame| {
            bytes.len() <= open.room()
                && open.contents.end.run_id == contents.end.run_id
                && !contents.steps_back_from(open.contents.stored_at)
        };
        if next.is_some() || !self.open.as_ref().is_some_and(joins) {
            self.seal();
        }
        let mut frame = self.open.take().unwrap_or_else(|| {
            let mut frame = self.new_frame(bytes.len());
            frame.blocks.truncate(frame.lead());
            Frame { is_copy: true, ..frame }
        });
        frame.blocks.extend_from_slice(bytes);
        if next.is_none() {
            let padding = (contents.end.offset - frame.end()) as usize;
            frame.blocks.resize(frame.blocks.len() + padding, 0);
        }
        self.follow(&contents);
        frame.contents.extend(contents);
        self.open = Some(frame);
        if let Some(next) = next {
            self.roll(next);
        }
    }

    /// Ends the open frame, and queues it to be written.
    pub(super) fn seal(&mut self) {
        let Some(frame) = self.open.take() else { return };
        let padded = !frame.is_copy && frame.blocks.len() - frame.lead() >= PADDED_BYTES;
        let next = if padded { block_ceiling(frame.end()) } else { frame.end() };
        self.finish(frame, next);
    }

    /// Closes the segment with a frame that leads into the next one.
    fn roll(&mut self, next: Arc<Segment>) {
        let frame = self.open.take().unwrap_or_else(|| self.new_frame(0));
        self.finish(frame, next.header.base + BLOCK as u64);
        self.segment = next;
        self.next_segment = NextSegment::Awaited;
    }

    fn finish(&mut self, mut frame: Frame, next: LogOffset) {
        frame.header.payload_bytes = (frame.blocks.len() - frame.lead() - HEADER_BYTES) as u32;
        frame.header.stride = (next - frame.header.offset) as u32;
        let length = frame.blocks.len().next_multiple_of(BLOCK);
        frame.blocks.resize(length, 0);
        self.usual_bytes = (self.usual_bytes * 7 + length) / 8;
        self.spare = frame.blocks.split_off(length);
        self.sealed_end = next;
        self.sealed.push_back(frame);
    }
}

#[inline]
fn queue_end(
    ends: &mut FxHashMap<TopicId, Vec<QueueOffset>>,
    key: QueueKey,
) -> Option<&mut QueueOffset> {
    let queues = ends.get_mut(&key.topic)?;
    if queues.len() <= key.queue as usize {
        queues.resize(key.queue as usize + 1, QueueOffset(0));
    }
    queues.get_mut(key.queue as usize)
}
