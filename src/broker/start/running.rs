//! A running broker's life until its end: reopenings of its store, and the steps of a clean stop.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;

use super::storage::Storage;
use crate::broker::inboxes::{
    ControlInbox, GrpcEvent, GrpcThreads, LogEvent, Responder, SchedulerEvent, ShardEvent,
};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::registration::Registrar;
use crate::broker::services::replication::ReplicationService;
use crate::broker::threads::store::Closing;
use crate::runtime::notify;
use crate::store::replica::ReplicaState;

pub struct Running {
    pub(super) acceptors: Vec<JoinHandle<()>>,
    pub(super) registrar: Rc<Registrar>,
    pub(super) replication: Rc<ReplicationService>,
    pub(super) catalog: Rc<CatalogService>,
    pub(super) lookups: Rc<LookupService>,
    pub(super) control: ControlInbox,
    pub(super) grpc: GrpcThreads,
    pub(super) reopenings: UnboundedReceiver<Responder<ReplicaState>>,
    pub(super) storage: Storage,
}

impl Running {
    /// `waiting` is empty, unless it says why the store is closed. A stop that meets a reopening,
    /// whichever began first, leaves the directory as a kill would. The next start goes on from there.
    pub async fn until(mut self, stop: impl Future, waiting: &RefCell<String>) -> io::Result<()> {
        let mut stop = pin!(stop);
        loop {
            waiting.take();
            notify::ready();
            let responder = tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(responder) = self.reopenings.recv() => responder,
            };
            let state;
            (self.storage, state) = tokio::select! {
                _ = &mut stop => return Ok(()),
                reopened = self.storage.reopen(&self.catalog, &self.lookups, waiting) => reopened?,
            };
            _ = responder.send(state);
        }
        let Self { acceptors, registrar, replication, catalog, control, grpc, storage, .. } = self;
        acceptors.iter().for_each(JoinHandle::abort);
        tokio::select! {
            biased;
            Some(_) = self.reopenings.recv() => {}
            () = shut_down(storage, &registrar, &replication, &catalog, &control, &grpc) => {}
        }
        Ok(())
    }
}

/// Finishes what is in flight, and leaves a store that needs no replay.
async fn shut_down(
    Storage { threads, handles, scheduler, .. }: Storage,
    registrar: &Registrar,
    replication: &ReplicationService,
    catalog: &CatalogService,
    control: &ControlInbox,
    grpc: &GrpcThreads,
) {
    registrar.unregister().await;
    replication.let_slaves_catch_up().await;
    // Shards stop in two steps, because an offset that one has read is logged by another.
    handles.shards.ask(ShardEvent::StopReading).await;
    // The requests that they have read get their commands to the scheduler first.
    control.flush().await;
    scheduler.ask(SchedulerEvent::Stop).await;
    catalog.close().await;
    handles.shards.ask(ShardEvent::Finish).await;
    grpc.ask(GrpcEvent::Finish).await;
    replication.offsets.save().await;
    handles.log.post(LogEvent::Close);
    threads.close(Closing::WithCheckpoint).await;
}
