//! A master's side: greets and seeds its slaves, and watches for a successor.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Control, LOOK_EVERY, answer};
use crate::broker::caller::{Answer, Caller, Peer, PeerId};
use crate::broker::control::lookups::check_room;
use crate::broker::refusals::{at_limit, failure};
use crate::broker::replication::{Hello, Link, Mode, Role, Verdict, demote};
use crate::broker::topics::Decision;
use crate::broker::{halt, wire};
use crate::message::LogOffset;
use crate::protocol::{Command, Refusal};
use crate::store::catalog::{Catalog, Change, Roster};
use crate::store::replica::{Cursor, Seed};

const MAX_SLAVES: usize = 16;
const MAX_ADDRESS_BYTES: usize = 64;
/// How long a start waits for the slaves' offsets, and a shutdown for them to catch up.
const AWAIT_SLAVES: Duration = Duration::from_secs(2);
/// A refused slave asks five times a second, which the log's own limit would let through for ever.
const WARN_EVERY: Duration = Duration::from_secs(10);
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// For a master that has never had a slave.
const WATCH_SELDOM: Duration = Duration::from_secs(30);

impl Control {
    pub(super) async fn welcome(&self, peer: &Peer, hello: Hello) -> Result<Answer, Refusal> {
        if hello.name != self.config.name
            || hello.id == 0
            || hello.address.len() > MAX_ADDRESS_BYTES
        {
            let name = &self.config.name;
            return Err(Refusal::invalid(format_args!("that is no slave of the broker {name}")));
        }
        let (hello, start, link) = (Arc::new(hello), self.reader.log_start(), Link(peer.id.0));
        let greeting = hello.clone();
        let welcome = self.with_log(move |it, _, _| it.welcome(&greeting, start)).await;
        if let Verdict::Refuse(why) = &welcome.verdict {
            if self.replicas.refused_at.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                self.replicas.refused_at.set(Some(Instant::now()));
                tracing::warn!("refusing slave {} at {:?}: {why}", hello.id, hello.address);
            }
            return Ok(answer(welcome));
        }
        let (id, address) = (hello.id, hello.address.clone());
        if peer.is_closed() || self.replicas.links.borrow().len() >= 4 * MAX_SLAVES {
            return Err(at_limit("connections of slaves", 4 * MAX_SLAVES));
        }
        self.replicas.links.borrow_mut().insert(peer.id, id);
        if welcome.verdict == Verdict::Resume {
            // The roster must not give away the id of a slave that follows.
            let greeting = hello.clone();
            self.with_log(move |it, _, _| it.check_id(&greeting)).await.map_err(failure)?;
            // A promotion must know of every slave that may have confirmed a message.
            self.editor.edit(|catalog| self.enrol(catalog, Some((id, &address)))).await?;
            self.with_log(move |it, _, now| it.admit(link, &hello, now)).await.map_err(failure)?;
        }
        Ok(answer(welcome))
    }

    /// Brings the roster up to date, and adds a slave to it.
    fn enrol(&self, catalog: &Catalog, slave: Option<(u32, &String)>) -> Decision {
        let (old, term) = (&catalog.roster, self.replicas.standing().led);
        let mut addresses =
            if old.term == term { old.addresses.clone() } else { Default::default() };
        if slave.is_none() && *old == Roster::default() && term == 0 {
            return Ok(None);
        }
        addresses.retain(|_, known| slave.is_none_or(|(_, address)| known != address));
        addresses.extend(slave.map(|(id, address)| (id, address.clone())));
        addresses.insert(0, self.config.advertise.to_string());
        if addresses.len() > MAX_SLAVES + 1 {
            return Err(at_limit("slaves", MAX_SLAVES));
        }
        let roster = Roster { term, is_sync: self.config.replication == Mode::Sync, addresses };
        // A fenced master's log is final, and it commits nothing that it did not hold before.
        let is_news = roster != *old && self.replicas.role() == Role::Master;
        Ok(is_news.then_some(Change::Roster(roster)))
    }

    pub(in crate::broker::control) async fn update_roster(&self) -> Result<(), Refusal> {
        self.editor.edit(|catalog| self.enrol(catalog, None)).await
    }

    pub(super) fn slave_on(&self, peer: &Peer) -> Result<u32, Refusal> {
        let id = self.replicas.links.borrow().get(&peer.id).copied();
        id.ok_or_else(|| failure("no slave has been welcomed on this connection"))
    }

    pub(in crate::broker::control) fn slave_left(&self, peer: PeerId) {
        if self.replicas.links.borrow_mut().remove(&peer).is_some() {
            self.replicas.seeds.borrow_mut().retain(|_, (owner, _)| *owner != peer);
            self.exchange.to_replicator(move |it, _, _| it.left(Link(peer.0)));
        }
    }

    pub(super) async fn gather_seed(&self, peer: &Peer) -> Result<Answer, Refusal> {
        self.slave_on(peer)?;
        let seed = Arc::new(self.read(Seed::gather).await?);
        // The slave may have left meanwhile, and then nothing would drop its seed.
        let (id, manifest) = (self.slave_on(peer)?, answer(&seed.manifest));
        tracing::info!("seeding slave {id} at {}", peer.address.ip());
        self.replicas.seeds.borrow_mut().insert(id, (peer.id, seed));
        Ok(manifest)
    }

    pub(super) async fn seed_piece(
        &self,
        peer: &Peer,
        command: &Command<'_>,
    ) -> Result<Answer, Refusal> {
        let (part, position) = (command.int("part")?, command.int("position")?);
        let seed = self.replicas.seeds.borrow().get(&self.slave_on(peer)?).cloned();
        let (_, seed) =
            seed.filter(|it| it.0 == peer.id).ok_or_else(|| failure("there is no seed"))?;
        let piece = self.read(move |reader| seed.read(reader, part, position)).await?;
        check_room(peer).map(|()| Answer::Body(piece))
    }

    pub(in crate::broker::control) async fn load(
        &self,
        caller: Caller,
        from: Cursor,
        written: LogOffset,
    ) {
        let load = self.read(move |reader| reader.load(from, written)).await;
        let load = load.and_then(|load| check_room(&caller.peer).map(|()| load));
        let loaded = load.map(|load| wire::loaded(load, self.config.store.segment_bytes));
        self.exchange.reply(caller.answer(loaded.unwrap_or_else(Answer::Refused)));
    }

    /// Consumers that come back from a slave must not find older offsets here.
    pub(super) async fn await_slaves(&self) {
        let (roster, until) =
            (self.exchange.catalog.load().roster.clone(), Instant::now() + AWAIT_SLAVES);
        let is_missing = |id: &u32| *id > 0 && !self.replicas.reported.borrow().contains(id);
        while roster.addresses.keys().any(is_missing) && Instant::now() < until {
            sleep(LOOK_EVERY).await;
        }
    }

    /// Before a shutdown, while confirmations are still read.
    pub(in crate::broker::control) async fn let_slaves_catch_up(&self) {
        if self.replicas.links.borrow().is_empty() {
            return;
        }
        let until = Instant::now() + AWAIT_SLAVES;
        while !self.with_log(|it, writer, now| it.leave(writer, now)).await
            && Instant::now() < until
        {
            sleep(LOOK_EVERY).await;
        }
    }

    /// Routes do not fence, so it asks the other replicas themselves.
    pub(super) async fn watch_forever(self: Rc<Self>) {
        loop {
            let began = Instant::now();
            sleep(WATCH_EVERY).await;
            let is_alone = || self.exchange.catalog.load().roster == Roster::default();
            while is_alone() && began.elapsed() < WATCH_SELDOM {
                sleep(WATCH_EVERY).await;
            }
            let own = self.report().await;
            let others = self.replicas.neighbours.all(own.roster.addresses.into_values()).await;
            let amended = self.replicas.amend(|standing| {
                demote(standing, &own.address, own.outline.log_id, &others);
                Ok(())
            });
            match amended.await {
                Ok(standing) if standing.id > 0 => return self.replicas.restart.notify_one(),
                Ok(standing) if standing.is_fenced() => self.fence_log(standing.term).await,
                Ok(_) => {}
                Err(error) => halt(format_args!("cannot step down for a new master: {error}")),
            }
        }
    }
}
