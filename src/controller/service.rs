//! A running controller: hears the nodes, and while it leads writes what the supervisor decides.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::SerdeInstantOf;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::raft::{Put, Raft, Table, Types};
use crate::access::Security;
use crate::client::admin::ControllerState;
use crate::election::{
    Briefing, ConnectionId, Decision, MAX_BROKERS, Order, Record, Status, Supervisor,
};
use crate::metrics::{Metric, Page};
use crate::protocol::{Refusal, Status as Code};
use crate::store::replica::ControllerGroupId;

/// A leader that no majority has answered for this long does not act as one.
const QUORUM_PATIENCE: Duration = Duration::from_millis(1500);
const WRITE_WITHIN: Duration = Duration::from_secs(2);
/// How long a node's request for the next record is kept.
const PARK_FOR: Duration = Duration::from_secs(2);
/// How long an order waits for its election. Apache's tools wait 3 s.
const SETTLE_WITHIN: Duration = Duration::from_millis(2500);

const LEADS: Metric = ("ringmq_controller_leader", "Whether this controller leads its group.");
const HAS_LEADER: Metric = ("ringmq_controller_has_leader", "Whether it knows of a leader.");
const BROKERS: Metric = ("ringmq_controller_brokers", "The brokers whose masters it chooses.");
const BLOCKED: Metric =
    ("ringmq_controller_blocked_brokers", "On the leader, those for which no election can finish.");

/// The version of a broker's record that a node has, and the group that it is from.
pub(super) type Known = (ControllerGroupId, u64);

pub struct Controller {
    pub(super) id: u64,
    pub(super) raft: Raft,
    pub(super) table: watch::Receiver<Table>,
    pub(super) security: Arc<Security>,
    pub(super) supervisor: RefCell<Supervisor>,
    /// Why this controller is in no group yet.
    pub(super) waiting: RefCell<String>,
    /// The brokers whose records are being written.
    writing: RefCell<BTreeSet<String>>,
    obstacles: RefCell<BTreeMap<String, String>>,
}

impl Controller {
    pub(super) fn start(
        (id, raft, table): (u64, Raft, watch::Receiver<Table>),
        security: Arc<Security>,
    ) -> Rc<Self> {
        let (supervisor, (waiting, writing, obstacles)) =
            (Supervisor::new(Instant::now()).into(), Default::default());
        let this =
            Rc::new(Self { id, raft, table, security, supervisor, waiting, writing, obstacles });
        spawn_local(this.clone().supervise_forever());
        this
    }

    pub(super) fn state(&self) -> ControllerState {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let (members, leads) = (metrics.membership_config.membership(), metrics.state.is_leader());
        let address = |id| members.get_node(&id).map(|node| (id, node.addr.clone()));
        let voters = BTreeMap::from_iter(members.voter_ids().filter_map(address));
        let is_recent = |at: Option<SerdeInstantOf<Types>>| {
            at.is_some_and(|at| at.into_inner().elapsed() < QUORUM_PATIENCE)
        };
        let is_leader = leads && (voters.len() == 1 || is_recent(metrics.last_quorum_acked));
        let follows = !leads && is_recent(metrics.last_leader_contact);
        let leader = metrics.current_leader.filter(|_| is_leader || follows).and_then(address);
        ControllerState {
            id: self.id,
            quorum: self.table.borrow().quorum,
            is_empty: metrics.last_log_index.is_none(),
            is_leader,
            leader: leader.map(|(_, address)| address),
            voters,
        }
    }

    pub(super) fn check_leads(&self) -> Result<(), Refusal> {
        let refusal = || Refusal::new(Code::NOT_LEADER, "this controller does not lead");
        self.state().is_leader.then_some(()).ok_or_else(refusal)
    }

    /// Why `/readyz` fails.
    pub fn problems(&self) -> Vec<String> {
        let state = self.state();
        let problem = match state.leader {
            _ if state.is_empty => format!("in no group: {}", self.waiting.borrow()),
            _ if !state.voters.contains_key(&self.id) => "in no group: it has no vote".into(),
            None => "no leader: no majority of the controllers answers".into(),
            Some(_) => return Vec::new(),
        };
        vec![problem]
    }

    pub fn measure(&self, page: &mut Page) {
        let state = self.state();
        page.put(LEADS, &[], u8::from(state.is_leader));
        page.put(HAS_LEADER, &[], u8::from(state.leader.is_some()));
        page.put(
            BROKERS,
            &[],
            self.table.borrow().records.values().filter(|it| it.is_on()).count(),
        );
        page.put(BLOCKED, &[], self.obstacles.borrow().len());
    }

    /// Ends with the cause if Raft stops, as it does when a file cannot be written.
    pub async fn failure(&self) -> String {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(error) = &metrics.borrow_watched().running_state {
                return error.to_string();
            }
            if metrics.changed().await.is_err() {
                return "Raft has stopped".into();
            }
        }
    }

    pub(super) fn record(&self, broker: &str) -> Option<Record> {
        self.table.borrow().records.get(broker).cloned()
    }

    pub(super) fn hear(
        self: &Rc<Self>,
        status: Status,
        from: ConnectionId,
        known: Known,
    ) -> Briefing {
        let (broker, quorum) = (status.broker.clone(), self.table.borrow().quorum);
        let (log_id, is_foreign) =
            (status.log_id, status.quorum.is_some_and(|it| Some(it) != quorum));
        // A node of another group must keep a broker from being founded, and have no other say.
        let status = match is_foreign {
            true => Status { log_id: None, is_empty: false, ballot: None, term: 0, ..status },
            false => status,
        };
        let node = status.node;
        let refusal = self.supervisor.borrow_mut().hear(status, from, Instant::now()).err();
        self.supervise(&broker);
        let stranger = self.record(&broker).and_then(|it| it.why_not_enrolled(node, log_id));
        let briefing = self.brief(&broker, known);
        // A copy of a node must not take the orders that are meant for the original.
        let record = briefing.record.filter(|_| refusal.is_none());
        Briefing { record, obstacle: refusal.or(stranger).or(briefing.obstacle), ..briefing }
    }

    pub(super) fn hang_up(self: &Rc<Self>, broker: &str, connection: ConnectionId) {
        self.supervisor.borrow_mut().close(broker, connection);
        self.supervise(broker);
    }

    pub(super) async fn await_record(&self, broker: &str, known: Known) -> Briefing {
        let mut table = self.table.clone();
        _ = timeout(PARK_FOR, table.wait_for(|it| news(it, broker, known).is_some())).await;
        self.brief(broker, known)
    }

    fn brief(&self, broker: &str, known: Known) -> Briefing {
        let ControllerState { quorum, is_leader, voters, .. } = self.state();
        Briefing {
            quorum,
            is_leader,
            controllers: voters.into_values().collect(),
            record: news(&self.table.borrow(), broker, known).cloned(),
            obstacle: self.obstacles.borrow().get(broker).cloned(),
        }
    }

    /// Returns the record once no election is open or intended, or else as it is after a while.
    pub(super) async fn obey(&self, broker: &str, order: Order) -> Result<Record, String> {
        // The supervisor may change the record in between, for a reason of its own.
        let written = loop {
            let old = self.record(broker);
            let new = self.supervisor.borrow().obey(broker, old.as_ref(), order, Instant::now())?;
            if self.write(broker, new.clone()).await? {
                break new;
            }
        };
        let is_settled = |it: &Record| !it.is_on() || (!it.is_open() && it.intent.is_none());
        if !matches!(order, Order::Retire { .. }) {
            let mut table = self.table.clone();
            let settled = table.wait_for(|it| it.records.get(broker).is_some_and(is_settled));
            _ = timeout(SETTLE_WITHIN, settled).await;
        }
        Ok(self.record(broker).unwrap_or(written))
    }

    /// False if the broker's record has changed meanwhile.
    async fn write(&self, broker: &str, record: Record) -> Result<bool, String> {
        if record.version == 1 && self.table.borrow().records.len() >= MAX_BROKERS {
            return Err(format!("the controllers have their limit of {MAX_BROKERS} brokers"));
        }
        let put = Put { broker: broker.into(), record };
        match timeout(WRITE_WITHIN, self.raft.client_write(put)).await {
            Ok(written) => written.map(|it| it.data).map_err(|error| error.to_string()),
            Err(_) => Err("no majority of the controllers has stored the change".into()),
        }
    }

    async fn supervise_forever(self: Rc<Self>) {
        let mut leader = None;
        loop {
            sleep(Supervisor::TICK).await;
            self.supervisor.borrow_mut().tick(Instant::now());
            let state = self.state();
            if std::mem::replace(&mut leader, state.leader) != leader {
                match &leader {
                    Some(address) => tracing::info!("the controller at {address} leads"),
                    None => tracing::warn!("the controllers have no leader"),
                }
            }
            if state.is_leader {
                let brokers = Vec::from_iter(self.supervisor.borrow().brokers().map(String::from));
                brokers.iter().for_each(|broker| self.supervise(broker));
            } else {
                self.obstacles.take();
            }
        }
    }

    fn supervise(self: &Rc<Self>, broker: &str) {
        if !self.raft.is_leader() || self.writing.borrow().contains(broker) {
            return;
        }
        let decision = {
            let table = self.table.borrow();
            self.supervisor.borrow_mut().decide(broker, table.records.get(broker), Instant::now())
        };
        let old = self.obstacles.borrow_mut().remove(broker);
        match decision {
            Decision::Wait => {}
            Decision::Blocked(why) => {
                if old.as_ref() != Some(&why) {
                    tracing::error!("broker {broker:?}: {why}");
                }
                self.obstacles.borrow_mut().insert(broker.into(), why);
            }
            Decision::Change(record, why) => {
                self.writing.borrow_mut().insert(broker.into());
                let (this, broker) = (self.clone(), broker.to_string());
                spawn_local(async move {
                    let written = this.write(&broker, record).await;
                    match &written {
                        Ok(true) => tracing::info!("broker {broker:?}: {why}"),
                        Ok(false) => {}
                        Err(error) => tracing::warn!("broker {broker:?}: not stored: {error}"),
                    }
                    if written != Ok(true) {
                        sleep(Supervisor::TICK).await;
                    }
                    this.writing.borrow_mut().remove(&broker);
                    this.supervise(&broker);
                });
            }
        }
    }
}

fn news<'a>(table: &'a Table, broker: &str, (quorum, version): Known) -> Option<&'a Record> {
    table.records.get(broker).filter(|it| table.quorum != Some(quorum) || it.version > version)
}
