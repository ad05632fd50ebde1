//! Packs the states of messages into [`PopChange`]s of a bounded size, and unpacks them.

use crate::message::QueueOffset;
use crate::store::format::MAX_OFFSET;
use crate::store::format::pop::{Delivery, PopChange, Run};

/// Keeps a record far smaller than the smallest segment, and than what a repair searches for.
const RUNS_PER_RECORD: usize = 512;
/// A change's other fields take about as much room as this many runs.
const RUNS_PER_HEAD: usize = 4;

/// A message's offset, and its delivery unless it is acknowledged.
pub type Mark = (QueueOffset, Option<Delivery>);

impl PopChange {
    /// Gives this change its `marks`, which are in order and not below its floor. Many marks make
    /// several changes, each of which moves the position only over marks that it has itself.
    pub fn with_marks(self, marks: impl Iterator<Item = Mark>) -> impl Iterator<Item = Self> {
        let (mut marks, mut rest) = (marks.peekable(), Some(self));
        std::iter::from_fn(move || {
            let mut part = rest.take()?;
            let mut end = part.floor;
            while let Some((offset, delivery)) =
                marks.next_if(|_| part.runs.len() < RUNS_PER_RECORD)
            {
                assert!(offset >= end, "marks are in order");
                match part.runs.last_mut() {
                    Some(run)
                        if offset == end && run.delivery == delivery && run.length < u8::MAX =>
                    {
                        run.length += 1
                    }
                    _ => part.runs.push(Run { gap: offset - end, length: 1, delivery }),
                }
                end = offset + 1;
            }
            if let Some((next, _)) = marks.peek() {
                let middle = part.advance.end.min(*next).max(part.advance.start);
                let advance = middle..std::mem::replace(&mut part.advance.end, middle);
                rest = Some(Self { advance, runs: Vec::new(), ..part });
            }
            Some(part)
        })
    }

    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        let runs = self.runs.iter().scan(self.floor, |end, run| {
            let start = *end + run.gap;
            *end = start + u64::from(run.length);
            Some((start.0..end.0).map(|offset| (QueueOffset(offset), run.delivery)))
        });
        runs.flatten()
    }

    /// Whether a change that was read names only offsets that a queue can have.
    pub(in crate::store) fn is_possible(&self) -> bool {
        let step = |end: u64, run: &Run| end.checked_add(run.gap)?.checked_add(run.length.into());
        let end = self.runs.iter().try_fold(self.floor.0, step);
        end.is_some_and(|end| end.max(self.advance.end.0) < MAX_OFFSET)
    }
}

/// Gathers changes into the contents of as few records as their size allows.
pub fn records(
    changes: impl IntoIterator<Item = PopChange>,
) -> impl Iterator<Item = Vec<PopChange>> {
    let mut changes = changes.into_iter();
    std::iter::from_fn(move || {
        let (mut record, mut runs) = (Vec::new(), 0);
        while runs < RUNS_PER_RECORD
            && let Some(change) = changes.next()
        {
            runs += RUNS_PER_HEAD + change.runs.len();
            record.push(change);
        }
        (!record.is_empty()).then_some(record)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_moves_the_position_over_a_mark_that_a_later_part_has() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 300, 3000] {
            let state = |it| (it > 0).then_some(Delivery { count: it, ..Delivery::default() });
            let offsets = Vec::from_iter((10..10 + count).filter(|_| random.u8(..8) > 0));
            let mark = |it| (QueueOffset(it), state(if it < 400 { 1 } else { random.u16(..3) }));
            let marks = Vec::from_iter(offsets.into_iter().map(mark));
            let (floor, advance) = (QueueOffset(10), QueueOffset(900)..QueueOffset(2500));
            let whole = PopChange { floor, advance: advance.clone(), ..PopChange::default() };
            let parts = Vec::from_iter(whole.with_marks(marks.iter().copied()));

            assert!(parts.iter().flat_map(PopChange::marks).eq(marks));
            assert_eq!(parts.len() > 1, count == 3000);
            let mut position = advance.start;
            for part in &parts {
                assert_eq!(part.advance.start, position);
                assert!(position == advance.start || part.marks().all(|it| it.0 >= position));
                position = part.advance.end;
            }
            assert_eq!(position, advance.end);
        }
    }
}
