//! A node's connections to its controllers, from before its store is open until the process ends.
//!
//! Each controller gets the node's status over one connection, and over another is asked for the
//! next record, which it sends as soon as it has one. No controller ever calls a node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::sleep;

use crate::broker::Config;
use crate::broker::features::replication::Assignment;
use crate::broker::inboxes::{Destination, DestinationWatch};
use crate::client::Error;
use crate::client::connection::Connection;
use crate::client::request::Request;
use crate::election::{Briefing, Record, Status};
use crate::protocol::RequestCode;
use crate::store::replica::Failover;

pub const REPORT_EVERY: Duration = Duration::from_millis(200);
/// A controller keeps a request for the next record for 2 s.
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// The controllers have no leader if none has answered as one for this many [`REPORT_EVERY`].
const MAX_SILENT_TICKS: u32 = 15;
const MAX_NAMED_CONTROLLERS: usize = 16;

struct Link {
    task: AbortHandle,
    /// Why the last call has failed, or why its answer cannot be obeyed.
    problem: Option<String>,
}

pub struct Controllers {
    config: Arc<Config>,
    /// Every value that is sent here goes to the controllers, so a node that hangs falls silent.
    status: watch::Sender<Option<Status>>,
    assignment: watch::Sender<Option<Assignment>>,
    /// By address: those of `--controllers`, and those that their leader has named.
    links: RefCell<BTreeMap<String, Link>>,
    /// The group, as its leader has last named it. The flag may name some that have been removed.
    voters: RefCell<Vec<String>>,
    /// The obstacle that the leader has last named.
    named_obstacle: RefCell<Option<String>>,
    /// Ticks since a leader last answered. A pause of this node, however long, is one tick.
    silent_ticks: Cell<u32>,
    forwards: Cell<bool>,
    destination: watch::Sender<Destination>,
}

impl Controllers {
    /// Without `--controllers` this does nothing.
    pub fn start(config: Arc<Config>) -> Rc<Self> {
        let (status, assignment, links, voters, forwards, destination) = Default::default();
        let (named_obstacle, silent_ticks) = Default::default();
        let this = Rc::new(Self {
            config,
            status,
            assignment,
            links,
            voters,
            named_obstacle,
            silent_ticks,
            forwards,
            destination,
        });
        if this.config.failover.is_some() {
            this.connect(&[]);
            spawn_local(this.clone().count_silence());
        }
        this
    }

    pub fn assignments(&self) -> watch::Receiver<Option<Assignment>> {
        self.assignment.subscribe()
    }

    pub fn destination(&self) -> DestinationWatch {
        DestinationWatch(self.destination.subscribe())
    }

    pub fn report(&self, status: Option<Status>) {
        self.status.send_replace(status);
    }

    pub fn report_if_new(&self, status: Option<Status>) {
        self.status.send_if_modified(|old| std::mem::replace(old, status) != *old);
    }

    /// Keeps a node in view whose store is closed, and whose status seldom changes.
    pub async fn repeat_status(&self) -> Infallible {
        loop {
            sleep(REPORT_EVERY).await;
            self.status.send_modify(|_| {});
        }
    }

    pub fn set_forwarding(&self, forwards: bool) {
        self.forwards.set(forwards);
        self.publish_destination();
    }

    /// What tools are told. `None` without `--controllers`.
    pub fn describe(&self) -> Option<Failover> {
        let min_copies = self.config.failover.as_ref()?.settings.min_copies;
        let (controllers, assignment) = (self.links.borrow(), self.assignment.borrow());
        let record = assignment.as_ref().map(|it| &it.record).filter(|it| it.is_on());
        let voters = self.voters.borrow();
        let nodes = || record.iter().flat_map(|it| &it.nodes);
        let members =
            nodes().filter(|(node, _)| record.is_some_and(|it| it.members.contains(node)));
        Some(Failover {
            controllers: controllers.keys().cloned().collect(),
            lost: controllers
                .iter()
                .filter(|it| it.1.problem.is_some() && (voters.is_empty() || voters.contains(it.0)))
                .map(|it| it.0.clone())
                .collect(),
            has_quorum: self.has_quorum(),
            nodes: nodes().map(|(_, it)| (it.slave_id, it.address.clone())).collect(),
            members: members.map(|(_, it)| it.slave_id).collect(),
            min_copies: record.map_or(0, |it| it.min_copies(min_copies)),
            obstacle: self.obstacle(),
        })
    }

    fn has_quorum(&self) -> bool {
        self.silent_ticks.get() < MAX_SILENT_TICKS
    }

    /// Why the broker has no master, or this node no part in it, if that will not pass by itself.
    pub fn obstacle(&self) -> Option<String> {
        if self.has_quorum() {
            return self.named_obstacle.borrow().clone();
        }
        let has_master = self.destination().is_here()
            || self.status.borrow().as_ref().is_some_and(|it| it.hears_master);
        (!has_master).then(|| self.no_quorum())
    }

    fn no_quorum(&self) -> String {
        let links = self.links.borrow();
        let problems = Vec::from_iter(links.values().filter_map(|it| it.problem.as_deref()));
        let causes = match &problems[..] {
            [] => String::new(),
            problems => format!(" ({})", problems.join(", ").replace(';', ",")),
        };
        format!(
            "no majority of the controllers answers{causes}, so there can be no election; start \
             them, or if they are lost for good run `ringmq cluster failover off {} --force`",
            self.config.name
        )
    }

    /// Whether the master could hand over to another member.
    pub fn has_other_members(&self) -> bool {
        self.has_quorum() && self.record(|it| it.is_on() && it.members.len() > 1) == Some(true)
    }

    fn record<T>(&self, read: impl FnOnce(&Record) -> T) -> Option<T> {
        self.assignment.borrow().as_ref().map(|it| read(&it.record))
    }

    fn publish_destination(&self) {
        let own = self.config.route_address();
        let master = self.record(|record| {
            let master = record.appointee().filter(|it| it.address != own)?.clone();
            Some(Destination::Master { address: master.address, grpc_address: master.grpc_address })
        });
        let new = match self.forwards.get() {
            true => master.flatten().unwrap_or(Destination::Undecided),
            false => Destination::Here,
        };
        self.destination.send_if_modified(|old| std::mem::replace(old, new) != *old);
    }

    /// Keeps connections to the controllers of the flag, and to those that are `named`.
    fn connect(self: &Rc<Self>, named: &[String]) {
        let Some(failover) = &self.config.failover else { return };
        let wanted = || failover.controllers.iter().chain(named.iter().take(MAX_NAMED_CONTROLLERS));
        let mut links = self.links.borrow_mut();
        let gone = links.extract_if(.., |address, _| wanted().all(|it| it != address));
        gone.for_each(|(_, link)| link.task.abort());
        for address in wanted() {
            links.entry(address.clone()).or_insert_with(|| {
                let (this, address) = (self.clone(), address.clone());
                let task = spawn_local(async move {
                    tokio::join!(this.talk(&address, true), this.talk(&address, false))
                });
                Link { task: task.abort_handle(), problem: None }
            });
        }
    }

    /// Sends statuses if it `reports`, and otherwise waits for records.
    async fn talk(self: &Rc<Self>, address: &str, reports: bool) -> Infallible {
        let mut statuses = self.status.subscribe();
        // Until the node has read its own state, it cannot tell whose record it may obey.
        _ = statuses.wait_for(Option::is_some).await;
        loop {
            let connection =
                Connection::open(address, CALL_LIMIT, &self.config.security.dialer, None);
            statuses.mark_changed();
            let error = loop {
                let request = match reports {
                    true => {
                        _ = statuses.changed().await;
                        let Some(status) = statuses.borrow_and_update().clone() else { continue };
                        Request::new(RequestCode::REPORT_STATUS).json(&json!(status))
                    }
                    false => {
                        Request::new(RequestCode::AWAIT_RECORD).field("broker", &self.config.name)
                    }
                };
                let known =
                    self.assignment.borrow().as_ref().map(|it| (it.quorum, it.record.version));
                let (quorum, version) =
                    known.map_or((0, 0), |(quorum, version)| (quorum.0, version));
                let calling =
                    connection.call(request.field("quorum", quorum).field("version", version));
                match async { calling.await?.ok()?.json() }.await as Result<Briefing, Error> {
                    Ok(briefing) => match self.take(briefing, reports) {
                        Ok(()) if reports => self.note_problem(address, None),
                        Ok(()) => {}
                        Err(why) => break format!("{address} {why}"),
                    },
                    Err(error) => break error.to_string(),
                }
            };
            if reports {
                self.note_problem(address, Some(error));
            }
            sleep(REPORT_EVERY).await;
        }
    }

    fn note_problem(&self, address: &str, problem: Option<String>) {
        let mut links = self.links.borrow_mut();
        let Some(link) = links.get_mut(address) else { return };
        match (&link.problem, &problem) {
            (None, Some(why)) => tracing::warn!("a controller is lost: {why}; will keep trying"),
            (Some(_), None) => tracing::info!("the controller at {address} answers"),
            _ => {}
        }
        link.problem = problem;
    }

    fn take(self: &Rc<Self>, briefing: Briefing, reports: bool) -> Result<(), &'static str> {
        let Briefing { quorum, is_leader, controllers, record, obstacle } = briefing;
        let Some(quorum) = quorum else { return Ok(()) };
        if self.status.borrow().as_ref().and_then(|it| it.quorum).is_some_and(|own| own != quorum) {
            return Err("is of another group of controllers than this node's");
        }
        if let Some(record) = record {
            let is_older =
                |it: &Assignment| it.quorum != quorum || it.record.version < record.version;
            if self.assignment.borrow().as_ref().is_none_or(is_older) {
                self.assignment.send_replace(Some(Assignment { quorum, record }));
                self.publish_destination();
            }
        }
        if is_leader && reports {
            if self.silent_ticks.take() >= MAX_SILENT_TICKS {
                tracing::info!("a majority of the controllers answers");
            }
            let old = self.named_obstacle.replace(obstacle.clone());
            if let Some(why) = obstacle.filter(|it| Some(it) != old.as_ref()) {
                tracing::error!("{why}");
            }
            self.connect(&controllers);
            self.voters.replace(controllers);
        }
        Ok(())
    }

    /// Counts the ticks without a leader, and says in the log when they are too many.
    async fn count_silence(self: Rc<Self>) {
        loop {
            sleep(REPORT_EVERY).await;
            self.silent_ticks.set(self.silent_ticks.get().saturating_add(1));
            if self.silent_ticks.get() == MAX_SILENT_TICKS {
                tracing::error!("{}", self.no_quorum());
            }
        }
    }
}
