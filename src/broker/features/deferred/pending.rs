//! The deferred messages as of now. The store knows them as of the durable log; this adds those that
//! have been committed since, and takes away those whose end has been submitted.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustc_hash::FxHashMap;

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
    /// The keys of those two, by kind and in log order, to be forgotten once the store has got so far.
    held_in_order: [VecDeque<DeferredId>; 2],
    ended_in_order: [VecDeque<(LogOffset, DeferredId)>; 2],
}

impl Pending {
    pub fn new(store: Arc<DeferredStore>) -> Self {
        let (fresh, ending, held_in_order, ended_in_order) = Default::default();
        Self { store, fresh, ending, held_in_order, ended_in_order }
    }

    pub fn add(&mut self, deferred_id: DeferredId, encoded: EncodedMessage) {
        self.fresh.insert(deferred_id, encoded);
        self.held_in_order[deferred_id.kind as usize].push_back(deferred_id);
    }

    pub fn get(&self, deferred_id: DeferredId) -> io::Result<Option<EncodedMessage>> {
        match self.fresh.get(&deferred_id) {
            _ if self.ending.contains_key(&deferred_id) => Ok(None),
            Some(encoded) => Ok(Some(encoded.clone())),
            None => self.store.get(deferred_id),
        }
    }

    /// The topic of a pending message, which takes no read of its record. None if that is damaged.
    pub fn topic(&self, deferred_id: DeferredId) -> io::Result<Option<TopicId>> {
        match self.fresh.get(&deferred_id) {
            _ if self.ending.contains_key(&deferred_id) => Ok(None),
            Some(encoded) => Ok(Some(encoded.topic)),
            None => self.store.topic(deferred_id).or_else(|error| match error.kind() {
                ErrorKind::InvalidData => Ok(None),
                _ => Err(error),
            }),
        }
    }

    /// A damaged message is reported and left where it is, so that it holds up no other.
    pub fn get_intact(&self, deferred_id: DeferredId) -> io::Result<Option<EncodedMessage>> {
        self.get(deferred_id).or_else(|error| match error.kind() {
            ErrorKind::InvalidData => {
                tracing::error!("a held message cannot be read: {error}");
                Ok(None)
            }
            _ => Err(error),
        })
    }

    /// The first tickets from `from` on. One may be listed twice, or be ending.
    pub fn list(&self, from: DeferredId) -> io::Result<Listing> {
        let Listing { mut deferred_ids, end } = self.store.list(from)?;
        let mut fresh = self.fresh.range(from..end).map(|(deferred_id, _)| *deferred_id);
        deferred_ids.extend(fresh.by_ref().take(LISTED_FRESH));
        let end = fresh.next().unwrap_or(end);
        deferred_ids.retain(|deferred_id| *deferred_id < end);
        Ok(Listing { deferred_ids, end })
    }

    /// One whose end has been submitted counts until that is committed.
    pub fn count(&self, kind: Kind) -> io::Result<u64> {
        let (stored, known) = self.store.count(kind)?;
        let (held, ended) =
            (&self.held_in_order[kind as usize], &self.ended_in_order[kind as usize]);
        let held = held.len() - held.partition_point(|deferred_id| deferred_id.log_offset < known);
        let ended = ended.len() - ended.partition_point(|(at, _)| *at < known);
        Ok((stored + held as u64).saturating_sub(ended as u64))
    }

    pub fn checks(&self, deferred_id: DeferredId) -> u32 {
        self.store.checks(deferred_id)
    }

    /// From now on it is not pending, so the first decision about it stands.
    pub fn submit_end(&mut self, deferred_id: DeferredId) {
        self.ending.insert(deferred_id, End::Submitted);
    }

    pub fn is_end_submitted(&self, deferred_id: DeferredId) -> bool {
        self.ending.get(&deferred_id) == Some(&End::Submitted)
    }

    pub fn commit_end(&mut self, deferred_id: DeferredId, at: LogOffset) {
        self.ending.insert(deferred_id, End::Committed);
        self.ended_in_order[deferred_id.kind as usize].push_back((at, deferred_id));
    }

    pub fn withdraw_end(&mut self, deferred_id: DeferredId) {
        self.ending.remove(&deferred_id);
    }

    /// Forgets what the store knows by now. False if nothing is left to forget.
    pub fn catch_up(&mut self) -> bool {
        let known = self.store.position();
        for held in &mut self.held_in_order {
            while let Some(deferred_id) =
                held.pop_front_if(|deferred_id| deferred_id.log_offset < known)
            {
                self.fresh.remove(&deferred_id);
            }
        }
        for ended in &mut self.ended_in_order {
            while let Some((_, deferred_id)) = ended.pop_front_if(|(at, _)| *at < known) {
                self.ending.remove(&deferred_id);
            }
        }
        !self.fresh.is_empty() || self.ended_in_order.iter().any(|ended| !ended.is_empty())
    }
}
