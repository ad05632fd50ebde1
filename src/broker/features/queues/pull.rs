//! A pull, and the choice of the messages that answer it.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::broker::api::{Answer, Caller, PullResult, Pulled};
use crate::broker::features::filter::Filter;
use crate::message::{QueueKey, QueueOffset};
use crate::store::consume_queue::Entry;

// The limits of one reply are Apache's. A reply has at least one record, however large.
pub const MAX_RECORDS: usize = 32;
pub const MAX_BYTES: u64 = 256 << 10;
/// A filter that matches little looks at this many entries, and lets the client ask again.
pub const MAX_EXAMINED: usize = 800;
/// Clients give up on a pull after 30 s.
pub const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Pull {
    /// Clients may send a negative offset, which is before any queue's start.
    pub offset: Option<QueueOffset>,
    pub max_records: usize,
    pub filter: Filter,
    /// How long to wait at the end of the queue.
    pub max_wait: Duration,
    /// Only these offsets, in order, are wanted: those of messages that return to a POP.
    pub only: Option<Box<[QueueOffset]>>,
}

/// A pull that its queue's owner has not answered yet.
pub struct PendingPull {
    pub caller: Caller,
    pub queue: QueueKey,
    pub pull: Pull,
    pub until: Instant,
    pub was_parked: bool,
    /// The pull's filter has passed over messages while the pull waited.
    pub has_skipped: bool,
}

impl PendingPull {
    pub fn new(caller: Caller, queue: QueueKey, pull: Pull, now: Instant) -> Self {
        let until = now + pull.max_wait.min(MAX_WAIT);
        Self { caller, queue, pull, until, was_parked: false, has_skipped: false }
    }
}

/// The messages that a reply will carry.
pub struct Selection {
    pub messages: Vec<(QueueOffset, Entry)>,
    /// Just past the last entry that was taken or filtered out.
    pub next: QueueOffset,
}

impl Pull {
    /// The most records in the pull's reply.
    #[inline]
    pub fn limit(&self) -> usize {
        self.max_records.clamp(1, MAX_RECORDS)
    }

    /// The most entries that [`select`](Self::select) can need.
    pub fn reach(&self) -> usize {
        match (self.only.as_deref(), &self.filter) {
            (Some([first, .., last]), _) => MAX_EXAMINED.min((*last - *first) as usize + 1),
            (Some(_), _) => 1,
            (None, Filter::All) => self.limit(),
            (None, _) => MAX_EXAMINED,
        }
    }

    #[inline]
    pub fn may_want(&self, offset: QueueOffset) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&offset).is_ok())
    }

    /// Chooses among `entries`, the first of which is at `from`. Entries have only tags, so the
    /// choice for an SQL92 filter has yet to pass a `FilterScan`.
    pub fn select<'a>(
        &self,
        from: QueueOffset,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Selection {
        let limit = self.limit();
        let (mut messages, mut next, mut bytes) = (Vec::with_capacity(limit), from, 0);
        for entry in entries.take(MAX_EXAMINED) {
            // The tag of a damaged entry means nothing. Reading its record heals it.
            let wanted =
                if entry.is_plausible() { self.filter.admits(entry.tag) } else { !entry.is_lost() };
            if wanted && self.may_want(next) {
                bytes += u64::from(entry.size);
                if bytes > MAX_BYTES && !messages.is_empty() {
                    break;
                }
                messages.push((next, *entry));
            }
            next += 1;
            if messages.len() == limit {
                break;
            }
        }
        Selection { messages, next }
    }
}

pub fn pulled(result: PullResult, next: QueueOffset, bounds: Range<QueueOffset>) -> Answer {
    Answer::Pulled(Pulled { result, next, bounds })
}

/// The answer that carries `records`, which a filter may have left empty.
pub fn found(records: Vec<Bytes>, next: QueueOffset, bounds: Range<QueueOffset>) -> Answer {
    let result = if records.is_empty() { PullResult::Again } else { PullResult::Found(records) };
    pulled(result, next, bounds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TagHash;

    #[test]
    fn the_next_offset_never_passes_an_unsent_match() {
        let entry =
            |tag: &str, size| Entry { size, tag: TagHash::of(tag.as_bytes()), ..Entry::default() };
        let table = [
            // Filter, most records, entries, expected matches and next offset.
            ("*", 0, vec![entry("a", 1); 5], 1, 1),
            ("*", 100, vec![entry("a", 1); 50], 32, 32),
            ("*", 32, vec![entry("a", 1 << 20); 2], 1, 1),
            ("a", 32, vec![entry("a", 200_000), entry("b", 1), entry("a", 200_000)], 1, 2),
            ("a", 32, vec![entry("b", 1); 1000], 0, 800),
        ];
        for (filter, max_records, entries, matches, next) in table {
            let filter = Filter::of_tags(filter).unwrap();
            let pull = Pull { max_records, filter, ..Pull::default() };
            let selection = pull.select(QueueOffset(0), entries.iter());
            assert_eq!((selection.messages.len(), selection.next), (matches, QueueOffset(next)));
        }
    }
}
