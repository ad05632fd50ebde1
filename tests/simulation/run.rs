//! One seed: a store is started, used and crashed several times, and checked at each start.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ringmq::broker::features::deferred::CheckPolicy;
use ringmq::message::Timestamp;
use ringmq::store::commit_log::max_append_bytes;
use ringmq::store::disk::{Access, Disk};
use ringmq::store::shortage::Shortage;
use ringmq::store::{self, CLOCK_TOLERANCE, Config, FlushMode, Opened};

use crate::audit::check_all;
use crate::disk::{Faults, SimulatedDisk};
use crate::ledger::Summary;
use crate::model::Model;
use crate::policy::{Policy, YEAR_MS};
use crate::process::Process;
use crate::verdict::{Failure, Verdict, ensure};
use crate::workload::Workload;

const INDEX: &str = "consumequeue";
const REBUILD_MARKER: &str = "rebuilding-index";

/// All that outlives a process.
pub struct World {
    pub random: Rng,
    pub disk: SimulatedDisk,
    pub model: Model,
    pub workload: Workload,
    pub policy: Policy,
    pub checks: CheckPolicy,
    pub wall: Timestamp,
    highest_wall: Timestamp,
    /// Whether space and descriptors come and go.
    pub has_shortages: bool,
    /// Whether the kernel turns some of the log's operations back, and the clock leaps by a year.
    pub is_unruly: bool,
    index_removed: bool,
    /// While it is the newest, each start falls back on an older one, whose index may have gone.
    rotten_checkpoint: Option<u64>,
}

pub fn run(seed: u64, disk: SimulatedDisk) -> Verdict {
    let mut world = World::new(Rng::with_seed(seed), disk);
    world.is_unruly = seed % 5 == 2;
    // In a storm each life ends at about its first write, so torn writes pile up in one place.
    let storm = world.random.u8(..8) == 0;
    if storm {
        world.workload.repeat_one_body();
    }
    for _ in 0..if storm { 60 } else { world.random.u8(4..12) } {
        let most_turns = if storm { 8 } else { 1 << world.random.u32(2..10) };
        world.workload.uses_format_2 |= seed % 3 == 1 && world.random.u8(..4) == 0;
        world.live_and_crash(most_turns)?;
    }
    // Whatever came before, the store takes new messages, and keeps them.
    world.end_shortages();
    let (config, on_full_disk) = (world.config(), world.random.bool());
    let opened = world.start(config)?;
    let mut process = Process::new(&mut world, config.flush, opened);
    process.serve(30)?;
    process.relieve()?;
    process.outwait_retention(on_full_disk)?;
    process.relieve()?;
    process.outwait_holds()?;
    process.shut_down()?;
    world.end_process();
    world.cut_power();
    world.start(config).map(drop)
}

pub fn random_config(random: &mut Rng, policy: &Policy) -> Config {
    Config {
        backlog_cache_bytes: 48 << 20,
        deferred_bytes: 1 << random.u32(11..18),
        key_run_bytes: 1 << random.u32(6..14),
        flush: if random.bool() { FlushMode::Sync } else { FlushMode::Async },
        segment_bytes: policy.segment_sizes[random.usize(..2)],
        retention: policy.time,
        retention_bytes: policy.bytes,
        expiry_bytes: 1 << random.u32(15..21),
        release_bytes: 1 << random.u32(14..20),
        reserve_bytes: 16 << 10,
        checkpoint_bytes: 1 << random.u32(11..20),
        inline_entries: [0, 2, 8, 256][random.usize(..4)],
        all_inline_entries: usize::MAX,
        ..Config::new(FlushMode::Sync, 0)
    }
}

impl World {
    fn new(mut random: Rng, disk: SimulatedDisk) -> Self {
        let wall = Timestamp(1_700_000_000_000);
        let policy = Policy::new(&mut random, wall);
        Self {
            disk,
            model: Model::default(),
            workload: Workload::new(random.fork(), max_append_bytes(policy.segment_sizes[0])),
            policy,
            checks: CheckPolicy {
                timeout: Duration::ZERO,
                interval: Duration::from_millis(1 << random.u32(7..12)),
                limit: random.u32(..4),
            },
            wall,
            highest_wall: wall,
            has_shortages: random.bool(),
            is_unruly: false,
            index_removed: false,
            rotten_checkpoint: None,
            random,
        }
    }

    fn config(&mut self) -> Config {
        random_config(&mut self.random, &self.policy)
    }

    pub fn set_clock(&mut self, wall: Timestamp) {
        (self.wall, self.highest_wall) = (wall, self.highest_wall.max(wall));
        self.model.clock_has_jumped_back |= wall.after(CLOCK_TOLERANCE) < self.highest_wall;
        self.policy.latest = self.policy.latest.max(self.policy.truth(wall));
    }

    pub fn pass_time(&mut self, pause: Duration) {
        self.policy.latest = self.policy.latest.after(pause);
        self.set_clock(self.wall.after(pause));
    }

    /// Someone sets the wall clock: a year ahead or right again, or else by some seconds, and then
    /// back more often than forward.
    pub fn jolt_clock(&mut self) {
        let wall = if self.is_unruly {
            let truth = self.policy.truth(self.wall);
            if truth == self.wall { truth + YEAR_MS } else { truth }
        } else {
            Timestamp(self.wall.0 - 20_000 + self.random.u64(..30_000))
        };
        self.disk.note(format_args!("the clock is set to {wall}"));
        self.set_clock(wall);
    }

    /// Other programs take space, other threads take descriptors, or either is given back.
    pub fn change_supply(&mut self) {
        match self.random.u8(..8) {
            0 | 1 => self.disk.fill(0),
            2 => self.disk.fill(1 << self.random.u32(4..19)),
            3 | 4 => {
                let percent = [5, 20, 50, 100][self.random.usize(..4)];
                self.disk.faults(|faults| faults.no_descriptor_percent = percent);
            }
            _ => self.end_shortages(),
        }
    }

    pub fn end_shortages(&mut self) {
        self.disk.free();
        self.disk.faults(|faults| faults.no_descriptor_percent = 0);
    }

    /// Call this after each step that the store takes without an error.
    pub fn check_syncs(&self) -> Verdict {
        let failed = self.disk.faults(|faults| faults.sync_failed);
        ensure!(!failed, "the store goes on after a failed sync");
        Ok(())
    }

    fn live_and_crash(&mut self, most_turns: u32) -> Verdict {
        // Small counts are as likely as large ones, so that many crashes strike recovery.
        let scale = 1 << self.random.u32(3..10);
        let mut armed = Faults { random: self.random.fork(), ..Faults::none() };
        armed.turned_back_percent = if self.is_unruly { 20 } else { 0 };
        match self.random.u8(..8) {
            0 | 1 => {}
            2 | 3 => armed.syncs_left = Some(self.random.u32(..scale / 2)),
            _ => armed.operations_left = Some(self.random.u32(..scale)),
        }
        self.disk.faults(|faults| *faults = armed);
        match self.live(most_turns) {
            Err(Failure::Store(_)) if self.disk.faults(|it| it.stopped || it.sync_failed) => {
                self.disk.note("stopped")
            }
            result => result?,
        }
        self.end_process();
        if self.random.u8(..3) != 0 {
            self.cut_power();
        }
        if self.random.u8(..16) == 0 {
            self.remove_index()?;
        }
        if self.random.u8(..16) == 0 {
            self.damage_checkpoint()?;
        }
        if self.random.u8(..8) == 0 {
            self.jolt_clock();
        }
        if self.has_shortages && self.random.u8(..4) == 0 {
            self.disk.fill(0);
        }
        Ok(())
    }

    fn live(&mut self, most_turns: u32) -> Verdict {
        let config = self.config();
        // Only a first start and a rebuild may fail for lack of space.
        let needs_space = self.index_removed || self.numbered("commitlog")?.is_empty();
        let opened = match self.start(config) {
            Err(Failure::Store(error)) if needs_space && Shortage::of(&error).is_some() => {
                self.disk.free();
                return Ok(());
            }
            result => result?,
        };
        let (turns, ending) = (self.random.u32(..most_turns), self.random.u8(..12));
        let mut process = Process::new(self, config.flush, opened);
        process.serve(turns)?;
        match ending {
            0 => process.settle(),
            1 => process.shut_down(),
            2 => process.relieve(),
            3 => process.outwait_retention(turns % 2 == 0),
            4 => process.relieve().and_then(|()| process.keep_time()),
            _ => Ok(()),
        }
    }

    fn end_process(&mut self) {
        if self.disk.faults(|faults| faults.log_forgotten) {
            self.model.cut_power();
        }
        self.disk.end_process(&mut self.random);
    }

    fn cut_power(&mut self) {
        self.disk.note("power cut");
        self.disk.cut_power(&mut self.random);
        self.model.cut_power();
    }

    /// An operator may remove index files from a stopped broker, since the log can replace them.
    fn remove_index(&mut self) -> Verdict {
        let Some(topic) = self.random.choice(self.disk.list(INDEX)?) else { return Ok(()) };
        self.disk.note("the operator removes an index");
        self.index_removed = true;
        self.disk.remove(&format!("{INDEX}/{topic}"))?;
        Ok(self.disk.sync_dir(INDEX)?)
    }

    /// The older one must do, with the log and the files of deferred messages that it needs.
    fn damage_checkpoint(&mut self) -> Verdict {
        let [.., _, newest] = self.numbered("checkpoint")?[..] else { return Ok(()) };
        self.disk.note("the newest checkpoint rots");
        (self.index_removed, self.rotten_checkpoint) = (true, Some(newest));
        self.disk.sync_dir("checkpoint")?;
        let file = self.disk.open(&format!("checkpoint/{newest:020}"), Access::Write)?;
        file.write_at(b"rot", 0)?;
        Ok(file.sync()?)
    }

    fn start(&mut self, config: Config) -> Verdict<Opened> {
        self.disk.note(format_args!("start with {config:?}"));
        let checkpoint = self.numbered("checkpoint")?.pop();
        let (disk, is_refused) = (Arc::new(self.disk.clone()), self.has_version_2()?);
        let opened = store::open(disk, config, &mut || self.random.u64(..))
            .inspect_err(|_| self.disk.note("recovery is cut short"))?;
        self.disk.note(format_args!("recovered up to {}", opened.reader.indexed()));
        self.check_syncs()?;
        self.policy.cut_at(opened.reader.indexed());

        // Only a rebuild makes recovery write a checkpoint, and it would hide a lost index file.
        let is_unsaved = self.disk.list("")?.iter().any(|name| name == REBUILD_MARKER);
        let rebuilt = is_unsaved || self.numbered("checkpoint")?.pop() != checkpoint;
        let had_cause = std::mem::replace(&mut self.index_removed, is_unsaved)
            || (checkpoint.is_some() && checkpoint == self.rotten_checkpoint);
        ensure!(had_cause || !rebuilt, "a crash alone made recovery rebuild the index");

        let found = Summary::of(&opened)?;
        self.model.recover(&found)?;
        match (found.is_format_2, is_refused) {
            (true, true) => self.disk.note("a start in format 2"),
            (true, false) => return Err("the first release would not refuse format 2".into()),
            (false, true) if self.workload.uses_format_2 => {
                self.disk.note("the switch is cut short")
            }
            (false, true) => return Err("a file has version 2 without cause".into()),
            (false, false) => {}
        }
        check_all(&opened.reader, &self.model.latest, &self.policy)?;
        for topic in self.disk.list(INDEX)? {
            ensure!(opened.catalog.topic(&topic).is_some(), "the index of {topic} outlives it");
        }
        Ok(opened)
    }

    /// Whether the first release would meet a version that it refuses, before it replays anything:
    /// in any segment, or in the newest checkpoint that has not rotted.
    fn has_version_2(&self) -> Verdict<bool> {
        let mut checkpoints = self.numbered("checkpoint")?.into_iter();
        let newest = checkpoints.rfind(|&number| Some(number) != self.rotten_checkpoint);
        let segments = self.numbered("commitlog")?.into_iter().map(|it| ("commitlog", it));
        for (folder, number) in segments.chain(newest.map(|it| ("checkpoint", it))) {
            let mut version = [0; 4];
            self.disk
                .open(&format!("{folder}/{number:020}"), Access::Read)?
                .read_at(&mut version, 8)?;
            if u32::from_be_bytes(version) == 2 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn numbered(&self, directory: &str) -> Verdict<Vec<u64>> {
        Ok(self.disk.list(directory)?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}
