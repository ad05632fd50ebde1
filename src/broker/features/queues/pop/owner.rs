//! A shard as the owner of queues that groups POP: its state, and what keeps the parts of that in step.

use std::collections::BTreeMap;

use super::super::consumers::Consumers;
use super::super::offsets::Offsets;
use super::super::partition::Partition;
use super::super::pop_request::Scope;
use super::clock::SteadyClock;
use super::deliveries::Key;
use super::journal::{Journal, PopCounts};
use super::outbox::Outbox;
use super::supply::{Supply, scopes_of};
use super::table::Table;
use crate::broker::Now;
use crate::message::{QueueKey, QueueOffset};

pub struct State {
    pub table: Table,
    pub supplies: BTreeMap<Scope, Supply>,
    /// The scopes whose homes may need an offer.
    pub to_offer: Vec<Scope>,
    pub journal: Journal,
    pub counts: PopCounts,
    /// The index entries that POPs may still look at in this turn.
    pub work_left: usize,
}

/// The state, with the rest of the shard's queues, during one call.
pub struct Owner<'a, C> {
    pub state: &'a mut State,
    pub partition: &'a mut Partition,
    pub offsets: &'a mut Offsets,
    pub consumers: &'a mut Consumers,
    pub out: Outbox<'a, C>,
    pub clock: SteadyClock,
    pub now: Now,
}

impl State {
    /// The supply that a POP's visit has created for its scope.
    pub fn supply(&mut self, scope: Scope) -> &mut Supply {
        self.supplies.get_mut(&scope).expect("the visit has made it")
    }
}

impl<C> Owner<'_, C> {
    /// At least as many messages as a POP could get now. If not 0, a POP makes progress.
    pub fn ready(&self, key @ (queue, _): Key, is_ordered: bool) -> u64 {
        let bounds = self.partition.bounds(queue);
        match self.state.table.get(key) {
            Some(deliveries) => deliveries.ready(bounds.end, is_ordered),
            None => bounds.end - self.start_of(key),
        }
    }

    /// Where a group that does not POP a queue yet would begin.
    pub fn start_of(&self, (queue, group): Key) -> QueueOffset {
        self.offsets.get(queue, group).unwrap_or_default().max(self.partition.bounds(queue).start)
    }

    /// Counts again what `queue` has for the POPs of `scope`.
    pub fn recount(&mut self, scope: Scope, queue: u32) {
        let Some(is_ordered) = self.state.supplies.get(&scope).map(|it| it.is_ordered) else {
            return;
        };
        let ready = self.ready((scope.key(queue), scope.group), is_ordered);
        self.state.supplies.get_mut(&scope).expect("it is there").set(queue, ready);
        if self.state.to_offer.last() != Some(&scope) {
            self.state.to_offer.push(scope);
        }
    }

    /// Takes note of new messages. A scope that has stopped taking any is forgotten, so that it
    /// costs later sends nothing. Its home then sends the next POP here, which counts anew.
    pub fn recount_for_all_groups(&mut self, queue: QueueKey) {
        let now = self.now.instant;
        let all = scopes_of(queue).into_iter().flat_map(|scopes| self.state.supplies.range(scopes));
        for (scope, is_idle) in Vec::from_iter(all.map(|it| (*it.0, it.1.is_idle(now)))) {
            match is_idle.then(|| self.state.supplies.remove(&scope)).flatten() {
                Some(supply) => self.out.withdraw_offer(scope, supply.part),
                None => self.recount(scope, queue.queue),
            }
        }
    }

    /// Brings the groups' offsets, the supplies and their homes up to date with the deliveries.
    pub fn settle(&mut self) {
        while let Some(key @ (queue, group)) = self.state.table.settle_next(self.now.instant) {
            if let Some(deliveries) = self.state.table.get(key) {
                self.offsets.follow(queue, group, deliveries.floor());
            }
            for only in [None, Some(queue.queue)] {
                self.recount(Scope { topic: queue.topic, queue: only, group }, queue.queue);
            }
        }
        while let Some(scope) = self.state.to_offer.pop() {
            let Some(supply) = self.state.supplies.get_mut(&scope) else { continue };
            if let Some(offer) = supply.offer() {
                self.out.offer(scope, supply.part, offer);
            }
        }
    }
}
