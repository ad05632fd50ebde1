//! What an inspection has found, in words.

use std::ops::Range;

use super::fault::span;
use super::inspection::Inspection;
use crate::message::{LogOffset, QueueOffset};

impl Inspection {
    /// A line for each fault, and for a torn tail.
    pub fn findings(&self) -> String {
        let faults = self.faults.iter().map(|fault| format!("damage: {fault}\n"));
        let torn = self.torn.then(|| {
            let (at, slot) = (self.end.offset, self.layout.slot_at(self.end.offset));
            format!(
                "torn tail: {} at byte {} (log offset {at}) holds a write that is not known to \
                 have been durable. That is no damage, and the next start cuts it\n",
                slot.path(),
                at - slot.header.base
            )
        });
        faults.chain(torn).collect()
    }

    pub fn intact_messages(&self) -> u64 {
        self.replay.queues.values().map(|tally| tally.intact).sum()
    }

    /// How many messages the retained queues lack, earlier repairs' losses included.
    pub fn lost_messages(&self) -> u64 {
        let lost = self.replay.queues.values().flat_map(|tally| &tally.lost);
        lost.map(|offsets| offsets.end - offsets.start).sum::<u64>() + self.replay.lost_deferred
    }

    /// All that a repair cannot bring back.
    pub fn losses(&self) -> String {
        let bytes = self.lost_bytes();
        let mut lines: Vec<_> = bytes.iter().map(|range| self.describe_bytes(range)).collect();
        for (key, tally) in &self.replay.queues {
            let topic = &self.replay.topic(key.topic).name;
            lines.extend(tally.lost.iter().map(|&Range { start: QueueOffset(start), end }| {
                format!(
                    "lost: topic {topic}, queue {}, queue offset {}",
                    key.queue,
                    span(start, end.0)
                )
            }));
        }
        if self.replay.lost_deferred > 0 {
            lines.push(format!("lost: {} delayed or half message(s)", self.replay.lost_deferred));
        }
        lines.extend(self.replay.restored.iter().map(|id| {
            let topic = self.replay.topic(*id);
            format!(
                "restored: topic {} with {} queue(s), going by its messages; check its settings",
                topic.name, topic.write_queues
            )
        }));
        if self.replay.is_uncertain {
            lines.push(
                "note: no checkpoint covers all that is gone. A topic, group, offset or held \
                 message may have been among it, and so may last messages of a queue that left no trace"
                    .into(),
            );
        } else if !bytes.is_empty() {
            lines.push(
                "note: a topic, group or offset record may have been among those bytes, and the \
                 checkpoint has kept its effect"
                    .into(),
            );
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }

    fn describe_bytes(&self, range: &Range<LogOffset>) -> String {
        let (offsets, length) = (span(range.start.0, range.end.0), range.end - range.start);
        let slot = self.layout.slot_at(range.start);
        let place = match range.start.0.checked_sub(slot.header.base.0) {
            Some(byte) => format!("from byte {byte} of {}", slot.path()),
            None => format!("before {}", slot.path()),
        };
        format!("lost: log offset {offsets}, {length} bytes {place}")
    }
}
