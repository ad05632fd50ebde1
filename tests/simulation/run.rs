//! One seed: a store is started, used and crashed several times, and checked at each start.

use std::sync::Arc;

use fastrand::Rng;
use ringmq::message::LogOffset;
use ringmq::store::commit_log::max_append_bytes;
use ringmq::store::disk::Disk;
use ringmq::store::{self, Config, FlushMode, Opened};

use crate::audit::check_all;
use crate::disk::SimulatedDisk;
use crate::ledger::Summary;
use crate::model::Model;
use crate::process::Process;
use crate::verdict::{Failure, Verdict, ensure};
use crate::workload::Workload;

const INDEX: &str = "consumequeue";

/// All that outlives a process.
pub struct World {
    pub random: Rng,
    pub disk: SimulatedDisk,
    pub model: Model,
    pub workload: Workload,
    /// The furthest segment that was ever asked for. Retention is measured back from there.
    pub log_reach: LogOffset,
    /// Each start picks one, as an operator may change the size. They are in order.
    segment_sizes: [u64; 2],
    retention_bytes: Option<u64>,
    index_removed: bool,
}

pub fn run(seed: u64, disk: SimulatedDisk) -> Verdict {
    let mut world = World::new(Rng::with_seed(seed), disk);
    // In a storm each life ends at about its first write, so torn writes pile up in one place.
    let storm = world.random.u8(..8) == 0;
    if storm {
        world.workload.repeat_one_body();
    }
    for _ in 0..if storm { 60 } else { world.random.u8(4..12) } {
        let most_turns = if storm { 8 } else { 1 << world.random.u32(2..10) };
        world.live_and_crash(most_turns)?;
    }
    // Whatever came before, the store takes new messages, and keeps them.
    let config = world.config();
    let opened = world.start(config)?;
    let mut process = Process::new(&mut world, config.flush, opened);
    process.serve(30)?;
    process.settle()?;
    process.shut_down()?;
    world.cut_power();
    world.start(config).map(drop)
}

impl World {
    fn new(mut random: Rng, disk: SimulatedDisk) -> Self {
        let smallest = [64 << 10, 64 << 10, 100 << 10, 256 << 10][random.usize(..4)];
        let largest = if random.u8(..4) == 0 { smallest + (32 << 10) } else { smallest };
        Self {
            disk,
            model: Model::default(),
            workload: Workload::new(random.fork(), max_append_bytes(smallest)),
            log_reach: LogOffset(0),
            segment_sizes: [smallest, largest],
            retention_bytes: random.bool().then(|| random.u64(..4 * smallest)),
            index_removed: false,
            random,
        }
    }

    fn config(&mut self) -> Config {
        let random = &mut self.random;
        Config {
            flush: if random.bool() { FlushMode::Sync } else { FlushMode::Async },
            segment_bytes: self.segment_sizes[random.usize(..2)],
            retention_bytes: self.retention_bytes,
            checkpoint_bytes: 1 << random.u32(11..20),
            riding_entries: [0, 2, 8, 256][random.usize(..4)],
        }
    }

    fn live_and_crash(&mut self, most_turns: u32) -> Verdict {
        // Small counts are as likely as large ones, so that many crashes strike recovery.
        let scale = 1 << self.random.u32(3..10);
        let operations = (self.random.u8(..4) != 0).then(|| self.random.u32(..scale));
        self.disk.stop_after(operations);
        match self.live(most_turns) {
            Err(Failure::Store(_)) if self.disk.has_stopped() => self.disk.note("stopped"),
            result => result?,
        }
        self.disk.end_process(&mut self.random);
        if self.random.u8(..3) != 0 {
            self.cut_power();
        }
        if self.random.u8(..16) == 0 {
            self.remove_index()?;
        }
        Ok(())
    }

    fn live(&mut self, most_turns: u32) -> Verdict {
        let config = self.config();
        let opened = self.start(config)?;
        let (turns, ending) = (self.random.u32(..most_turns), self.random.u8(..8));
        let mut process = Process::new(self, config.flush, opened);
        process.serve(turns)?;
        match ending {
            0 => process.settle(),
            1 => process.shut_down(),
            _ => Ok(()),
        }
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

    fn start(&mut self, config: Config) -> Verdict<Opened> {
        self.disk.note(format_args!("start with {config:?}"));
        let checkpoint = self.numbered("checkpoint")?.pop();
        let disk = Arc::new(self.disk.clone());
        let opened = store::open(disk, config, &mut || self.random.u64(..))
            .inspect_err(|_| self.disk.note("recovery is cut short"))?;
        self.disk.note(format_args!("recovered up to {}", opened.reader.indexed()));

        // Only a rebuild makes recovery write a checkpoint, and it would hide a lost index file.
        let rebuilt = self.numbered("checkpoint")?.pop() != checkpoint;
        let had_cause = std::mem::take(&mut self.index_removed);
        ensure!(had_cause || !rebuilt, "a crash alone made recovery rebuild the index");

        self.model.recover(&Summary::of(&opened))?;
        check_all(&opened.reader, &self.model.latest, self.check_log_start()?)?;
        for topic in self.disk.list(INDEX)? {
            ensure!(opened.catalog.topic(&topic).is_some(), "the index of {topic} outlives it");
        }
        Ok(opened)
    }

    /// The start of the log, which has lost no segment that retention had room for.
    fn check_log_start(&self) -> Verdict<LogOffset> {
        let start = LogOffset(self.numbered("commitlog")?[0]);
        let [smallest, largest] = self.segment_sizes;
        let held = self.log_reach - start + (largest - smallest);
        ensure!(
            start.0 == 0 || self.retention_bytes.is_some_and(|limit| held > limit),
            "the log before {start} expired too soon"
        );
        Ok(start)
    }

    fn numbered(&self, directory: &str) -> Verdict<Vec<u64>> {
        Ok(self.disk.list(directory)?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}
