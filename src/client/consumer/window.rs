//! The messages of one queue that are pulled and not yet settled. The worker feeds in pulled
//! messages, outcomes and the time, and does all I/O. The position never passes an unsettled
//! message, and an ordered window offers one message at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Received;

/// At either limit, pulling pauses.
const MAX_MESSAGES: usize = 256;
const MAX_BYTES: usize = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Window {
    /// Where the next pull starts.
    pub next: u64,
    unsettled: BTreeMap<u64, Received>,
    bytes: usize,
    /// Offsets to offer now, and those to offer again later.
    ready: VecDeque<u64>,
    resting: VecDeque<(Instant, u64)>,
    is_ordered: bool,
}

impl Window {
    pub(super) fn new(next: u64, is_ordered: bool) -> Self {
        let (unsettled, bytes, ready, resting) = Default::default();
        Self { next, unsettled, bytes, ready, resting, is_ordered }
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsettled.len() < MAX_MESSAGES && self.bytes < MAX_BYTES
    }

    /// The offset before which all is settled.
    pub(super) fn position(&self) -> u64 {
        self.unsettled.keys().next().copied().unwrap_or(self.next)
    }

    pub(super) fn add(&mut self, messages: Vec<Received>, next: u64) {
        for message in messages {
            let (offset, bytes) = (message.offset(), size(&message));
            if self.unsettled.insert(offset, message).is_none() {
                self.bytes += bytes;
                self.ready.push_back(offset);
            }
        }
        self.next = next;
    }

    pub(super) fn get(&self, offset: u64) -> Option<&Received> {
        self.unsettled.get(&offset)
    }

    pub(super) fn settle(&mut self, offset: u64) {
        if let Some(message) = self.unsettled.remove(&offset) {
            self.bytes = self.bytes.saturating_sub(size(&message));
        }
    }

    pub(super) fn postpone(&mut self, offset: u64, now: Instant) {
        if let Some(message) = self.unsettled.get_mut(&offset) {
            message.local_retries = message.local_retries.saturating_add(1);
            self.resting.push_back((now + RETRY_DELAY, offset));
        }
    }

    /// When a postponed message is next due.
    pub(super) fn due(&self) -> Option<Instant> {
        self.resting.front().map(|(due, _)| *due)
    }

    pub(super) fn next_offer(&mut self, now: Instant) -> Option<Received> {
        let is_next = !self.is_ordered || self.ready.front() == Some(&self.position());
        let offset = match self.resting.pop_front_if(|(due, _)| *due <= now) {
            Some((_, offset)) => offset,
            None => self.ready.pop_front_if(|_| is_next)?,
        };
        self.get(offset).cloned()
    }
}

fn size(message: &Received) -> usize {
    message.record().as_bytes().len()
}
