//! One node's part in replication, from its start-up through every change of role.
//!
//! **Fed** each [`Input`] with a [`Context`], and [`Input::Tick`] at the deadline. It passes them
//! to the machine of the node's role, and serves fences and promotions in any role.
//!
//! **Promises** that a fence is saved, and the log final and durable, before the fence is answered,
//! and that a node leads only in a term that it was fenced for.

use std::time::Instant;

use super::effect::{Context, Effect, Input, Request};
use super::follower::Follower;
use super::leader::{self, Leader};
use super::report::{Report, Role, Upstream};
use super::startup::Startup;
use crate::broker::api::{Error, PeerId};
use crate::election;

#[derive(Default)]
pub enum Replica {
    #[default]
    Stopped,
    Startup(Startup),
    Leader(Leader),
    Follower(Follower),
}

impl Replica {
    /// An error refuses an [`Input::Request`]. After any other input, the node cannot go on.
    pub fn handle(&mut self, input: Input, cx: &mut Context) -> Result<(), Error> {
        match (input, &mut *self) {
            (Input::Boot { has_log }, _) => *self = Self::Startup(Startup::new(has_log, cx)?),
            (Input::Start { log_id }, _) => {
                cx.push(Effect::RecallOffsets);
                *self = match cx.state.id {
                    0 => Self::Leader(Leader::new(log_id, cx)?),
                    _ => Self::Follower(Follower::new(log_id, cx)),
                };
            }
            (Input::Request(request, own), _) => self.serve(request, &own, cx)?,
            (input, Self::Startup(startup)) => startup.handle(input, cx)?,
            (input, Self::Leader(leader)) => leader.handle(input, cx)?,
            (input, Self::Follower(follower)) => follower.handle(input, cx),
            (_, Self::Stopped) => {}
        }
        Ok(())
    }

    fn serve(&mut self, request: Request, own: &Report, cx: &mut Context) -> Result<(), Error> {
        let (mut state, is_master) = (cx.state.clone(), Role::of(cx.state) == Role::Master);
        match (request, self) {
            (Request::Greet(peer, hello), Self::Leader(it)) => it.greet(peer, hello, own, cx)?,
            (Request::Greet(_, hello), _) => {
                let welcome = leader::welcome(&hello, own, cx)?;
                cx.push(Effect::Welcome(welcome));
            }
            (Request::Retire(id), Self::Leader(it)) if is_master => it.retire(id, own, cx)?,
            (Request::GoAlone, Self::Leader(it)) if is_master => it.go_alone(own, cx)?,
            (Request::Retire(_) | Request::GoAlone, _) => {
                return Err(Error::unavailable("only the master can serve this"));
            }
            (Request::Fence(term), _) => {
                election::fence(&mut state, term).map_err(Error::Failed)?;
                cx.save(state);
                cx.effects.extend([Effect::FlushOffsets, Effect::FenceLog(term)]);
            }
            (Request::Promote(term), this) => {
                election::promote(&mut state, term).map_err(Error::Failed)?;
                // If the state cannot be saved, the node goes on in its old role.
                match this {
                    Self::Follower(follower) => follower.pause(cx),
                    Self::Leader(leader) => leader.pause(cx),
                    _ => {}
                }
                cx.change_role(state);
            }
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Stopped => None,
            Self::Startup(startup) => startup.retry_at,
            Self::Leader(leader) => leader.deadline(),
            Self::Follower(follower) => follower.wake_at,
        }
    }

    /// The id of the slave that has been welcomed on this connection.
    pub fn slave_on(&self, peer: PeerId) -> Result<u32, Error> {
        let id = if let Self::Leader(leader) = self { leader.slaves.get(&peer) } else { None };
        id.copied().ok_or_else(|| Error::failed("no slave has been welcomed on this connection"))
    }

    pub fn has_slaves(&self) -> bool {
        matches!(self, Self::Leader(leader) if !leader.slaves.is_empty())
    }

    pub fn upstream(&self) -> Upstream {
        match self {
            Self::Startup(Startup { upstream, .. }) | Self::Follower(Follower { upstream, .. }) => {
                upstream.clone()
            }
            _ => Upstream::default(),
        }
    }
}
