//! The appends of one turn of one thread. A batch travels to the log, and comes back with an
//! outcome for each append once they are all committed.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::envelope;
use crate::message::record::Draft;
use crate::message::{Labels, LogOffset, QueueKey, QueueOffset, TagHash, TopicId};
use crate::store::applied::{Key, push_keys};
use crate::store::catalog::Change;
use crate::store::format::DeferredId;

/// Where an append's first record went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placed {
    pub log_offset: LogOffset,
    pub queue_offset: QueueOffset,
}

/// Why nothing of an append was stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("the topic has been deleted")]
    TopicDeleted,
    #[error("it does not fit in a log segment")]
    TooLarge,
    /// The store lacks space or descriptors for now, or the log is [barred](super::Bar).
    #[error("{0}")]
    Shortage(Arc<str>),
}

/// Why what has been stored is not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortfall {
    #[error(
        "it is stored on the master alone, which has no slave; start one, or go on with one copy \
         by `ringmq cluster go-alone`"
    )]
    NoSlave,
    #[error("it is stored on the master, and no slave has confirmed it in time")]
    SlaveIsLate,
}

pub type Outcome = Result<Placed, Refused>;

#[derive(Debug)]
pub(super) enum Target {
    Queue(QueueKey),
    /// A message, and then the change that ends its earlier life: as a deferred message, or as one
    /// that a group has in flight.
    Move(QueueKey, Box<Change>),
    State(Box<Change>),
}

/// Records that are stored together or not at all: a message, a client's batch or a change.
#[derive(Debug)]
pub(super) struct Append {
    pub target: Target,
    /// Where the append ends in the batch's slots and bytes.
    pub slots_end: u32,
    pub bytes_end: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    /// The record's size without its envelope.
    pub size: u32,
    pub tag: TagHash,
}

/// When a batch passed each point on its way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeline {
    /// When the batch's first send was read.
    pub read: Option<Instant>,
    pub queued: Option<Instant>,
    pub submitted: Option<Instant>,
    pub written: Option<Instant>,
    /// When the batch's wait for a slave ended, if it had to wait.
    pub replicated: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub timeline: Timeline,
    pub shortfall: Option<Shortfall>,
    /// The appends of each [`push_watched`](Self::push_watched).
    watched: Vec<Range<usize>>,
    pub(super) bytes: Vec<u8>,
    pub(super) slots: Vec<Slot>,
    keys: Vec<Key>,
    pub(super) appends: Vec<Append>,
    pub(super) outcomes: Vec<Outcome>,
}

impl Batch {
    /// Adds a message to the append that [`finish_append`](Self::finish_append) completes.
    #[inline]
    pub fn push_message(&mut self, topic: TopicId, draft: &Draft, labels: &Labels) {
        envelope::push_message(&mut self.bytes, topic, draft);
        push_keys(&mut self.keys, topic, labels, self.slots.len());
        self.slots.push(Slot { size: draft.encoded_len() as u32, tag: labels.tag });
    }

    #[inline]
    pub fn finish_append(&mut self, queue: QueueKey) {
        self.push_append(Target::Queue(queue));
    }

    /// As [`push_message`](Self::push_message), for a draft that has not been scanned.
    pub fn push_whole_message(&mut self, topic: TopicId, draft: &Draft) {
        self.push_message(topic, draft, &Labels::of(draft.properties[0]));
    }

    /// Completes an append that delivers a deferred message.
    pub fn finish_release(&mut self, queue: QueueKey, deferred_id: DeferredId) {
        self.finish_move(queue, Change::Finish(deferred_id));
    }

    /// Completes an append of one message, which is stored together with `change` or not at all.
    pub fn finish_move(&mut self, queue: QueueKey, change: Change) {
        envelope::push_change(&mut self.bytes, &change);
        self.push_append(Target::Move(queue, change.into()));
    }

    /// Drops the messages pushed since the last complete append.
    pub fn abandon_append(&mut self) {
        let (slots, bytes) = self.start_of(self.appends.len());
        self.keys.truncate(self.keys_before(slots));
        self.slots.truncate(slots);
        self.bytes.truncate(bytes);
    }

    /// Adds a change, as an append of its own.
    pub fn push_change(&mut self, change: Change) {
        envelope::push_change(&mut self.bytes, &change);
        self.push_append(Target::State(Box::new(change)));
    }

    /// Adds changes whose sender wants one outcome for them all as soon as they are written, without
    /// the wait for a slave that the batch's messages may have.
    pub fn push_watched(&mut self, changes: Vec<Change>) {
        self.watched.push(self.appends.len()..self.appends.len() + changes.len());
        changes.into_iter().for_each(|change| self.push_change(change));
    }

    /// An outcome for each [`push_watched`](Self::push_watched), in order.
    pub fn watched_outcomes(&self) -> impl Iterator<Item = Result<(), Refused>> {
        let all = |appends: &[Outcome]| appends.iter().try_for_each(|it| it.clone().map(drop));
        self.watched.iter().map(move |appends| all(&self.outcomes[appends.clone()]))
    }

    /// The log offset of the last record that is not committed until a required slave has it.
    pub fn last_to_copy(&self) -> Option<LogOffset> {
        self.appends.iter().zip(&self.outcomes).rev().find_map(|(append, outcome)| {
            let is_exempt = matches!(&append.target, Target::State(it) if !it.awaits_slave());
            outcome.as_ref().ok().filter(|_| !is_exempt).map(|placed| placed.log_offset)
        })
    }

    #[inline]
    fn push_append(&mut self, target: Target) {
        let (slots_end, bytes_end) = (self.slots.len() as u32, self.bytes.len() as u32);
        self.appends.push(Append { target, slots_end, bytes_end });
    }

    /// Where an append starts in the slots, and in the bytes.
    #[inline]
    pub(super) fn start_of(&self, append: usize) -> (usize, usize) {
        let before = self.appends[..append].last();
        before.map_or((0, 0), |before| (before.slots_end as usize, before.bytes_end as usize))
    }

    /// How many keys the messages before this slot have.
    fn keys_before(&self, slot: usize) -> usize {
        // The log takes most batches whole, and each step of a search would miss its cache.
        match slot {
            0 => 0,
            _ if slot == self.slots.len() => self.keys.len(),
            _ => self.keys.partition_point(|key| (key.message as usize) < slot),
        }
    }

    /// The keys of the messages in `slots`, for a frame in which they start at `first_message`.
    pub(super) fn keys(
        &self,
        slots: Range<usize>,
        first_message: usize,
    ) -> impl Iterator<Item = Key> {
        let keys = self.keys[self.keys_before(slots.start)..self.keys_before(slots.end)].iter();
        let moved = move |message: u32| message - slots.start as u32 + first_message as u32;
        keys.map(move |&key| Key { message: moved(key.message), ..key })
    }

    pub fn is_empty(&self) -> bool {
        self.appends.is_empty()
    }

    /// The number of records.
    pub fn records(&self) -> usize {
        self.slots.len()
    }

    /// The number of appends.
    pub fn len(&self) -> usize {
        self.appends.len()
    }

    /// The records in their envelopes, not yet stamped.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// One outcome for each append, in order.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// The log offsets of an append's messages, given where the first one went.
    #[inline]
    pub fn log_offsets(&self, append: usize, first: LogOffset) -> impl Iterator<Item = LogOffset> {
        let slots = &self.slots[self.start_of(append).0..self.appends[append].slots_end as usize];
        slots.iter().scan(first, |next, slot| {
            Some(std::mem::replace(next, *next + u64::from(slot.size) + envelope::BYTES as u64))
        })
    }

    /// The change that an append holds, if it holds one.
    pub fn change(&self, append: usize) -> Option<&Change> {
        match &self.appends[append].target {
            Target::State(change) | Target::Move(_, change) => Some(change),
            Target::Queue(_) => None,
        }
    }

    /// Empties the batch for reuse, keeping room for at most `kept_bytes`.
    pub fn clear(&mut self, kept_bytes: usize) {
        if self.bytes.capacity() > kept_bytes {
            *self = Self::default();
        }
        (self.timeline, self.shortfall) = Default::default();
        self.bytes.clear();
        self.slots.clear();
        self.keys.clear();
        self.watched.clear();
        self.appends.clear();
        self.outcomes.clear();
    }
}
