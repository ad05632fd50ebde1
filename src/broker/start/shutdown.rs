//! The steps of a clean stop.

use std::rc::Rc;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::broker::inboxes::{
    ControlInbox, LogEvent, LogInbox, SchedulerEvent, SchedulerInbox, ShardEvent, Shards,
};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::registration::Registrar;
use crate::broker::services::replication::ReplicationService;
use crate::broker::threads::store::{Closing, StoreThreads};

pub struct Shutdown {
    pub(super) acceptors: Vec<JoinHandle<()>>,
    pub(super) registrar: Rc<Registrar>,
    pub(super) replication: Rc<ReplicationService>,
    pub(super) catalog: Rc<CatalogService>,
    pub(super) shards: Shards,
    pub(super) control: ControlInbox,
    pub(super) scheduler: SchedulerInbox,
    pub(super) log: LogInbox,
    pub(super) store_threads: StoreThreads,
}

impl Shutdown {
    /// It ends when the broker has a new role, or a log to cut or to replace. The store is then
    /// left as by a kill, since a last checkpoint could lie in what is to be cut.
    pub async fn needs_restart(&self) {
        self.replication.restart_is_due().await;
    }

    /// Finishes what is in flight, and leaves a store that needs no replay.
    pub async fn run(self) {
        self.acceptors.iter().for_each(JoinHandle::abort);
        self.registrar.unregister().await;
        self.replication.let_slaves_catch_up().await;
        // Shards stop in two steps, because an offset that one has read is logged by another.
        self.shards.ask(ShardEvent::StopReading).await;
        // The requests that they have read get their commands to the scheduler first.
        self.control.flush().await;
        self.scheduler.ask(SchedulerEvent::Stop).await;
        self.catalog.close().await;
        self.shards.ask(ShardEvent::Finish).await;
        self.replication.save_slave_offsets().await;
        self.log.post(LogEvent::Close);
        self.store_threads.close(Closing::WithCheckpoint).await;
    }
}
