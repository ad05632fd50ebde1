//! Stands between the writer and the rest of the broker, on the log's thread.
//!
//! **Fed** the writer's commits and answers, slaves' fetches and confirmations, and the
//! [`Command`]s of the node's state machine.
//!
//! **Promises** that under `--replication sync` no message is shown or acknowledged before a slave
//! has confirmed it or the master is told to go on alone, and that nothing of an ended term is
//! written or copied after a fence.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::feed::Feed;
use super::gate::Gate;
use super::handshake::Welcome;
use super::output::{Output, SlaveReply};
use super::report::{Mode, Replication, Role, SlaveState};
use crate::broker::api::PeerId;
use crate::message::{LogOffset, Timestamp};
use crate::store::commit_log::{Bar, Batch, Commit, Flaw, Shipment, Writer};
use crate::store::replica::{Cursor, Outline, ReplicaState};
use crate::store::{FlushMode, Opened};

pub enum Command {
    /// Feeds a slave that is on the roster, and whose log is this one's up to `from`.
    Admit {
        peer: PeerId,
        id: u32,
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
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub flush: FlushMode,
    /// The memory for messages that wait for a slave. Frames for slaves take half as much.
    pub memory_bytes: usize,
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
        if waits {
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
        if is_promoted {
            store.writer.begin_term(state.led);
        }
        Ok(Self {
            settings,
            state,
            outline: store.outline.clone(),
            gate,
            feed: Feed::new(end.offset, settings.memory_bytes / 2, now),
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
            Mode::Sync => Replication::Sync,
        }
    }

    pub fn committed(&self) -> LogOffset {
        self.gate.committed
    }

    /// Whether this replica's log may be shorter than one that consumers have read.
    pub fn may_be_behind(&self) -> bool {
        self.role() == Role::Slave || self.gate.may_be_behind()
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
    }

    /// Takes the writer's [`Commit`].
    #[inline]
    pub fn written(&mut self, commit: Commit, now: Instant) {
        self.outline.history.note(commit.start(), &commit.contents);
        self.outline.end = commit.contents.end;
        self.feed.written(&commit, now);
        self.gate.written(commit, &mut self.outputs);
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
        self.gate.poll(self.feed.has_slave_in_step(), now, &mut self.outputs);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.gate.deadline().into_iter().chain(self.feed.deadline()).min()
    }

    /// From here on, nothing of an earlier term is written or copied. The log has its last length
    /// once the writer has settled.
    pub fn fence(&mut self, term: u32, writer: &mut Writer) {
        self.state.term = self.state.term.max(term);
        writer.stop_copying();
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
        if state.id == 0 {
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
            Command::Admit { peer, id, address, from } => {
                assert!(!is_slave, "only a master has slaves");
                self.feed.admit((peer, id, address), from, now, &mut self.outputs);
            }
            Command::Dismiss(peer) => self.feed.left(peer, &mut self.outputs),
            Command::GoAlone(true) => self.gate.stop_waiting(now, &mut self.outputs),
            Command::GoAlone(false) => self.gate.waits = true,
            Command::Resume(welcome) => {
                assert!(is_slave, "only a slave follows");
                self.state.term = self.state.term.max(welcome.term);
                self.gate.copied(self.outline.end.offset, &mut self.outputs);
                self.gate.waits = false;
                writer.syncs_at_once = welcome.wants_durable;
            }
            Command::Copy(term, shipment) => {
                assert!(is_slave && term >= self.state.term, "nothing is copied past a fence");
                writer.copy(shipment);
            }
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
        if rate.is_ok() {
            self.gate.copied(confirmed, &mut self.outputs);
        }
        let reply = rate.map_or_else(SlaveReply::Refused, SlaveReply::Confirmed);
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
