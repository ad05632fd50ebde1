//! Deals the parts of an opened store to the threads, and does so again when a slave has cut or
//! replaced its log.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::broker::api::{Caller, Error};
use crate::broker::features::owners::Owners;
use crate::broker::features::queues::{Queues, Update};
use crate::broker::features::replication::{Replicator, Role, Settings};
use crate::broker::inboxes::{
    ArchiveState, LogEvent, OffsetsResponder, SchedulerEvent, SchedulerInbox, ShardEvent,
};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::controllers::Controllers;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::replication::open_store;
use crate::broker::threads::store::{self, Channels, Closing, StoreThreads};
use crate::broker::{Config, Now};
use crate::message::LogOffset;
use crate::store::catalog::Catalog;
use crate::store::commit_log::Writer;
use crate::store::deferred::DeferredStore;
use crate::store::disk::Disk;
use crate::store::replica::ReplicaState;
use crate::store::{Indexer, Maintenance, Opened, Reader};

/// An opened store, by the thread that takes each part.
pub struct Parts {
    pub log: (Writer, Replicator<Caller>),
    pub shards: Vec<Queues<OffsetsResponder>>,
    pub scheduler: Arc<DeferredStore>,
    pub control: Catalog,
    pub store: (Indexer, Maintenance, Arc<Reader>),
}

impl Parts {
    pub fn of(
        mut store: Opened,
        state: ReplicaState,
        config: &Config,
        archive: Option<&ArchiveState>,
    ) -> io::Result<Self> {
        let (budget, owners) =
            (config.budget, Owners { shards: config.placement.shards.len() as u32 });
        let (mode, flush, memory_bytes) =
            (config.replication, config.store.flush, budget.uncommitted_bytes());
        let pops = (Role::of(&state) == Role::Master).then(|| store.reader.pops());
        let replicator = Replicator::new(
            &mut store,
            state,
            Settings { mode, flush, memory_bytes, failover_after: config.failover_after() },
            Instant::now(),
        )?;
        let now = Now::read();
        let minimums = FxHashMap::from_iter(store.maintenance.minimums(now.instant, now.wall));
        for (key, bounds) in &mut store.queues {
            bounds.start = minimums.get(key).map_or(bounds.start, |it| bounds.end.min(*it));
        }
        let queues = Queues::for_shards(
            owners,
            store.queues,
            store.offsets,
            (budget.max_offsets(), &budget.in_flight),
            replicator.may_be_behind(),
        );
        let mut shards = Vec::from_iter(queues);
        let lots = pops.into_iter().flat_map(|all| owners.deal(all.into_iter(), |it| it.queue));
        for (queues, lot) in shards.iter_mut().zip(lots) {
            queues.apply(&Update::Lead(lot), LogOffset(0), now);
        }
        Ok(Self {
            shards,
            log: (store.writer, replicator),
            scheduler: store.deferred,
            control: store.catalog,
            store: (
                store.indexer,
                store.maintenance,
                store.reader.with_archive(archive.map(|it| it.bucket.clone())).into(),
            ),
        })
    }
}

/// Owns the store's threads.
pub struct Storage {
    pub config: Arc<Config>,
    pub disk: Arc<dyn Disk>,
    pub threads: StoreThreads,
    pub channels: Channels,
    pub handles: store::Handles,
    pub scheduler: SchedulerInbox,
}

impl Storage {
    /// Leaves the store as a kill would, since a last checkpoint could lie in what is to be cut, and
    /// opens it again. Meanwhile `waiting` says what for, and whatever needs the store is refused.
    pub async fn reopen(
        mut self,
        catalog: &CatalogService,
        lookups: &LookupService,
        controllers: &Controllers,
        waiting: &RefCell<String>,
    ) -> io::Result<(Self, ReplicaState)> {
        let (config, store::Handles { shards, log, jobs, .. }) = (&self.config, &self.handles);
        tracing::info!("closing the store, to open it again");
        waiting.replace("starting: it is closing its store, to open it again".into());
        shards.ask(ShardEvent::CloseQueues).await;
        lookups.close().await;
        let left = self.threads.close(Closing::AsKilled).await;
        // Not earlier, or a segment that was being prepared would reach the writer and stay locked.
        log.ask(LogEvent::Detach).await;
        self.channels.clear();
        jobs.try_iter()
            .chain(left.try_iter())
            .for_each(|job| shards.conclude(job, Error::store_is_closed().into()));

        let (opened, state) = open_store(&self.disk, config, controllers, waiting).await?;
        let parts = Parts::of(
            opened,
            state.clone(),
            config,
            self.handles.archiver.as_ref().map(|it| &*it.archive),
        )?;
        // Each thread has its part before another can send it anything of the new log.
        catalog.replace(parts.control);
        lookups.open(parts.store.2.clone());
        self.scheduler.post(SchedulerEvent::Reopened(parts.scheduler));
        shards
            .post_each(parts.shards, |it| ShardEvent::OpenQueues(it.into(), parts.store.2.clone()));
        log.post(LogEvent::Attach(parts.log.into()));
        self.threads = store::start(parts.store, self.channels.clone(), self.handles.clone())?;
        log.ask(LogEvent::Status).await;
        Ok((self, state))
    }
}
