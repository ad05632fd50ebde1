//! POP: the broker keeps a group's position in a queue, and any number of consumers share it.
//!
//! A queue's owner keeps each group's [deliveries](deliveries), and no message is stored twice. A POP
//! waits at its scope's [home](waiters), and [visits](visit) an owner that has [offered](supply) it
//! messages. Acks and deliveries go to the [log](logging) together, once a turn.
//!
//! - An ack is answered once it is committed, and its message never returns.
//! - Any other message returns once its time has run out, and while this master lives not earlier.
//! - An ordered queue has one holder. Its delivery is committed before it is sent.
//! - A message whose attempts have run out reaches the dead letters once, together with its ack.

mod acks;
mod clock;
mod deliveries;
mod handout;
mod journal;
mod logging;
mod outbox;
mod owner;
mod supply;
mod table;
mod visit;
mod waiters;

use std::collections::VecDeque;
use std::time::Instant;

use self::clock::SteadyClock;
use self::deliveries::{Deliveries, Key};
pub use self::journal::PopCounts;
pub use self::logging::DeadLetterSite;
use self::outbox::Outbox;
use self::owner::{Owner, State};
use self::supply::scopes_of_topic;
pub use self::table::MEMORY_PER_DELIVERY;
use self::table::Table;
use self::waiters::Waiters;
use super::consumers::Consumers;
use super::events::{Effect, Update};
use super::offsets::Offsets;
use super::partition::Partition;
use super::pop_request::{Handoff, PendingPop};
use crate::broker::Now;
use crate::broker::api::Error;
use crate::broker::features::owners::Owners;
use crate::runtime::memory::Pool;
use crate::store::commit_log::Refused;
use crate::store::pop::RecoveredPop;

/// The index entries that the POPs of one turn may look at. The other POPs wait for the next.
const WORK_PER_TURN: usize = 16 << 10;

pub struct Pops {
    state: State,
    waiters: Waiters,
    handoffs: VecDeque<Handoff>,
    /// `None` unless this node is the master.
    clock: Option<SteadyClock>,
    /// Until a group POPs, a turn spends nothing on this.
    pub is_used: bool,
    max_scopes: usize,
}

/// The rest of a shard's queues.
pub struct ShardQueues<'a, C> {
    pub owners: Owners,
    pub shard: usize,
    pub partition: &'a mut Partition,
    pub offsets: &'a mut Offsets,
    pub consumers: &'a mut Consumers,
    pub effects: &'a mut Vec<Effect<C>>,
}

/// [`Pops`] during one call.
pub struct PopContext<'a, C> {
    pub owner: Owner<'a, C>,
    waiters: &'a mut Waiters,
    clock: &'a mut Option<SteadyClock>,
    max_scopes: usize,
}

impl Pops {
    pub fn new(pool: &'static Pool, max_scopes: usize) -> Self {
        let (supplies, to_offer, journal, counts, waiters, handoffs) = Default::default();
        let (table, work_left) = (Table::new(pool), WORK_PER_TURN);
        let state = State { table, supplies, to_offer, journal, counts, work_left };
        Self { state, waiters, handoffs, clock: None, is_used: false, max_scopes }
    }

    pub fn context<'a, C>(&'a mut self, queues: ShardQueues<'a, C>, now: Now) -> PopContext<'a, C> {
        let ShardQueues { owners, shard, partition, offsets, consumers, effects } = queues;
        let out = Outbox { owners, shard, own: &mut self.handoffs, effects };
        let (state, clock) = (&mut self.state, self.clock.unwrap_or(SteadyClock { origin: now }));
        let owner = Owner { state, partition, offsets, consumers, out, clock, now };
        PopContext {
            owner,
            waiters: &mut self.waiters,
            clock: &mut self.clock,
            max_scopes: self.max_scopes,
        }
    }

    /// It is served in this turn, after the turn's other requests.
    pub fn take(&mut self, handoff: Handoff) {
        self.is_used = true;
        self.handoffs.push_back(handoff);
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&Deliveries> {
        self.state.table.get(key)
    }

    pub fn counts(&self) -> PopCounts {
        self.state.counts
    }

    pub fn check_is_leading(&self) -> Result<(), Error> {
        self.clock.map(drop).ok_or_else(not_leading)
    }

    #[inline]
    pub fn has_appends(&self) -> bool {
        !self.state.journal.in_log.is_empty()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let State { table, journal, .. } = &self.state;
        let has_work =
            !self.handoffs.is_empty() || table.has_unsettled() || !journal.waiters.is_empty();
        let alarm = self.clock.zip(table.next_alarm()).map(|(clock, at)| clock.instant_of(at));
        [has_work.then_some(now), alarm, journal.write_at, self.waiters.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}

impl<C> PopContext<'_, C> {
    /// Follows an update that the partition and the offsets have taken.
    pub fn apply(&mut self, update: &Update) {
        let Self { owner, waiters, .. } = self;
        match update {
            Update::Minimums(minimums) => {
                for &(queue, min) in minimums {
                    let min = min.min(owner.partition.bounds(queue).start);
                    owner
                        .state
                        .table
                        .keys_of_queue(queue)
                        .into_iter()
                        .for_each(|it| owner.expire(it, min));
                }
            }
            Update::TopicDeleted(topic) => {
                let State { table, supplies, counts, .. } = owner.state;
                let gone =
                    table.keys_of_topic(*topic).into_iter().filter_map(|key| table.remove(key));
                counts.forgotten += gone.sum::<usize>() as u64;
                supplies.extract_if(scopes_of_topic(*topic), |_, _| true).for_each(drop);
                waiters.remove_topic(*topic, &Refused::TopicDeleted.into(), &mut owner.out);
            }
            Update::GroupDeleted(group) => {
                let State { table, supplies, .. } = owner.state;
                table.keys_of_group(*group).into_iter().for_each(|key| _ = table.remove(key));
                supplies.retain(|scope, _| scope.group != *group);
                waiters.remove_group(
                    *group,
                    &Error::unavailable("the group has been deleted"),
                    &mut owner.out,
                );
            }
            Update::ReadQueues(topic, count) => {
                waiters.resize(*topic, *count, owner.now, &mut owner.out)
            }
            Update::Lead(recovered) => self.lead(recovered),
            Update::Resign => self.resign(&not_leading()),
            Update::PeerLeft => waiters.purge_soon(owner.now.instant),
            _ => {}
        }
    }

    fn lead(&mut self, recovered: &[RecoveredPop]) {
        self.resign(&not_leading());
        let (now, owner) = (self.owner.now, &mut self.owner);
        owner.clock = *self.clock.insert(SteadyClock { origin: now });
        for pop in recovered {
            let key = (pop.queue, pop.group);
            owner.state.table.insert(key, Deliveries::recovered(pop.clone(), now.wall));
            owner.state.table.set_alarm(key, now.wall);
            owner.expire(key, owner.partition.bounds(pop.queue).start);
        }
        owner.settle();
    }

    /// Gives the log what it lacks, sends the waiting POPs away, and forgets the rest.
    pub fn resign(&mut self, why: &Error) {
        let Self { owner, waiters, clock, .. } = self;
        owner.settle();
        owner.write();
        waiters.remove_all(why, &mut owner.out);
        owner.state.table.clear();
        (owner.state.supplies, owner.state.journal.dead_lettering, **clock) = Default::default();
    }

    pub fn release(&mut self) {
        self.waiters.release_all(self.owner.now, &mut self.owner.out);
    }

    /// Begins a turn: returns the messages that are due, and takes note of new ones.
    pub fn start_turn(&mut self) {
        let owner = &mut self.owner;
        owner.state.work_left = WORK_PER_TURN;
        owner.state.counts.returned +=
            owner.state.table.return_due(owner.clock.at(owner.now.instant)) as u64;
        while let Some(queue) = owner.partition.grown.pop() {
            owner.recount_for_all_groups(queue);
        }
        self.waiters.poll(owner.now, &mut owner.out);
        self.work();
    }

    /// Serves the POPs that have come during the turn, and gives the log what has changed.
    pub fn end_turn(&mut self, site: &DeadLetterSite) {
        self.work();
        self.owner.write_dead_letters(site);
        self.owner.write_if_due();
    }

    fn work(&mut self) {
        let Self { owner, waiters, clock, max_scopes } = self;
        let (now, is_leading) = (owner.now, clock.is_some());
        let at_limit =
            || Error::at_limit("topics that groups POP on one shard, set by --memory", *max_scopes);
        owner.settle();
        while owner.state.work_left > 0
            && let Some(handoff) = owner.out.own.pop_front()
        {
            owner.state.work_left -= 1;
            let supplies = &owner.state.supplies;
            match handoff {
                Handoff::Offer(scope, part, offer) => {
                    waiters.offer(scope, part, offer, now, &mut owner.out)
                }
                Handoff::Acks(caller, _) | Handoff::Arrive(PendingPop { caller, .. })
                    if !is_leading =>
                {
                    owner.out.reply(caller, not_leading())
                }
                Handoff::Visit(it) | Handoff::Read(it, _) if !is_leading => {
                    owner.turn_away(it, not_leading())
                }
                Handoff::Arrive(it)
                    if waiters.count() >= *max_scopes && !waiters.has(it.pop.scope) =>
                {
                    owner.out.reply(it.caller, at_limit())
                }
                Handoff::Visit(it)
                    if supplies.len() >= *max_scopes && !supplies.contains_key(&it.pop.scope) =>
                {
                    owner.turn_away(it, at_limit())
                }
                Handoff::Arrive(pending) => waiters.arrive(pending, now, &mut owner.out),
                Handoff::Return(pending) => waiters.came_back_empty(pending, now, &mut owner.out),
                Handoff::Visit(pending) => owner.visit(pending, None),
                Handoff::Read(pending, read) => owner.visit(pending, Some(*read)),
                Handoff::Acks(caller, acks) => owner.acknowledge_all(caller, acks),
            }
        }
        owner.settle();
    }
}

fn not_leading() -> Error {
    Error::unavailable("only the master can serve POP")
}
