//! Notices consumers that read a queue in sequence, and says how far to read ahead of each.
//!
//! The window grows with what a stream has read, so a single pull has none.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::message::{LogOffset, QueueKey, QueueOffset};

/// Enough for 80 MiB/s if each of an object's three requests takes 30 ms.
const MAX_WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_PER_BYTE_READ: u64 = 32;
/// A pull with a filter passes over fewer messages than this.
const MAX_STEP: u64 = 1024;
const MAX_STREAMS: usize = 4096;
const FORGET_AFTER: Duration = Duration::from_secs(5);

type Place = (QueueKey, QueueOffset);

struct Stream {
    /// The start of the object that it is in.
    object: LogOffset,
    read_bytes: u64,
    /// At so many `read_bytes`, it reads ahead again.
    refill_at: u64,
    used_at: Instant,
}

pub struct Streams {
    /// For the windows of all streams together.
    memory_bytes: u64,
    /// By the offset of each one's latest read, and with the time of the last sweep.
    all: Mutex<(BTreeMap<Place, Stream>, Instant)>,
}

fn before(queue: QueueKey, offset: QueueOffset) -> RangeInclusive<Place> {
    (queue, QueueOffset(offset.0.saturating_sub(MAX_STEP)))..=(queue, offset)
}

impl Streams {
    pub fn new(memory_bytes: usize) -> Self {
        Self { memory_bytes: memory_bytes as u64, all: (BTreeMap::new(), Instant::now()).into() }
    }

    /// Where a stream was that has now got to `offset`.
    pub fn last_object(&self, queue: QueueKey, offset: QueueOffset) -> Option<LogOffset> {
        Some(self.all.lock().0.range(before(queue, offset)).next_back()?.1.object)
    }

    /// The read at this place has taken the queue's last message. Its window is free for the others.
    pub fn end(&self, place: Place) {
        self.all.lock().0.remove(&place);
    }

    /// Notes a read among records of about `record_bytes`. Returns how much to have ahead of it, if
    /// it is time to ask for more.
    pub fn advance(
        &self,
        (queue, offset): Place,
        object: LogOffset,
        record_bytes: u64,
    ) -> Option<u64> {
        let ((all, swept_at), now) = (&mut *self.all.lock(), Instant::now());
        if now > *swept_at + FORGET_AFTER {
            all.retain(|_, stream| now < stream.used_at + FORGET_AFTER);
            *swept_at = now;
        }
        let last = all.range(before(queue, offset)).next_back().map(|(key, _)| *key);
        let (mut read_bytes, mut refill_at) = (0, 1);
        if let Some(((_, from), old)) = last.and_then(|key| all.remove_entry(&key)) {
            (read_bytes, refill_at) =
                (old.read_bytes + (offset - from) * record_bytes, old.refill_at);
        } else if all.len() >= MAX_STREAMS {
            return None;
        }
        let window = (read_bytes * WINDOW_PER_BYTE_READ)
            .min(MAX_WINDOW_BYTES)
            .min(self.memory_bytes / (all.len() as u64 + 1));
        let is_due = read_bytes >= refill_at;
        if is_due {
            refill_at = read_bytes + read_bytes.min(window / 8) + 1;
        }
        all.insert((queue, offset), Stream { object, read_bytes, refill_at, used_at: now });
        is_due.then_some(window)
    }
}
