//! Caches the index entries just ahead of a backlog's readers. Without this cache each pull would
//! open its queue's file, which costs as much as checking its records.

use std::hash::BuildHasher;
use std::ops::Range;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::message::{QueueKey, QueueOffset};
use crate::store::format::Entry;

/// All pages together take about 1 MiB.
const SLOTS: usize = 128;
const PAGE_ENTRIES: u64 = 512;
/// A page runs this far into the next, so that a pull needs only one. Longer reads are not cached.
const OVERLAP_ENTRIES: u64 = 32;

#[derive(Default)]
struct Page {
    queue: QueueKey,
    first: QueueOffset,
    entries: Vec<Entry>,
}

/// Each page has one slot, and takes it from whichever page had it.
pub struct Pages([Mutex<Page>; SLOTS]);

impl Pages {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    /// The entries of `range`, or as many as `read` finds when it is asked for that and more.
    pub fn get<E>(
        &self,
        queue: QueueKey,
        range: Range<QueueOffset>,
        read: impl Fn(Range<QueueOffset>) -> Result<Vec<Entry>, E>,
    ) -> Result<Vec<Entry>, E> {
        let count = range.end - range.start;
        if !(2..=OVERLAP_ENTRIES).contains(&count) {
            return read(range);
        }
        let number = range.start.0 / PAGE_ENTRIES;
        let mut page = self.0[FxBuildHasher.hash_one((queue, number)) as usize % SLOTS].lock();
        let end = page.first + page.entries.len() as u64;
        if page.queue != queue || range.start < page.first || end < range.end {
            let end = QueueOffset((number + 1) * PAGE_ENTRIES + OVERLAP_ENTRIES);
            // A file may be damaged beyond the entries that are wanted.
            let Ok(entries) = read(range.start..end) else { return read(range) };
            *page = Page { queue, first: range.start, entries };
        }
        let rest = &page.entries[(range.start - page.first) as usize..];
        Ok(rest[..rest.len().min(count as usize)].to_vec())
    }

    /// Call this after a file has changed. A page that is being read meanwhile is dropped too.
    pub fn forget(&self) {
        self.0.iter().for_each(|slot| *slot.lock() = Page::default());
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::message::{LogOffset, TopicId};

    #[test]
    fn it_gives_what_the_files_hold_and_reads_them_seldom() {
        let (pages, reads) = (Pages::new(), Cell::new(0));
        let stored = |size, range: Range<QueueOffset>| {
            let entry = |at| Entry { log_offset: LogOffset(at), size, ..Entry::default() };
            Vec::from_iter((range.start.0..range.end.0.min(5000)).map(entry))
        };
        let pull = |queue, from, size| {
            let range = QueueOffset(from)..QueueOffset(from + 32);
            let found = pages.get(QueueKey { topic: TopicId(1), queue }, range.clone(), |wanted| {
                reads.set(reads.get() + 1);
                Ok::<_, ()>(stored(size, wanted))
            });
            assert_eq!(found, Ok(stored(size, range)));
        };
        (7..5000).step_by(32).for_each(|from| pull(0, from, 0));
        assert_eq!(reads.get(), 11);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let queue = random.u32(..40);
            pull(queue, random.u64(..5000), queue);
        }
        pull(0, 0, 0);
        pages.forget();
        pull(0, 0, 99);
    }

    #[test]
    fn damage_further_on_fails_no_pull() {
        let read = |it: Range<QueueOffset>| match it.end.0 {
            ..=40 => Ok(vec![Entry::default(); (it.end - it.start) as usize]),
            _ => Err("cut short"),
        };
        let pull = |from| Pages::new().get(QueueKey::default(), from..from + 32, read);
        assert_eq!(pull(QueueOffset(8)).map(|entries| entries.len()), Ok(32));
        assert_eq!(pull(QueueOffset(9)), Err("cut short"));
    }
}
