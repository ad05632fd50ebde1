//! Takes the messages of expiring segments out of their queues, and says who has not read them.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::retention;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::healing::Healer;
use crate::store::state::Shared;

const GROUPS_NAMED: usize = 5;

/// The offsets that each queue has lost.
pub type Dropped = Vec<(QueueKey, Range<QueueOffset>)>;

/// An expiry that has begun. A shortage can stop it at any step, and each step can be repeated.
pub struct Expiry {
    pub log_start: LogOffset,
    /// The flag whose limit is the cause.
    pub flag: &'static str,
    /// Each queue's minimum offset before the expiry began.
    minimums: FxHashMap<QueueKey, QueueOffset>,
}

impl Expiry {
    pub fn begin(store: &Shared, log_start: LogOffset, flag: &'static str) -> Self {
        let bounds = store.indexes.queues.all_bounds().into_iter();
        Self { log_start, flag, minimums: bounds.map(|(key, it)| (key, it.start)).collect() }
    }

    /// Where the index is too damaged to tell which messages are left, the log tells.
    pub fn move_minimums(&self, store: &Shared) -> io::Result<Dropped> {
        let (index, mut gave_up) = (&store.indexes.queues, false);
        index.expire(self.log_start..store.segments.span().end, &mut |queue| {
            if gave_up {
                return Ok(None);
            }
            // Under this lock, the queue's end and the indexed part of the log agree.
            let state = store.state.lock();
            let healer = Healer::new(&*store.disk, &store.segments, index, store.log.salt, queue);
            let queue_end = index.bounds(queue).end;
            drop(state);
            let first = healer.first_from(self.log_start, queue_end)?;
            if first.is_none() {
                tracing::warn!("expiry has met a damaged index; run `ringmq store rebuild-index`");
                gave_up = true;
            }
            Ok(first)
        })?;
        let dropped = index.all_bounds().into_iter().filter_map(|(key, bounds)| {
            Some((key, *self.minimums.get(&key)?..bounds.start)).filter(|(_, it)| !it.is_empty())
        });
        Ok(dropped.collect())
    }
}

/// Adds the dropped messages that groups had not read to `total`.
pub fn warn_of_unread(store: &Shared, cause: &str, dropped: &Dropped, total: &mut u64) {
    let state = &mut *store.state.lock();
    let counts = retention::unread(dropped, state.offsets.table(&state.catalog));
    if counts.is_empty() {
        return;
    }
    let unread: u64 = counts.values().sum();
    *total += unread;
    let group = |(id, count)| Some((count, &state.catalog.group_by_id(id)?.name));
    let mut worst = Vec::from_iter(counts.clone().into_iter().filter_map(group));
    worst.sort_unstable_by_key(|&(count, name)| (Reverse(count), name));
    let named = worst.iter().take(GROUPS_NAMED).map(|(count, name)| format!("{name}: {count}"));
    tracing::warn!(
        "{cause} dropped {unread} unread message(s) of {} group(s) ({}); {total} since the start",
        counts.len(),
        named.collect::<Vec<_>>().join(", "),
    );
}
