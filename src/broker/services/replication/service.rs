//! What the rest of the broker, other replicas and tools may ask of replication.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::peers::Master;
use super::slave_offsets::SlaveOffsetService;
use crate::broker::Config;
use crate::broker::api::{Error, Peer, PeerId};
use crate::broker::features::replication::{
    Hello, Input, Replica, Report, Request, SlaveOffset, Upstream, Welcome,
};
use crate::broker::inboxes::{Identity, LogEvent, LogInbox, LogStatus, Responder, RoleWatch};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::controllers::{Controllers, REPORT_EVERY};
use crate::broker::services::lookups::LookupService;
use crate::client;
use crate::message::LogOffset;
use crate::store::replica::{Cursor, Fetched, Outline, ReplicaState, Snapshot};

/// How long a shutdown waits for the slaves to catch up.
const AWAIT_SLAVES: Duration = Duration::from_secs(2);
const SHUTDOWN_HAND_OVER_WAIT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const AWAIT_TERM: Duration = Duration::from_secs(1);
const PASS_ON_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Event {
    Input(Input),
    /// Only a greeting is answered with a value.
    Request(Request, Responder<Result<Option<Welcome>, Error>>),
}

pub struct ReplicationService {
    pub config: Arc<Config>,
    pub(super) lookups: Rc<LookupService>,
    pub(super) catalog: Rc<CatalogService>,
    pub(super) log: LogInbox,
    pub role: RoleWatch,
    pub offsets: Rc<SlaveOffsetService>,
    /// Only the driver changes these two. The state is as it is on the disk.
    pub(super) replica: RefCell<Replica>,
    pub(super) state: RefCell<ReplicaState>,
    pub(super) driver: mpsc::UnboundedSender<Event>,
    pub(super) controllers: Rc<Controllers>,
    /// The node's status has changed, and the controllers should hear at once.
    pub(super) news: Arc<Notify>,
    /// The snapshots being copied, by slave id, each with its slave's connection.
    pub(super) snapshots: RefCell<BTreeMap<u32, (PeerId, Arc<Snapshot>)>>,
    pub may_register: Notify,
    /// Whether this slave follows a master, for metrics.
    pub(super) is_following: watch::Sender<bool>,
}

impl ReplicationService {
    pub fn is_following(&self) -> watch::Receiver<bool> {
        self.is_following.subscribe()
    }

    pub(super) fn upstream(&self) -> Upstream {
        self.replica.borrow().upstream()
    }

    pub async fn report(&self) -> Report {
        let start = self.lookups.positions().start;
        let LogStatus { outline, slaves, replication, .. } = self.log.ask(LogEvent::Status).await;
        // A node that has saved another role does not have that role yet.
        let Identity { id, led, .. } = self.role.get();
        Report {
            name: self.config.name.clone(),
            address: self.config.route_address(),
            aliases: Vec::new(),
            state: ReplicaState { id, led, ..self.state.borrow().clone() },
            outline: Outline { start, ..outline },
            roster: self.catalog.current().roster.clone(),
            slaves,
            upstream: self.upstream(),
            replication: Some(replication),
            failover: self.controllers.describe(),
        }
    }

    /// Each status passes through the log's thread, so the controllers notice if that hangs.
    pub(super) async fn report_forever(self: Rc<Self>) {
        let config = self.config.node();
        loop {
            // While the store is closed, whoever opens it reports.
            if self.check_is_open().is_ok() {
                let (view, catalog) = (self.log.ask(LogEvent::View).await, self.catalog.current());
                let (replica, log) = (self.replica.borrow(), Some((view, &catalog.roster)));
                if !replica.is_stopped() {
                    let status = replica.status(&config, &self.state.borrow(), log, Instant::now());
                    self.controllers.report(status);
                }
            }
            _ = timeout(REPORT_EVERY, self.news.notified()).await;
        }
    }

    /// Before a shutdown under controllers: has another member take over, if this is the master.
    pub async fn hand_over(&self) {
        _ = self.driver.send(Event::Input(Input::Leave));
        let until = Instant::now() + SHUTDOWN_HAND_OVER_WAIT;
        while !self.role.is_slave() && self.controllers.has_other_members() {
            if until <= Instant::now() {
                return tracing::warn!(
                    "stopping as the master, since no other node has taken over"
                );
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Fails while the store is closed for a cut or a snapshot.
    pub fn check_is_open(&self) -> Result<(), Error> {
        match self.replica.borrow().is_stopped() {
            true => Err(Error::unavailable("this broker is reopening its store")),
            false => Ok(()),
        }
    }

    pub async fn request(&self, request: Request) -> Result<Option<Welcome>, Error> {
        let (responder, answer) = oneshot::channel();
        _ = self.driver.send(Event::Request(request, responder));
        answer.await.unwrap_or_else(|_| Err(Error::shutting_down()))
    }

    pub async fn greet(&self, peer: &Peer, hello: Hello) -> Result<Option<Welcome>, Error> {
        if hello.node.is_some() {
            // The slave may have heard of this node's appointment before the node itself has.
            let mut role = self.role.0.clone();
            _ = timeout(AWAIT_TERM, role.wait_for(|it| it.led >= hello.term)).await;
        }
        let welcome = self.request(Request::Greet(peer.id, hello.into())).await;
        // The news of the closing may have come while the greeting waited for its turn.
        if peer.is_closed() {
            self.disconnected(peer.id);
        }
        welcome
    }

    pub fn disconnected(&self, peer: PeerId) {
        if self.slave_on(peer).is_ok() {
            self.snapshots.borrow_mut().retain(|_, (owner, _)| *owner != peer);
            _ = self.driver.send(Event::Input(Input::SlaveLeft(peer)));
        }
    }

    fn slave_on(&self, peer: PeerId) -> Result<u32, Error> {
        self.replica.borrow().slave_on(peer)
    }

    pub async fn take_offsets(&self, peer: &Peer, offsets: Vec<SlaveOffset>) -> Result<(), Error> {
        let id = self.slave_on(peer.id)?;
        if offsets.is_empty() {
            _ = self.driver.send(Event::Input(Input::SlaveReported(id)));
            return Ok(());
        }
        self.role.check_is_master()?;
        self.offsets.raise(&offsets).await
    }

    pub async fn snapshot(&self, peer: &Peer) -> Result<Arc<Snapshot>, Error> {
        let id = self.slave_on(peer.id)?;
        let snapshot = Arc::new(self.lookups.read(Snapshot::gather).await?);
        // Nothing would drop the snapshot of a slave that has left meanwhile.
        if !peer.is_closed() {
            tracing::info!("seeding slave {id} at {}", peer.address.ip());
            self.snapshots.borrow_mut().insert(id, (peer.id, snapshot.clone()));
        }
        Ok(snapshot)
    }

    pub async fn piece(&self, peer: &Peer, part: usize, position: u64) -> Result<Vec<u8>, Error> {
        let found = self.snapshots.borrow().get(&self.slave_on(peer.id)?).cloned();
        let (_, snapshot) =
            found.filter(|it| it.0 == peer.id).ok_or_else(|| Error::failed("there is no seed"))?;
        let piece = self.lookups.read(move |reader| snapshot.read(reader, part, position)).await?;
        peer.check_has_room().map(|()| piece)
    }

    /// Serves a fetch from the disk.
    pub async fn fetch(
        &self,
        peer: &Peer,
        from: Cursor,
        end: LogOffset,
        next_segment_bytes: Option<u64>,
    ) -> Result<Fetched, Error> {
        let mut fetched = self.lookups.read(move |reader| reader.fetch(from, end)).await?;
        fetched.next_segment_bytes = fetched.next_segment_bytes.or(next_segment_bytes);
        peer.check_has_room().map(|()| fetched)
    }

    /// Has this slave's master serve a request.
    pub async fn pass_on(&self, request: &client::request::Request) -> Result<(), Error> {
        let passed = async {
            let Upstream { master, problem, .. } = self.upstream();
            let address = master.filter(|_| problem.is_none()).ok_or("it has no master")?;
            let master = Master::new(&self.config, address, PASS_ON_TIMEOUT);
            master.ask(request).await.map_err(|error| error.to_string())
        };
        passed.await.map(drop).map_err(|why: String| {
            Error::unavailable(format_args!(
                "this broker is a slave, and cannot pass that on: {why}"
            ))
        })
    }

    /// Before a shutdown, while confirmations are still read.
    pub async fn let_slaves_catch_up(&self) {
        if self.replica.borrow().has_slaves() {
            _ = timeout(AWAIT_SLAVES, self.log.ask(LogEvent::Leave)).await;
        }
    }
}
