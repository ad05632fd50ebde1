//! Everything that connects the broker's threads. Only a start has it all, and gives each part its own.

use std::io;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use crossbeam::queue::SegQueue;
use tokio::sync::{Notify, watch};

use crate::broker::Config;
use crate::broker::features::deferred::TimerStats;
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::replication::Progress;
use crate::broker::inboxes::{
    ArchiveState, CommitPosition, ControlInbox, GrpcThreads, Lane, LogInbox, RoleWatch,
    SchedulerInbox, Shards,
};
use crate::broker::services::membership::SharedProducers;
use crate::bucket::Bucket;
use crate::runtime::inbox::{Doorbell, Inbox};
use crate::store::catalog::{Catalog, GroupOffset};
use crate::store::commit_log::Batch;

pub struct Wiring {
    pub config: Arc<Config>,
    pub role: RoleWatch,
    pub shards: Shards,
    pub log: LogInbox,
    pub control: ControlInbox,
    pub scheduler: SchedulerInbox,
    pub grpc: GrpcThreads,
    pub archive: Option<Arc<ArchiveState>>,
    pub shared: Shared,
}

#[derive(Default)]
pub struct Shared {
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub subscriptions: Arc<ArcSwap<Subscriptions>>,
    pub producers: SharedProducers,
    pub timer_stats: Arc<Mutex<TimerStats>>,
    pub slave_offsets: Arc<SegQueue<GroupOffset>>,
    pub committed: CommitPosition,
    pub log_progress: watch::Sender<Progress>,
    pub log_news: Arc<Notify>,
    pub store_progress: watch::Sender<()>,
}

impl Wiring {
    pub fn new(
        config: Arc<Config>,
        role: RoleWatch,
        control: ControlInbox,
        scheduler: SchedulerInbox,
        grpc: GrpcThreads,
        bucket: Option<Arc<Bucket>>,
    ) -> io::Result<Self> {
        let placement = &config.placement;
        let bells =
            placement.shards.iter().map(|_| Doorbell::new()).collect::<io::Result<Vec<_>>>()?;
        let log_bell = if placement.log.is_some() { Doorbell::new()? } else { bells[0].clone() };
        let shards = Shards(bells.into_iter().map(Inbox::new).collect());
        let log = LogInbox(Inbox::new(log_bell).into());
        let (done_until, failure) = Default::default();
        let archive = bucket.map(|bucket| ArchiveState { bucket, done_until, failure }.into());
        Ok(Self {
            config,
            role,
            shards,
            log,
            control,
            scheduler,
            grpc,
            archive,
            shared: Shared::default(),
        })
    }

    /// A lane for so many batches. The log's end of it joins `log_ends`.
    pub fn lane(&self, batches: usize, log_ends: &mut Vec<rtrb::Consumer<Batch>>) -> Lane {
        let (ring, log_end) = rtrb::RingBuffer::new(batches);
        log_ends.push(log_end);
        Lane { ring, log: self.log.clone() }
    }
}
