//! A connection's replies, on their way out. One send is in flight at a time.

use std::io;
use std::time::{Duration, Instant};

use crate::net::tls_session::TlsSession;
use crate::runtime::memory::{Charge, Pool};

/// An empty buffer larger than this is freed.
const KEPT_BYTES: usize = 2 << 20;
/// While memory is short, a peer must take more of what is being sent to it within this time.
const READ_WITHIN: Duration = Duration::from_secs(2);

/// The send in flight.
struct Sending {
    /// The bytes that are left to send, which are the end of the buffer.
    left: usize,
    capacity: usize,
    /// When the send started, or the peer last took some.
    since: Instant,
}

pub struct Output {
    /// Replies that no send has been started for.
    pub bytes: Vec<u8>,
    spare: Vec<u8>,
    sending: Option<Sending>,
    charge: Charge,
}

impl Output {
    pub fn new(pool: &'static Pool) -> Self {
        Self { bytes: Vec::new(), spare: Vec::new(), sending: None, charge: pool.charge(0) }
    }

    /// Encrypts what [`start`](Self::start), which must come next, is going to send.
    pub fn seal(&mut self, tls: &mut TlsSession) -> io::Result<()> {
        if self.sending.is_some() || (self.bytes.is_empty() && !tls.has_output()) {
            return Ok(());
        }
        let sealed = tls.seal(&self.bytes, &mut self.spare);
        self.bytes.clear();
        if self.bytes.capacity() > KEPT_BYTES || !self.charge.pool().is_ample() {
            self.bytes = Vec::new();
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
        sealed
    }

    /// The buffer to send, if there are replies and no send is in flight.
    pub fn start(&mut self, now: Instant) -> Option<Vec<u8>> {
        if self.sending.is_some() || self.bytes.is_empty() {
            return None;
        }
        let buffer = std::mem::replace(&mut self.bytes, std::mem::take(&mut self.spare));
        self.sending =
            Some(Sending { left: buffer.len(), capacity: buffer.capacity(), since: now });
        Some(buffer)
    }

    /// Takes note that `length` bytes have gone. If more are left, returns where they start.
    pub fn sent(
        &mut self,
        mut buffer: Vec<u8>,
        length: usize,
        now: Instant,
    ) -> Option<(Vec<u8>, usize)> {
        let sending = self.sending.as_mut()?;
        (sending.left, sending.since) = (sending.left - length, now);
        if sending.left > 0 {
            let from = buffer.len() - sending.left;
            return Some((buffer, from));
        }
        self.sending = None;
        if !self.charge.pool().is_ample() {
            self.shrink();
        } else if buffer.capacity() <= KEPT_BYTES {
            buffer.clear();
            self.spare = buffer;
        }
        None
    }

    /// Frees the memory that a burst left behind.
    pub fn shrink(&mut self) {
        self.spare = Vec::new();
        self.bytes.shrink_to_fit();
        self.account();
    }

    /// Brings the charge up to date, and returns how much is still to be sent.
    pub fn account(&mut self) -> usize {
        let (left, capacity) = self.sending.as_ref().map_or((0, 0), |it| (it.left, it.capacity));
        self.charge.set(capacity + self.bytes.capacity() + self.spare.capacity());
        left + self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sending.is_none() && self.bytes.is_empty()
    }

    pub fn has_memory(&self) -> bool {
        self.charge.bytes() > 0
    }

    /// Whether the peer has stopped reading.
    pub fn is_stuck(&self, now: Instant) -> bool {
        self.sending.as_ref().is_some_and(|sending| now - sending.since >= READ_WITHIN)
    }
}
