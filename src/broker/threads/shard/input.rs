//! A connection's receive buffer, whose size follows the traffic.
//!
//! While memory is ample, the buffer grows for a large frame with what has arrived, never with what was
//! merely announced. Otherwise the buffer gets room for the whole frame, or waits for that room. So
//! connections that wait can never take all the memory between them.

use std::time::{Duration, Instant};

use crate::broker::api::Peer;
use crate::broker::budget::overdraft::{Line, Overdraft, Place};
use crate::protocol::frame_len;
use crate::runtime::memory::{Charge, Pool};

/// The buffer follows the traffic between these sizes. The first is not charged.
const MIN_BYTES: usize = 2 << 10;
const MAX_BYTES: usize = 256 << 10;
/// The buffer is halved after this many receives in a row that used little of it.
const SHRINK_AFTER: u8 = 16;
/// Frames up to this size may use the end of the pool, which larger ones cannot. A buffer may grow
/// to this size in steps until memory is short.
const SMALL_FRAME_BYTES: usize = 64 << 10;
/// While memory is scarce, what has arrived of a frame must double within this time.
const DOUBLE_WITHIN: Duration = Duration::from_secs(2);

pub struct Input {
    /// `bytes[taken..]` has arrived and has not been served. Empty while the kernel has it.
    pub bytes: Vec<u8>,
    pub taken: usize,
    usual_bytes: usize,
    small_receives: u8,
    /// The last receive probably emptied the socket.
    pub drained: bool,
    progress: Option<Progress>,
    charge: Charge,
    /// While the connection waits for memory: the length of its frame, and its place in the line.
    waiting: Option<(usize, Place)>,
    overdraft: Option<Overdraft>,
}

/// How an incomplete frame is coming on.
#[derive(Clone, Copy)]
struct Progress {
    began_at: Instant,
    /// When what had arrived last doubled, and to how many bytes.
    doubled_at: Instant,
    doubled_to: usize,
}

/// The pool has no room for the rest of the frame.
pub struct NoMemory;

impl Input {
    pub fn new(pool: &'static Pool) -> Self {
        Self {
            bytes: Vec::new(),
            taken: 0,
            usual_bytes: MIN_BYTES,
            small_receives: 0,
            drained: false,
            progress: None,
            charge: pool.charge(0),
            waiting: None,
            overdraft: None,
        }
    }

    /// Gives up the buffer with room to receive into, once all the whole frames have been served.
    pub fn take_buffer(
        &mut self,
        peer: &Peer,
        now: Instant,
        with_tls: bool,
    ) -> Result<Vec<u8>, NoMemory> {
        if self.taken > 0 {
            self.bytes.drain(..std::mem::take(&mut self.taken));
            self.progress = None;
            if let Some(overdraft) = self.overdraft.take() {
                self.bytes.shrink_to(MIN_BYTES);
                overdraft.repay();
            }
        }
        let (arrived, frame) =
            (self.bytes.len(), frame_len(&self.bytes).ok().flatten().unwrap_or(0));
        let needed = frame.min(2 * arrived).max(MIN_BYTES);
        let is_ample = self.charge.pool().is_ample();
        let wanted = match is_ample {
            true => needed.max(arrived + self.usual_bytes / 2).max(self.usual_bytes),
            false => needed,
        };
        let began_at = self.progress.map_or(now, |it| it.began_at);
        if self.progress.is_none() && self.bytes.capacity() > 2 * wanted {
            self.bytes.shrink_to(wanted);
        } else if is_ample && wanted <= 2 * MAX_BYTES {
            self.bytes.reserve_exact(wanted - arrived);
        } else if arrived == self.bytes.capacity() {
            let capacity = self.grant(peer, began_at, frame, wanted).ok_or(NoMemory)?;
            self.bytes.reserve_exact(capacity - arrived);
        }
        if with_tls && arrived > 0 && frame <= self.bytes.capacity() {
            // The record that ends the frame is longer than the frame's rest, which may be a byte.
            self.bytes.reserve_exact(MIN_BYTES);
        }
        let has_waited = self.waiting.take().is_some();
        if arrived > 0
            && (has_waited || self.progress.is_none_or(|it| arrived >= 2 * it.doubled_to))
        {
            self.progress = Some(Progress { began_at, doubled_at: now, doubled_to: arrived });
        }
        if self.overdraft.is_none() {
            self.charge.set(self.bytes.capacity().saturating_sub(MIN_BYTES));
        }
        Ok(std::mem::take(&mut self.bytes))
    }

    /// The capacity that the full buffer may grow to: the next `step`, or the whole `frame`.
    /// Otherwise the connection is now in the line.
    fn grant(
        &mut self,
        peer: &Peer,
        began_at: Instant,
        frame: usize,
        step: usize,
    ) -> Option<usize> {
        let (pool, arrived) = (self.charge.pool(), self.bytes.len());
        let is_small_step = step <= SMALL_FRAME_BYTES && !pool.is_short();
        if step <= MIN_BYTES || is_small_step || pool.stays_ample(step - arrived) {
            return Some(step);
        }
        // What is left after a long frame is enough for a shorter one.
        let room = if frame <= SMALL_FRAME_BYTES { pool.free() } else { pool.free() / 2 };
        if frame - arrived > room {
            let join = || (frame, peer.budget.input_line.join((peer.slot, peer.id.0), began_at));
            self.overdraft = Some(self.waiting.get_or_insert_with(join).1.overdraft()?);
        }
        Some(frame)
    }

    /// The length of the frame that the connection lacks memory for.
    pub fn awaited_frame(&self) -> Option<usize> {
        self.waiting.as_ref().map(|(frame, _)| *frame)
    }

    /// Takes the buffer back, with `length` more bytes in it. With none, the receive was cancelled.
    pub fn received(&mut self, buffer: Vec<u8>, length: usize) {
        self.drained = buffer.len() < buffer.capacity();
        let is_small = self.drained && length < self.usual_bytes / 8;
        self.small_receives = if is_small { self.small_receives + 1 } else { 0 };
        if !self.drained {
            self.usual_bytes = MAX_BYTES.min(self.usual_bytes * 4);
        } else if length == 0 {
            (self.usual_bytes, self.small_receives) = (MIN_BYTES, 0);
        } else if self.small_receives == SHRINK_AFTER {
            (self.usual_bytes, self.small_receives) = (MIN_BYTES.max(self.usual_bytes / 2), 0);
        }
        self.bytes = buffer;
    }

    /// Whether the buffer has memory that it would give back if its receive were started afresh.
    pub fn is_oversized(&self) -> bool {
        self.charge.bytes() > MIN_BYTES && self.progress.is_none()
    }

    pub fn has_what_others_lack(&self, line: &Line) -> bool {
        let pool = self.charge.pool();
        (self.is_large() && !line.is_empty()) || (self.charge.bytes() > 0 && pool.is_short())
    }

    fn is_large(&self) -> bool {
        self.charge.bytes() > SMALL_FRAME_BYTES || self.overdraft.is_some()
    }

    /// Whether the peer sits on memory, by not sending the rest of a frame. A mere pause, such as
    /// a lost packet causes, counts only while others may be waiting for that memory.
    pub fn is_hoarding(&self, line: &Line, quiet: bool, now: Instant) -> bool {
        let Some(Progress { doubled_at, .. }) = self.progress else { return false };
        let late = now - doubled_at >= DOUBLE_WITHIN;
        let slows_others = self.is_large() && !self.charge.pool().is_ample();
        ((quiet || late) && self.has_what_others_lack(line)) || (late && slows_others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::Budget;
    use crate::broker::api::PeerId;

    #[test]
    fn receives_that_fill_a_cramped_buffer_are_no_sign_of_light_traffic() {
        static POOL: Pool = Pool::new(0);
        let mut input = Input::new(&POOL);
        (0..300).for_each(|_| input.received(vec![0; MIN_BYTES], MIN_BYTES));
        assert_eq!(input.usual_bytes, MAX_BYTES);
        (0..SHRINK_AFTER).for_each(|_| input.received(Vec::with_capacity(MIN_BYTES), 1));
        assert_eq!(input.usual_bytes, MAX_BYTES / 2);
    }

    /// A new connection takes up to `sent` bytes of a frame. True if it had the memory for them.
    fn arrive(budget: &'static Budget, id: u64, frame: usize, sent: usize) -> (Input, bool) {
        let peer = Peer::new(PeerId(id), ([127, 0, 0, 1], 1).into(), 0, 0, budget);
        let mut input = Input::new(&budget.input);
        while input.bytes.len() < sent {
            let Ok(mut buffer) = input.take_buffer(&peer, Instant::now(), false) else {
                return (input, false);
            };
            let before = buffer.len();
            buffer.resize(buffer.capacity().min(sent), 0);
            buffer[..4].copy_from_slice(&(frame as u32 - 4).to_be_bytes());
            let length = buffer.len() - before;
            input.received(buffer, length);
        }
        (input, true)
    }

    #[test]
    fn long_frames_that_stop_halfway_leave_room_for_shorter_ones() {
        let budget = Budget::new(256 << 20);
        let stalled = Vec::from_iter((0..60).map(|id| arrive(budget, id, 4 << 20, 2 << 20)));
        let waiting = stalled.iter().filter(|(_, had_memory)| !had_memory);
        assert!(waiting.clone().count() > 40);
        assert!(waiting.clone().all(|(input, _)| input.awaited_frame() == Some(4 << 20)));
        for frame in [100, 60_000, 1 << 20] {
            assert!(arrive(budget, 60, frame, frame).1, "{frame} bytes");
        }
        drop(stalled);
        assert!(budget.input_line.is_empty() && budget.input.free() == 32 << 20);
    }
}
