//! The one serial stage: admits each append, and gives its records their queue offsets, log
//! offsets and store time.

use super::{Bar, Frame, Framer, Room, queue_end};
use crate::message::Timestamp;
use crate::message::record::{Record, Stamps};
use crate::store::applied::{Applied, Descriptor};
use crate::store::catalog::Change;
use crate::store::clock::is_far_ahead;
use crate::store::commit_log::batch::{Append, Batch, Placed, Refused, Slot, Target};
use crate::store::commit_log::{envelope, frame};
use crate::store::format::{DeferredId, Entry, Kind};

/// Until the next segment exists, an eighth of the current one, up to this, is kept for changes.
/// An eighth of that in turn is kept for deletions, which offsets could otherwise crowd out.
const MAX_KEPT_BYTES: u64 = 64 << 20;
const KEPT_SHARE: u64 = 8;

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
        if is_far_ahead(self.clock, now) {
            // Store times never go back within a frame.
            self.seal();
            self.clock = now;
        }
        self.clock = self.clock.max(now);
        let mut longest_run = usize::MAX;
        while let at = batch.outcomes.len()
            && let Some(append) = batch.appends.get(at)
        {
            let bytes = batch.start_of(at).1..append.bytes_end as usize;
            let room = match (&append.target, batch.outcomes.last()) {
                // A small timer must not overtake a large one for which there was no room.
                (Target::Move(_, change), Some(Err(refused @ Refused::Shortage(_))))
                    if timer_of(change).is_some() =>
                {
                    Room::Refused(refused.clone())
                }
                (target, _) => self.admit(bytes.len(), target),
            };
            match (room, &append.target) {
                (Room::NotYet, _) => return false,
                (Room::Refused(refused), _) => batch.outcomes.push(Err(refused)),
                (Room::Made(_), Target::State(change)) => {
                    batch.outcomes.push(Ok(self.place_change(&batch.bytes[bytes], change)))
                }
                (Room::Made(room), Target::Queue(_)) => {
                    let joins = |it: &&Append| {
                        it.bytes_end as usize <= bytes.start + room
                            && matches!(it.target, Target::Queue(_))
                    };
                    let count =
                        batch.appends[at..].iter().take(longest_run).take_while(joins).count();
                    self.place_messages(batch, count, batch.start_of(at + count).1);
                    // What follows a refusal has been copied in vain, so the rest go one by one.
                    if batch.outcomes.len() < at + count {
                        longest_run = 1;
                    }
                }
                (Room::Made(_), Target::Move(_, change)) => {
                    self.place_move(batch, &Change::clone(change))
                }
            }
        }
        true
    }

    fn admit(&mut self, length: usize, target: &Target) -> Room {
        let for_changes = (self.segment.header.size / KEPT_SHARE).min(MAX_KEPT_BYTES);
        let kept = match target {
            _ if let Some(Bar::Everything(why)) = self.bar => return Room::barred(why),
            Target::State(change) if matches!(**change, Change::DeleteTopic { .. }) => 0,
            Target::State(change) if self.may_release_log(change) => {
                for_changes / KEPT_SHARE.pow(2)
            }
            Target::State(change) if !matches!(**change, Change::Defer(_)) => {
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

    /// Whether the change may be the one that lets a log expire which waits for the archive.
    fn may_release_log(&self, change: &Change) -> bool {
        match change {
            Change::PutTopic(topic) => self.queue_ends.contains_key(&topic.id),
            change => matches!(change, Change::Archive(_)),
        }
    }

    /// Places the messages of the next `count` appends, which end at `bytes_end` in the batch, or of
    /// the appends up to the first that is refused.
    ///
    /// One copy takes them all, because the frame's memory is in no cache: a long copy does not
    /// fetch the lines that it overwrites, and short ones would each wait for theirs.
    fn place_messages(&mut self, batch: &mut Batch, count: usize, bytes_end: usize) {
        let (first, frame) = (batch.outcomes.len(), self.open.as_mut().expect("room was made"));
        let (first_slot, bytes_start) = batch.start_of(first);
        let (mut at, mut log_offset) = (frame.blocks.len(), frame.end() + envelope::BYTES as u64);
        frame.blocks.extend_from_slice(&batch.bytes[bytes_start..bytes_end]);
        let Frame { blocks, header, contents, .. } = frame;
        let (salt, stored_at) = (self.segment.header.log.salt, self.clock);
        let (mut slot, mut digest, first_message) =
            (first_slot, header.digest, contents.messages.len());
        if first_message == 0 {
            contents.first_stored_at = stored_at;
        }
        contents.messages.reserve(batch.start_of(first + count).0 - first_slot);
        // Filled in where they lie: pushing each would wait for the stores before it.
        batch.outcomes.resize(first + count, Ok(Placed::default()));
        for (number, append) in (first..).zip(&batch.appends[first..first + count]) {
            let (Target::Queue(queue) | Target::Move(queue, _)) = append.target else {
                unreachable!("a change has no messages")
            };
            let Some(next) = queue_end(&mut self.queue_ends, queue) else {
                batch.outcomes.truncate(number);
                batch.outcomes.push(Err(Refused::TopicDeleted));
                break;
            };
            if let Ok(placed) = &mut batch.outcomes[number] {
                *placed = Placed { log_offset, queue_offset: *next };
            }
            for &Slot { size, tag } in &batch.slots[slot..append.slots_end as usize] {
                let stamps = Stamps { queue_offset: *next, log_offset, stored_at };
                digest = frame::digest(digest, envelope::seal(&mut blocks[at..], &stamps, salt));
                let entry = Entry { log_offset, size, tag };
                contents.messages.push(Descriptor { queue, queue_offset: *next, entry });
                let length = envelope::BYTES + size as usize;
                (at, log_offset, *next) = (at + length, log_offset + length as u64, *next + 1);
            }
            (slot, contents.stored_at) = (append.slots_end as usize, stored_at);
        }
        blocks.truncate(at);
        header.digest = digest;
        contents.keys.extend(batch.keys(first_slot..slot, first_message));
    }

    fn place_move(&mut self, batch: &mut Batch, change: &Change) {
        let at = batch.outcomes.len();
        let (slot, start) = batch.start_of(at);
        let finish =
            start + envelope::BYTES + batch.slots[slot].size as usize..batch.start_of(at + 1).1;
        // A retry or a delay level that was timed by a clock that was ahead comes before its time.
        let record = &batch.bytes[start + envelope::BYTES..finish.start];
        let is_misdated = |timer: &DeferredId| {
            is_far_ahead(timer.due, self.clock)
                && Record::parse(record).is_some_and(|it| it.property("DELAY").is_some())
        };
        if let Some(timer) = timer_of(change).filter(|timer| !is_misdated(timer)) {
            // The log may have read its clock just before the scheduler did.
            self.clock = self.clock.max(timer.due);
        }
        self.place_messages(batch, 1, finish.start);
        if batch.outcomes[at].is_ok() {
            self.place_change(&batch.bytes[finish], change);
        }
    }

    /// Keeps up with a copied frame, so that a promoted slave goes on where its master stopped.
    pub(super) fn follow(&mut self, frame: &Applied) {
        frame.changes.iter().for_each(|change| self.note_topics(change));
        for message in &frame.messages {
            if let Some(next) = queue_end(&mut self.queue_ends, message.queue) {
                *next = message.queue_offset + 1;
            }
        }
        if !frame.messages.is_empty() {
            self.clock = frame.stored_at;
        }
    }

    fn note_topics(&mut self, change: &Change) {
        match change {
            Change::PutTopic(topic) => drop(self.queue_ends.entry(topic.id).or_default()),
            Change::DeleteTopic { id, .. } => drop(self.queue_ends.remove(id)),
            _ => {}
        }
    }

    fn place_change(&mut self, bytes: &[u8], change: &Change) -> Placed {
        self.note_topics(change);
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

/// The timer that `change` finishes, if it finishes one.
fn timer_of(change: &Change) -> Option<DeferredId> {
    let Change::Finish(id) = change else { return None };
    (id.kind == Kind::Timer).then_some(*id)
}
