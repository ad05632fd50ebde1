//! The connections that a shard does not read while its sends are being written.
//!
//! A send that arrives during a write has to wait for the next write in any case. Reading each one
//! as it arrives would cost a system call and a batch apiece, and leave the core no time for the
//! kernel worker that finishes the write. So a connection that streams sends is read at intervals.

use std::time::{Duration, Instant};

use super::SEND_BYTES_PER_TURN;
use super::connection::Connection;
use crate::broker::api::PeerId;

/// The log's shard reads such a connection just before each write. The connection may carry pulls
/// and heartbeats too, which wait no longer than this.
const LONGEST_WITH_LOG: Duration = Duration::from_micros(250);
/// Another shard cannot tell when the next write starts, and what it reads too late misses that one.
const LONGEST_WITHOUT_LOG: Duration = Duration::from_micros(60);

pub struct Paused {
    connections: Vec<(usize, PeerId)>,
    longest: Duration,
    until: Option<Instant>,
}

impl Paused {
    pub fn new(shard_has_log: bool) -> Self {
        let longest = if shard_has_log { LONGEST_WITH_LOG } else { LONGEST_WITHOUT_LOG };
        Self { connections: Vec::new(), longest, until: None }
    }

    /// Whether to pause a connection that has just been read. One send is no stream, and after a
    /// large read there may be enough for a second write.
    pub fn suits(sends: usize, bytes: usize) -> bool {
        sends > 1 && bytes < SEND_BYTES_PER_TURN
    }

    pub fn add(&mut self, connection: &mut Connection) {
        connection.to_serve = true;
        self.connections.push((connection.peer.slot, connection.peer.id));
    }

    pub fn any(&self) -> bool {
        !self.connections.is_empty()
    }

    /// The connections to read again: all of them, unless they `may_wait` and have time left.
    pub fn take_due(
        &mut self,
        may_wait: bool,
        now: Instant,
    ) -> impl Iterator<Item = (usize, PeerId)> {
        let until = self.until.unwrap_or(now + self.longest);
        self.until = (self.any() && may_wait && now < until).then_some(until);
        self.connections.drain(..if self.until.is_some() { 0 } else { self.connections.len() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.until
    }
}
