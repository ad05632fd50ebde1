//! The control thread's part in replication: the node's standing, and what changes it.

mod calls;
pub mod discovery;
mod follower;
mod master;
mod slave_offsets;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;
use tokio::sync::{Mutex, Notify, watch};

use self::discovery::Discovery;
use self::slave_offsets::Loans;
use super::catalog::CatalogService;
use super::lookups::LookupService;
use super::registration::Registrar;
use super::role::RoleService;
use crate::broker::Config;
use crate::broker::api::{Error, PeerId};
use crate::broker::features::replication::{Progress, Report, Role, Upstream, promotion};
use crate::broker::inboxes::{Identity, LogEvent, LogInbox, LogStatus, RoleWatch, Shards};
use crate::store::catalog::GroupOffset;
use crate::store::disk::Disk;
use crate::store::replica::{Outline, ReplicaState, Snapshot};

/// Nothing announces that slaves have reported, or that the index has caught up.
const LOOK_EVERY: Duration = Duration::from_millis(2);

/// What the replication service may use of the rest of the broker.
pub struct Handles {
    pub config: Arc<Config>,
    pub catalog: Rc<CatalogService>,
    pub lookups: Rc<LookupService>,
    pub registrar: Rc<Registrar>,
    pub shards: Shards,
    pub log: LogInbox,
    pub progress: watch::Receiver<Progress>,
    pub slave_offsets: Arc<SegQueue<GroupOffset>>,
}

pub struct ReplicationService {
    config: Arc<Config>,
    catalog: Rc<CatalogService>,
    lookups: Rc<LookupService>,
    registrar: Rc<Registrar>,
    shards: Shards,
    log: LogInbox,
    progress: watch::Receiver<Progress>,
    slave_offsets: Arc<SegQueue<GroupOffset>>,
    disk: Arc<dyn Disk>,
    discovery: Discovery,
    /// As it is on the disk.
    state: RefCell<ReplicaState>,
    roles: RoleService,
    /// The saved state has another role or id than the node.
    role_is_due: Notify,
    role: RoleWatch,
    amending: Mutex<()>,

    /// Held while a slave is admitted or retired, so that every slave that follows is on the roster.
    enrolling: Mutex<()>,
    /// On a master: the connections of slaves, with their ids, and the seeds being fetched.
    links: RefCell<BTreeMap<PeerId, u32>>,
    snapshots: RefCell<BTreeMap<u32, (PeerId, Arc<Snapshot>)>>,
    /// The slaves that have handed over their offsets since the start.
    reported: RefCell<BTreeSet<u32>>,
    refused_at: Cell<Option<Instant>>,

    upstream: watch::Sender<Upstream>,
    /// On a slave: the address of another that was last seen to follow under this one's id.
    holder: RefCell<Option<String>>,
    loans: Loans,
}

impl ReplicationService {
    pub fn new(
        (disk, state, discovery): (Arc<dyn Disk>, ReplicaState, Discovery),
        roles: RoleService,
        handles: Handles,
    ) -> Rc<Self> {
        let Handles { config, catalog, lookups, registrar, shards, log, progress, slave_offsets } =
            handles;
        let (amending, links, snapshots, reported, refused_at, upstream) = Default::default();
        let (state, loans) = (RefCell::new(state), Loans::load(&*disk));
        let (role, enrolling, holder) = (roles.watch(), Mutex::default(), RefCell::default());
        Rc::new(Self {
            config,
            catalog,
            lookups,
            registrar,
            shards,
            log,
            progress,
            slave_offsets,
            disk,
            discovery,
            state,
            roles,
            role_is_due: Notify::new(),
            role,
            amending,
            enrolling,
            holder,
            links,
            snapshots,
            reported,
            refused_at,
            upstream,
            loans,
        })
    }

    pub fn upstream(&self) -> watch::Receiver<Upstream> {
        self.upstream.subscribe()
    }

    /// A node that is about to change its role does not have that role yet.
    pub fn state(&self) -> ReplicaState {
        let Identity { id, led, .. } = self.role.get();
        ReplicaState { id, led, ..self.state.borrow().clone() }
    }

    pub fn role(&self) -> Role {
        self.role.get().role
    }

    /// Changes the standing durably. It returns the new one.
    async fn amend(
        &self,
        change: impl FnOnce(&mut ReplicaState) -> Result<(), String>,
    ) -> io::Result<ReplicaState> {
        let _turn = self.amending.lock().await;
        let mut state = self.state.borrow().clone();
        change(&mut state).map_err(io::Error::other)?;
        if state != *self.state.borrow() {
            let saved = state.clone();
            self.on_disk(move |disk| saved.save(disk)).await?;
            self.state.replace(state.clone());
            if state.is_fenced() {
                self.roles.fence();
            }
            let old = self.role.get();
            if (state.id, state.led) != (old.id, old.led) {
                self.role_is_due.notify_one();
            }
        }
        Ok(state)
    }

    async fn on_disk(
        &self,
        work: impl FnOnce(&dyn Disk) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let disk = self.disk.clone();
        tokio::task::spawn_blocking(move || work(&*disk)).await?
    }

    /// Call this once the broker accepts connections, and before it registers.
    pub async fn join_replicas(self: &Rc<Self>) {
        self.recall_loans().await;
        if self.role.is_slave() {
            // This keeps a slave whose id is in use from registering. Following reports a failure.
            let _ = self.find_master(&self.report().await).await;
        }
        tokio_uring::spawn(self.clone().run());
        if !self.role.is_slave() {
            self.await_slaves().await;
        }
    }

    async fn run(self: Rc<Self>) {
        loop {
            let is_slave = self.role.is_slave();
            tokio::select! {
                biased;
                () = self.role_is_due.notified() => self.change_role().await,
                () = self.clone().watch_forever(), if !is_slave => {}
                () = self.clone().save_slave_offsets_forever(), if is_slave => {}
                () = self.clone().follow_forever(), if is_slave => self.reopen().await,
            }
        }
    }

    async fn reopen(&self) {
        let turn = self.amending.lock().await;
        self.state.replace(self.roles.reopen().await);
        while self.slave_offsets.pop().is_some() {}
        self.loans.reload(&*self.disk);
        drop(turn);
        self.recall_loans().await;
    }

    async fn change_role(&self) {
        let _turn = self.amending.lock().await;
        let state = self.state.borrow().clone();
        self.fence_log(state.term).await;
        self.flush_offsets().await;
        self.save_slave_offsets().await;
        self.roles.change(&state).await;
        drop((self.links.take(), self.snapshots.take(), self.reported.take(), self.holder.take()));
        self.upstream.send_replace(Upstream::default());
        self.registrar.stay_out(false);
        if state.id > 0 {
            return tracing::info!("it is slave {}", state.id);
        }
        tracing::info!("it is the master of term {}", state.led);
        if let Err(error) = self.catalog.create_built_ins().await.and(self.update_roster().await) {
            tracing::warn!("cannot log the built-in topics and the roster: {error}");
        }
        self.recall_loans().await;
    }

    pub async fn fence(&self, term: u32) -> Result<Report, Error> {
        self.amend(|it| promotion::fence(it, term)).await.map_err(Error::failed)?;
        self.flush_offsets().await;
        self.fence_log(term).await;
        Ok(self.report().await)
    }

    pub async fn promote(&self, term: u32) -> Result<(), Error> {
        promotion::promote(&mut self.state(), term).map_err(Error::failed)?;
        self.fence_log(term).await;
        self.amend(|it| promotion::promote(it, term)).await.map_err(Error::failed)?;
        tracing::info!("promoted to be the master of term {term}");
        _ = self.role.0.clone().wait_for(|it| it.led >= term).await;
        Ok(())
    }

    pub async fn report(&self) -> Report {
        let start = self.lookups.positions().start;
        let LogStatus { outline, slaves, .. } = self.log.ask(LogEvent::Status).await;
        Report {
            name: self.config.name.clone(),
            address: self.config.route_address(),
            aliases: Vec::new(),
            state: self.state(),
            outline: Outline { start, ..outline },
            roster: self.catalog.current().roster.clone(),
            slaves,
            upstream: self.upstream.borrow().clone(),
        }
    }

    /// Afterwards the log has all that it will ever have of the terms before `term`.
    async fn fence_log(&self, term: u32) {
        self.log.ask(|to| LogEvent::Fence(term, to)).await;
    }
}
