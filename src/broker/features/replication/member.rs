//! A node under controllers: makes its role what the broker's record says.
//!
//! **Fed** each new record, the log as it has settled behind a fence, and ticks. It takes one step
//! at a time, and each step ends in an input that brings the next.
//!
//! **Promises** that a node votes in a term only once it has saved that term and its log is final,
//! and that it leads only in a term for which this very process has been appointed.

use std::time::{Duration, Instant};

use super::effect::{Assignment, Context, Effect, NodeConfig};
use super::follower::{Follower, RETRY_EVERY};
use super::replicator::Command;
use super::report::Role;
use super::sync_set::Membership;
use crate::election::{self, Ballot, Intent, LogEnd, Record, Stage};
use crate::store::FlushMode;
use crate::store::replica::{BootId, Control, NodeId, Outline, ReplicaState};

/// How long a master holds back writes for its successor to catch up.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Member {
    pub log_id: Option<u64>,
    pub ballot: Option<Ballot>,
    /// What the log was last told in this role.
    membership: Option<Membership>,
    hand_over: HandOver,
    is_forwarding: bool,
    /// A slave that is being adopted follows on until its master has been, or else until this time.
    follows_until: Option<Instant>,
    /// A step that has failed is tried again at this time.
    retry_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
enum HandOver {
    #[default]
    None,
    Draining(NodeId, Instant),
    /// The record may still ask for the hand-over that has taken too long.
    GivenUp(NodeId),
}

/// The id by which the controllers know a node. Until the node has saved one, it follows from its
/// log and its address, so that an adoption outlasts a restart. An empty node's is new each time.
pub(super) fn node_id(config: &NodeConfig, state: &ReplicaState, log_id: Option<u64>) -> NodeId {
    let of_log =
        log_id.map(|it| xxhash_rust::xxh3::xxh3_64_with_seed(config.address.as_bytes(), it));
    let unsaved = of_log.or(config.failover.map(|it| it.incarnation.0)).unwrap_or_default();
    state.control.map_or(NodeId(unsaved), |it| it.node)
}

/// The boot that the log's last frames depend on.
pub(super) fn unsynced_in(config: &NodeConfig) -> Option<BootId> {
    config.failover.filter(|_| config.flush == FlushMode::Async).map(|it| it.boot)
}

/// What a node saves when it comes under controllers, if they have enrolled it. It is unsound, as
/// they cannot know what it has confirmed to whom.
pub(super) fn initial_control(cx: &Context, log_id: Option<u64>) -> Option<Control> {
    let Assignment { quorum, record } = cx.assignment.filter(|it| it.record.is_on())?;
    if log_id.is_some() && record.first_term <= cx.state.released_in {
        return None;
    }
    let node = node_id(cx.config, cx.state, log_id);
    let (slave_id, unsynced_in) = (record.nodes.get(&node)?.slave_id, unsynced_in(cx.config));
    Some(Control { node, quorum: *quorum, slave_id, is_unsound: true, unsynced_in })
}

impl Member {
    pub fn deadline(&self) -> Option<Instant> {
        let until =
            if let HandOver::Draining(_, until) = self.hand_over { Some(until) } else { None };
        until.into_iter().chain(self.retry_at).min()
    }

    /// The node has opened its store, or has taken another role.
    pub fn begin(&mut self, log_id: u64, cx: &mut Context) {
        (self.log_id, self.membership, self.hand_over) = (Some(log_id), None, HandOver::None);
        if cx.state.control.is_some() && cx.state.id > 0 {
            self.forward(true, cx);
        }
    }

    pub fn vote(&mut self, term: u32, outline: &Outline) {
        self.ballot = Some(Ballot { term, end: LogEnd::of(outline) });
    }

    /// Takes the next step. `follower` is the node's machine, if it is a slave.
    pub fn obey(
        &mut self,
        follower: Option<&mut Follower>,
        cx: &mut Context,
    ) -> Result<(), String> {
        self.retry_at = None;
        let Some(Assignment { record, .. }) = cx.assignment else { return Ok(()) };
        let Some(control) = cx.state.control else {
            self.join(record, follower, cx);
            return Ok(());
        };
        if record.term < cx.state.term {
            // This is an old record from a controller that lags.
        } else if !record.is_on() {
            self.release(follower, cx);
        } else if self.ballot.is_none_or(|it| it.term < record.term) {
            self.fence(cx.state.clone(), record.term, follower, cx);
        } else if record.is_open() {
            // The vote is in the node's status.
        } else if record.master == control.node
            && record.appointed == cx.config.failover.map(|it| it.incarnation)
        {
            return self.lead(record, cx);
        } else {
            let slave_id =
                record.nodes.get(&control.node).map_or(control.slave_id, |it| it.slave_id);
            match follower.filter(|_| cx.state.id == slave_id) {
                Some(follower) => follower.go_on(cx),
                None => self.step_down(Control { slave_id, ..control }, cx),
            }
        }
        Ok(())
    }

    fn join(&mut self, record: &Record, follower: Option<&mut Follower>, cx: &mut Context) {
        // Only a later term fences a master.
        let can_be_fenced =
            record.term >= cx.state.term && (cx.state.id > 0 || record.term > cx.state.led);
        let is_due = Some(record.log_id) == self.log_id && can_be_fenced;
        let Some(mut control) = initial_control(cx, self.log_id).filter(|_| is_due) else { return };
        // A master that is still manual would fail the sends that this slave leaves unconfirmed.
        if let (Stage::Adopting(_), Some(_), Some(failover)) =
            (record.stage, &follower, cx.config.failover)
        {
            let until = *self.follows_until.get_or_insert(cx.now.instant + failover.after);
            if cx.now.instant < until {
                self.retry_at = Some(until);
                return;
            }
        }
        // A manual master has all that it has acknowledged, for as long as its process lives.
        let own = cx.config.failover.map(|it| Stage::Adopting(it.incarnation));
        control.is_unsound = Some(record.stage) != own || cx.state.id > 0;
        tracing::info!("controllers choose this node's role from now on");
        // A manual slave stays out of the routes until it has looked for its master.
        cx.effects.extend(follower.is_some().then_some(Effect::Register(true)));
        let state = ReplicaState { control: Some(control), ..cx.state.clone() };
        self.fence(state, record.term, follower, cx);
    }

    /// The node goes on in its role, as in a manual cluster.
    pub fn release(&mut self, follower: Option<&mut Follower>, cx: &mut Context) {
        tracing::info!("an operator chooses this node's role from now on");
        cx.save(cx.state.released(cx.config.id));
        cx.push(Effect::Log(Command::Control(None)));
        self.forward(false, cx);
        *self = Self { log_id: self.log_id, ..Self::default() };
        follower.into_iter().for_each(|follower| follower.go_on(cx));
    }

    fn fence(
        &mut self,
        state: ReplicaState,
        term: u32,
        follower: Option<&mut Follower>,
        cx: &mut Context,
    ) {
        self.forward(true, cx);
        follower.into_iter().for_each(|follower| follower.stop(cx));
        cx.push(Effect::FlushOffsets);
        let control = Some(state.control).filter(|it| *it != cx.state.control);
        cx.save(ReplicaState { term, ..state });
        cx.effects.extend(control.map(|it| Effect::Log(Command::Control(it))));
        cx.effects.extend([Effect::FenceLog(term), Effect::ReadSettled(term)]);
        (self.hand_over, self.retry_at) = (HandOver::None, Some(cx.now.instant + RETRY_EVERY));
    }

    fn step_down(&mut self, control: Control, cx: &mut Context) {
        cx.push(Effect::Log(Command::GiveUp));
        let (id, control) = (control.slave_id, Some(control));
        cx.change_role(ReplicaState { id, control, ..cx.state.clone() });
        self.retry_at = Some(cx.now.instant + RETRY_EVERY);
    }

    fn lead(&mut self, record: &Record, cx: &mut Context) -> Result<(), String> {
        if Role::of(cx.state) != Role::Master {
            let mut state = cx.state.clone().with_soundness(true);
            election::promote(&mut state, record.term)?;
            cx.change_role(state);
            self.retry_at = Some(cx.now.instant + RETRY_EVERY);
            return Ok(());
        }
        let membership = Membership {
            version: record.members_version,
            members: record.members.clone(),
            enrolled: record.nodes.keys().copied().collect(),
            min_copies: record.min_copies(cx.config.failover.and_then(|it| it.min_copies)),
        };
        if self.membership.as_ref() != Some(&membership) {
            self.note_members(record, &membership);
            cx.push(Effect::Log(Command::Members(self.membership.insert(membership).clone())));
        }
        self.hand_over_if_asked(record, cx);
        Ok(())
    }

    fn note_members(&self, record: &Record, new: &Membership) {
        let names = Vec::from_iter(new.members.iter().map(|&node| record.name_of(node)));
        match &self.membership {
            Some(old) if old.members == new.members => {}
            _ if names.len() > 1 => tracing::info!("the sync set is {}", names.join(", ")),
            _ if new.min_copies > 1 => {
                tracing::warn!("sends wait for a slave to join the sync set")
            }
            _ if new.enrolled.len() > 1 => {
                tracing::warn!("new messages have one copy, until a slave has joined the sync set")
            }
            _ => {}
        }
    }

    fn hand_over_if_asked(&mut self, record: &Record, cx: &mut Context) {
        let asked =
            if let Some(Intent::HandOver(node)) = record.intent { Some(node) } else { None };
        match (self.hand_over, asked) {
            (HandOver::Draining(node, until), _)
                if asked != Some(node) || until <= cx.now.instant =>
            {
                tracing::warn!(
                    "going on as the master: {} has not taken over",
                    record.name_of(node)
                );
                cx.push(Effect::Log(Command::HandOver(None)));
                self.hand_over = HandOver::GivenUp(node);
            }
            (HandOver::Draining(..), _) => {}
            (HandOver::GivenUp(node), _) if asked == Some(node) => {}
            (_, None) => self.hand_over = HandOver::None,
            (_, Some(node)) => {
                tracing::info!("handing over to {}", record.name_of(node));
                self.forward(true, cx);
                cx.effects
                    .extend([Effect::FlushOffsets, Effect::Log(Command::HandOver(Some(node)))]);
                self.hand_over = HandOver::Draining(node, cx.now.instant + CATCH_UP_WITHIN);
            }
        }
        self.forward(matches!(self.hand_over, HandOver::Draining(..)), cx);
    }

    fn forward(&mut self, is_forwarding: bool, cx: &mut Context) {
        if std::mem::replace(&mut self.is_forwarding, is_forwarding) != is_forwarding {
            cx.push(Effect::Forward(is_forwarding));
        }
    }
}
