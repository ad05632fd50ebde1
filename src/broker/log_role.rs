//! The log role: drains the lanes into the writer, performs its I/O, and tells the other threads
//! what is committed. It runs inside shard 0, or on a thread of its own.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::caller::Caller;
use super::exchange::{ControlLetter, Exchange, KeeperLetter, LogLetter, ShardLetter};
use super::replication::{Event, Replicator, Role, Served};
use super::upkeep_role::ChoreSender;
use super::{Budget, Config, Now, halt, wire};
use crate::message::{LogOffset, Timestamp};
use crate::metrics::{Recorder, Stage};
use crate::protocol::{Refusal, Status};
use crate::runtime::buffers::HUGE_PAGE;
use crate::runtime::device::SyncMethod;
use crate::runtime::driver::{Completion, Driver};
use crate::store::catalog::Change;
use crate::store::commit_log::{Batch, Commit, Effect, Io, IoId, IoKind, Writer};

/// The cache is given up in this many steps, each announced to all shards.
const CACHE_STEPS: usize = 8;
/// The upkeep does not say when it has caught up, so a log that waits for it looks this often.
const AWAIT_UPKEEP: Duration = Duration::from_millis(1);

pub struct LogRole {
    writer: Writer,
    replicator: Replicator<Caller>,
    /// What the shards were last told of [`Replicator::trails`].
    trails: bool,
    segment_bytes: u64,
    sync_method: SyncMethod,
    /// One for each shard, then one for the control thread and one for the keeper.
    lanes: Vec<rtrb::Consumer<Batch>>,
    exchange: Arc<Exchange>,
    /// Dropped once the log is closed, which tells the upkeep to finish.
    upkeep: Option<ChoreSender>,
    effects: Vec<Effect>,
    /// Where each cached step starts, and how much memory the current one has taken.
    steps: VecDeque<LogOffset>,
    step_bytes: u64,
    budget: &'static Budget,
    recorder: Recorder,
    sync_started: Option<Instant>,
}

impl LogRole {
    pub fn new(
        writer: Writer,
        replicator: Replicator<Caller>,
        lanes: Vec<rtrb::Consumer<Batch>>,
        exchange: Arc<Exchange>,
        upkeep: ChoreSender,
        config: &Config,
    ) -> Self {
        let (effects, steps) = (Vec::new(), VecDeque::new());
        Self {
            writer,
            trails: replicator.trails(),
            replicator,
            segment_bytes: config.store.segment_bytes,
            sync_method: config.write_cache.sync_method(),
            lanes,
            exchange,
            upkeep: Some(upkeep),
            effects,
            steps,
            step_bytes: 0,
            budget: config.budget,
            recorder: Recorder::default(),
            sync_started: None,
        }
    }

    /// Runs the role on a thread of its own.
    pub fn run(mut self, mut driver: Driver<IoId>) {
        let mut completions = Vec::new();
        loop {
            let now = Now::read();
            for Completion { token, result, .. } in completions.drain(..) {
                self.complete(token, result, now);
            }
            self.step(&mut driver, now);
            let end = Instant::now();
            self.recorder.time(Stage::Turn, end - now.instant, 1);
            let timeout = self.deadline().map(|at| at.saturating_duration_since(end));
            driver.turn(timeout, || self.has_work(), &mut completions);
        }
    }

    pub fn complete(&mut self, id: IoId, result: io::Result<usize>, now: Now) {
        if let Some(started) = self.sync_started.take_if(|_| matches!(id, IoId::Sync(_))) {
            self.recorder.time(Stage::Sync, now.instant - started, 1);
        }
        if let Err(error) = self.writer.complete(id, result, now.instant, &mut self.effects) {
            halt(error);
        }
    }

    pub fn has_work(&self) -> bool {
        (self.has_batches() && self.takes_batches()) || !self.exchange.log.is_empty()
    }

    fn has_batches(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.is_empty())
    }

    /// The log does not run further ahead of the upkeep than memory allows.
    fn takes_batches(&self) -> bool {
        self.budget.unapplied.free() > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retry = self.has_batches().then(|| Instant::now() + AWAIT_UPKEEP);
        [self.writer.deadline(), self.replicator.deadline(), retry].into_iter().flatten().min()
    }

    pub fn is_writing(&self) -> bool {
        self.writer.is_writing()
    }

    /// Tells the other threads what the completions have committed, and starts no new write.
    pub fn pass_on_commits<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Now) {
        self.writer.answer(now.instant, &mut self.effects);
        self.carry_out_effects(driver, now.instant);
    }

    /// Takes what has arrived, and does all that follows from it and from the completions.
    pub fn step<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Now) {
        for letter in self.exchange.log.drain() {
            match letter {
                LogLetter::Segment(segment) => self.writer.next_segment(segment, now.wall),
                LogLetter::Admission(admission) => self.writer.admit(admission, now.wall),
                LogLetter::EndSegment(base) => self.writer.end_segment(base),
                LogLetter::Replication(act) => {
                    act(&mut self.replicator, &mut self.writer, now.instant)
                }
                LogLetter::Measure(asker) => drop(asker.send(self.recorder.snapshot())),
                LogLetter::Close => self.writer.close(),
            }
        }
        self.replicator.steer(&mut self.writer, now.instant, now.wall);
        let takes_batches = self.takes_batches();
        for (origin, lane) in self.lanes.iter_mut().enumerate().filter(|_| takes_batches) {
            while let Ok(batch) = lane.pop() {
                // Not `now`: the batch may be newer, and no store time may precede its send.
                self.writer.append(origin, batch, Timestamp::now());
            }
        }
        self.writer.poll(now.instant, &mut self.effects);
        self.carry_out_effects(driver, now.instant);
        if self.writer.is_closed() {
            self.upkeep = None;
        }
    }

    fn carry_out_effects<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Instant) {
        let mut effects = std::mem::take(&mut self.effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Io(io) => self.start(driver, io, now),
                Effect::Commit(commit) => self.written(commit, now),
                Effect::Answer(origin, batch) => self.replicator.answer(origin, batch, now),
                Effect::Chore(chore) => {
                    if let Some(upkeep) = &self.upkeep {
                        upkeep.send(chore, self.writer.needs_segment_soon());
                    }
                }
            }
        }
        self.effects = effects;
        self.carry_out_events(now);
    }

    fn written(&mut self, commit: Commit, now: Instant) {
        // Not later: the upkeep will show the keeper these holds, with or without a slave.
        if !commit.contents.holds.is_empty() && self.replicator.role() != Role::Slave {
            self.exchange.to_keeper(KeeperLetter::Written(commit.contents.clone()));
        }
        self.replicator.written(commit, now);
    }

    fn carry_out_events(&mut self, now: Instant) {
        self.replicator.poll(now);
        if self.replicator.committed() != self.exchange.committed() {
            self.exchange.committed.store(self.replicator.committed().0, Ordering::Release);
        }
        let mut events = std::mem::take(&mut self.replicator.events);
        for event in events.drain(..) {
            match event {
                // The owners hear before any sender does, so an acknowledged message is readable.
                Event::Commit(commit) => self.publish(commit, now),
                Event::Answer(origin, batch) => match self.exchange.shards.get(origin) {
                    Some(shard) => shard.post(ShardLetter::Appended(batch)),
                    None if origin == self.exchange.shards.len() => {
                        self.exchange.to_control(ControlLetter::Appended(batch))
                    }
                    None => self.exchange.to_keeper(KeeperLetter::Appended(batch)),
                },
                Event::Served(caller, served) => self.reply(caller, served),
            }
        }
        self.replicator.events = events;
        if std::mem::replace(&mut self.trails, self.replicator.trails()) != self.trails {
            self.exchange.to_all_shards(|| ShardLetter::Trails(self.trails));
        }
        if self.replicator.role() == Role::Slave {
            let new = self.replicator.progress(&self.writer);
            self.exchange.progress.send_if_modified(|old| std::mem::replace(old, new) != *old);
        }
    }

    fn reply(&self, caller: Caller, served: Served) {
        let answer = match served {
            Served::Cold(from, written) => {
                return self.exchange.to_control(ControlLetter::Load(caller, from, written));
            }
            Served::Load(load) => wire::loaded(load, self.segment_bytes),
            Served::Confirmed(bytes_per_second) => wire::confirmed(bytes_per_second),
            Served::Refused(why) => Refusal::new(Status::SYSTEM_ERROR, why).into(),
        };
        self.exchange.reply(caller.answer(answer));
    }

    fn publish(&mut self, Commit { offset, blocks, frame, contents }: Commit, at: Instant) {
        if !contents.messages.is_empty() {
            self.recorder.value(Stage::BatchMessages, contents.messages.len() as u64, 1);
            self.recorder.value(Stage::BatchBytes, blocks.len() as u64, 1);
        }
        // The rest of the last block would pass for records of a later frame that has no blocks.
        let filled = blocks.slice(..frame.end.min(blocks.len()));
        // Each shard picks out its own messages, which spares the one serial stage that work.
        let owns = self.exchange.owners().among(contents.messages.iter().map(|it| it.queue));
        for (shard, _) in self.exchange.shards.iter().zip(owns).filter(|(_, owns)| *owns) {
            let (blocks, contents) = (filled.clone(), contents.clone());
            shard.post(ShardLetter::Committed { offset, blocks, contents, at });
        }
        // What a start has withheld is in the catalog and the offsets already.
        let is_copy = self.replicator.role() == Role::Slave && !blocks.is_empty();
        contents.changes.iter().for_each(|change| self.pass_on(change, is_copy));
        // A large frame leaves the rest of its last huge page unused, as a rule.
        let unit = if blocks.len() > HUGE_PAGE / 2 { HUGE_PAGE } else { 1 };
        self.step_bytes += blocks.len().next_multiple_of(unit).max(contents.weight()) as u64;
        while self.step_bytes >= self.budget.cache_bytes() / CACHE_STEPS as u64 {
            self.step_bytes -= self.budget.cache_bytes() / CACHE_STEPS as u64;
            self.steps.push_back(contents.end.offset);
            if self.steps.len() == CACHE_STEPS
                && let Some(below) = self.steps.pop_front()
            {
                self.exchange.to_all_shards(|| ShardLetter::Evict(below));
            }
        }
    }

    /// On a master, whoever has made a change has seen to the rest of it.
    fn pass_on(&self, change: &Change, is_copy: bool) {
        match change {
            Change::DeleteTopic { id, .. } => {
                self.exchange.to_all_shards(|| ShardLetter::TopicDeleted(*id))
            }
            Change::DeleteGroup { id, keep_offsets: false, .. } => {
                self.exchange.to_all_shards(|| ShardLetter::GroupDeleted(*id))
            }
            _ => {}
        }
        match change {
            _ if !is_copy => {}
            Change::Hold(_) | Change::Finish(_) | Change::Checked(_) => {}
            Change::Offsets(offsets) => {
                let lots = self.exchange.owners().deal(offsets.iter().copied(), |it| it.queue);
                for (shard, lot) in self.exchange.shards.iter().zip(lots) {
                    shard.post(ShardLetter::Offsets(lot));
                }
            }
            change => self.exchange.to_control(ControlLetter::Copied(change.clone())),
        }
    }

    fn start<T: From<IoId>>(&mut self, driver: &mut Driver<T>, io: Io, now: Instant) {
        let file = io.segment.file.handle().expect("the broker runs on real files");
        match io.kind {
            IoKind::Write { position, data, durable } => driver.write(
                file,
                data,
                position,
                durable.then_some(self.sync_method),
                io.id.into(),
            ),
            IoKind::Sync => {
                self.sync_started = Some(now);
                driver.sync_data(file, io.id.into());
            }
        }
    }
}
