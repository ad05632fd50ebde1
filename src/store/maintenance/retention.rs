//! Which segments the size limit expires, and who has not read them. There is no I/O here.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset};
use crate::store::commit_log::segment::Extents;
use crate::store::config::Config;
use crate::store::offsets::OffsetTable;

/// The most that the log's files may take: the limit, the segment in use and the next.
pub(super) fn budget_bytes(config: &Config) -> u64 {
    config.retention_bytes.map_or(u64::MAX, |limit| limit.saturating_add(2 * config.segment_bytes))
}

/// The oldest base that leaves room for `incoming_bytes` more, or the newest if none does.
pub(super) fn start_by_size(extents: &Extents, config: &Config, incoming_bytes: u64) -> LogOffset {
    let end = extents.values().next_back().map_or(0, |end| end.0);
    let least = (end + incoming_bytes).saturating_sub(budget_bytes(config));
    let first = extents.range(LogOffset(least)..).next().or(extents.last_key_value());
    first.map_or(LogOffset(0), |(&base, _)| base)
}

/// How many of the `dropped` messages each group had not read. A group counts in the queues where
/// it has committed an offset.
pub(super) fn unread(
    dropped: &[(QueueKey, Range<QueueOffset>)],
    offsets: &OffsetTable,
) -> BTreeMap<GroupId, u64> {
    let mut counts = BTreeMap::new();
    for (queue, range) in dropped {
        let readers = offsets.range((*queue, GroupId(0))..=(*queue, GroupId(u32::MAX)));
        for (&(_, group), &next) in readers.filter(|&(_, &next)| next < range.end) {
            *counts.entry(group).or_default() += range.end - next.max(range.start);
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TopicId;
    use crate::store::FlushMode;

    #[test]
    fn the_size_limit_leaves_room_for_two_segments() {
        let extents = (0..5).map(|n| (LogOffset(n * 10), LogOffset(n * 10 + 10))).collect();
        let table = [
            (None, 10, 0),
            (Some(30), 0, 0),
            (Some(30), 10, 10),
            (Some(29), 10, 20),
            (Some(0), 0, 30),
            (Some(0), 10, 40),
            (Some(0), 25, 40),
        ];
        for (retention_bytes, incoming, start) in table {
            let config = Config { retention_bytes, ..Config::new(FlushMode::Sync, 10) };
            assert_eq!(start_by_size(&extents, &config, incoming), LogOffset(start));
        }
    }

    #[test]
    fn a_group_loses_only_what_lies_ahead_of_its_offset() {
        let key = |queue| QueueKey { topic: TopicId(1), queue };
        let offsets = [(0, 1, 3), (0, 2, 15), (0, 3, 20), (1, 2, 0), (2, 3, 0)]
            .map(|(queue, group, next)| ((key(queue), GroupId(group)), QueueOffset(next)));
        let dropped =
            [(key(0), QueueOffset(10)..QueueOffset(20)), (key(1), QueueOffset(0)..QueueOffset(2))];
        assert_eq!(unread(&dropped, &offsets.into()), [(GroupId(1), 10), (GroupId(2), 7)].into());
    }
}
