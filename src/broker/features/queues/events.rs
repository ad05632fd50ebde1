//! What goes into a shard's queues, and what comes out.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::job::Job;
use super::pop_request::{Ack, Handoff, Pop};
use super::pull::Pull;
use crate::broker::api::{CreateRequest, Error, Extension, Reply};
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::Applied;
use crate::store::catalog::{Change, GroupOffset};
use crate::store::commit_log::Batch;
use crate::store::deferred::EncodedMessage;
use crate::store::pop::{PopChange, RecoveredPop};

/// A client's command about one queue, with its names resolved.
#[derive(Debug)]
pub struct Request {
    pub queue: QueueKey,
    /// An offset to store for a group, before the operation.
    pub commit: Option<(GroupId, QueueOffset)>,
    pub operation: Operation,
}

#[derive(Debug)]
pub enum Operation {
    CommitOnly,
    Pull(GroupId, Pull),
    /// `group` has the group's creation time, and is `None` if there is no such group.
    GroupOffset {
        group: Option<(GroupId, Timestamp)>,
        or_zero: bool,
    },
    MinOffset,
    MaxOffset,
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestTime,
    /// A POP of all queues names queue 0.
    Pop(Box<Pop>),
    Ack(Ack, Option<Extension>),
    /// The first is of the request's queue, and those of each shard are together.
    Acks(Vec<Ack>),
}

impl Operation {
    /// The group that it may give messages to.
    #[inline]
    pub fn reader(&self) -> Option<GroupId> {
        match self {
            Self::Pull(group, _) => Some(*group),
            Self::Pop(pop) => (pop.max_records() > 0).then_some(pop.scope.group),
            _ => None,
        }
    }
}

/// New offsets for a group, in queues of one shard.
pub struct Reset {
    pub group: GroupId,
    pub offsets: Vec<(QueueKey, QueueOffset)>,
    /// The group has members, which take their offsets from the broker.
    pub is_running: bool,
    /// A group that POPs gives up the messages below the offsets, and keeps its acks above them.
    pub only_skips: bool,
}

/// What the other threads tell the owner of queues.
#[derive(Clone)]
pub enum Update {
    /// A frame, whose `contents` have the messages of other shards' queues too.
    Committed {
        offset: LogOffset,
        blocks: Bytes,
        contents: Arc<Applied>,
        at: Instant,
    },
    /// The log below this offset leaves the cache.
    Evict(LogOffset),
    /// The messages before these offsets have expired.
    Minimums(Vec<(QueueKey, QueueOffset)>),
    /// A topic has been made or changed, and has so many queues to read.
    ReadQueues(TopicId, u32),
    TopicDeleted(TopicId),
    GroupDeleted(GroupId),
    /// On a slave, offsets from the master's log.
    Offsets(Vec<GroupOffset>),
    /// This replica's log may be shorter than one that consumers have read, so an offset past its
    /// end is parked, not reset.
    MayBeBehind(bool),
    /// Another master may move the groups from now on, so no reset is pending here any more.
    RoleChanged,
    /// This node has become the master, and serves POP from these states on.
    Lead(Vec<RecoveredPop>),
    /// This node is the master no more.
    Resign,
    /// A connection has closed, and some of its pulls may still be parked.
    PeerLeft,
}

pub enum Effect<C> {
    Reply(Reply),
    Read(Job),
    /// Append these offsets in this shard's own lane, which keeps them in order with earlier and
    /// later ones. A reset or a raise is done once the log has them.
    Log(Vec<GroupOffset>, Option<C>),
    /// A reset or a raise has failed.
    Refuse(C, Error),
    /// Pass this to the [`Queues`](super::Queues) of the shard with this number.
    Hand(usize, Handoff),
    /// Add this to the shard's batch, in order with the offsets.
    Append(PopAppend),
    Create(CreateRequest),
}

/// A record of POP, with the dead letter that it acknowledges, if any.
pub struct PopAppend {
    pub changes: Vec<PopChange>,
    pub dead_letter: Option<EncodedMessage>,
}

impl PopAppend {
    /// Adds exactly one append.
    pub fn push_to(self, batch: &mut Batch) {
        let change = Change::Pop(self.changes);
        let Some(letter) = self.dead_letter else { return batch.push_change(change) };
        let record = letter.record().expect("the broker has encoded it");
        let (born_host, store_host) = (record.born_host(), record.store_host());
        batch.push_whole_message(letter.topic, &record.draft(&born_host, &store_host));
        batch.finish_move(QueueKey { topic: letter.topic, queue: record.queue() }, change);
    }
}
