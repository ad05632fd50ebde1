//! Makes connections take turns at what the control thread shares: its own time, the threads that
//! read the store, and its lane to the log.
//!
//! Each of those serves in order of arrival. A connection may have only a few requests waiting
//! for them. Its other requests wait here, so they are never ahead of another connection's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::broker::api::PeerId;
use crate::protocol::RequestCode as Code;

/// More than the threads of a Java consumer, which may each send a message back.
const TURNS_PER_CONNECTION: usize = 32;

/// How many of its connection's turns a request takes while it is served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// Reads one record, or writes one.
    Light = 1,
    /// Searches the store, asks every shard, or writes a long list.
    Heavy = 4,
}

impl Weight {
    /// `None` for a request that is quick, or must be served in order with its connection's others.
    pub fn of(code: Code) -> Option<Self> {
        match code {
            Code::SEND_BACK
            | Code::RECALL
            | Code::VIEW_MESSAGE
            | Code::CONSUME_DIRECTLY
            | Code::PUT_TOPIC
            | Code::DELETE_TOPIC
            | Code::PUT_GROUP
            | Code::DELETE_GROUP
            | Code::GROUP_CONFIG
            | Code::ASSIGNMENT
            | Code::SET_MODE
            | Code::SET_BROKER_CONFIG
            | Code::RESET_OFFSETS
            | Code::CLONE_OFFSETS => Some(Self::Light),
            code if code.changes_an_account() => Some(Self::Light),
            Code::ACCOUNTS | Code::USERS | Code::ACLS => Some(Self::Heavy),
            Code::QUERY_MESSAGE
            | Code::TOPIC_STATS
            | Code::CONSUME_STATS
            | Code::ALL_CONSUME_STATS
            | Code::TOPIC_SUMMARIES
            | Code::GROUP_SUMMARIES
            | Code::TIME_SPANS
            | Code::PEEK
            | Code::ALL_MODES
            | Code::GROUPS_OF_TOPIC
            | Code::TOPICS_OF_GROUP
            | Code::ALL_OFFSETS
            | Code::CONSUMER_CONNECTIONS
            | Code::PRODUCER_CONNECTIONS
            | Code::COUNTER
            | Code::DEFERRED_COUNTS
            | Code::COUNT_DEFERRED
            | Code::LIST_DEFERRED
            | Code::CANCEL_DEFERRED
            | Code::RUNTIME_INFO
            | Code::STAGE_HISTOGRAMS
            | Code::ALL_TOPIC_CONFIGS
            | Code::ALL_GROUP_CONFIGS
            | Code::ALL_PRODUCERS => Some(Self::Heavy),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Fairness(RefCell<HashMap<PeerId, Turns>>);

#[derive(Clone)]
pub struct Turns(Rc<Semaphore>);

impl Fairness {
    /// Call this before a request's first wait, so that it comes before its connection's end.
    pub fn turns_of(&self, peer: PeerId) -> Turns {
        let new = || Turns(Semaphore::new(TURNS_PER_CONNECTION).into());
        self.0.borrow_mut().entry(peer).or_insert_with(new).clone()
    }

    pub fn disconnected(&self, peer: PeerId) {
        self.0.borrow_mut().remove(&peer);
    }
}

impl Turns {
    /// Without a weight this is ready at once. Otherwise the turn lasts until its permit is dropped.
    pub async fn take(&self, weight: Option<Weight>) -> Option<SemaphorePermit<'_>> {
        let turn = self.0.acquire_many(weight? as u32).await.ok();
        if weight == Some(Weight::Heavy) {
            // A request that never waits would free its turn before the next had asked for one.
            tokio::task::yield_now().await;
        }
        turn
    }
}
