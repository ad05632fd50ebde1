//! The one owner of the node's role, which changes it in the running broker.
//!
//! Connections, members and parked pulls belong to other services and to the shards, and stay.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use tokio::sync::{mpsc, oneshot, watch};

use super::catalog::CatalogService;
use super::lookups::LookupService;
use super::registration::Registrar;
use crate::broker::features::queues::Update;
use crate::broker::features::replication::Role;
use crate::broker::inboxes::{
    ControlInbox, Identity, LogEvent, LogInbox, Responder, RoleWatch, SchedulerEvent,
    SchedulerInbox, ShardEvent, Shards,
};
use crate::store::replica::ReplicaState;

pub struct RoleService {
    pub identity: watch::Sender<Identity>,
    pub catalog: Rc<CatalogService>,
    pub lookups: Rc<LookupService>,
    pub registrar: Rc<Registrar>,
    pub control: ControlInbox,
    pub shards: Shards,
    pub log: LogInbox,
    pub scheduler: SchedulerInbox,
    /// To whoever owns the store's threads.
    pub reopenings: mpsc::UnboundedSender<Responder<ReplicaState>>,
}

impl From<&ReplicaState> for Identity {
    fn from(state: &ReplicaState) -> Self {
        Self {
            role: Role::of(state),
            id: state.id,
            led: state.led,
            is_controlled: state.control.is_some(),
        }
    }
}

impl RoleService {
    pub fn watch(&self) -> RoleWatch {
        RoleWatch(self.identity.subscribe())
    }

    /// Takes what a saved state changes short of the role. A master that has heard of a later term
    /// serves no more of what only a master may.
    pub fn note_saved(&self, state: &ReplicaState) {
        if state.is_fenced() {
            self.shards.update_all(Update::Resign);
        }
        self.identity.send_modify(|it| {
            it.is_controlled = state.control.is_some();
            if it.role == Role::Master && state.is_fenced() {
                it.role = Role::Fenced;
            }
        });
    }

    /// Promotes or demotes the node, or gives a slave another id. `state` must be saved, and the
    /// log fenced and settled. One change must end before the next begins.
    pub async fn change(&self, state: &ReplicaState) {
        let (old, new) = (*self.identity.borrow(), Identity::from(state));
        if new.role == Role::Slave {
            self.shards.update_all(Update::Resign);
            self.scheduler.ask(SchedulerEvent::Stop).await;
        } else {
            // The catalog, the scheduler and POP must know all of the log, before they add to it.
            self.control.flush().await;
            let end = self.log.ask(LogEvent::Status).await.progress.written;
            self.lookups.await_store(|| self.lookups.positions().indexed >= end).await;
            if old.role == Role::Slave {
                self.catalog.drop_local_groups();
            }
        }
        if new.role == Role::Master {
            let pops = self.lookups.read(|reader| Ok(reader.pops())).await;
            let pops = pops.expect("the store of a node whose log has settled is open");
            let lots = self.shards.owners().deal(pops.into_iter(), |it| it.queue);
            self.shards.post_each(lots, |lot| ShardEvent::Update(Update::Lead(lot)));
        }
        let run_id = RandomState::new().hash_one(0);
        self.log.post(LogEvent::ChangeRole(state.clone(), run_id));
        self.identity.send_replace(new);
        // Writes reach the log by another way than events, and must not overtake this one.
        self.log.ask(LogEvent::Status).await;
        self.registrar.register_anew();
    }

    /// Closes a slave's store, cuts or replaces its log as the saved state asks, and opens it again.
    /// Returns the state that is saved by then. A slave without a master may wait here for long.
    pub async fn reopen(&self) -> ReplicaState {
        assert_eq!(self.identity.borrow().role, Role::Slave, "only a slave gives up its log");
        // The follower lets the node back into the routes.
        self.registrar.stay_out(true);
        self.control.flush().await;
        let (responder, reopened) = oneshot::channel();
        _ = self.reopenings.send(responder);
        // No answer comes if the process is stopping.
        let Ok(state) = reopened.await else { return std::future::pending().await };
        self.identity.send_replace(Identity::from(&state));
        state
    }
}
