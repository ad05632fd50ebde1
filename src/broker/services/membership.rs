//! Who is connected: the members of consumer groups, and producers.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use crate::broker::api::{Error, Membership, Notice, Peer, PeerId};
use crate::broker::features::groups::members::{Effect, Members};
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::producers::Producers;
use crate::broker::inboxes::{Published, SchedulerEvent, SchedulerInbox, Shards};
use crate::store::catalog::Catalog;

const EXPIRE_EVERY: Duration = Duration::from_secs(5);

/// The scheduler shares the producers, to send them checks. No pinned thread takes this lock.
#[derive(Clone, Default)]
pub struct SharedProducers(Arc<Mutex<Producers>>);

impl SharedProducers {
    pub fn lock(&self) -> MutexGuard<'_, Producers> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// No method waits, so heartbeats and departures take effect in the order of their arrival.
pub struct MembershipService {
    members: RefCell<Members>,
    subscriptions: Arc<ArcSwap<Subscriptions>>,
    producers: SharedProducers,
    catalog: Published<Catalog>,
    shards: Shards,
    scheduler: SchedulerInbox,
}

impl MembershipService {
    pub fn start(
        subscriptions: Arc<ArcSwap<Subscriptions>>,
        producers: SharedProducers,
        catalog: Published<Catalog>,
        shards: Shards,
        scheduler: SchedulerInbox,
    ) -> Rc<Self> {
        let members = RefCell::default();
        let service =
            Rc::new(Self { members, subscriptions, producers, catalog, shards, scheduler });
        tokio::task::spawn_local(service.clone().expire_forever());
        service
    }

    pub fn members(&self) -> Ref<'_, Members> {
        self.members.borrow()
    }

    pub fn producers(&self) -> MutexGuard<'_, Producers> {
        self.producers.lock()
    }

    pub fn join(
        self: &Rc<Self>,
        peer: &Arc<Peer>,
        client_id: &str,
        membership: &Membership,
    ) -> Result<(), Error> {
        self.change(|all, now| all.heartbeat(peer, client_id, membership, now))
    }

    pub fn leave(self: &Rc<Self>, peer: PeerId, client_id: &str, group: &str) {
        self.change(|all, now| all.unregister(&(client_id.into(), peer), group, now));
    }

    /// Has the group's members work out, or ask for, their queues again.
    pub fn reassign(self: &Rc<Self>, group: &str) {
        self.change(|all, now| all.announce(&group.into(), now));
    }

    pub fn add_producer(
        &self,
        peer: &Arc<Peer>,
        group: &str,
        client_id: Option<&str>,
    ) -> Result<(), Error> {
        if self.producers().join(peer, group, client_id, Instant::now())? {
            self.scheduler.post(SchedulerEvent::ProducerJoined);
        }
        Ok(())
    }

    pub fn disconnected(self: &Rc<Self>, peer: PeerId) {
        self.producers().disconnected(peer);
        self.change(|all, now| all.disconnected(peer, now));
    }

    async fn expire_forever(self: Rc<Self>) {
        loop {
            tokio::time::sleep(EXPIRE_EVERY).await;
            self.producers().expire(Instant::now());
            self.change(Members::expire);
        }
    }

    /// Changes the members, and carries out the effects.
    fn change<T>(self: &Rc<Self>, change: impl FnOnce(&mut Members, Instant) -> T) -> T {
        let mut members = self.members.borrow_mut();
        let outcome = change(&mut members, Instant::now());
        let effects = std::mem::take(&mut members.effects);
        if effects.iter().any(|effect| matches!(effect, Effect::Publish)) {
            self.subscriptions.store(Arc::new(members.subscriptions().clone()));
        }
        let catalog = self.catalog.load();
        for effect in effects {
            match effect {
                Effect::Notify(peer, group)
                    if catalog.group(&group).is_none_or(|group| group.notify_members) =>
                {
                    self.shards.notify(peer, Notice::MembersChanged(group));
                }
                Effect::NotifyAt(time, group) => self.notify_at(time, group),
                Effect::Warn(warning) => tracing::warn!("{warning}"),
                Effect::Notify(..) | Effect::Publish => {}
            }
        }
        outcome
    }

    fn notify_at(self: &Rc<Self>, time: Instant, group: Arc<str>) {
        let service = self.clone();
        tokio::task::spawn_local(async move {
            tokio::time::sleep_until(time.into()).await;
            service.change(|all, now| all.notify(&group, now));
        });
    }
}
