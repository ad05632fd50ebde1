//! Chooses which spans of a backlog are in memory. It does no I/O.
//!
//! A span is *needed* while a queue is being read in it, and while it has been read ahead and not
//! used. No needed span makes room for another, so readers at different places never cause each
//! other to read a span twice. A reader that finds no room reads only its own records.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustc_hash::FxHashSet;

use crate::message::{LogOffset, QueueKey};
use crate::store::format::Entry;

/// A busy cache tells time by the work that it has seen. The read of a span counts as this many
/// reads of a record, for which a reader that finds no room asks one by one.
const SPAN_WORK: u64 = 128;
/// A span that has not been used during the work of filling the cache so often has lost its readers.
const ABANDONED_AFTER_FILLS: u64 = 4;
/// A span that has not been used for this long has lost its readers too.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// Consecutive bytes of the log.
#[derive(Clone, Default)]
pub struct Window {
    pub(super) offset: LogOffset,
    pub(super) bytes: Bytes,
}

impl Window {
    pub fn get(&self, range: &Range<LogOffset>) -> Option<&[u8]> {
        let start = range.start.0.checked_sub(self.offset.0)? as usize;
        self.bytes.get(start..(range.end - self.offset) as usize)
    }

    /// What the disk has delivered is in no CPU cache. Touching these records all at once lets
    /// their misses overlap.
    pub fn prefetch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        const LINE: usize = 64;
        let records = entries.map_while(|entry| {
            let start = entry.log_offset.0.checked_sub(self.offset.0)? as usize;
            self.bytes.get(start..)?.get(..entry.size as usize)
        });
        let touch = |record: &[u8]| record.iter().step_by(LINE).fold(0, |sum, byte| sum ^ byte);
        std::hint::black_box(records.fold(0, |sum, record| sum ^ touch(record)));
    }

    /// Keeps `part` of the window alive, without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }
}

/// A stretch of the log that is read once, by whoever needs it first. `None` if that read failed.
pub(super) struct Span {
    pub range: Range<LogOffset>,
    pub window: OnceLock<Option<Window>>,
}

struct Cached {
    span: Arc<Span>,
    /// The queues that have been read in it, and not yet in the next span.
    queues: FxHashSet<QueueKey>,
    is_unused: bool,
    used_at: Moment,
}

#[derive(Clone, Copy)]
struct Moment {
    work: u64,
    time: Instant,
}

impl Cached {
    fn is_needed(&self) -> bool {
        self.is_unused || !self.queues.is_empty()
    }
}

pub(super) struct SpanCache {
    /// Least recently used first.
    spans: VecDeque<Cached>,
    capacity: usize,
    now: Moment,
}

impl SpanCache {
    pub fn new(capacity: usize) -> Self {
        Self { spans: VecDeque::new(), capacity, now: Moment { work: 0, time: Instant::now() } }
    }

    /// The cached span for a read of a single record, which gives no reason to keep the span.
    pub fn peek(&self, range: &Range<LogOffset>) -> Option<Arc<Span>> {
        self.position(range).map(|at| self.spans[at].span.clone())
    }

    /// The span in which `queue` is read on. With `may_add`, it is added if there is room.
    pub fn enter(
        &mut self,
        range: Range<LogOffset>,
        queue: QueueKey,
        may_add: bool,
        time: Instant,
    ) -> Option<Arc<Span>> {
        self.now = Moment { work: self.now.work + 1, time };
        let precedes = |it: &Range<LogOffset>| it.start < range.start && range.start <= it.end;
        if let Some(left) = self.spans.iter_mut().find(|it| precedes(&it.span.range)) {
            left.queues.remove(&queue);
        }
        let mut cached = match self.position(&range) {
            Some(at) => self.spans.remove(at)?,
            None if may_add => self.make(range)?,
            None => return None,
        };
        cached.queues.insert(queue);
        let span = cached.span.clone();
        self.spans.push_back(Cached { is_unused: false, used_at: self.now, ..cached });
        Some(span)
    }

    /// A new span to read ahead. Half of the cache is left for spans that readers wait for.
    pub fn add_ahead(&mut self, range: Range<LogOffset>) -> Option<Arc<Span>> {
        let needed = || self.spans.iter().filter(|it| it.is_needed() && !self.is_abandoned(it));
        if self.position(&range).is_some() || needed().count() >= self.capacity.div_ceil(2) {
            return None;
        }
        let cached = self.make(range)?;
        Some(self.spans.push_back_mut(cached).span.clone())
    }

    fn position(&self, range: &Range<LogOffset>) -> Option<usize> {
        self.spans.iter().rposition(|it| it.span.range == *range)
    }

    fn is_abandoned(&self, cached: &Cached) -> bool {
        let Moment { work, time } = cached.used_at;
        self.now.work - work >= ABANDONED_AFTER_FILLS * self.capacity as u64 * SPAN_WORK
            || self.now.time - time >= ABANDONED_AFTER
    }

    /// A new entry, if there is room for it or room can be made.
    fn make(&mut self, range: Range<LogOffset>) -> Option<Cached> {
        if self.spans.len() == self.capacity {
            let unneeded = self.spans.iter().position(|it| !it.is_needed());
            self.spans.remove(unneeded.or(self.is_abandoned(&self.spans[0]).then_some(0))?);
        }
        self.now.work += SPAN_WORK;
        let span = Arc::new(Span { range, window: OnceLock::new() });
        Some(Cached { span, queues: FxHashSet::default(), is_unused: true, used_at: self.now })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TopicId;

    const CAPACITY: usize = 24;
    const PULLS_PER_SPAN: u64 = 3;
    const SPANS_EACH: u64 = 40;

    /// Readers take turns, each with its queue and its first span. Returns how many spans were
    /// read, and how many pulls found no room.
    fn replay(cache: &mut SpanCache, readers: &[(u32, u64)]) -> (u64, u64) {
        let range = |span: u64| LogOffset(span * 100)..LogOffset(span * 100 + 101);
        let (mut read, mut refused) = (0, 0);
        let mut fill = |span: Arc<Span>| read += u64::from(span.window.set(None).is_ok());
        for pull in 0..SPANS_EACH * PULLS_PER_SPAN {
            for &(queue, first) in readers {
                let (queue, at) =
                    (QueueKey { topic: TopicId(1), queue }, first + pull / PULLS_PER_SPAN);
                let Some(span) = cache.enter(range(at), queue, true, cache.now.time) else {
                    refused += 1;
                    continue;
                };
                fill(span);
                (1..=3).filter_map(|ahead| cache.add_ahead(range(at + ahead))).for_each(&mut fill);
            }
        }
        (read, refused)
    }

    #[test]
    fn readers_at_different_places_read_no_more_than_each_would_alone() {
        let (alone, _) = replay(&mut SpanCache::new(CAPACITY), &[(0, 0)]);
        assert_eq!(alone, SPANS_EACH + 3);
        // How many places, and how many queues are read at each.
        for (places, queues) in [(16, 1), (8, 16), (1, 16), (160, 1), (80, 16)] {
            let readers = (0..places).flat_map(|at| (0..queues).map(move |it| (it, at * 1000)));
            let (read, refused) = replay(&mut SpanCache::new(CAPACITY), &Vec::from_iter(readers));
            assert!(read <= places * alone, "{read} spans for {places} places of {queues}");
            // The last to arrive may wait until what was read ahead for the first has been used.
            let most_refused = if places <= CAPACITY as u64 / 2 { 0 } else { 4 * PULLS_PER_SPAN };
            assert_eq!(refused <= most_refused, places <= CAPACITY as u64, "{places}: {refused}");
        }
    }

    #[test]
    fn replays_that_have_ended_give_way_to_a_new_one() {
        let mut cache = SpanCache::new(CAPACITY);
        replay(&mut cache, &Vec::from_iter((0..CAPACITY as u64).map(|at| (0, at * 1000))));
        let newcomers = Vec::from_iter((0..200).map(|queue| (queue, 1_000_000)));
        let (read, refused) = replay(&mut cache, &newcomers);
        let patience = ABANDONED_AFTER_FILLS * CAPACITY as u64 * SPAN_WORK;
        assert!(read > 0 && (1..=patience).contains(&refused), "{read}, {refused}");
    }

    #[test]
    fn replays_that_ended_long_ago_give_way_at_once() {
        let mut cache = SpanCache::new(CAPACITY);
        replay(&mut cache, &Vec::from_iter((0..CAPACITY as u64).map(|at| (0, at * 1000))));
        cache.now.time += ABANDONED_AFTER;
        assert_eq!(replay(&mut cache, &[(0, 1_000_000)]), (SPANS_EACH + 3, 0));
    }
}
