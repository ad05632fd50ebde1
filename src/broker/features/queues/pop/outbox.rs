//! Where the parts of POP put what they have for others, on this shard or on another.

use std::collections::VecDeque;

use super::super::events::Effect;
use super::super::pop_request::{Handoff, Offer, PendingPop, Scope};
use crate::broker::Now;
use crate::broker::api::{Answer, Caller};
use crate::broker::features::owners::Owners;

pub struct Outbox<'a, C> {
    pub owners: Owners,
    pub shard: usize,
    /// What this shard hands to itself.
    pub own: &'a mut VecDeque<Handoff>,
    pub effects: &'a mut Vec<Effect<C>>,
}

impl<C> Outbox<'_, C> {
    pub fn hand(&mut self, shard: usize, handoff: Handoff) {
        if shard == self.shard {
            self.own.push_back(handoff)
        } else {
            self.effects.push(Effect::Hand(shard, handoff))
        }
    }

    /// Sends a POP to the owner of the part that its way names.
    pub fn visit(&mut self, pending: PendingPop) {
        let owner = pending.pop.scope.owner(pending.pop.way.part, self.owners);
        self.hand(owner, Handoff::Visit(pending));
    }

    pub fn offer(&mut self, scope: Scope, part: usize, offer: Offer) {
        self.hand(self.owners.of(scope.home()), Handoff::Offer(scope, part, offer));
    }

    /// Tells the home that this shard keeps no count for `scope`, and must be visited to find out.
    pub fn withdraw_offer(&mut self, scope: Scope, part: usize) {
        self.offer(scope, part, Offer::default());
    }

    pub fn reply(&mut self, caller: Caller, answer: impl Into<Answer>) {
        self.effects.push(Effect::Reply(caller.answer(answer)));
    }

    pub fn nothing(&mut self, pending: PendingPop, is_full: bool, now: Now) {
        self.effects.push(Effect::Reply(pending.nothing(is_full, now.wall)));
    }
}
