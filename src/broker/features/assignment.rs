//! Divides a topic's queues among the members of a group, for those that ask the broker to.

use crate::store::pop::ConsumeMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Each member gets a block of neighbouring queues.
    Blocks,
    /// The queues are dealt one at a time.
    Circle,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Assigned {
    /// POPs of all queues, on each broker.
    Everything,
    /// By their places in the sorted list of all queues.
    Queues(Vec<usize>),
}

/// What the member at place `own`, among so many sorted `members`, gets of so many `queues`.
pub fn assign(
    mode: ConsumeMode,
    strategy: Strategy,
    queues: usize,
    own: usize,
    members: usize,
) -> Assigned {
    let shares = match mode {
        ConsumeMode::Pull => 0,
        ConsumeMode::Pop { shares } if shares == 0 || shares as usize + 1 >= members => {
            return Assigned::Everything;
        }
        ConsumeMode::Pop { .. } if members > queues => {
            return Assigned::Queues(own.checked_rem(queues).into_iter().collect());
        }
        ConsumeMode::Pop { shares } => shares as usize,
    };
    // The first members get one queue more than the others.
    let (small, larger) = (queues / members, queues % members);
    let holder = |queue: usize| match (strategy, queue.checked_sub(larger * (small + 1))) {
        (Strategy::Circle, _) => queue % members,
        (Strategy::Blocks, None) => queue / (small + 1),
        (Strategy::Blocks, Some(rest)) => larger + rest / small,
    };
    let is_own = |queue: &usize| (holder(*queue) + members - own) % members <= shares;
    Assigned::Queues((0..queues).filter(is_own).collect())
}

#[cfg(test)]
mod tests {
    use super::Strategy::{Blocks, Circle};
    use super::*;

    #[test]
    fn members_get_what_apaches_broker_gives_them() {
        let (pull, pop) = (ConsumeMode::Pull, |shares| ConsumeMode::Pop { shares });
        let table = [
            (pull, Blocks, 8, 3, "[0, 1, 2] [3, 4, 5] [6, 7]"),
            (pull, Circle, 8, 3, "[0, 3, 6] [1, 4, 7] [2, 5]"),
            (pull, Blocks, 2, 3, "[0] [1] []"),
            (pull, Blocks, 0, 2, "[] []"),
            (pop(0), Blocks, 8, 3, "all all all"),
            (pop(2), Blocks, 8, 3, "all all all"),
            (pop(1), Blocks, 4, 3, "[0, 1, 2] [2, 3] [0, 1, 3]"),
            (pop(1), Circle, 2, 3, "[0] [1] [0]"),
            (pop(1), Circle, 0, 3, "[] [] []"),
        ];
        for (mode, strategy, queues, members, expected) in table {
            let shown =
                (0..members).map(|own| match assign(mode, strategy, queues, own, members) {
                    Assigned::Everything => "all".into(),
                    Assigned::Queues(places) => format!("{places:?}"),
                });
            assert_eq!(Vec::from_iter(shown).join(" "), expected);
        }
    }
}
