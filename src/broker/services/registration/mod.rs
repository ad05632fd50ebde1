//! Keeps the broker registered with every name server, each over a connection of its own.

mod session;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::session::Session;
use crate::broker::Config;
use crate::broker::inboxes::{Published, RoleWatch};
use crate::store::catalog::Catalog;

/// How long the reply to a change waits for a name server to hear of it.
const ROUTE_WAIT: Duration = Duration::from_millis(500);

/// What the registrar and one name server's task share.
#[derive(Default)]
struct Link {
    address: String,
    changed: RefCell<BTreeSet<Arc<str>>>,
    /// The latest round that this name server has been told of, or has failed to hear.
    heard: watch::Sender<u64>,
    /// It has kept a reply waiting in vain, and keeps no other until it answers again.
    slow: Cell<bool>,
    is_up: Cell<bool>,
    /// The name server has this node under an id or with topics that are out of date.
    is_stale: Cell<bool>,
}

pub struct Registrar {
    config: Arc<Config>,
    catalog: Published<Catalog>,
    role: RoleWatch,
    links: Vec<Link>,
    /// Counts the announcements, and says when the last was made.
    round: watch::Sender<(u64, Instant)>,
    stays_out: Cell<bool>,
    leaving: Cell<bool>,
}

impl Registrar {
    pub fn new(config: Arc<Config>, catalog: Published<Catalog>, role: RoleWatch) -> Rc<Self> {
        let link = |address: &String| Link { address: address.clone(), ..Link::default() };
        let links = config.name_servers.iter().map(link).collect();
        Rc::new(Self {
            config,
            catalog,
            role,
            links,
            round: watch::Sender::new((0, Instant::now())),
            stays_out: Cell::new(false),
            leaving: Cell::new(false),
        })
    }

    pub fn start(self: &Rc<Self>) {
        self.next_round();
        for link in 0..self.links.len() {
            let registrar = self.clone();
            tokio::task::spawn_local(async move {
                Session::new(&registrar, &registrar.links[link]).run().await
            });
        }
    }

    /// Tells the name servers of a new, changed or deleted topic.
    pub fn announce(&self, topic: &Arc<str>) {
        for link in &self.links {
            link.changed.borrow_mut().insert(topic.clone());
        }
        self.next_round();
    }

    /// Registers everything again, under the id that the node has now.
    pub fn register_anew(&self) {
        self.links.iter().for_each(|link| link.is_stale.set(true));
        self.next_round();
    }

    /// Takes this node out of the routes, or lets it back in.
    pub fn stay_out(&self, stays_out: bool) {
        if self.stays_out.replace(stays_out) != stays_out {
            self.next_round();
        }
    }

    /// The `host:port` under which the node is to be listed, in the role that it has now.
    fn address(&self) -> String {
        let front = self.config.failover.as_ref().and_then(|it| it.front.clone());
        front.filter(|_| self.role.get().id == 0).unwrap_or_else(|| self.config.route_address())
    }

    /// How many name servers do not have it.
    pub fn unreachable(&self) -> usize {
        self.links.iter().filter(|link| !link.is_up.get()).count()
    }

    /// Why no name server lists this node, if none does.
    pub fn problem(&self) -> Option<String> {
        if self.stays_out.get() {
            return Some("another slave has its id".into());
        }
        let all = self.config.name_servers.join(", ");
        (self.unreachable() == self.links.len())
            .then(|| format!("no name server answers among {all}"))
    }

    pub async fn unregister(&self) {
        self.leaving.set(true);
        self.next_round();
        self.settled().await;
    }

    /// Has each name server told whatever it lacks.
    pub fn next_round(&self) {
        self.round.send_modify(|round| *round = (round.0 + 1, Instant::now()));
    }

    /// Waits until every name server that answers promptly has heard all that was announced.
    pub async fn settled(&self) {
        let (round, since) = *self.round.borrow();
        for link in self.links.iter().filter(|link| !link.slow.get()) {
            let mut heard = link.heard.subscribe();
            let wait = timeout_at(since + ROUTE_WAIT, heard.wait_for(|&heard| heard >= round));
            if wait.await.is_err() {
                link.slow.set(true);
            }
        }
    }
}
