//! Applies durable frames to the [`State`](super::state::State), which makes their messages
//! readable through the indexes.
//!
//! The indexer is fed the writer's frames, in order, and the time. It touches no file: what is
//! to be written stays in memory for [`Maintenance`](super::Maintenance), and never holds it up.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::applied::Applied;
use super::clock::{self, Reading};
use super::reserve;
use super::state::{OVERDUE, Shared};
use crate::message::Timestamp;

/// Maintenance is woken at the latest when the reserve has to grow by this much.
const WAKE_BYTES: u64 = 256 << 10;

/// How soon maintenance should deal with what has been indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The next regular round will do.
    Low,
    Due,
    /// Memory is filling up, so the log should run only a little further until a round has ended.
    Overdue,
}

pub struct Indexer {
    store: Arc<Shared>,
    /// What frames have added to the reserve since maintenance was last due.
    unannounced_bytes: u64,
}

impl Indexer {
    pub(super) fn new(store: Arc<Shared>) -> Self {
        Self { store, unannounced_bytes: 0 }
    }

    /// An error means that the log is damaged, and is final.
    pub fn apply(
        &mut self,
        frames: &[Arc<Applied>],
        now: Instant,
        wall: Timestamp,
    ) -> io::Result<Urgency> {
        let (config, mut state) = (&self.store.config, self.store.state.lock());
        state.follow_clock(Reading { instant: now, wall }, config);
        for frame in frames {
            let last = state.ages.last_stored_at();
            if frame.steps_back_from(last) {
                tracing::warn!(
                    "store times go back by {} at log offset {}, since the clock was set back",
                    clock::distance(last, frame.first_stored_at),
                    frame.messages[0].entry.log_offset
                );
            }
            state.apply(frame)?;
            self.unannounced_bytes += reserve::bytes_for(frame);
        }
        self.store.segments.set_indexed(state.position.offset);

        let need = state.checkpoint_need(config);
        // A round that a slow disk holds up writes none of the entries that come meanwhile.
        let is_overdue = need >= OVERDUE || state.entries_since_round > config.all_inline_entries;
        let is_due = is_overdue
            || need >= 1.0
            || self.unannounced_bytes >= WAKE_BYTES.min(config.reserve_bytes / 4)
            || frames
                .iter()
                .any(|it| it.deletes() || it.changes_retention() || it.end.offset > it.segment_end);
        if !is_due {
            return Ok(Urgency::Low);
        }
        self.unannounced_bytes = 0;
        Ok(if is_overdue { Urgency::Overdue } else { Urgency::Due })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
    use crate::store::applied::Descriptor;
    use crate::store::disk::Directory;
    use crate::store::format::{Entry, Position};
    use crate::store::{Config, FlushMode, open};

    #[test]
    fn the_log_waits_for_a_round_of_maintenance_once_too_many_entries_have_come_since_the_last() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config { all_inline_entries: 10, ..Config::new(FlushMode::Sync, 1 << 20) };
        let disk = Arc::new(Directory::lock(dir.path()).unwrap());
        let mut store = open(disk, config, &mut || 1).unwrap();
        let message = Descriptor {
            queue: QueueKey { topic: TopicId(1), queue: 0 },
            queue_offset: QueueOffset(0),
            entry: Entry::default(),
        };
        let mut index = |end, count| {
            let end = Position { offset: LogOffset(end), previous: Some(0), ..Position::default() };
            let (messages, segment_end) = (vec![message; count], LogOffset(1 << 20));
            let frame = Applied { messages, end, segment_end, ..Applied::default() };
            store.indexer.apply(&[frame.into()], Instant::now(), Timestamp::now()).unwrap()
        };
        assert_eq!([index(10_000, 10), index(20_000, 1)], [Urgency::Low, Urgency::Overdue]);
        store.maintenance.work(Instant::now(), Timestamp::now(), &mut drop).unwrap();
        assert_eq!(index(30_000, 10), Urgency::Low);
    }
}
