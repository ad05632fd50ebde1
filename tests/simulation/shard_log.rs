//! What the simulations of shards share: the log and the store's threads, the parties' turns, and
//! the end of a life.

use std::collections::VecDeque;
use std::time::Instant;

use fastrand::Rng;
use ringmq::broker::Now;
use ringmq::broker::features::replication::{Mode, Output, Replicator, Settings};
use ringmq::message::{QueueKey, QueueOffset};
use ringmq::store::commit_log::{Commit, Effect, Writer};
use ringmq::store::replica::ReplicaState;
use ringmq::store::{FlushMode, Opened, Reader, Report};

use crate::disk::SimulatedDisk;
use crate::store_threads::StoreThreads;
use crate::verdict::Verdict;

pub struct Log {
    pub writer: Writer,
    pub reader: Reader,
    pub threads: StoreThreads,
    replicator: Replicator<()>,
    reports: VecDeque<Report>,
    /// Commits and answers that the log has yet to post.
    pub outputs: VecDeque<Output<()>>,
    pub minimums: VecDeque<Vec<(QueueKey, QueueOffset)>>,
}

impl Log {
    pub fn new(mut opened: Opened, flush: FlushMode, now: Instant) -> Verdict<Self> {
        let settings = Settings {
            mode: Mode::Async,
            flush,
            memory_bytes: 1 << 20,
            failover_after: Default::default(),
        };
        let replicator = Replicator::new(&mut opened, ReplicaState::default(), settings, now)?;
        let Opened { writer, indexer, maintenance, reader, .. } = opened;
        let threads = StoreThreads::new(indexer, maintenance, now);
        let (reports, outputs, minimums) = Default::default();
        Ok(Self { writer, reader, threads, replicator, reports, outputs, minimums })
    }

    /// Completes one operation of the disk. False if none was in flight.
    pub fn write(
        &mut self,
        (disk, random): (&SimulatedDisk, &mut Rng),
        now: Instant,
        mut on_commit: impl FnMut(&Commit) -> Verdict,
    ) -> Verdict<bool> {
        let (mut effects, mut has_worked) = (Vec::new(), false);
        if let Some((id, result)) = disk.complete(random) {
            self.writer.complete(id, result, now, &mut effects)?;
            has_worked = true;
        }
        self.writer.poll(now, &mut effects);
        has_worked |= !effects.is_empty();
        for effect in effects {
            match effect {
                Effect::Io(io) => disk.submit(io),
                Effect::Commit(commit) => {
                    on_commit(&commit)?;
                    self.replicator.written(commit, now);
                }
                Effect::Answer(origin, batch) => self.replicator.answer(origin, batch, now),
                Effect::Index(frames) => self.threads.index_later(frames),
                Effect::Prepare(request) => self.threads.prepare(request),
            }
        }
        self.replicator.poll(now);
        self.outputs.extend(self.replicator.outputs.drain(..));
        Ok(has_worked)
    }

    pub fn maintain(&mut self, disk: &SimulatedDisk, random: &mut Rng, now: Now) -> Verdict<bool> {
        let clocks = (now.instant, now.wall);
        let has_worked = self.threads.maintain((disk, random), clocks, &mut self.reports)?;
        for report in self.reports.drain(..) {
            match report {
                Report::Segment(segment) => self.writer.next_segment(segment, now.wall),
                Report::Admission(admission) => self.writer.admit(admission, now.wall),
                Report::EndSegment(base) => self.writer.end_segment(base),
                Report::Minimums(minimums) => self.minimums.push_back(minimums),
            }
        }
        Ok(has_worked)
    }
}

/// Gives each party up to its most lots. The shares of the turns differ from life to life, so any
/// party may fall far behind.
pub fn deal_lots<P: Copy>(parties: &[(P, usize)], random: &mut Rng) -> Vec<P> {
    let lots = |&(party, most)| std::iter::repeat_n(party, random.usize(1 + most / 5..=most));
    parties.iter().flat_map(lots).collect()
}

/// Ends a life with the worst that must lose nothing under this `flush`.
pub fn crash(disk: &SimulatedDisk, random: &mut Rng, flush: FlushMode) {
    disk.note("crash");
    disk.end_process(random);
    // Under `async`, a power cut may take what has been acknowledged.
    if flush == FlushMode::Sync {
        disk.cut_power(random);
    }
    disk.free();
}
