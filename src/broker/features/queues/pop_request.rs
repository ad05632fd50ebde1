//! POPs and acks with their names resolved, and what shards hand each other while they serve them.

use std::time::{Duration, Instant};

use super::pull::Pull;
use crate::broker::api::{Answer, Caller, Handle, PopAction, Popped, Reply, Seal};
use crate::broker::features::filter::Filter;
use crate::broker::features::owners::Owners;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::pop::AttemptId;

/// The longest time for which one POP or one change hides a message.
pub const MAX_INVISIBLE: Duration = Duration::from_secs(3 * 24 * 3600);

/// The queues that a POP reads, and the group that it reads them for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub topic: TopicId,
    /// `None` for all queues.
    pub queue: Option<u32>,
    pub group: GroupId,
}

impl Scope {
    pub fn key(self, queue: u32) -> QueueKey {
        QueueKey { topic: self.topic, queue }
    }

    /// The owner of this queue is the scope's *home*, where its POPs wait.
    pub fn home(self) -> QueueKey {
        self.key(self.queue.unwrap_or(0))
    }

    /// How many shards own queues of the scope, if the topic has so many `queues`.
    pub fn parts(self, queues: u32, owners: Owners) -> usize {
        if self.queue.is_some() { 1 } else { queues.min(owners.shards) as usize }
    }

    /// The shard that owns a part. Part 0 is the home's.
    pub fn owner(self, part: usize, owners: Owners) -> usize {
        owners.of(self.key(self.queue.unwrap_or(part as u32)))
    }

    pub fn queues_of(self, part: usize, queues: u32, owners: Owners) -> impl Iterator<Item = u32> {
        let all = self.queue.map_or(part as u32..queues, |only| only..only + 1);
        all.step_by(owners.shards as usize)
    }
}

#[derive(Clone, Debug)]
pub struct Pop {
    pub scope: Scope,
    /// The topic's number of queues to read.
    pub queues: u32,
    pub action: PopAction,
    pub filter: Filter,
    pub max_wait: Duration,
    /// `None` for an ordered POP.
    pub seal: Option<Seal>,
    pub attempt: Option<AttemptId>,
    /// The queues are levels, to be read from the highest down.
    pub by_priority: bool,
    /// A message that has had this many deliveries goes to the dead letters instead of another.
    pub max_deliveries: u32,
    pub group_created_at: Timestamp,
    pub way: Way,
}

/// Where a POP is on its way between its home and the owners.
#[derive(Clone, Debug, Default)]
pub struct Way {
    pub arrived: Option<Instant>,
    /// The part of the scope that the POP has been sent to.
    pub part: usize,
    pub purpose: Purpose,
    /// The other parts' highest queue with a message. A POP by priority reads no queue below it.
    pub lowest_queue: u32,
    /// What the other parts have offered.
    pub ready_elsewhere: u64,
    /// The home's count of news when a notification began its round.
    pub news: u64,
}

/// Why a POP goes to an owner. For all but an offer it makes a *round* of all parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Offer,
    /// To find the batch of an earlier POP with the same attempt id.
    Repeat,
    /// To look for messages that may not have been offered yet.
    Look,
}

impl Pop {
    pub fn is_ordered(&self) -> bool {
        self.seal.is_none()
    }

    pub fn max_records(&self) -> usize {
        if let PopAction::Take { max_records, .. } = self.action { max_records } else { 0 }
    }

    pub fn invisible(&self) -> Duration {
        if let PopAction::Take { invisible, .. } = self.action { invisible } else { Duration::ZERO }
    }

    pub fn handle(&self, pop_time: Timestamp) -> Handle {
        Handle { pop_time, invisible: self.invisible(), seal: self.seal }
    }
}

#[derive(Debug)]
pub struct PendingPop {
    pub caller: Caller,
    pub pop: Box<Pop>,
}

impl PendingPop {
    /// Answers that there is no message. The request `is_full` if it had no room to wait.
    pub fn nothing(self, is_full: bool, now: Timestamp) -> Reply {
        if self.pop.action == PopAction::Notify {
            return self.caller.answer(Answer::Notified { has_message: false, is_full });
        }
        let popped =
            Popped { handle: self.pop.handle(now), messages: Vec::new(), rest: 0, is_full };
        self.caller.answer(Answer::Popped(popped.into()))
    }
}

/// What the owner of one part of a scope has for the scope's POPs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// The topic's number of queues, as the owner knows it. With another, the offer says nothing.
    pub queues: u32,
    /// A filter may leave fewer.
    pub ready: u64,
    /// The highest queue that has one of those messages.
    pub top_queue: u32,
    /// Messages have become ready since a notification looked.
    pub is_news: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub queue: QueueKey,
    pub group: GroupId,
    pub offset: QueueOffset,
    pub handle: Handle,
    /// What the handle is for, if not for this message.
    pub other: Option<&'static str>,
}

/// What a reader has found for a POP.
#[derive(Debug)]
pub struct ColdRead {
    pub queue: QueueKey,
    /// The end of the queue when the owner asked.
    pub end: QueueOffset,
    /// `None` if the question was where the group starts.
    pub pull: Option<(Pull, QueueOffset)>,
    pub answer: Answer,
}

#[derive(Debug)]
pub enum Handoff {
    /// To the home: a new POP.
    Arrive(PendingPop),
    /// To an owner.
    Visit(PendingPop),
    /// To the home: the POP has found nothing.
    Return(PendingPop),
    /// To the home, from the owner of this part.
    Offer(Scope, usize, Offer),
    /// From a reader to the owner.
    Read(PendingPop, Box<ColdRead>),
    /// To the owner of the first: what is left of a batch of acks.
    Acks(Caller, Vec<Ack>),
}
