//! What a [`Replica`](super::Replica) is fed, and what it asks of its driver.
//!
//! The driver carries out effects in order, each to its end, and feeds no other input until the
//! buffer is empty. So whatever follows an [`Effect::Save`] can rely on the saved state. When an
//! effect fails, the driver drops those behind it. Only a [`Network`] effect returns at once.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::handshake::{Hello, Welcome};
use super::identity::Own;
use super::replicator::{Command, Progress};
use super::report::{Mode, Report, SlaveState};
use super::slave_offsets::SlaveOffset;
use crate::broker::Now;
use crate::broker::api::PeerId;
use crate::election::{Incarnation, Record};
use crate::store::FlushMode;
use crate::store::catalog::Roster;
use crate::store::commit_log::Shipment;
use crate::store::replica::{
    BootId, Confirmation, ControllerGroupId, Cursor, Manifest, Outline, ReplicaState,
};

pub enum Input {
    /// The store is closed. This begins the start-up.
    Boot {
        has_log: bool,
    },
    /// The store is open, and the broker has the role in the saved state.
    Start {
        log_id: u64,
    },
    /// The machine's deadline has come.
    Tick,
    /// A request, with this node's report from just before. An error of the machine or of one of
    /// the request's effects goes to the caller.
    Request(Request, Box<Report>),
    /// The connection of a slave that was welcomed has closed.
    SlaveLeft(PeerId),
    /// The slave with this id has handed over all its offsets.
    SlaveReported(u32),
    /// This slave's log has got further.
    Progress(Progress),
    /// An effect that no request has caused, or a call to the master, has failed.
    Failed(String),
    /// The context has a new [`Assignment`].
    Assigned,
    /// The process is about to stop, and should not lead.
    Leave,

    // The outcomes of effects.
    Found(Vec<Report>),
    Reply(Reply),
    Outline(Outline),
    /// The log as it is behind the fence for this term.
    Settled(u32, Outline),
    Slaves(Vec<SlaveState>),
    Offsets(Vec<SlaveOffset>),
    Prepared,
    /// The part of the snapshot and the position in it that come next, until all is there.
    NextPiece(Option<(usize, u64)>),
}

pub enum Request {
    Greet(PeerId, Box<Hello>),
    Retire(u32),
    /// Acknowledges with one copy, until a slave has caught up.
    GoAlone,
    Fence(u32),
    Promote(u32),
    /// Takes the node from controllers that are lost.
    Release,
}

pub enum Effect {
    Save(ReplicaState),
    Network(Network),
    Startup(StartupEffect),

    Log(Command),
    /// Ends once the log has all that it will ever have of the terms before this one.
    FenceLog(u32),
    /// Yields [`Input::Outline`].
    ReadOutline,
    /// Yields [`Input::Settled`] for this term.
    ReadSettled(u32),
    /// Whether clients' writes go to the master, or wait for one, and not to this node's log. Ends
    /// once those that came before are on their way there.
    Forward(bool),
    /// Yields [`Input::Slaves`].
    ReadSlaves,
    /// Ends once the roster is in the log.
    LogRoster(Roster),
    /// Fails if the log uses a format that this slave's build cannot read.
    CheckBuild(Box<Hello>),
    /// The answer to the greeting that is being served.
    Welcome(Welcome),
    /// Whether the name servers may list this node. The node first registers after the first of these.
    Register(bool),
    /// Logs the offsets that shards still have in memory, or on a slave saves them.
    FlushOffsets,
    /// Gives the saved slave offsets to the shards.
    RecallOffsets,
    /// Yields [`Input::Offsets`], with the slave offsets that no master has taken.
    CollectOffsets,
    ForgetOffsets(Vec<SlaveOffset>),
    /// Takes the role in the saved state, with a fenced and settled log. Yields [`Input::Start`].
    ChangeRole,
    /// Closes the store with no checkpoint, and runs the start-up again. Yields [`Input::Start`].
    Reopen,
}

/// Asked only while the store is closed.
pub enum StartupEffect {
    /// Makes the cut in the saved state, if there is one. Yields [`Input::Prepared`].
    Cut,
    /// Empties the store for this snapshot. Yields [`Input::NextPiece`], as each piece does.
    BeginInstall(Manifest),
    Install(Bytes),
    FinishInstall,
    /// Yields [`Input::Outline`]. With the id of a new log, if the controllers have chosen it.
    Open(Option<u64>),
    /// Ends the start-up.
    Serve,
}

pub enum Network {
    /// Asks every other replica for its report, those at `known` among them. The search ends early
    /// at a master of the term `master_of` or a later one. Yields [`Input::Found`].
    Search { known: Vec<String>, master_of: Option<u32> },
    /// A call that the master leaves unanswered for `timeout` fails.
    Connect { address: String, timeout: Duration },
    /// Yields [`Input::Reply`] or [`Input::Failed`].
    Call(Call),
    /// Closes the connection. No search or call that is under way yields anything.
    Disconnect,
}

/// What a slave asks of its master.
pub enum Call {
    Greet(Hello),
    Snapshot,
    Piece { part: usize, position: u64 },
    Fetch(Cursor),
    Confirm(Progress),
    SendOffsets(Vec<SlaveOffset>),
}

pub enum Reply {
    Welcome(Welcome),
    Manifest(Manifest),
    Piece(Bytes),
    /// With where to fetch next. The shipment may be a piece of one large frame.
    Fetched(Shipment, Cursor),
    Confirmed(Confirmation),
    /// The offsets that the master has taken: none if the call has failed.
    OffsetsTaken(Vec<SlaveOffset>),
}

/// The part of the configuration that replication depends on.
pub struct NodeConfig {
    pub name: String,
    pub address: String,
    /// As `--namesrv` has them, for messages.
    pub name_servers: String,
    pub id: u32,
    pub mode: Mode,
    pub flush: FlushMode,
    pub grpc_address: Option<String>,
    /// `None` without `--controllers`.
    pub failover: Option<FailoverSettings>,
}

#[derive(Clone, Copy, Debug)]
pub struct FailoverSettings {
    pub min_copies: Option<u8>,
    pub after: Duration,
    pub incarnation: Incarnation,
    pub boot: BootId,
}

/// The latest record that the node's controllers have sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub quorum: ControllerGroupId,
    pub record: Record,
}

/// What the driver lends the machine with each input.
pub struct Context<'a> {
    pub config: &'a NodeConfig,
    /// As it is on the disk.
    pub state: &'a ReplicaState,
    /// The last roster in this node's log.
    pub roster: &'a Roster,
    pub assignment: Option<&'a Assignment>,
    pub now: Now,
    pub effects: &'a mut VecDeque<Effect>,
}

impl Context<'_> {
    pub(super) fn own(&self, log_id: u64) -> Own<'_> {
        Own { address: &self.config.address, log_id, roster: self.roster }
    }

    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(super) fn network(&mut self, effect: Network) {
        self.push(Effect::Network(effect));
    }

    pub(super) fn call(&mut self, call: Call) {
        self.network(Network::Call(call));
    }

    pub(super) fn greet(&mut self, outline: Option<Outline>) {
        let NodeConfig { name, address, .. } = self.config;
        let (name, address, &ReplicaState { id, term, .. }) =
            (name.clone(), address.clone(), self.state);
        let (long_address, reads) = (None, Hello::own_reads());
        let node = self.state.control.map(|it| it.node);
        let hello = Hello { name, id, node, address, long_address, term, outline, reads };
        self.call(Call::Greet(hello));
    }

    /// The address of the master that the controllers have appointed, if this node may follow it.
    pub(super) fn appointed_master(&self) -> Option<String> {
        let (Assignment { record, .. }, own) = (self.assignment?, self.state.control?);
        let may_follow = record.term >= self.state.term && record.master != own.node;
        record.appointee().filter(|_| may_follow).map(|it| it.address.clone())
    }

    /// Searches for all replicas, beginning with those on the roster.
    pub(super) fn search_roster(&mut self) {
        let known = self.roster.addresses.values().cloned().collect();
        self.network(Network::Search { known, master_of: None });
    }

    pub(super) fn save(&mut self, state: ReplicaState) {
        assert!(state.term >= self.state.term && state.led >= self.state.led, "terms only grow");
        if state != *self.state {
            self.push(Effect::Save(state));
        }
    }

    /// Nothing of the old role reaches the log between the fence and the change.
    pub(super) fn change_role(&mut self, state: ReplicaState) {
        self.network(Network::Disconnect);
        self.effects.extend([Effect::FlushOffsets, Effect::FenceLog(state.term)]);
        self.save(state);
        self.push(Effect::ChangeRole);
    }
}
