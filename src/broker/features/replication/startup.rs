//! What a node does before it serves: settles its id, cuts what its master lacks, copies a snapshot
//! if it needs one, opens the store, and as a master looks for a successor.
//!
//! **Fed** the outcomes of its effects, one at a time, and a tick for each retry.
//!
//! **Promises** that a crash at any step leads to the same end, because the saved state says what
//! is left to do. Under controllers every node starts as a slave, and an empty one creates a log
//! only if they tell it to. A slave waits for as long as it needs a snapshot and has no master,
//! and under controllers also for room to keep what it cuts. Any other failure ends the start.

use std::time::{Duration, Instant};

use super::effect::{Call, Context, Effect, Input, Network, Reply, StartupEffect as Step};
use super::follower::{RETRY_EVERY, latest_master};
use super::identity::{adopt_id, demote, id_after_wipe};
use super::member::{initial_control, unsynced_in};
use super::report::{Report, Upstream};
use crate::broker::api::Error;
use crate::election::Stage;
use crate::store::replica::{Control, Outline, ReplicaState};

/// A failure starts the snapshot anew, so a busy master gets more time than usual.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Startup {
    phase: Phase,
    pub(super) retry_at: Option<Instant>,
    pub(super) upstream: Upstream,
    has_log: bool,
}

enum Phase {
    Preparing,
    /// A master with no log asks whether the broker has one elsewhere.
    Founding,
    /// A node with `--controllers` and no log waits for them to say where it gets one.
    Enrolling {
        may_found: bool,
    },
    /// With the state to save once the snapshot is installed.
    Copying(Option<ReplicaState>),
    Opened {
        log_id: u64,
    },
}

impl Startup {
    pub(super) fn new(has_log: bool, cx: &mut Context) -> Result<Self, Error> {
        let mut state = cx.state.clone();
        match (&mut state.control, cx.config.failover) {
            (None, _) => adopt_id(&mut state, cx.config.id).map_err(Error::Failed)?,
            (Some(control), Some(failover)) => {
                control.is_unsound |= control.unsynced_in.is_some_and(|it| it != failover.boot);
                state.id = control.slave_id;
            }
            (Some(_), None) => {
                return Err(Error::failed(
                    "controllers choose this node's role, so it needs --controllers; to do without \
                     them, start it with the flag and run `ringmq cluster failover off`",
                ));
            }
        }
        state.needs_snapshot |= !has_log && state.id > 0;
        let phase = if !has_log && state.id == 0 { Phase::Founding } else { Phase::Preparing };
        cx.save(state);
        cx.push(Effect::Startup(Step::Cut));
        Ok(Self { phase, retry_at: None, upstream: Upstream::default(), has_log })
    }

    /// Whether the node has no log to vote with.
    pub(super) fn is_empty(&self, state: &ReplicaState) -> bool {
        !self.has_log || state.needs_snapshot
    }

    /// Whether the node is empty, and has found no replica that has a log.
    pub(super) fn may_found(&self) -> bool {
        matches!(self.phase, Phase::Enrolling { may_found: true })
    }

    pub(super) fn handle(&mut self, input: Input, cx: &mut Context) -> Result<(), Error> {
        let Err(why) = self.step(input, cx) else { return Ok(()) };
        if cx.state.cut.is_some() && cx.state.control.is_some() {
            self.upstream.note_problem("cannot cut its log", why);
        } else if matches!(self.phase, Phase::Copying(_)) && cx.state.needs_snapshot {
            self.phase = Phase::Copying(None);
            self.upstream.note_problem("cannot be seeded", why);
            cx.network(Network::Disconnect);
        } else {
            return Err(Error::Failed(why));
        }
        self.retry_at = Some(cx.now.instant + RETRY_EVERY);
        Ok(())
    }

    fn step(&mut self, input: Input, cx: &mut Context) -> Result<(), String> {
        let needs_controllers = cx.config.failover.is_some() && self.is_empty(cx.state);
        match (input, &mut self.phase) {
            (Input::Failed(why), _) => return Err(why),
            (Input::Tick, Phase::Preparing) if cx.state.cut.is_some() => {
                self.retry_at = None;
                cx.push(Effect::Startup(Step::Cut));
            }
            (Input::Prepared | Input::Tick, _) if needs_controllers => self.enrol(cx),
            (Input::Assigned, Phase::Enrolling { .. }) => self.enrol(cx),
            // A master that has been replaced may be frozen.
            (Input::Assigned, Phase::Copying(_))
                if cx.appointed_master().is_some_and(|it| Some(it) != self.upstream.master) =>
            {
                self.enrol(cx)
            }
            (Input::Found(others), Phase::Enrolling { may_found }) => {
                if others.iter().all(|it| it.state.control.is_some()) {
                    *may_found = others.is_empty() && cx.state.id == 0;
                    self.await_controllers(cx);
                    return Ok(());
                }
                // The broker is still a manual one, and this node joins it as such.
                let is_slave = cx.state.needs_snapshot;
                if let (false, None, Err(why)) =
                    (is_slave, id_after_wipe(cx.own(0), &others), check_is_first(&others))
                {
                    // The others may be about to hear that the controllers have adopted them.
                    self.upstream.note_problem("cannot join", why);
                    (*may_found, self.retry_at) = (false, Some(cx.now.instant + RETRY_EVERY));
                    return Ok(());
                }
                self.phase = if is_slave { Phase::Copying(None) } else { Phase::Founding };
                return self.step(Input::Found(others), cx);
            }
            (Input::Prepared | Input::Tick, _) if cx.state.needs_snapshot => self.seek_master(cx),
            (Input::Prepared, Phase::Founding) => cx.search_roster(),
            (Input::Found(others), Phase::Founding) => {
                if let Some(id) = id_after_wipe(cx.own(0), &others) {
                    tracing::warn!(
                        "this node is empty and has been replaced; joining as slave {id}"
                    );
                    cx.save(ReplicaState { id, needs_snapshot: true, ..cx.state.clone() });
                    self.seek_master(cx);
                    return Ok(());
                }
                check_is_first(&others)?;
                cx.push(Effect::Startup(Step::Open(None)));
            }
            (Input::Prepared, _) => cx.push(Effect::Startup(Step::Open(None))),

            (Input::Found(others), Phase::Copying(_)) => {
                self.ask_for_snapshot(latest_master(&others, cx)?.address.clone(), cx);
            }
            (Input::Reply(Reply::Welcome(welcome)), Phase::Copying(installed)) => {
                // Nothing is saved yet, because a full disk has room only once it is emptied.
                let master = self.upstream.master.as_deref().unwrap_or_default();
                let (state, catch_up_to) = (welcome.apply(cx.state, master)?, welcome.end);
                let state = ReplicaState { needs_snapshot: false, catch_up_to, ..state };
                *installed = Some(state.with_soundness(false));
                cx.call(Call::Snapshot);
            }
            (Input::Reply(Reply::Manifest(manifest)), _) => {
                cx.push(Effect::Startup(Step::BeginInstall(manifest)));
            }
            (Input::Reply(Reply::Piece(bytes)), _) => {
                cx.push(Effect::Startup(Step::Install(bytes)))
            }
            (Input::NextPiece(Some((part, position))), _) => {
                cx.call(Call::Piece { part, position })
            }
            (Input::NextPiece(None), Phase::Copying(Some(state))) => {
                cx.network(Network::Disconnect);
                cx.push(Effect::Startup(Step::FinishInstall));
                cx.save(state.clone());
                cx.push(Effect::Startup(Step::Open(None)));
                self.has_log = true;
            }

            (Input::Outline(outline), _) => self.opened(&outline, cx),
            (Input::Found(others), &mut Phase::Opened { log_id }) => {
                let mut state = cx.state.clone();
                demote(&mut state, cx.own(log_id), &others);
                cx.save(state);
                cx.push(Effect::Startup(Step::Serve));
            }
            _ => {}
        }
        Ok(())
    }

    fn seek_master(&mut self, cx: &mut Context) {
        (self.phase, self.retry_at) = (Phase::Copying(None), None);
        cx.network(Network::Search { known: Vec::new(), master_of: Some(cx.state.term) });
    }

    fn ask_for_snapshot(&mut self, address: String, cx: &mut Context) {
        (self.phase, self.upstream.master) = (Phase::Copying(None), Some(address.clone()));
        cx.network(Network::Connect { address, timeout: CALL_TIMEOUT });
        cx.greet(None);
    }

    /// One step of an empty node with `--controllers`.
    fn enrol(&mut self, cx: &mut Context) {
        (self.phase, self.retry_at) = (Phase::Enrolling { may_found: self.may_found() }, None);
        cx.network(Network::Disconnect);
        let record = cx.assignment.map(|it| &it.record);
        match (cx.state.control, initial_control(cx, None), record) {
            (None, Some(control), Some(record)) => {
                let (id, control) = (control.slave_id, Some(control));
                let term = cx.state.term.max(record.term);
                cx.save(ReplicaState {
                    id,
                    term,
                    control,
                    needs_snapshot: true,
                    ..cx.state.clone()
                });
                self.retry_at = Some(cx.now.instant);
            }
            (None, ..) => cx.network(Network::Search { known: Vec::new(), master_of: None }),
            (Some(_), _, Some(record)) if !record.is_on() && record.term >= cx.state.term => {
                cx.save(cx.state.released(cx.config.id));
                self.retry_at = Some(cx.now.instant);
            }
            // An election can do without an empty member that has heard of it.
            (Some(_), _, Some(record)) if record.term > cx.state.term => {
                cx.save(ReplicaState { term: record.term, ..cx.state.clone() });
                self.retry_at = Some(cx.now.instant);
            }
            // Comparing terms rejects a stale record from a controller that lags.
            (Some(own), _, Some(record))
                if (record.stage, record.master) == (Stage::Founding, own.node)
                    && (record.term == cx.state.term && record.term > cx.state.led)
                    && !self.has_log =>
            {
                let state = ReplicaState { needs_snapshot: false, ..cx.state.clone() };
                cx.save(state.with_soundness(true));
                cx.push(Effect::Startup(Step::Open(Some(record.log_id))));
                (self.phase, self.has_log) = (Phase::Preparing, true);
            }
            _ => match cx.appointed_master() {
                Some(address) => self.ask_for_snapshot(address, cx),
                None => self.await_controllers(cx),
            },
        }
    }

    fn await_controllers(&mut self, cx: &Context) {
        let problem = match cx.assignment {
            None if cx.state.id > 0 && cx.state.control.is_none() => {
                "the broker has no master; a node without --id creates the log of a new one"
            }
            None => "the controllers have not enrolled it yet",
            Some(_) => "the controllers have appointed no master to copy from",
        };
        self.upstream.problem = Some(problem.into());
        self.retry_at = Some(cx.now.instant + RETRY_EVERY);
    }

    fn opened(&mut self, outline: &Outline, cx: &mut Context) {
        self.phase = Phase::Opened { log_id: outline.log_id };
        if let Some(control) = cx.state.control {
            // The recovery has made the log durable, whichever boot wrote it.
            let control = Some(Control { unsynced_in: unsynced_in(cx.config), ..control });
            cx.save(ReplicaState { control, ..cx.state.clone() });
        } else if cx.state.id == 0 {
            // A backup need not have the replica state.
            let led = cx.state.led.max(outline.end.term);
            cx.save(ReplicaState { led, term: cx.state.term.max(led), ..cx.state.clone() });
        }
        // Producers with old routes must not be served by a master that has been replaced.
        match cx.state.id == 0 && !cx.roster.addresses.is_empty() {
            true => cx.search_roster(),
            false => cx.push(Effect::Startup(Step::Serve)),
        }
    }
}

/// A master that has lost its disk would otherwise draw the clients away from the slaves.
fn check_is_first(others: &[Report]) -> Result<(), String> {
    let has_log = |it: &&Report| it.state.id > 0 || !it.roster.addresses.is_empty();
    let Some(Report { address, name, .. }) = others.iter().find(has_log) else { return Ok(()) };
    Err(format!(
        "it is empty, and {address:?} has a log of the broker {name}; make a slave the master with \
         `ringmq cluster promote`, and start this node again. A further slave needs an --id above 0"
    ))
}
