//! The home of a scope, where its POPs wait.
//!
//! The home is fed POPs and the owners' offers. It sends an owner as many POPs as the offer can fill,
//! oldest first, so one message wakes one POP however many wait. A POP that finds nothing comes back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::super::pop_request::{Offer, PendingPop, Pop, Purpose, Scope, Way};
use super::super::pull::MAX_WAIT;
use super::outbox::Outbox;
use super::supply::scopes_of_topic;
use crate::broker::Now;
use crate::broker::api::{Answer, Error, PopAction};
use crate::message::{GroupId, TopicId};

/// A scope's waiting POPs are searched for expired ones at most this often.
const MIN_ALARM_GAP: Duration = Duration::from_millis(20);
/// The POPs of closed connections are dropped within this time.
const PURGE_AFTER: Duration = Duration::from_secs(1);
/// A POP whose filter passes over a backlog goes on for this long, however short its wait.
const LEAST_SEARCH: Duration = Duration::from_secs(1);
/// What the home assumes of an owner that has not said what it has.
const UNKNOWN: Offer = Offer { queues: 0, ready: 1, top_queue: u32::MAX, is_news: false };

#[derive(Default)]
struct Home {
    pops: VecDeque<PendingPop>,
    notifications: Vec<PendingPop>,
    queues: u32,
    is_ordered: bool,
    /// What is left of each part's offer.
    offers: Vec<Offer>,
    /// Parts take turns.
    next_part: usize,
    news: u64,
    alarm: Option<Instant>,
}

impl Home {
    /// Sends `pending` to an owner that has offered messages, or gives it back.
    fn send<C>(&mut self, mut pending: PendingPop, out: &mut Outbox<C>) -> Option<PendingPop> {
        let (pop, parts) = (&mut pending.pop, self.offers.len());
        let mut offering = (0..parts)
            .map(|it| (it + self.next_part) % parts)
            .filter(|it| self.offers[*it].ready > 0);
        let chosen = match pop.by_priority {
            true => offering.max_by_key(|part| self.offers[*part].top_queue),
            false => offering.next(),
        };
        let Some(part) = chosen else { return Some(pending) };
        let others = || {
            (0..parts).filter(|it| *it != part).map(|it| self.offers[it]).filter(|it| it.ready > 0)
        };
        let lowest_queue = others().map(|it| it.top_queue).max().unwrap_or(0);
        let ready_elsewhere = others().filter(|it| *it != UNKNOWN).map(|it| it.ready).sum();
        pop.way = Way { part, purpose: Purpose::Offer, lowest_queue, ready_elsewhere, ..pop.way };
        (pop.queues, self.next_part) = (self.queues, part + 1);
        self.offers[part].ready = self.offers[part].ready.saturating_sub(pop.max_records() as u64);
        out.visit(pending);
        None
    }

    /// Sends out as many POPs as the offers can fill, and if there `is_news` all notifications.
    fn wake<C>(&mut self, is_news: bool, now: Now, out: &mut Outbox<C>) {
        if is_news {
            self.news += 1;
            for pending in std::mem::take(&mut self.notifications) {
                self.send_round(pending, Purpose::Look, out);
            }
        }
        while let Some(mut pending) = self.pops.pop_front() {
            pending.caller.since = now.instant;
            if !pending.caller.peer.is_closed()
                && let Some(unsent) = self.send(pending, out)
            {
                return self.pops.push_front(unsent);
            }
        }
    }

    fn send_round<C>(&self, mut pending: PendingPop, purpose: Purpose, out: &mut Outbox<C>) {
        let (arrived, news) = (pending.pop.way.arrived, self.news);
        (pending.pop.way, pending.pop.queues) =
            (Way { arrived, purpose, news, ..Way::default() }, self.queues);
        out.visit(pending);
    }
}

#[derive(Default)]
pub struct Waiters {
    homes: BTreeMap<Scope, Home>,
    alarms: BTreeSet<(Instant, Scope)>,
    purge_at: Option<Instant>,
}

impl Waiters {
    pub fn has(&self, scope: Scope) -> bool {
        self.homes.contains_key(&scope)
    }

    pub fn count(&self) -> usize {
        self.homes.len()
    }

    pub fn arrive<C>(&mut self, mut pending: PendingPop, now: Now, out: &mut Outbox<C>) {
        let Pop { scope, queues, action, attempt, .. } = *pending.pop;
        let home = self.homes.entry(scope).or_default();
        let takes = matches!(action, PopAction::Take { .. });
        let is_ordered = if takes { pending.pop.is_ordered() } else { home.is_ordered };
        if (home.queues, home.is_ordered) != (queues, is_ordered) {
            (home.queues, home.is_ordered) = (queues, is_ordered);
            home.offers = vec![UNKNOWN; scope.parts(queues, out.owners)];
        }
        pending.pop.way.arrived = Some(now.instant);
        match action {
            PopAction::CountWaiters => out.reply(pending.caller, Answer::Waiters(home.pops.len())),
            _ if home.offers.is_empty() => self.park(pending, false, now, out),
            PopAction::Notify => home.send_round(pending, Purpose::Look, out),
            PopAction::Take { .. } if attempt.is_some() => {
                home.send_round(pending, Purpose::Repeat, out)
            }
            PopAction::Take { .. } => self.send_or_park(pending, false, now, out),
        }
    }

    /// Takes a POP that has found nothing.
    pub fn came_back_empty<C>(&mut self, pending: PendingPop, now: Now, out: &mut Outbox<C>) {
        let Pop { scope, action, ref way, .. } = *pending.pop;
        let is_late = deadline(&pending.pop, LEAST_SEARCH) <= now.instant;
        match (self.homes.get(&scope).filter(|_| !is_late), action, way.purpose) {
            (Some(home), PopAction::Notify, _)
                if home.news != way.news && !home.offers.is_empty() =>
            {
                home.send_round(pending, Purpose::Look, out)
            }
            (Some(_), PopAction::Notify, _) => self.park(pending, false, now, out),
            (None, ..) => out.nothing(pending, false, now),
            (Some(home), _, Purpose::Look)
                if home.offers.iter().all(|it| it.ready == 0 || *it == UNKNOWN) =>
            {
                out.nothing(pending, false, now)
            }
            (Some(_), _, purpose) => {
                self.send_or_park(pending, purpose == Purpose::Offer, now, out)
            }
        }
    }

    fn send_or_park<C>(
        &mut self,
        pending: PendingPop,
        is_first: bool,
        now: Now,
        out: &mut Outbox<C>,
    ) {
        let home = self.homes.get_mut(&pending.pop.scope).expect("the POP has arrived");
        match home.send(pending, out) {
            // A message that has just been acknowledged to its producer may not be on offer yet.
            Some(pending) if pending.pop.max_wait.is_zero() && !home.offers.is_empty() => {
                home.send_round(pending, Purpose::Look, out)
            }
            Some(pending) => self.park(pending, is_first, now, out),
            None => {}
        }
    }

    fn park<C>(&mut self, pending: PendingPop, is_first: bool, now: Now, out: &mut Outbox<C>) {
        let (scope, until) = (pending.pop.scope, deadline(&pending.pop, Duration::ZERO));
        if until <= now.instant || !(is_first || pending.caller.peer.may_park()) {
            return out.nothing(pending, until > now.instant, now);
        }
        let home = self.homes.get_mut(&scope).expect("the POP has arrived");
        match pending.pop.action {
            PopAction::Notify => home.notifications.push(pending),
            _ if is_first => home.pops.push_front(pending),
            _ => home.pops.push_back(pending),
        }
        self.set_alarm(scope, until, now.instant);
    }

    fn set_alarm(&mut self, scope: Scope, until: Instant, now: Instant) {
        let (at, home) = (until.max(now + MIN_ALARM_GAP), self.homes.get_mut(&scope));
        if let Some(home) = home.filter(|it| it.alarm.is_none_or(|set| at + MIN_ALARM_GAP < set)) {
            home.alarm.replace(at).map(|later| self.alarms.remove(&(later, scope)));
            self.alarms.insert((at, scope));
        }
    }

    pub fn offer<C>(
        &mut self,
        scope: Scope,
        part: usize,
        offer: Offer,
        now: Now,
        out: &mut Outbox<C>,
    ) {
        let Some(home) = self.homes.get_mut(&scope).filter(|it| part < it.offers.len()) else {
            return;
        };
        home.offers[part] = if offer.queues == home.queues { offer } else { UNKNOWN };
        home.wake(offer.is_news, now, out);
    }

    /// The POPs that wait on `topic` are to read so many queues.
    pub fn resize<C>(&mut self, topic: TopicId, queues: u32, now: Now, out: &mut Outbox<C>) {
        let homes = self.homes.range_mut(scopes_of_topic(topic));
        for (scope, home) in homes.filter(|(_, home)| home.queues != queues) {
            (home.queues, home.offers) = (queues, vec![UNKNOWN; scope.parts(queues, out.owners)]);
            home.wake(!home.offers.is_empty(), now, out);
        }
    }

    /// Answers the POPs whose wait has run out.
    pub fn poll<C>(&mut self, now: Now, out: &mut Outbox<C>) {
        let purges = self.purge_at.take_if(|at| *at <= now.instant).is_some();
        let is_due = |(at, _): &&(Instant, Scope)| purges || *at <= now.instant;
        for alarm @ (_, scope) in Vec::from_iter(self.alarms.iter().take_while(is_due).copied()) {
            self.alarms.remove(&alarm);
            let Some(home) = self.homes.get_mut(&scope) else { continue };
            let (pops, notifications) =
                (std::mem::take(&mut home.pops), std::mem::take(&mut home.notifications));
            let mut earliest = None;
            for pending in
                pops.into_iter().chain(notifications).filter(|it| !it.caller.peer.is_closed())
            {
                let until = deadline(&pending.pop, Duration::ZERO);
                match pending.pop.action {
                    _ if until <= now.instant => {
                        out.nothing(pending, false, now);
                        continue;
                    }
                    PopAction::Notify => home.notifications.push(pending),
                    _ => home.pops.push_back(pending),
                }
                earliest = Some(earliest.map_or(until, |it: Instant| it.min(until)));
            }
            home.alarm = None;
            earliest.inspect(|until| self.set_alarm(scope, *until, now.instant));
        }
    }

    pub fn purge_soon(&mut self, now: Instant) {
        if !self.alarms.is_empty() {
            self.purge_at.get_or_insert(now + PURGE_AFTER);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.purge_at).min()
    }

    pub fn remove_topic<C>(&mut self, topic: TopicId, why: &Error, out: &mut Outbox<C>) {
        dismiss(self.homes.extract_if(scopes_of_topic(topic), |_, _| true), why, out);
    }

    pub fn remove_group<C>(&mut self, group: GroupId, why: &Error, out: &mut Outbox<C>) {
        dismiss(self.homes.extract_if(.., |scope, _| scope.group == group), why, out);
    }

    pub fn release_all<C>(&mut self, now: Now, out: &mut Outbox<C>) {
        for home in self.homes.values_mut() {
            let all = home.pops.drain(..).chain(home.notifications.drain(..));
            all.for_each(|pending| out.nothing(pending, false, now));
        }
    }

    pub fn remove_all<C>(&mut self, why: &Error, out: &mut Outbox<C>) {
        dismiss(std::mem::take(self).homes.into_iter(), why, out);
    }
}

fn dismiss<C>(homes: impl Iterator<Item = (Scope, Home)>, why: &Error, out: &mut Outbox<C>) {
    let all = homes.flat_map(|(_, home)| home.pops.into_iter().chain(home.notifications));
    all.for_each(|pending| out.reply(pending.caller, why.clone()));
}

/// When the POP's wait ends, if that is at least so long.
fn deadline(pop: &Pop, least: Duration) -> Instant {
    pop.way.arrived.expect("the POP has arrived") + pop.max_wait.clamp(least, MAX_WAIT)
}
