//! Starts the threads of the hot path and of the store, and connects them.

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use arc_swap::ArcSwap;
use crossbeam::channel;
use crossbeam::queue::SegQueue;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;

use super::storage::{Parts, Storage};
use crate::broker::Config;
use crate::broker::features::deferred::TimerStats;
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::replication::Progress;
use crate::broker::inboxes::{
    CommitPosition, ControlEvent, ControlInbox, Lane, LogInbox, Published, RoleWatch,
    SchedulerInbox, Shards,
};
use crate::broker::services::membership::SharedProducers;
use crate::broker::threads::log::{self, Log};
use crate::broker::threads::scheduler;
use crate::broker::threads::shard::{self, Shard};
use crate::broker::threads::store::{self, spawn};
use crate::runtime::cpus;
use crate::runtime::driver::Driver;
use crate::runtime::inbox::{Doorbell, Inbox};
use crate::store::catalog::{Catalog, GroupOffset};
use crate::store::commit_log::Batch;
use crate::store::disk::Disk;
use crate::store::{Pace, Reader};

/// Batches that a shard may have waiting for the log. While its lane is full, the shard's next
/// batch just grows.
const LANE_BATCHES: usize = 64;

/// The control thread's ends of what connects it with the other threads.
pub struct Connections {
    pub events: UnboundedReceiver<ControlEvent>,
    pub control: ControlInbox,
    pub shards: Shards,
    pub log: LogInbox,
    pub scheduler: SchedulerInbox,
    pub lane: (Lane, UnboundedReceiver<Batch>),
    pub reader: Arc<Reader>,
    pub committed: CommitPosition,
    pub progress: watch::Receiver<Progress>,
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub subscriptions: Arc<ArcSwap<Subscriptions>>,
    pub producers: SharedProducers,
    pub timer_stats: Arc<Mutex<TimerStats>>,
    pub slave_offsets: Arc<SegQueue<GroupOffset>>,
    pub store_progress: watch::Receiver<()>,
}

pub fn start(
    config: &Arc<Config>,
    parts: Parts,
    (disk, pace): (Arc<dyn Disk>, Arc<Pace>),
    role: &RoleWatch,
) -> io::Result<(Connections, Storage)> {
    let placement = &config.placement;
    let bells = placement.shards.iter().map(|_| Doorbell::new()).collect::<io::Result<Vec<_>>>()?;
    let log_bell = if placement.log.is_some() { Doorbell::new()? } else { bells[0].clone() };
    let shards = Shards(bells.into_iter().map(Inbox::new).collect());
    let log_inbox = LogInbox(Inbox::new(log_bell).into());
    let ((control, events), (catalog_batches, returns)) =
        (unbounded_channel(), unbounded_channel());
    let ((to_readers, jobs), (to_scheduler, for_scheduler)) =
        (channel::unbounded(), channel::unbounded());
    let ((progress, progress_watch), (indexed, store_progress)) =
        (watch::channel(Progress::default()), watch::channel(()));
    let mut log_ends = Vec::new();
    let mut lane = |batches| {
        let (ring, log_end) = rtrb::RingBuffer::new(batches);
        log_ends.push(log_end);
        Lane { ring, log: log_inbox.clone() }
    };
    let lanes = Vec::from_iter(shards.iter().map(|_| lane(LANE_BATCHES)));
    let (control_lane, scheduler_lane) = (lane(1), lane(1));
    let (committed, subscriptions, producers, timer_stats, slave_offsets) = Default::default();
    let ends = Connections {
        events,
        control: ControlInbox(control),
        shards: shards.clone(),
        log: log_inbox.clone(),
        scheduler: SchedulerInbox(to_scheduler),
        lane: (control_lane, returns),
        reader: parts.store.2.clone(),
        committed,
        progress: progress_watch,
        catalog: ArcSwap::from_pointee(parts.control).into(),
        subscriptions,
        producers,
        timer_stats,
        slave_offsets,
        store_progress,
    };

    let (to_store, channels) = store::channels(&config.budget.unapplied, pace);
    let handles = log::Handles {
        inbox: log_inbox.clone(),
        shards: shards.clone(),
        control: ends.control.clone(),
        catalog: catalog_batches,
        scheduler: ends.scheduler.clone(),
        committed: ends.committed.clone(),
        progress,
    };
    let mut log = Some(Log::new(parts.log, log_ends, handles, to_store, config));
    if let Some(cpu) = placement.log
        && let Some(log) = log.take()
    {
        spawn_pinned("log".into(), cpu, log_inbox.0.bell(), config.busy_poll, |driver| {
            log.run(driver)
        })?;
    }

    let handles = shard::Handles {
        shards: shards.clone(),
        control: ends.control.clone(),
        readers: to_readers,
        reader: Some(ends.reader.clone()),
        catalog: Published::of(&ends.catalog),
        subscriptions: Published::of(&ends.subscriptions),
        role: role.clone(),
        slave_offsets: ends.slave_offsets.clone(),
    };
    for (index, (lane, queues)) in lanes.into_iter().zip(parts.shards).enumerate() {
        let own = (lane, queues, log.take());
        let (cpu, bell, handles, config) =
            (placement.shards[index], shards[index].bell(), handles.clone(), config.clone());
        spawn_pinned(format!("shard-{index}"), cpu, bell, config.busy_poll, move |driver| {
            Shard::new(index, own, driver, handles, &config).run();
        })?;
    }

    // The threads from here on are not pinned, and inherit this.
    placement.others.iter().try_for_each(cpus::confine)?;
    let handles =
        store::Handles { log: log_inbox, shards: shards.clone(), jobs, progress: indexed };
    let threads = store::start(parts.store, channels.clone(), handles.clone())?;
    let storage = Storage {
        config: config.clone(),
        disk,
        threads,
        channels,
        handles,
        scheduler: ends.scheduler.clone(),
    };

    let handles = scheduler::Handles {
        shards,
        catalog: Published::of(&ends.catalog),
        producers: ends.producers.clone(),
        timer_stats: ends.timer_stats.clone(),
        role: role.clone(),
        config: config.clone(),
    };
    spawn("scheduler".into(), move || {
        scheduler::run(parts.scheduler, &for_scheduler, scheduler_lane, &handles)
    })?;
    Ok((ends, storage))
}

/// Starts a pinned thread with a ring of its own, and waits to hear that it has both.
fn spawn_pinned<T>(
    name: String,
    cpu: usize,
    bell: &Arc<Doorbell>,
    busy_poll: Duration,
    work: impl FnOnce(Driver<T>) + Send + 'static,
) -> io::Result<()> {
    let (bell, (report, outcome)) = (bell.clone(), mpsc::channel());
    let set_up = move || {
        cpus::pin(cpu)?;
        let mut driver = Driver::new(bell)?;
        driver.pin_workers(cpu)?;
        driver.set_busy_poll(busy_poll);
        Ok(driver)
    };
    spawn(name, move || match set_up() {
        Ok(driver) => {
            drop(report);
            work(driver);
        }
        Err(error) => drop(report.send(error)),
    })?;
    outcome.recv().map_or(Ok(()), Err)
}
