//! A connection's receive buffer. It follows the traffic, and grows for a large frame with what
//! has arrived, never with what was merely announced.

use std::time::{Duration, Instant};

use crate::protocol::frame_len;
use crate::runtime::memory::{Charge, Overdraft, Pool};

/// The buffer follows the traffic between these sizes. The first is not charged.
const MIN_BYTES: usize = 2 << 10;
const MAX_BYTES: usize = 256 << 10;
/// It is halved after this many receives in a row that used little of it.
const SHRINK_AFTER: u8 = 16;
/// Frames up to this size may use the end of the pool, which larger ones cannot.
const SMALL_FRAME_BYTES: usize = 64 << 10;
/// While memory is short, a buffer that was enlarged for a frame must be filled within this time.
const FILL_WITHIN: Duration = Duration::from_secs(2);

pub struct Input {
    /// `bytes[taken..]` has arrived and has not been served. Empty while the kernel has it.
    pub bytes: Vec<u8>,
    pub taken: usize,
    usual_bytes: usize,
    small_receives: u8,
    /// The last receive probably emptied the socket.
    pub drained: bool,
    /// When the buffer was last enlarged for the incomplete frame that it starts with.
    enlarged_at: Option<Instant>,
    charge: Charge,
    overdraft: Option<Overdraft>,
}

/// The pool has no room for more of a frame of this length.
pub struct NoMemory(pub usize);

impl Input {
    pub fn new(pool: &'static Pool) -> Self {
        Self {
            bytes: Vec::new(),
            taken: 0,
            usual_bytes: MIN_BYTES,
            small_receives: 0,
            drained: false,
            enlarged_at: None,
            charge: pool.charge(0),
            overdraft: None,
        }
    }

    /// Gives up the buffer with room to receive into, once all the whole frames have been served.
    pub fn lend(&mut self, now: Instant, with_tls: bool) -> Result<Vec<u8>, NoMemory> {
        if self.taken > 0 {
            self.bytes.drain(..std::mem::take(&mut self.taken));
            (self.enlarged_at, self.overdraft) = (None, None);
        }
        let (held, frame) = (self.bytes.len(), frame_len(&self.bytes).ok().flatten().unwrap_or(0));
        let needed = frame.min(2 * held).max(MIN_BYTES);
        let pool = self.charge.pool();
        let wanted = match pool.is_ample() {
            true => needed.max(held + self.usual_bytes / 2).max(self.usual_bytes),
            false => needed,
        };
        if self.bytes.capacity() > 2 * wanted {
            self.bytes.shrink_to(wanted);
        } else if pool.is_ample() && wanted <= 2 * MAX_BYTES {
            self.bytes.reserve_exact(wanted - held);
        } else if held == self.bytes.capacity() {
            if wanted > MIN_BYTES && !self.may_enlarge(frame, wanted - held) {
                return Err(NoMemory(frame));
            }
            self.bytes.reserve_exact(wanted - held);
            self.enlarged_at = None;
        }
        if with_tls && held > 0 && frame <= self.bytes.capacity() {
            // The record that ends the frame is longer than the frame's rest, which may be a byte.
            self.bytes.reserve_exact(MIN_BYTES);
        }
        if held > 0 {
            self.enlarged_at.get_or_insert(now);
        }
        self.charge.set(self.bytes.capacity().saturating_sub(MIN_BYTES));
        Ok(std::mem::take(&mut self.bytes))
    }

    fn may_enlarge(&mut self, frame: usize, by: usize) -> bool {
        let pool = self.charge.pool();
        if by <= pool.free() && (frame <= SMALL_FRAME_BYTES || !pool.is_short()) {
            return true;
        }
        self.overdraft = self.overdraft.take().or_else(|| pool.overdraft());
        self.overdraft.is_some()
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

    /// Whether it holds memory that it would give back if its receive were started afresh.
    pub fn is_oversized(&self) -> bool {
        self.charge.bytes() > MIN_BYTES && self.enlarged_at.is_none()
    }

    pub fn holds_what_others_lack(&self) -> bool {
        self.charge.bytes() > 0 && self.charge.pool().is_short()
    }

    /// Whether its peer sits on memory, by not sending the rest of a frame. A mere pause, such as
    /// a lost packet causes, counts only while others may be waiting for that memory.
    pub fn is_hoarding(&self, quiet: bool, now: Instant) -> bool {
        let Some(enlarged_at) = self.enlarged_at else { return false };
        let late = now - enlarged_at >= FILL_WITHIN;
        let slows_others =
            self.charge.bytes() > SMALL_FRAME_BYTES && !self.charge.pool().is_ample();
        (self.holds_what_others_lack() && (quiet || late)) || (slows_others && late)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receives_that_fill_a_cramped_buffer_are_no_sign_of_light_traffic() {
        static POOL: Pool = Pool::new(0);
        let mut input = Input::new(&POOL);
        (0..300).for_each(|_| input.received(vec![0; MIN_BYTES], MIN_BYTES));
        assert_eq!(input.usual_bytes, MAX_BYTES);
        (0..SHRINK_AFTER).for_each(|_| input.received(Vec::with_capacity(MIN_BYTES), 1));
        assert_eq!(input.usual_bytes, MAX_BYTES / 2);
    }
}
