//! A master's sequence, fenced or not.
//!
//! **Fed** slaves' greetings, reports and departures, the outcomes of searches, and ticks.
//!
//! **Promises** that a slave is on the logged roster before it can confirm anything, that an id has
//! one slave at a time, and that the master is fenced or steps down once it finds a later term. The
//! logged roster never says that messages wait for a slave while they do not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::effect::{Context, Effect, Input};
use super::handshake::{Hello, Verdict, Welcome, judge};
use super::identity::{demote, holder_of};
use super::replicator::Command;
use super::report::{Mode, Report, Role, SlaveState};
use super::roster::{self, MAX_SLAVES};
use crate::broker::api::{Error, PeerId};
use crate::store::FlushMode;
use crate::store::catalog::Roster;

/// The longest host name, a colon and a port.
const MAX_ADDRESS_BYTES: usize = 253 + 6;
const MAX_CONNECTIONS: usize = 4 * MAX_SLAVES;
/// How long a start waits for the slaves' offsets.
const AWAIT_OFFSETS: Duration = Duration::from_secs(2);
/// A refused slave asks five times a second, which the log's own limit would let through for ever.
const WARN_EVERY: Duration = Duration::from_secs(10);
/// Routes do not fence, so a master asks the other replicas themselves for a successor.
const SEARCH_EVERY: Duration = Duration::from_secs(1);
/// For a master that has never had a slave.
const SEARCH_SELDOM: Duration = Duration::from_secs(30);
/// A master that goes on alone waits again for a slave that lacks no more than this.
const CAUGHT_UP_BYTES: u64 = 8 << 20;

pub struct Leader {
    log_id: u64,
    /// That of `--replication`, or `Async` while the master goes on alone.
    mode: Mode,
    /// The connections on which slaves have been welcomed, with their ids.
    pub(super) slaves: BTreeMap<PeerId, u32>,
    /// Consumers that come back from a slave must not find older offsets here. So the master
    /// registers once these slaves have handed theirs over, or else at `register_at`.
    unreported: BTreeSet<u32>,
    register_at: Option<Instant>,
    /// `None` while a search is under way.
    search_at: Option<Instant>,
    searched_at: Instant,
    warned_at: Option<Instant>,
}

impl Leader {
    pub(super) fn new(log_id: u64, cx: &mut Context) -> Result<Self, Error> {
        let (roster, now) = (enrol(None, cx.config.mode, cx)?, cx.now.instant);
        let mut leader = Self {
            log_id,
            mode: cx.config.mode,
            slaves: BTreeMap::new(),
            unreported: roster.addresses.into_keys().filter(|&id| id > 0).collect(),
            register_at: Some(now + AWAIT_OFFSETS),
            search_at: Some(now + SEARCH_EVERY),
            searched_at: now,
            warned_at: None,
        };
        leader.register_if_due(cx);
        Ok(leader)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.register_at.into_iter().chain(self.search_at).min()
    }

    pub(super) fn handle(&mut self, input: Input, cx: &mut Context) -> Result<(), Error> {
        match input {
            Input::Tick => self.search_if_due(cx),
            Input::Found(_) if cx.state.control.is_some() => self.pause(cx),
            Input::Found(others) => self.yield_to_successor(&others, cx),
            Input::Slaves(slaves) => self.stop_going_alone(&slaves, cx)?,
            Input::SlaveReported(id) => _ = self.unreported.remove(&id),
            Input::SlaveLeft(peer) => {
                self.slaves.remove(&peer);
                cx.push(Effect::Log(Command::Dismiss(peer)));
            }
            Input::Failed(why) => return Err(Error::Failed(why)),
            _ => {}
        }
        self.register_if_due(cx);
        Ok(())
    }

    fn register_if_due(&mut self, cx: &mut Context) {
        let is_due = |at: &mut Instant| self.unreported.is_empty() || *at <= cx.now.instant;
        if self.register_at.take_if(is_due).is_some() {
            cx.push(Effect::Register(true));
        }
    }

    fn search_if_due(&mut self, cx: &mut Context) {
        let now = cx.now.instant;
        if self.search_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let is_single = *cx.roster == Roster::default();
        if cx.state.control.is_some() || (is_single && now < self.searched_at + SEARCH_SELDOM) {
            return self.pause(cx);
        }
        self.searched_at = now;
        cx.search_roster();
        if self.mode != cx.config.mode {
            cx.push(Effect::ReadSlaves);
        }
    }

    pub(super) fn go_alone(&mut self, own: &Report, cx: &mut Context) -> Result<(), Error> {
        if cx.config.mode == Mode::Async {
            return Err(Error::failed("under --replication async, the master waits for no slave"));
        }
        if let Some(slave) = own.slaves.iter().find(|it| has_caught_up(it)) {
            let SlaveState { id, address, .. } = slave;
            return Err(Error::failed(format_args!("slave {id} at {address} keeps up")));
        }
        enrol(None, Mode::Async, cx)?;
        cx.push(Effect::Log(Command::GoAlone(true)));
        self.mode = Mode::Async;
        Ok(())
    }

    fn stop_going_alone(&mut self, slaves: &[SlaveState], cx: &mut Context) -> Result<(), Error> {
        if let Some(SlaveState { id, .. }) = slaves.iter().find(|it| has_caught_up(it)) {
            tracing::info!("slave {id} has caught up, so messages wait for a slave again");
            self.mode = cx.config.mode;
            cx.push(Effect::Log(Command::GoAlone(false)));
            enrol(None, self.mode, cx)?;
        }
        Ok(())
    }

    pub(super) fn retire(&self, id: u32, own: &Report, cx: &mut Context) -> Result<(), Error> {
        let roster = roster::retire(cx.roster, id, &own.slaves).map_err(Error::Failed)?;
        cx.push(Effect::LogRoster(roster));
        Ok(())
    }

    /// Waits for the next search.
    pub(super) fn pause(&mut self, cx: &Context) {
        self.search_at = Some(cx.now.instant + SEARCH_EVERY);
    }

    fn yield_to_successor(&mut self, others: &[Report], cx: &mut Context) {
        self.pause(cx);
        let mut state = cx.state.clone();
        demote(&mut state, cx.own(self.log_id), others);
        if state.id > 0 {
            cx.change_role(state);
        } else if state.term > cx.state.term {
            let term = state.term;
            cx.save(state);
            cx.push(Effect::FenceLog(term));
        }
    }

    pub(super) fn greet(
        &mut self,
        peer: PeerId,
        hello: Hello,
        own: &Report,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let (welcome, now) = (welcome(&hello, own, cx)?, cx.now.instant);
        cx.push(Effect::CheckBuild(hello.clone().into()));
        let Hello { id, node, address, outline, .. } = hello;
        if let Verdict::Refuse(why) = &welcome.verdict {
            if self.warned_at.is_none_or(|at| at + WARN_EVERY <= now) {
                self.warned_at = Some(now);
                tracing::warn!("refusing slave {id} at {address:?}: {why}");
            }
        } else if self.slaves.len() < MAX_CONNECTIONS {
            self.slaves.insert(peer, id);
        } else {
            return Err(Error::at_limit("connections of slaves", MAX_CONNECTIONS));
        }
        if let (Verdict::Resume, Some(outline)) = (&welcome.verdict, outline) {
            // The roster must not give away the id of a slave that follows.
            if let Some(holder) = holder_of(id, &address, own).map(|it| &it.address) {
                let why = format!("the slave at {holder} has the id {id}; choose another --id");
                return Err(Error::Failed(why));
            }
            // A promotion must know of every slave that may have confirmed a message.
            enrol(Some((id, &address)), self.mode, cx)?;
            let from = outline.end.offset;
            cx.push(Effect::Log(Command::Admit { peer, id, node, address, from }));
        }
        cx.push(Effect::Welcome(welcome));
        Ok(())
    }
}

/// The answer to a greeting, in any role.
pub(super) fn welcome(hello: &Hello, own: &Report, cx: &Context) -> Result<Welcome, Error> {
    if hello.name != own.name
        || hello.id == 0
        || hello.address == own.address
        || hello.address.len() > MAX_ADDRESS_BYTES
    {
        return Err(Error::invalid(format_args!("that is no slave of the broker {}", own.name)));
    }
    let (term, end) = (cx.state.led, own.outline.end.offset);
    let verdict = match Role::of(cx.state) {
        Role::Slave => Verdict::Refuse("this broker is a slave itself".into()),
        _ if hello.node.is_none() && cx.state.control.is_some() => Verdict::Refuse(
            "controllers choose this broker's master; start the slave with --controllers".into(),
        ),
        _ if hello.node.is_some() && cx.state.control.is_none() => {
            Verdict::Refuse("failover is off on the master, and on for the slave".into())
        }
        Role::Master | Role::Fenced => judge(term, &own.outline, hello),
    };
    Ok(Welcome { verdict, term, end, wants_durable: cx.config.flush == FlushMode::Sync })
}

/// Brings the roster up to date, adds a slave to it, and returns it.
fn enrol(slave: Option<(u32, &str)>, mode: Mode, cx: &mut Context) -> Result<Roster, Error> {
    let master = (cx.state.led, mode, &*cx.config.address);
    let roster = roster::enrol(cx.roster, master, slave).map_err(Error::Failed)?;
    // A fenced master's log is final, so a slave can confirm nothing that the roster predates.
    if roster == *cx.roster || cx.state.is_fenced() {
        return Ok(cx.roster.clone());
    }
    cx.push(Effect::LogRoster(roster.clone()));
    Ok(roster)
}

/// A slave that has stalled may lack little, and has lacked it for long.
fn has_caught_up(slave: &SlaveState) -> bool {
    slave.is_in_step && slave.lag_bytes <= CAUGHT_UP_BYTES && slave.lag_ms < 1000
}
