//! What topics with a retention of their own change about expiry: where their queues start, and
//! which segments must wait for the archive.
//!
//! Both come from one copy of the catalog. So no queue is said to start after messages that a
//! segment was allowed to take along because the archive has them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::expiry::Dropped;
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::catalog::Catalog;
use crate::store::error::ReadError;
use crate::store::reader::Reader;
use crate::store::state::Shared;

/// A topic's old messages are sought a hundred times in its retention, within these bounds.
const PERIOD: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);

/// The messages in the log that are past their topic's retention.
struct Hidden {
    retention: Duration,
    /// By queue, the first offset that is not.
    until: FxHashMap<QueueKey, QueueOffset>,
    look_at: Instant,
}

/// The log must keep a message that has yet to be copied.
#[derive(Clone)]
pub struct Hold {
    pub at: LogOffset,
    pub why: Arc<str>,
}

pub struct TopicRetention {
    store: Arc<Shared>,
    reader: Reader,
    catalog: Catalog,
    hidden: FxHashMap<TopicId, Hidden>,
    refreshed_at: Option<Instant>,
    /// As it was last found. It stands until the next refresh.
    hold: Option<Hold>,
}

impl TopicRetention {
    pub fn new(store: Arc<Shared>) -> Self {
        let (reader, (catalog, hidden, refreshed_at, hold)) =
            (Reader::new(&store), Default::default());
        Self { store, reader, catalog, hidden, refreshed_at, hold }
    }

    pub fn has_begun(&self) -> bool {
        self.refreshed_at.is_some()
    }

    /// Where consumers find a queue to start whose first message in the log is at `in_log`.
    pub fn first_offset(&self, key: QueueKey, in_log: QueueOffset) -> QueueOffset {
        let hidden = self.hidden.get(&key.topic).and_then(|it| it.until.get(&key).copied());
        let archived =
            || Some(self.catalog.archived.topics.get(&key.topic)?.first_offset(key.queue, in_log));
        hidden.filter(|until| *until > in_log).or_else(archived).unwrap_or(in_log)
    }

    /// Follows the catalog and the clock. Returns the old and the new start of each queue that moves.
    pub fn refresh(&mut self) -> Dropped {
        let state = self.store.state.lock();
        let Some(now) = state.ages.last_reading().map(|it| it.instant) else { return Vec::new() };
        let (old, new) = (&self.catalog, &state.catalog);
        let is_same = old.retentions.ptr_eq(&new.retentions)
            && old.archived.topics.ptr_eq(&new.archived.topics);
        if is_same && self.refreshed_at.is_some_and(|at| now < at + PERIOD.start) {
            return Vec::new();
        }
        let catalog = new.clone();
        drop(state);
        let topics = self.topics_that_move(&catalog, now);
        let queues = topics.iter().flat_map(|topic| self.store.indexes.queues.queues_of(*topic));
        let start =
            |this: &Self, key| this.first_offset(key, this.store.indexes.queues.bounds(key).start);
        let before = Vec::from_iter(queues.map(|key| (key, start(self, key))));
        (self.catalog, self.refreshed_at, self.hold) = (catalog, Some(now), None);
        topics.into_iter().for_each(|topic| self.hide(topic, now));
        let moves = before.into_iter().map(|(key, old)| (key, old..start(self, key)));
        moves.filter(|(_, it)| it.start != it.end).collect()
    }

    fn topics_that_move(&self, new: &Catalog, now: Instant) -> Vec<TopicId> {
        let is_due = |topic: &TopicId| {
            let current =
                self.hidden.get(topic).map(|it| Some(it.retention).filter(|_| now < it.look_at));
            current != self.store.config.short_retention(new, *topic).map(Some)
        };
        let mut topics =
            Vec::from_iter(new.retentions.keys().chain(self.hidden.keys()).copied().filter(is_due));
        let old = &self.catalog.archived.topics;
        let archived = new.archived.topics.iter();
        topics.extend(
            archived
                .filter(|it| old.get(it.0).is_none_or(|old| !old.starts_like(it.1)))
                .map(|it| it.0),
        );
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    fn hide(&mut self, topic: TopicId, now: Instant) {
        let old = self.hidden.remove(&topic);
        let Some(retention) = self.store.config.short_retention(&self.catalog, topic) else {
            return;
        };
        let mut until =
            old.filter(|it| it.retention >= retention).map(|it| it.until).unwrap_or_default();
        let horizon = self.store.state.lock().ages.horizon(retention);
        let queues = self.store.indexes.queues.queues_of(topic).into_iter();
        let from = queues.map(|key| (key, until.get(&key).copied().unwrap_or_default()));
        match self.reader.search_each(from, horizon) {
            Ok(found) => until.extend(found),
            Err(ReadError::Io(error)) => {
                tracing::warn!("cannot hide a topic's old messages: {error}")
            }
            Err(_) => {}
        }
        let look_at = now + (retention / 100).clamp(PERIOD.start, PERIOD.end);
        self.hidden.insert(topic, Hidden { retention, until, look_at });
    }

    /// The first message before `wanted` that must outlast the log, and is not in the archive.
    pub fn hold(&mut self, wanted: LogOffset) -> Option<Hold> {
        if self.hold.is_none() {
            let (config, all) = (&self.store.config, self.catalog.retentions.iter());
            let holds =
                all.filter(|it| config.protects(*it.1)).filter_map(|(&topic, retention)| {
                    let state = self.store.state.lock();
                    let too_old = state.ages.too_old(retention.time(), state.ages.now());
                    drop(state);
                    self.hold_of(
                        topic,
                        too_old.max(self.catalog.archived.copied_until(topic))..wanted,
                    )
                });
            self.hold = holds.min_by_key(|it| it.at);
        }
        self.hold.clone().filter(|it| it.at < wanted)
    }

    fn hold_of(&self, topic: TopicId, uncopied: Range<LogOffset>) -> Option<Hold> {
        let (index, name) = (&self.store.indexes.queues, &self.catalog.topic_by_id(topic)?.name);
        let first = |key| -> Result<_, ReadError> {
            Ok(index
                .read(key, index.first_from(key, uncopied.start)?, 1)?
                .pop()
                .map(|it| it.log_offset))
        };
        let queues = if uncopied.is_empty() { Vec::new() } else { index.queues_of(topic) };
        // An index that cannot be read may have any message.
        let firsts =
            queues.into_iter().filter_map(|key| first(key).unwrap_or(Some(uncopied.start)));
        let at = firsts.min().filter(|at| *at < uncopied.end)?;
        Some(Hold { at, why: format!("the archive lacks messages of the topic {name}").into() })
    }
}
