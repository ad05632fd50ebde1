//! Stands between the writer and the rest of the broker, on the log's thread.
//!
//! **Fed** the writer's commits and answers, slaves' fetches and confirmations, and the
//! [`Command`]s of the node's state machine.
//!
//! **Promises** that under `--replication sync` no message is shown or acknowledged before a slave
//! has confirmed it or the master is told to go on alone, and that nothing of an ended term is
//! written or copied after a fence. Under controllers the [`SyncSet`] says whose confirmations count,
//! and a slave shows only what its master has called committed.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::feed::Feed;
use super::gate::Gate;
use super::handshake::Welcome;
use super::output::{Output, SlaveReply};
use super::report::{Mode, Replication, Role, SlaveState};
use super::sync_set::{DROP_WITHIN, Membership, SyncSet};
use crate::broker::STALL;
use crate::broker::api::PeerId;
use crate::election::{Proposal, Trouble};
use crate::message::{LogOffset, Timestamp};
use crate::store::commit_log::{Bar, Batch, Commit, Flaw, Shipment, Writer};
use crate::store::replica::{Confirmation, Control, Cursor, NodeId, Outline, ReplicaState};
use crate::store::{FlushMode, Opened};

pub enum Command {
    /// Feeds a slave that is on the roster, and whose log is this one's up to `from`.
    Admit {
        peer: PeerId,
        id: u32,
        /// `None` without controllers.
        node: Option<NodeId>,
        address: String,
        from: LogOffset,
    },
    Dismiss(PeerId),
    /// Whether a synchronous master acknowledges without a slave.
    GoAlone(bool),
    /// This slave's whole log is the master's, so all of it may be read.
    Resume(Welcome),
    /// Frames from the master of this term.
    Copy(u32, Shipment),

    /// The node has come under controllers, or has been released.
    Control(Option<Control>),
    Members(Membership),
    /// The master that this slave follows has committed its log up to here.
    Show(LogOffset),
    /// Writes nothing more, so that this member can catch up. `None` takes that back.
    HandOver(Option<NodeId>),
    /// Answers the batches that still wait, since the node has been replaced as the master.
    GiveUp,
}

/// What the controllers are told of a node's log.
#[derive(Clone, Debug)]
pub struct LogView {
    pub log_id: u64,
    pub committed: LogOffset,
    pub trouble: Option<Trouble>,
    pub proposal: Option<Proposal>,
    pub yields_to: Option<NodeId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub flush: FlushMode,
    /// The memory for messages that wait for a slave. Frames for slaves take half as much.
    pub memory_bytes: usize,
    pub failover_after: Duration,
}

impl Settings {
    /// Under controllers, how long it may take to drop a silent member from the sync set.
    fn commit_timeout(&self) -> Duration {
        self.failover_after + DROP_WITHIN
    }
}

/// How far a slave's log has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub written: LogOffset,
    pub durable: LogOffset,
    pub flaw: Option<Flaw>,
}

/// `C` is the reply address of a slave's request.
pub struct Replicator<C> {
    settings: Settings,
    state: ReplicaState,
    /// The outline's start is that of the store as it was opened.
    outline: Outline,
    gate: Gate,
    feed: Feed<C>,
    /// A master's, under controllers.
    sync_set: Option<SyncSet>,
    /// The member that is to take over, and whether it has the whole log.
    successor: Option<(NodeId, bool)>,
    /// On a slave under controllers, the offset that its master has last called committed.
    commit_mark: LogOffset,
    /// The master has heard from no member for so long that it may have been replaced.
    is_in_doubt: bool,
    is_leaving: bool,
    bar: Option<Bar>,
    pub outputs: Vec<Output<C>>,
}

impl<C> Replicator<C> {
    /// Takes the messages that are not known to be committed out of the store's `queues`.
    pub fn new(
        store: &mut Opened,
        state: ReplicaState,
        settings: Settings,
        now: Instant,
    ) -> io::Result<Self> {
        let end = store.outline.end;
        let is_promoted = state.id == 0 && state.led > end.term;
        let waits = if state.id == 0 { settings.mode == Mode::Sync } else { !state.has_copied };
        let mut gate = Gate::open(end.offset);
        assert!(state.control.is_none() || state.id > 0, "only an election makes a master");
        if waits || state.control.is_some() {
            // What a promoted slave has copied is on two disks.
            let is_copy = is_promoted && !state.had_own_tail;
            let frames = if is_copy { Vec::new() } else { store.reader.uncommitted(end)? };
            let mut queues = FxHashMap::from_iter(store.queues.drain(..));
            for message in frames.iter().flat_map(|frame| &frame.messages).rev() {
                let end = message.queue_offset;
                let bounds = queues.entry(message.queue).or_insert(end..end);
                *bounds = bounds.start.min(end)..end;
            }
            store.queues.extend(queues);
            gate = Gate::closed(end.committed, frames, end.offset);
        }
        if state.control.is_some() {
            gate.make_strict(end.committed, settings.commit_timeout());
        }
        if is_promoted {
            store.writer.begin_term(state.led);
        }
        Ok(Self {
            settings,
            state,
            outline: store.outline.clone(),
            gate,
            feed: Feed::new(end.offset, settings.memory_bytes / 2, now),
            sync_set: None,
            successor: None,
            commit_mark: LogOffset(0),
            is_in_doubt: false,
            is_leaving: false,
            bar: None,
            outputs: Vec::new(),
        })
    }

    pub fn role(&self) -> Role {
        Role::of(&self.state)
    }

    pub fn replication(&self) -> Replication {
        match self.settings.mode {
            Mode::Async => Replication::Async,
            Mode::Sync if self.state.id == 0 && !self.gate.waits => Replication::Alone,
            Mode::Sync if self.sync_set.as_ref().is_some_and(SyncSet::is_alone) => {
                Replication::Alone
            }
            Mode::Sync => Replication::Sync,
        }
    }

    pub fn committed(&self) -> LogOffset {
        self.gate.committed
    }

    /// Whether this replica's log may be shorter than one that consumers have read.
    pub fn may_be_behind(&self) -> bool {
        self.role() == Role::Slave || self.is_in_doubt || self.gate.may_be_behind()
    }

    pub fn view(&self, writer: &Writer, now: Instant) -> LogView {
        let sync_set = self.active_sync_set();
        let troubles = [
            (Trouble::Stalled, writer.overdue(now) >= STALL),
            (Trouble::Isolated, sync_set.is_some_and(|it| !self.is_supported(it, now))),
            (Trouble::Full, writer.shortage().is_some()),
        ];
        LogView {
            log_id: self.outline.log_id,
            committed: self.gate.committed.max(self.commit_mark),
            trouble: troubles.into_iter().find_map(|(trouble, is_so)| is_so.then_some(trouble)),
            proposal: sync_set.and_then(SyncSet::proposal),
            yields_to: self.successor.and_then(|(node, has_all)| has_all.then_some(node)),
        }
    }

    /// `None` unless this node is a master under controllers, and is not fenced.
    fn active_sync_set(&self) -> Option<&SyncSet> {
        self.sync_set.as_ref().filter(|_| self.role() == Role::Master)
    }

    /// Whether a send is worth waiting for: a member confirms, or a silent one is about to be dropped.
    fn is_supported(&self, sync_set: &SyncSet, now: Instant) -> bool {
        sync_set.unsupported_for(now) < self.settings.commit_timeout()
    }

    pub fn outline(&self, log_start: LogOffset) -> Outline {
        Outline { start: log_start, ..self.outline.clone() }
    }

    /// Tells the writer what it may take and what is committed. Call this before each of its turns.
    #[inline]
    pub fn steer(&mut self, writer: &mut Writer, now: Instant, wall: Timestamp) {
        let bar = match self.role() {
            Role::Slave => Some(Bar::Everything("this broker is a slave, and takes no writes")),
            Role::Fenced => Some(Bar::Everything("this master is fenced: a slave takes its place")),
            _ if self.successor.is_some() => Some(Bar::Everything("this master is handing over")),
            _ if self.sync_set.is_some() && self.gate.falls_short() => Some(Bar::Messages(
                "no other member of the sync set confirms; `ringmq status` says what to do",
            )),
            _ if self.is_leaving => Some(Bar::Messages("the broker is shutting down")),
            _ if self.gate.weight >= self.settings.memory_bytes => Some(Bar::Messages(
                "too many messages wait for a slave; bring one back, or use --replication async",
            )),
            Role::Master => None,
        };
        if std::mem::replace(&mut self.bar, bar) != bar {
            writer.bar(bar, wall);
        }
        if self.gate.waits || self.replication() == Replication::Alone {
            writer.commit(self.gate.committed, now);
        }
        self.note_hand_over(writer);
    }

    fn note_hand_over(&mut self, writer: &Writer) {
        if let (Some((node, false)), Some(sync_set)) = (self.successor, &self.sync_set)
            && self.is_settled(writer)
            && sync_set.confirmed(node).min(self.gate.committed) == self.outline.end.offset
        {
            self.successor = Some((node, true));
            self.outputs.push(Output::News);
        }
    }

    /// Takes the writer's [`Commit`].
    #[inline]
    pub fn written(&mut self, commit: Commit, now: Instant) {
        self.outline.history.note(commit.start(), &commit.contents);
        self.outline.end = commit.contents.end;
        self.feed.written(&commit, now);
        self.gate.written(commit, &mut self.outputs);
        if self.state.control.is_some() {
            self.advance_commit();
        }
    }

    /// Commits as far as the sync set allows, or on a slave as far as its master has.
    fn advance_commit(&mut self) {
        let written = self.outline.end.offset;
        let allowed = match &self.sync_set {
            Some(sync_set) => sync_set.commit(written).unwrap_or_default(),
            None => self.commit_mark.min(written),
        };
        self.gate.copied(allowed, &mut self.outputs);
    }

    /// Takes the writer's answer.
    #[inline]
    pub fn answer(&mut self, origin: usize, batch: Batch, now: Instant) {
        self.gate.answer(origin, batch, now, &mut self.outputs);
    }

    /// Call this after any input and at the [`deadline`](Self::deadline), and then take the outputs.
    #[inline]
    pub fn poll(&mut self, now: Instant) {
        self.feed.poll(now, &mut self.outputs);
        let has_slave = match self.state.control {
            None => self.feed.has_slave_in_step(),
            Some(_) => self.review_sync_set(now),
        };
        self.gate.poll(has_slave, now, &mut self.outputs);
    }

    /// False if batches would wait in vain. Those of a fenced master wait, since it may be re-elected.
    fn review_sync_set(&mut self, now: Instant) -> bool {
        let (is_master, committed) = (self.role() == Role::Master, self.gate.committed);
        let Some(sync_set) = self.sync_set.as_mut().filter(|_| is_master) else {
            self.is_in_doubt = true;
            return true;
        };
        if sync_set.review_at <= now {
            if sync_set.review(self.outline.end.offset, committed, now) {
                self.outputs.push(Output::News);
            }
            self.advance_commit();
        }
        let sync_set = self.sync_set.as_ref().expect("a master under controllers has one");
        self.is_in_doubt = !sync_set.has_committed(self.gate.committed)
            || sync_set.unsupported_for(now) >= self.settings.failover_after;
        self.is_supported(sync_set, now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let sync_set = self.active_sync_set();
        let deadlines =
            [self.gate.deadline(), self.feed.deadline(), sync_set.map(|it| it.review_at)];
        deadlines.into_iter().flatten().min()
    }

    /// From here on, nothing of an earlier term is written or copied. The log has its last length
    /// once the writer has settled.
    pub fn fence(&mut self, term: u32, writer: &mut Writer) {
        self.state.term = self.state.term.max(term);
        writer.stop_copying();
        writer.syncs_at_once = true;
    }

    /// Whether the writer knows of any fence, and has nothing left to write or to sync.
    pub fn is_settled(&self, writer: &Writer) -> bool {
        matches!(self.bar, Some(Bar::Everything(_)))
            && writer.is_settled()
            && writer.durable() == self.outline.end.offset
    }

    /// Goes on as `state` says, with a log that is fenced and has settled. `run_id` is random.
    pub fn change_role(
        &mut self,
        state: ReplicaState,
        run_id: u64,
        writer: &mut Writer,
        now: Instant,
    ) {
        assert!(self.is_settled(writer), "a role changes behind a fence");
        let end = self.outline.end.offset;
        writer.begin_run(run_id);
        (self.sync_set, self.successor, self.commit_mark) = Default::default();
        if let Some(Control { node, .. }) = state.control.filter(|_| state.id == 0) {
            let patience = self.settings.failover_after;
            self.sync_set = Some(SyncSet::new(node, (state.led, end), patience, now));
            writer.begin_term(state.led);
        } else if state.id == 0 {
            self.gate.waits = self.settings.mode == Mode::Sync;
            // What a promoted slave has copied is on two disks.
            if !(self.gate.waits && state.had_own_tail) {
                self.gate.copied(end, &mut self.outputs);
            }
            writer.begin_term(state.led);
        }
        // Slaves greet a master anew in each term, and are put on that term's roster.
        self.feed.dismiss_all("this broker has another role", &mut self.outputs);
        self.feed = Feed::new(end, self.settings.memory_bytes / 2, now);
        self.feed.inherited = writer.copied_segment();
        self.state = state;
    }

    pub fn command(&mut self, command: Command, writer: &mut Writer, now: Instant) {
        let is_slave = self.role() == Role::Slave;
        match command {
            Command::Admit { peer, id, node, address, from } => {
                assert!(!is_slave, "only a master has slaves");
                if let Some((sync_set, node)) = self.sync_set.as_mut().zip(node) {
                    sync_set.admit(node, peer, self.outline.end.offset, now);
                }
                self.feed.admit((peer, id, address), from, now, &mut self.outputs);
            }
            Command::Dismiss(peer) => {
                self.sync_set.iter_mut().for_each(|it| it.left(peer, now));
                self.feed.left(peer, &mut self.outputs)
            }
            Command::GoAlone(true) => self.gate.stop_waiting(now, &mut self.outputs),
            Command::GoAlone(false) => self.gate.waits = true,
            Command::Resume(welcome) => {
                assert!(is_slave, "only a slave follows");
                self.state.term = self.state.term.max(welcome.term);
                // After a forced promotion, an earlier master's mark may lie in other frames.
                self.commit_mark = LogOffset(0);
                if self.state.control.is_none() {
                    self.show_all();
                }
                writer.syncs_at_once = welcome.wants_durable;
            }
            Command::Copy(term, shipment) => {
                assert!(is_slave && term >= self.state.term, "nothing is copied past a fence");
                writer.copy(shipment);
            }
            Command::Control(control) => self.set_control(control),
            Command::Members(membership) => {
                self.sync_set.as_mut().expect("only a master has members").learn(membership, now);
            }
            Command::Show(committed) => {
                self.commit_mark = self.commit_mark.max(committed);
                self.advance_commit();
            }
            Command::HandOver(node) => {
                (self.successor, writer.syncs_at_once) =
                    (node.map(|it| (it, false)), node.is_some());
            }
            Command::GiveUp => self.gate.poll(false, now, &mut self.outputs),
        }
    }

    fn show_all(&mut self) {
        self.gate.copied(self.outline.end.offset, &mut self.outputs);
        self.gate.waits = false;
    }

    fn set_control(&mut self, control: Option<Control>) {
        self.state.control = control;
        if control.is_some() {
            return self.gate.make_strict(self.gate.committed, self.settings.commit_timeout());
        }
        (self.sync_set, self.successor, self.is_in_doubt) = Default::default();
        self.gate.relax();
        // A slave that knows no mark has not been told to resume, and may yet have to cut its log.
        if std::mem::take(&mut self.commit_mark) > LogOffset(0) {
            self.show_all();
        }
    }

    pub fn fetch(&mut self, peer: PeerId, from: Cursor, caller: C, now: Instant) {
        self.feed.fetch(peer, from, caller, now, &mut self.outputs);
    }

    /// A slave keeps a message as safely as this master's flush mode asks, whatever its own is.
    pub fn confirm(&mut self, peer: PeerId, progress: &Progress, caller: C, now: Instant) {
        let confirmed = match self.settings.flush {
            FlushMode::Sync => progress.durable,
            FlushMode::Async => progress.written,
        };
        let rate = self.feed.confirm(peer, confirmed, now, &mut self.outputs);
        if let Some(sync_set) = self.sync_set.as_mut().filter(|_| rate.is_ok()) {
            sync_set.confirm(peer, confirmed, self.outline.end.offset, now);
            self.advance_commit();
        } else if rate.is_ok() {
            self.gate.copied(confirmed, &mut self.outputs);
        }
        let committed = self.gate.committed;
        let reply = rate.map_or_else(SlaveReply::Refused, |bytes_per_second| {
            SlaveReply::Confirmed(Confirmation { bytes_per_second, committed })
        });
        self.outputs.push(Output::Reply(caller, reply));
    }

    pub fn slaves(&self, now: Instant) -> Vec<SlaveState> {
        self.feed.slaves(now)
    }

    pub fn lag(&self, slave: u32, now: Instant) -> (u64, Duration) {
        self.feed.lag(slave, now)
    }

    /// Takes no more messages, ahead of a shutdown. True once the slaves have all the others.
    pub fn leave(&mut self, writer: &Writer, now: Instant) -> bool {
        std::mem::replace(&mut self.is_leaving, true)
            && writer.batches().next().is_none()
            && self.slaves(now).iter().all(|slave| slave.lag_bytes == 0)
    }

    pub fn progress(&self, writer: &Writer) -> Progress {
        let (written, durable) = (self.outline.end.offset, writer.durable());
        Progress { written, durable, flaw: writer.flaw().cloned() }
    }
}
