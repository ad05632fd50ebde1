//! The deferred messages as of now. The store knows them as of the durable log. [`Pending`] adds
//! those that have been written since, and takes away those whose end has been submitted.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::quota::Quota;
use crate::message::{LogOffset, TopicId};
use crate::store::deferred::{DeferredId, DeferredStore, EncodedMessage, Kind, Listing};

const LISTED_FRESH: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Submitted,
    Committed,
}

pub struct Pending {
    store: Arc<DeferredStore>,
    fresh: BTreeMap<DeferredId, EncodedMessage>,
    ending: FxHashMap<DeferredId, End>,
    /// The keys of `fresh` and `ending`, by kind and in log order, until the store has caught up.
    fresh_in_order: [VecDeque<DeferredId>; 2],
    ended_in_order: [VecDeque<(LogOffset, DeferredId)>; 2],
}

impl Pending {
    pub fn new(store: Arc<DeferredStore>) -> Self {
        let (fresh, ending, fresh_in_order, ended_in_order) = Default::default();
        Self { store, fresh, ending, fresh_in_order, ended_in_order }
    }

    pub fn add(&mut self, id: DeferredId, encoded: EncodedMessage) {
        self.fresh.insert(id, encoded);
        self.fresh_in_order[id.kind as usize].push_back(id);
    }

    pub fn get(&self, id: DeferredId) -> io::Result<Option<EncodedMessage>> {
        match self.fresh.get(&id) {
            _ if self.ending.contains_key(&id) => Ok(None),
            Some(encoded) => Ok(Some(encoded.clone())),
            None => self.store.get(id),
        }
    }

    /// The topic of a pending message, found without a read of its record. None if it is damaged.
    pub fn topic(&self, id: DeferredId) -> io::Result<Option<TopicId>> {
        match self.fresh.get(&id) {
            _ if self.ending.contains_key(&id) => Ok(None),
            Some(encoded) => Ok(Some(encoded.topic)),
            None => self.store.topic(id).or_else(|error| match error.kind() {
                ErrorKind::InvalidData => Ok(None),
                _ => Err(error),
            }),
        }
    }

    /// As [`get`](Self::get), but a damaged message is reported and passed, so it blocks no other.
    pub fn read(&self, id: DeferredId, quota: &mut Quota) -> io::Result<Option<EncodedMessage>> {
        let encoded = match self.get(id) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                tracing::error!("a held message cannot be read: {error}");
                None
            }
            found => found?,
        };
        quota.spend(encoded.as_ref());
        Ok(encoded)
    }

    /// The first ids from `from` on. A message may be listed twice, or be ending.
    pub fn list(&self, from: DeferredId) -> io::Result<Listing> {
        let Listing { mut deferred_ids, end } = self.store.list(from)?;
        let mut fresh = self.fresh.range(from..end).map(|(id, _)| *id);
        deferred_ids.extend(fresh.by_ref().take(LISTED_FRESH));
        let end = fresh.next().unwrap_or(end);
        deferred_ids.retain(|id| *id < end);
        Ok(Listing { deferred_ids, end })
    }

    /// A message whose end has been submitted counts until that end is committed.
    pub fn count(&self, kind: Kind) -> io::Result<u64> {
        let (stored, known) = self.store.count(kind)?;
        let (fresh, ended) =
            (&self.fresh_in_order[kind as usize], &self.ended_in_order[kind as usize]);
        let fresh = fresh.len() - fresh.partition_point(|id| id.log_offset < known);
        let ended = ended.len() - ended.partition_point(|(at, _)| *at < known);
        Ok((stored + fresh as u64).saturating_sub(ended as u64))
    }

    pub fn checks(&self, id: DeferredId) -> u32 {
        self.store.checks(id)
    }

    /// The message stops being pending at once, so the first decision about it stands.
    pub fn submit_end(&mut self, id: DeferredId) {
        let earlier = self.ending.insert(id, End::Submitted);
        assert!(earlier != Some(End::Committed), "a deferred message ends once");
    }

    pub fn is_end_submitted(&self, id: DeferredId) -> bool {
        self.ending.get(&id) == Some(&End::Submitted)
    }

    pub fn commit_end(&mut self, id: DeferredId, at: LogOffset) {
        self.ending.insert(id, End::Committed);
        self.ended_in_order[id.kind as usize].push_back((at, id));
    }

    pub fn withdraw_end(&mut self, id: DeferredId) {
        self.ending.remove(&id);
    }

    /// Forgets what the store knows by now. False if nothing is left to forget.
    pub fn catch_up(&mut self) -> bool {
        let known = self.store.position();
        for fresh in &mut self.fresh_in_order {
            while let Some(id) = fresh.pop_front_if(|id| id.log_offset < known) {
                self.fresh.remove(&id);
            }
        }
        for ended in &mut self.ended_in_order {
            while let Some((_, id)) = ended.pop_front_if(|(at, _)| *at < known) {
                self.ending.remove(&id);
            }
        }
        !self.fresh.is_empty() || self.ended_in_order.iter().any(|ended| !ended.is_empty())
    }
}
