//! What the log adds up to. Live traffic, a slave's copies and recovery all build it by
//! [`State::apply`], which touches no file.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::ages::Ages;
use super::applied::Applied;
use super::catalog::{Catalog, Change};
use super::checkpoint::Checkpoint;
use super::clock::Reading;
use super::commit_log::segment::{self, LogIdentity, Table};
use super::config::Config;
use super::consume_queue::{Gaps, Index};
use super::deferred::DeferredStore;
use super::disk::Disk;
use super::error::damaged;
use super::format::Position;
use super::format::v1::History;
use super::key_index::KeyIndex;
use super::offsets::Offsets;
use super::pop::RecoveredPop;
use super::reserve;
use super::shortage::Setback;
use crate::message::LogOffset;

/// At this [need](State::checkpoint_need) a checkpoint is overdue.
pub const OVERDUE: f64 = 1.25;

/// The parts of the state that have files, and locks of their own for their readers.
#[derive(Clone)]
pub struct Indexes {
    pub queues: Arc<Index>,
    pub keys: Arc<KeyIndex>,
    pub deferred: Arc<DeferredStore>,
}

impl Indexes {
    /// Writes what has filled up in memory. The next checkpoint writes what a shortage leaves.
    pub fn write_behind(&self) -> io::Result<()> {
        self.queues.write_behind()?;
        Setback::default().absorb(self.keys.write_closed()).map(drop)
    }
}

pub struct State {
    pub position: Position,
    pub history: History,
    pub catalog: Catalog,
    pub offsets: Offsets,
    pub ages: Ages,
    pub indexes: Indexes,
    /// The position of the newest checkpoint.
    pub checkpointed: LogOffset,
    /// The disk space that it takes to checkpoint the frames after the newest checkpoint.
    pub unsaved_bytes: u64,
    /// The index entries that have been added since maintenance last began a round.
    pub entries_since_round: usize,
}

impl State {
    pub fn restore(disk: &Arc<dyn Disk>, key_run_bytes: usize, checkpoint: Checkpoint) -> Self {
        let Checkpoint {
            position,
            catalog,
            offsets,
            pops,
            queues,
            keys,
            ages,
            deferred,
            history,
            ..
        } = checkpoint;
        let indexes = Indexes {
            queues: Index::new(disk.clone(), &catalog, queues).into(),
            keys: KeyIndex::new(disk.clone(), key_run_bytes, keys, ages.last_stored_at()).into(),
            deferred: DeferredStore::new(disk.clone(), deferred).into(),
        };
        let (offsets, checkpointed) = (Offsets::new(offsets, pops), position.offset);
        Self {
            position,
            history,
            catalog,
            offsets,
            ages,
            indexes,
            checkpointed,
            unsaved_bytes: 0,
            entries_since_round: 0,
        }
    }

    /// A copy of the state, which may name runs of the key index that have yet to be written.
    pub fn snapshot(&mut self, log_id: u64, log_start: LogOffset) -> Checkpoint {
        Checkpoint {
            log_id,
            log_start,
            position: self.position,
            catalog: self.catalog.clone(),
            offsets: self.offsets.table(&self.catalog).clone(),
            pops: self.offsets.pops(&self.catalog).clone(),
            queues: self.indexes.queues.snapshot(),
            keys: self.indexes.keys.snapshot(log_start),
            ages: self.ages.clone(),
            deferred: self.indexes.deferred.table.read().clone(),
            history: self.history.clone(),
        }
    }

    pub fn pops(&mut self) -> Vec<RecoveredPop> {
        let all = self.offsets.pops(&self.catalog).iter().map(|(&(queue, group), state)| {
            let queue_end = self.indexes.queues.bounds(queue).end;
            RecoveredPop { queue, group, state: state.clone(), queue_end }
        });
        all.collect()
    }

    /// Changes go first, whatever their place among the messages. That order is sound because no
    /// topic id is used twice: a message follows its topic's creation, and dies with its deletion.
    pub fn apply(&mut self, applied: &Applied) -> io::Result<()> {
        // Only a mended frame leaves the chain open. What was lost in it, such as a topic or the
        // end of a queue, is made up for in the repair's checkpoints and nowhere else.
        if applied.end.previous.is_none() {
            let at = self.position.offset;
            let problem =
                format!("was mended at log offset {at}, and no later checkpoint is intact");
            return Err(damaged(segment::DIRECTORY, problem));
        }
        assert!(applied.end.offset > self.position.offset, "frames are applied once, in order");
        let Indexes { queues, keys, deferred } = &self.indexes;
        for change in &applied.changes {
            self.catalog.apply(change);
            self.offsets.apply(change, &self.catalog);
            match change {
                Change::PutTopic(topic) => queues.add_topic(topic),
                Change::DeleteTopic { id, .. } => queues.remove_topic(*id),
                _ => {}
            }
        }
        queues.append(&applied.messages, Gaps::Refused)?;
        keys.add(applied);
        deferred.apply(applied);
        self.ages.note(applied);
        self.history.note(self.position.offset, applied);
        self.unsaved_bytes += reserve::bytes_for(applied);
        self.entries_since_round += applied.messages.len();
        self.position = applied.end;
        Ok(())
    }

    /// The most disk space that the next checkpoints can take, beyond what the newest took.
    pub fn bytes_to_save(&self) -> u64 {
        self.unsaved_bytes + reserve::RESERVE_PER_DELIVERY * self.offsets.in_flight as u64
    }

    pub fn follow_clock(&mut self, now: Reading, config: &Config) {
        self.ages.follow_clock(now, config.retention, self.position.offset);
    }

    /// At 1 a checkpoint is due, for the log that follows the newest or for the memory it frees.
    pub fn checkpoint_need(&self, config: &Config) -> f64 {
        let log_bytes = self.position.offset - self.checkpointed;
        let deferred_bytes = self.indexes.deferred.table.read().weight();
        (log_bytes as f64 / config.checkpoint_bytes as f64)
            .max(deferred_bytes as f64 / config.deferred_bytes as f64)
            .max(self.indexes.keys.waiting() as f64)
    }

    /// `saved_bytes` were the [`unsaved_bytes`](Self::unsaved_bytes) at the checkpoint's snapshot.
    pub fn note_checkpoint(&mut self, position: LogOffset, saved_bytes: u64) {
        assert!((self.checkpointed..=self.position.offset).contains(&position));
        (self.checkpointed, self.unsaved_bytes) = (position, self.unsaved_bytes - saved_bytes);
    }
}

/// What the indexer and maintenance have in common.
pub struct Shared {
    pub disk: Arc<dyn Disk>,
    pub config: Config,
    pub log: LogIdentity,
    pub segments: Arc<Table>,
    /// The same as the state's, for use without its lock.
    pub indexes: Indexes,
    /// No file is touched under this lock.
    pub state: Mutex<State>,
    /// A segment that is due to expire waits for the archive.
    pub is_held: AtomicBool,
}
