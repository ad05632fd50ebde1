//! A running broker's life until its end: reopenings of its store, and the steps of a clean stop.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::storage::Storage;
use crate::broker::features::replication::Role;
use crate::broker::inboxes::{
    ControlInbox, GrpcEvent, GrpcThreads, LogEvent, Responder, SchedulerEvent, ShardEvent,
};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::controllers::Controllers;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::registration::Registrar;
use crate::broker::services::replication::ReplicationService;
use crate::broker::threads::store::Closing;
use crate::net::listener::ConnectionLimit;
use crate::runtime::notify;
use crate::store::replica::ReplicaState;

/// Clients read their routes every 30 s.
const ROUTES_EXPIRE: Duration = Duration::from_secs(35);
const LOOK_EVERY: Duration = Duration::from_millis(50);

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
    pub(super) controllers: Rc<Controllers>,
    pub(super) connections: ConnectionLimit,
}

impl Running {
    /// `waiting` is empty, unless it says why the store is closed. A stop that meets a reopening,
    /// whichever began first, leaves the directory as a kill would. The next start goes on from there.
    /// After `stop`, `hurry` ends the wait for clients to move to another master.
    pub async fn until(
        mut self,
        stop: impl Future,
        hurry: impl Future,
        waiting: &RefCell<String>,
    ) -> io::Result<()> {
        let (replication, registrar) = (self.replication.clone(), self.registrar.clone());
        let connections = self.connections.clone();
        let mut stop = pin!(async {
            let mut role = replication.role.0.clone();
            let mut led_at = None;
            let note_leading = async {
                while role.wait_for(|it| it.role != Role::Slave).await.is_ok() {
                    _ = role.wait_for(|it| it.role == Role::Slave).await;
                    led_at = Some(Instant::now());
                }
            };
            tokio::select! {
                _ = stop => {}
                () = note_leading => return,
            }
            tokio::select! {
                _ = hurry => {}
                () = depart(&replication, &registrar, &connections, led_at) => {}
            }
        });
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
                reopened = self.storage.reopen(&self.catalog, &self.lookups, &self.controllers, waiting) => reopened?,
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

/// Under controllers, a master hands over, and then goes on forwarding until its clients have read
/// their routes again. `led_at` is when the node last ceased to be the master.
async fn depart(
    replication: &ReplicationService,
    registrar: &Registrar,
    connections: &ConnectionLimit,
    mut led_at: Option<Instant>,
) {
    if !replication.role.get().is_controlled {
        return;
    }
    let was_master = !replication.role.is_slave();
    replication.hand_over().await;
    if was_master {
        led_at = replication.role.is_slave().then(Instant::now);
    }
    let Some(until) = led_at.map(|at| at + ROUTES_EXPIRE) else { return };
    registrar.unregister().await;
    let (mut has_said, mut is_awaited) = (false, true);
    while is_awaited {
        sleep(LOOK_EVERY).await;
        is_awaited = connections.taken() > 0 && Instant::now() < until;
        if is_awaited && !std::mem::replace(&mut has_said, true) {
            let seconds = (until - Instant::now()).as_secs();
            tracing::info!(
                "forwarding for up to {seconds} s more, until clients have found the new master; \
                 a second signal ends that"
            );
        }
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
