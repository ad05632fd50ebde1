//! What the [`PopChange`]s of one group in one queue add up to.
//!
//! The log may refuse one record and take the next, and a repair may lose one. So a change moves
//! the position only if it starts where the position is. After a gap, messages are delivered again,
//! and none is passed over.

use std::collections::BTreeSet;

use super::delivery_map::DeliveryMap;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp};
use crate::store::format::pop::{OrderedBatch, PopChange};

#[derive(Clone, Debug, Default)]
pub struct PopState {
    pub since: Timestamp,
    /// The position. Each message below it is acknowledged, or is in `unacknowledged`.
    pub next: QueueOffset,
    pub unacknowledged: DeliveryMap,
    /// Messages from the position on that are acknowledged, because the record of their delivery
    /// was lost and that of their ack was not.
    pub acknowledged: BTreeSet<QueueOffset>,
    pub batch: Option<OrderedBatch>,
}

/// A state that a new master takes over.
#[derive(Clone, Debug)]
pub struct RecoveredPop {
    pub queue: QueueKey,
    pub group: GroupId,
    pub state: PopState,
    /// The end of the queue in this log. An earlier master may have had more of it.
    pub queue_end: QueueOffset,
}

impl PopState {
    /// The lowest offset that is not acknowledged, or below it.
    pub fn floor(&self) -> QueueOffset {
        self.unacknowledged.first().map_or(self.next, |first| first.min(self.next))
    }

    pub fn in_flight(&self) -> usize {
        self.unacknowledged.len() + self.acknowledged.len()
    }

    pub fn apply(&mut self, change: &PopChange) {
        if self.since != change.since {
            *self = Self { since: change.since, ..Self::default() };
        }
        self.batch = change.batch;
        self.next = self.next.max(change.floor);
        if change.advance.start <= self.next {
            self.next = self.next.max(change.advance.end);
        }
        self.unacknowledged.remove_below(change.floor);
        self.acknowledged.extract_if(..self.next, |_| true).for_each(drop);
        for (offset, delivery) in change.marks() {
            match delivery {
                Some(delivery) => self.unacknowledged.insert(offset, delivery),
                None => {
                    self.unacknowledged.remove(offset);
                    self.acknowledged.extend(Some(offset).filter(|it| *it >= self.next));
                }
            }
        }
    }

    /// The changes that add up to this state, for a checkpoint.
    pub fn changes(&self, queue: QueueKey, group: GroupId) -> impl Iterator<Item = PopChange> {
        let Self { since, next, batch, .. } = *self;
        let (floor, runs) = (self.floor(), Vec::new());
        let head = PopChange { queue, group, since, floor, advance: floor..next, batch, runs };
        let acknowledged = (!self.acknowledged.is_empty()).then(|| {
            let head = PopChange { advance: next..next, ..head.clone() };
            head.with_marks(self.acknowledged.iter().map(|offset| (*offset, None)))
        });
        let marks = self.unacknowledged.iter().map(|(offset, delivery)| (offset, Some(delivery)));
        head.with_marks(marks).chain(acknowledged.into_iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::store::format::pop::Delivery;

    /// The messages `out` are delivered, and those in `done` are acknowledged.
    fn change(floor: u64, advance: Range<u64>, out: &[u64], done: &[u64]) -> PopChange {
        let marks = (0..20).filter(|it| out.contains(it) || done.contains(it));
        let marks = marks.map(|it| (QueueOffset(it), out.contains(&it).then(Delivery::default)));
        let advance = QueueOffset(advance.start)..QueueOffset(advance.end);
        let head = PopChange { floor: QueueOffset(floor), advance, ..PopChange::default() };
        head.with_marks(marks).next().unwrap()
    }

    fn show(state: &PopState) -> String {
        let out = Vec::from_iter(state.unacknowledged.iter().map(|(offset, _)| offset.0));
        let done = Vec::from_iter(state.acknowledged.iter().map(|it| it.0));
        format!("{} to {}, out {out:?}, done {done:?}", state.floor(), state.next)
    }

    #[test]
    fn a_missing_change_repeats_messages_and_passes_over_none() {
        let first = || change(2, 2..4, &[2, 3], &[]);
        let second = || change(2, 4..6, &[4], &[3, 5]);
        let reset = PopChange { since: Timestamp(1), ..change(1, 1..1, &[], &[]) };
        let table = [
            (vec![first(), second()], "2 to 6, out [2, 4], done []"),
            (vec![second()], "2 to 2, out [4], done [3, 5]"),
            (vec![second(), change(2, 2..6, &[2, 4], &[])], "2 to 6, out [2, 4], done []"),
            (vec![second(), change(4, 6..6, &[], &[])], "4 to 4, out [4], done [5]"),
            (vec![first(), second(), change(2, 2..3, &[2], &[])], "2 to 6, out [2, 4], done []"),
            (vec![first(), reset], "1 to 1, out [], done []"),
        ];
        for (changes, expected) in table {
            let (mut state, mut restored) = (PopState::default(), PopState::default());
            changes.iter().for_each(|change| state.apply(change));
            state.changes(QueueKey::default(), GroupId(0)).for_each(|it| restored.apply(&it));
            assert_eq!([show(&state), show(&restored)], [expected; 2]);
        }
    }
}
