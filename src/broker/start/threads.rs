//! Starts the threads of the hot path and of the store.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crossbeam::channel::{self, Receiver};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::LocalSet;

use super::storage::{Parts, Storage};
use super::wiring::Wiring;
use crate::broker::inboxes::{DestinationWatch, GrpcEvent, Published, SchedulerEvent};
use crate::broker::services::catalog::CatalogLane;
use crate::broker::threads::log::{self, Log};
use crate::broker::threads::shard::{self, Shard};
use crate::broker::threads::store::{self, spawn};
use crate::broker::threads::{archiver, scheduler};
use crate::broker::{Cpu, grpc};
use crate::runtime::cpus;
use crate::runtime::driver::{Driver, Engine};
use crate::runtime::inbox::Doorbell;
use crate::store::disk::Directory;

/// Batches that a shard may have waiting for the log. While its lane is full, the shard's next
/// batch just grows.
const LANE_BATCHES: usize = 64;

pub fn start(
    wiring: &Wiring,
    parts: Parts,
    mut engines: Vec<Engine>,
    directory: Arc<Directory>,
    scheduler_events: Receiver<SchedulerEvent>,
) -> io::Result<(Storage, CatalogLane)> {
    let Wiring { config, shards, shared, .. } = wiring;
    shared.catalog.store(parts.control.into());
    let mut log_ends = Vec::new();
    let lanes = Vec::from_iter(shards.iter().map(|_| wiring.lane(LANE_BATCHES, &mut log_ends)));
    let [catalog_lane, scheduler_lane] = [(); 2].map(|()| wiring.lane(1, &mut log_ends));
    let ((catalog_batches, returns), (readers, jobs)) = (unbounded_channel(), channel::unbounded());
    let (to_store, channels) = store::channels(&config.budget.unapplied, directory.pace.clone());

    let handles = log::Handles {
        inbox: wiring.log.clone(),
        shards: shards.clone(),
        control: wiring.control.clone(),
        catalog: catalog_batches,
        scheduler: wiring.scheduler.clone(),
        committed: shared.committed.clone(),
        progress: shared.log_progress.clone(),
        news: shared.log_news.clone(),
    };
    let mut setup = |cpu, bell: &Arc<Doorbell>, has_log| LoopSetup {
        cpu,
        engine: engines.pop().expect("each loop has an engine"),
        bell: bell.clone(),
        busy_poll: config.busy_poll,
        has_log,
    };
    let mut log = Some(Log::new(parts.log, log_ends, handles, to_store, config));
    if let Some(cpu) = config.placement.log
        && let Some(log) = log.take()
    {
        let setup = setup(cpu, wiring.log.0.bell(), true);
        setup.spawn("log".into(), |driver| log.run(driver))?;
    }

    let handles = shard::Handles {
        shards: shards.clone(),
        control: wiring.control.clone(),
        grpc: wiring.grpc.clone(),
        readers,
        reader: Some(parts.store.2.clone()),
        catalog: Published::of(&shared.catalog),
        subscriptions: Published::of(&shared.subscriptions),
        role: wiring.role.clone(),
        slave_offsets: shared.slave_offsets.clone(),
    };
    for (index, (lane, queues)) in lanes.into_iter().zip(parts.shards).enumerate() {
        let setup = setup(config.placement.shards[index], shards[index].bell(), log.is_some());
        let (own, handles, config) = ((lane, queues, log.take()), handles.clone(), config.clone());
        setup.spawn(format!("shard-{index}"), move |driver| {
            Shard::new(index, own, driver, handles, &config).run();
        })?;
    }

    // The threads from here on are not pinned, and inherit this.
    config.placement.others.iter().try_for_each(cpus::confine)?;
    let handles = scheduler_handles(wiring);
    spawn("scheduler".into(), move || {
        scheduler::run(parts.scheduler, &scheduler_events, scheduler_lane, &handles)
    })?;
    let progress = shared.store_progress.clone();
    let archiver = wiring.archive.clone().map(|archive| archiver::Handles {
        archive,
        control: wiring.control.clone(),
        catalog: Published::of(&shared.catalog),
        role: wiring.role.clone(),
    });
    let handles = store::Handles {
        log: wiring.log.clone(),
        shards: shards.clone(),
        jobs,
        progress,
        archiver,
    };
    let threads = store::start(parts.store, channels.clone(), handles.clone())?;
    let (config, scheduler) = (config.clone(), wiring.scheduler.clone());
    let storage = Storage { config, disk: directory, threads, channels, handles, scheduler };
    Ok((storage, (catalog_lane, returns)))
}

pub fn start_grpc(
    wiring: &Wiring,
    destination: DestinationWatch,
    inboxes: Vec<UnboundedReceiver<GrpcEvent>>,
) -> io::Result<()> {
    let handles = grpc::Handles {
        destination,
        config: wiring.config.clone(),
        shards: wiring.shards.clone(),
        control: wiring.control.clone(),
        scheduler: wiring.scheduler.clone(),
        threads: wiring.grpc.clone(),
        catalog: Published::of(&wiring.shared.catalog),
        role: wiring.role.clone(),
    };
    for (index, events) in inboxes.into_iter().enumerate() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let helper = tokio::runtime::Builder::new_current_thread()
            .thread_name(format!("grpc-{index}-helper"))
            .max_blocking_threads(1)
            .thread_keep_alive(Duration::MAX)
            .build()?;
        // Tokio panics if it cannot start a thread, so the helper starts now, and stays.
        helper.spawn_blocking(|| ());
        let handles = handles.clone();
        spawn(format!("grpc-{index}"), move || {
            LocalSet::new().block_on(&runtime, grpc::run(handles, helper.handle().clone(), events))
        })?;
    }
    Ok(())
}

fn scheduler_handles(Wiring { config, role, shards, shared, .. }: &Wiring) -> scheduler::Handles {
    scheduler::Handles {
        shards: shards.clone(),
        catalog: Published::of(&shared.catalog),
        producers: shared.producers.clone(),
        timer_stats: shared.timer_stats.clone(),
        role: role.clone(),
        config: config.clone(),
    }
}

/// What a thread needs in order to run a completion loop.
struct LoopSetup {
    cpu: Cpu,
    engine: Engine,
    bell: Arc<Doorbell>,
    busy_poll: Duration,
    has_log: bool,
}

impl LoopSetup {
    /// Starts the thread, and waits to hear that it has its CPU and its driver.
    fn spawn<T>(
        self,
        name: String,
        work: impl FnOnce(Driver<T>) + Send + 'static,
    ) -> io::Result<()> {
        let (report, outcome) = mpsc::channel();
        spawn(name, move || match self.into_driver() {
            Ok(driver) => {
                drop(report);
                work(driver);
            }
            Err(error) => drop(report.send(error)),
        })?;
        outcome.recv().map_or(Ok(()), Err)
    }

    fn into_driver<T>(self) -> io::Result<Driver<T>> {
        if let Cpu::Pinned(cpu) = self.cpu {
            cpus::pin(cpu)?;
        }
        let mut driver = Driver::new(self.engine, self.bell)?;
        driver.set_busy_poll(self.busy_poll);
        if self.has_log {
            driver.prepare_for_disk()?;
        }
        Ok(driver)
    }
}
