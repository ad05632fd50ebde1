//! The one serial stage: admits each append, and gives its records their queue offsets, log
//! offsets and store time.

use rustc_hash::FxHashMap;

use super::{Frame, Framer, Room};
use crate::message::record::Stamps;
use crate::message::{QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::Descriptor;
use crate::store::catalog::Change;
use crate::store::commit_log::batch::{Slot, Target};
use crate::store::commit_log::{Batch, Outcome, Placed, Refused, envelope, frame};
use crate::store::consume_queue::Entry;
use crate::store::held::{Kind, Ticket};

/// Until the next segment exists, an eighth of the current one, up to this, is kept for changes.
/// An eighth of that in turn is kept for deletions, which offsets could otherwise crowd out.
const MAX_KEPT_BYTES: u64 = 64 << 20;
const KEPT_SHARE: u64 = 8;

/// What the log refuses for the sake of replication, and the remark that says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    Messages(&'static str),
    /// It writes no frame of its own, once those that it has are marked as durable.
    Everything(&'static str),
}

impl Room {
    #[cold]
    fn barred(why: &str) -> Self {
        Self::Refused(Refused::Shortage(why.into()))
    }
}

impl Framer {
    /// Gives an outcome to each append that lacks one. False if some must wait for a segment.
    pub(in crate::store::commit_log) fn place(
        &mut self,
        batch: &mut Batch,
        now: Timestamp,
    ) -> bool {
        self.clock = self.clock.max(now);
        for at in batch.outcomes.len()..batch.appends.len() {
            let (append, (slots_start, bytes_start)) = (&batch.appends[at], batch.start_of(at));
            let bytes = &batch.bytes[bytes_start..append.bytes_end as usize];
            let room = match (&append.target, batch.outcomes.last()) {
                // A small timer must not overtake a large one for which there was no room.
                (Target::Release(_, ticket), Some(Err(refused @ Refused::Shortage(_))))
                    if ticket.kind == Kind::Timer =>
                {
                    Room::Refused(refused.clone())
                }
                (target, _) => self.admit(bytes.len(), target),
            };
            let outcome = match (room, &append.target) {
                (Room::NotYet, _) => return false,
                (Room::Refused(refused), _) => Err(refused),
                (Room::Made, Target::State(change)) => Ok(self.place_change(bytes, change)),
                (Room::Made, &Target::Queue(queue)) => {
                    let slots = &batch.slots[slots_start..append.slots_end as usize];
                    self.place_messages(bytes, slots, queue)
                }
                (Room::Made, Target::Release(queue, ticket)) => {
                    self.place_release(bytes, batch.slots[slots_start], *queue, **ticket)
                }
            };
            if let (Ok(_), Some(Frame { contents, .. })) = (&outcome, &mut self.open) {
                contents.keys.extend(batch.keys(at, contents.messages.len()));
                contents.messages.reserve(batch.slots.len() - append.slots_end as usize);
            }
            batch.outcomes.push(outcome);
        }
        true
    }

    #[inline]
    fn admit(&mut self, length: usize, target: &Target) -> Room {
        let for_changes = (self.segment.header.size / KEPT_SHARE).min(MAX_KEPT_BYTES);
        let kept = match target {
            _ if let Some(Bar::Everything(why)) = self.bar => return Room::barred(why),
            Target::State(change) if matches!(**change, Change::DeleteTopic { .. }) => 0,
            Target::State(change) if !matches!(**change, Change::Hold(_)) => {
                for_changes / KEPT_SHARE
            }
            _ if let Some(Bar::Messages(why)) = self.bar => return Room::barred(why),
            _ => match &self.admission {
                Ok(()) => for_changes,
                Err(why) => return Room::Refused(Refused::Shortage(why.clone())),
            },
        };
        self.make_room(length, kept)
    }

    #[inline]
    fn place_messages(&mut self, bytes: &[u8], slots: &[Slot], queue: QueueKey) -> Outcome {
        let next = queue_end(&mut self.queue_ends, queue).ok_or(Refused::TopicDeleted)?;
        let frame = self.open.as_mut().expect("room was made");
        let mut log_offset = frame.end() + envelope::BYTES as u64;
        let placed = Placed { log_offset, queue_offset: *next };
        let mut at = frame.blocks.len();
        frame.blocks.extend_from_slice(bytes);
        frame.contents.stored_at = self.clock;
        for &Slot { size, tag } in slots {
            let stamps = Stamps { queue_offset: *next, log_offset, stored_at: self.clock };
            let salt = self.segment.header.log.salt;
            let checksum = envelope::seal(&mut frame.blocks[at..], &stamps, salt);
            frame.header.digest = frame::digest(frame.header.digest, checksum);
            let entry = Entry { log_offset, size, tag };
            frame.contents.messages.push(Descriptor { queue, queue_offset: *next, entry });
            let length = envelope::BYTES + size as usize;
            (at, log_offset, *next) = (at + length, log_offset + length as u64, *next + 1);
        }
        Ok(placed)
    }

    fn place_release(
        &mut self,
        bytes: &[u8],
        slot: Slot,
        queue: QueueKey,
        ticket: Ticket,
    ) -> Outcome {
        if ticket.kind == Kind::Timer {
            // The log may have read its clock just before the keeper did.
            self.clock = self.clock.max(ticket.due);
        }
        let (message, finish) = bytes.split_at(envelope::BYTES + slot.size as usize);
        let placed = self.place_messages(message, &[slot], queue)?;
        self.place_change(finish, &Change::Finish(ticket));
        Ok(placed)
    }

    fn place_change(&mut self, bytes: &[u8], change: &Change) -> Placed {
        match change {
            Change::PutTopic(topic) => drop(self.queue_ends.entry(topic.id).or_default()),
            Change::DeleteTopic { id, .. } => drop(self.queue_ends.remove(id)),
            _ => {}
        }
        let frame = self.open.as_mut().expect("room was made");
        let log_offset = frame.end() + envelope::BYTES as u64;
        let at = frame.blocks.len();
        frame.blocks.extend_from_slice(bytes);
        let stamps = Stamps { log_offset, ..Stamps::default() };
        let checksum =
            envelope::seal(&mut frame.blocks[at..], &stamps, self.segment.header.log.salt);
        frame.header.digest = frame::digest(frame.header.digest, checksum);
        frame.contents.push_change(log_offset, change.clone());
        Placed { log_offset, ..Placed::default() }
    }
}

#[inline]
pub(super) fn queue_end(
    ends: &mut FxHashMap<TopicId, Vec<QueueOffset>>,
    key: QueueKey,
) -> Option<&mut QueueOffset> {
    let queues = ends.get_mut(&key.topic)?;
    if queues.len() <= key.queue as usize {
        queues.resize(key.queue as usize + 1, QueueOffset(0));
    }
    queues.get_mut(key.queue as usize)
}
