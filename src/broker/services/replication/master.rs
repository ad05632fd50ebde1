//! A master's side: greets and seeds its slaves, and watches for a successor.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{LOOK_EVERY, ReplicationService};
use crate::broker::api::{Error, Peer, PeerId};
use crate::broker::features::replication::identity::{Own, demote};
use crate::broker::features::replication::roster::{self, MAX_SLAVES};
use crate::broker::features::replication::{Hello, Role, Verdict, Welcome};
use crate::broker::features::topics::Decision;
use crate::broker::halt;
use crate::broker::inboxes::LogEvent;
use crate::message::LogOffset;
use crate::store::catalog::{Catalog, Change, Roster};
use crate::store::replica::{Cursor, Fetched, Snapshot};

/// The longest host name, a colon and a port.
const MAX_ADDRESS_BYTES: usize = 253 + 6;
/// How long a start waits for the slaves' offsets, and a shutdown for them to catch up.
const AWAIT_SLAVES: Duration = Duration::from_secs(2);
/// A refused slave asks five times a second, which the log's own limit would let through for ever.
const WARN_EVERY: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// For a master that has never had a slave.
const WATCH_SELDOM: Duration = Duration::from_secs(30);

impl ReplicationService {
    pub async fn welcome(&self, peer: &Peer, mut hello: Hello) -> Result<Welcome, Error> {
        hello.address = hello.long_address.take().unwrap_or(hello.address);
        if hello.name != self.config.name
            || hello.id == 0
            || hello.address == self.config.route_address()
            || hello.address.len() > MAX_ADDRESS_BYTES
        {
            let name = &self.config.name;
            return Err(Error::invalid(format_args!("that is no slave of the broker {name}")));
        }
        self.catalog.greet(&hello)?;
        let (hello, start, link) = (Arc::new(hello), self.lookups.positions().start, peer.id);
        let welcome = self.log.ask(|to| LogEvent::Welcome(hello.clone(), start, to)).await;
        if let Verdict::Refuse(why) = &welcome.verdict {
            if self.refused_at.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                self.refused_at.set(Some(Instant::now()));
                tracing::warn!("refusing slave {} at {:?}: {why}", hello.id, hello.address);
            }
            return Ok(welcome);
        }
        let (id, address) = (hello.id, hello.address.clone());
        if peer.is_closed() || self.links.borrow().len() >= 4 * MAX_SLAVES {
            return Err(Error::at_limit("connections of slaves", 4 * MAX_SLAVES));
        }
        self.links.borrow_mut().insert(peer.id, id);
        if welcome.verdict == Verdict::Resume {
            let _turn = self.enrolling.lock().await;
            // The roster must not give away the id of a slave that follows.
            self.log.ask(|to| LogEvent::CheckId(hello.clone(), to)).await.map_err(Error::failed)?;
            // A promotion must know of every slave that may have confirmed a message.
            self.catalog.edit(|catalog| self.enrol(catalog, Some((id, &address)))).await?;
            self.log.ask(|to| LogEvent::Admit(link, hello, to)).await.map_err(Error::failed)?;
        }
        Ok(welcome)
    }

    /// Brings the roster up to date, and adds a slave to it.
    fn enrol(&self, catalog: &Catalog, slave: Option<(u32, &str)>) -> Decision {
        let (term, address) = (self.state().led, self.config.route_address());
        let master = (term, self.config.replication, &*address);
        let roster = roster::enrol(&catalog.roster, master, slave).map_err(Error::failed)?;
        // A fenced master's log is final, and it commits nothing that it did not hold before.
        let is_news = roster != catalog.roster && self.role() == Role::Master;
        Ok(is_news.then_some(Change::Roster(roster)))
    }

    pub async fn retire(&self, id: u32) -> Result<(), Error> {
        self.role.check_is_master()?;
        let _turn = self.enrolling.lock().await;
        let following = self.log.ask(LogEvent::Status).await.slaves;
        let retire = |catalog: &Catalog| {
            let roster = roster::retire(&catalog.roster, id, &following).map_err(Error::failed)?;
            Ok(Some(Change::Roster(roster)))
        };
        self.catalog.edit(retire).await?;
        tracing::info!("retired slave {id}");
        Ok(())
    }

    pub async fn update_roster(&self) -> Result<(), Error> {
        self.catalog.edit(|catalog| self.enrol(catalog, None)).await
    }

    pub(super) fn slave_on(&self, peer: &Peer) -> Result<u32, Error> {
        let id = self.links.borrow().get(&peer.id).copied();
        id.ok_or_else(|| Error::failed("no slave has been welcomed on this connection"))
    }

    pub fn slave_left(&self, peer: PeerId) {
        if self.links.borrow_mut().remove(&peer).is_some() {
            self.snapshots.borrow_mut().retain(|_, (owner, _)| *owner != peer);
            self.log.post(LogEvent::SlaveLeft(peer));
        }
    }

    pub async fn gather_seed(&self, peer: &Peer) -> Result<Arc<Snapshot>, Error> {
        self.slave_on(peer)?;
        let seed = Arc::new(self.lookups.read(Snapshot::gather).await?);
        // The slave may have left meanwhile, and then nothing would drop its seed.
        let id = self.slave_on(peer)?;
        tracing::info!("seeding slave {id} at {}", peer.address.ip());
        self.snapshots.borrow_mut().insert(id, (peer.id, seed.clone()));
        Ok(seed)
    }

    pub async fn seed_piece(
        &self,
        peer: &Peer,
        part: usize,
        position: u64,
    ) -> Result<Vec<u8>, Error> {
        let seed = self.snapshots.borrow().get(&self.slave_on(peer)?).cloned();
        let (_, seed) =
            seed.filter(|it| it.0 == peer.id).ok_or_else(|| Error::failed("there is no seed"))?;
        let piece = self.lookups.read(move |reader| seed.read(reader, part, position)).await?;
        peer.check_has_room().map(|()| piece)
    }

    pub async fn load(
        &self,
        peer: &Peer,
        from: Cursor,
        written: LogOffset,
    ) -> Result<Fetched, Error> {
        let load = self.lookups.read(move |reader| reader.load(from, written)).await?;
        peer.check_has_room().map(|()| load)
    }

    /// Consumers that come back from a slave must not find older offsets here.
    pub(super) async fn await_slaves(&self) {
        let (roster, until) =
            (self.catalog.current().roster.clone(), Instant::now() + AWAIT_SLAVES);
        let is_missing = |id: &u32| *id > 0 && !self.reported.borrow().contains(id);
        while roster.addresses.keys().any(is_missing) && Instant::now() < until {
            sleep(LOOK_EVERY).await;
        }
    }

    /// Before a shutdown, while confirmations are still read.
    pub async fn let_slaves_catch_up(&self) {
        if self.links.borrow().is_empty() {
            return;
        }
        _ = timeout(AWAIT_SLAVES, self.log.ask(LogEvent::Leave)).await;
    }

    /// Routes do not fence, so it asks the other replicas themselves.
    pub(super) async fn watch_forever(self: Rc<Self>) {
        loop {
            let began = Instant::now();
            sleep(WATCH_EVERY).await;
            let is_alone = || self.catalog.current().roster == Roster::default();
            while is_alone() && began.elapsed() < WATCH_SELDOM {
                sleep(WATCH_EVERY).await;
            }
            let own = self.report().await;
            let others = self.discovery.all(own.roster.addresses.values().cloned()).await;
            let amended = self.amend(|state| {
                demote(state, Own::of(&own), &others);
                Ok(())
            });
            match amended.await {
                Ok(state) if state.is_fenced() => self.fence_log(state.term).await,
                Ok(_) => {}
                Err(error) => halt(format_args!("cannot step down for a new master: {error}")),
            }
        }
    }
}
