//! Gives timers, commands and checks their turns at a batch, and learns what the log made of it.
//!
//! The [`Scheduler`] is fed the deferred messages as they are written, commands, and its own
//! batches as they return. The thread calls [`step`](Scheduler::step) after any input and by the
//! [`deadline`](Scheduler::deadline), and takes each [`Effect`].
//!
//! - At most one batch is on its way to the log. A deferred message ends at most once.
//! - The first decision about a message stands from when it is submitted.
//! - Each command is answered once. One that appends is answered when the append is committed.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::browse::{self, Page};
use super::checks::CheckPolicy;
use super::commands::{Class, DeferredCommand};
use super::pending::Pending;
use super::quota::{Quota, TURN_BYTES};
use super::stats::TimerReport;
use super::timers::Timers;
use super::transactions::{Check, Transactions};
use super::turn::{Outbox, Turn};
use crate::broker::api::Error;
use crate::broker::features::round_robin::RoundRobin;
use crate::message::record::Host;
use crate::message::{Timestamp, TopicId};
use crate::store::catalog::Catalog;
use crate::store::commit_log::{Batch, Outcome, Placed, Refused};
use crate::store::deferred::{DeferredId, DeferredStore, EncodedMessage, Kind};

const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

pub enum Effect<C> {
    /// Hand the batch to the log, and then back to [`Scheduler::appended`].
    Append(Batch),
    Answer(C, Result<Placed, Error>),
    /// Send the check to a producer of its group. The step goes on at [`Scheduler::checked`].
    Check(Check),
}

/// `C` is the reply address of a command.
pub struct Scheduler<C> {
    host: Host,
    pending: Pending,
    timers: Timers,
    transactions: Transactions,
    commands: RoundRobin<Class, (DeferredCommand, C)>,
    /// Messages whose topics have been deleted, and which therefore end without a delivery.
    orphans: Vec<DeferredId>,
    outbox: Outbox,
    /// Who waits for each append in the outbox, up to the last append that someone waits for.
    waiters: Vec<Option<C>>,
    effects: VecDeque<Effect<C>>,
    report: TimerReport,
    catch_up_at: Option<Timestamp>,
    is_stopped: bool,
}

impl<C> Scheduler<C> {
    pub fn new(store: Arc<DeferredStore>, host: Host, policy: CheckPolicy) -> Self {
        Self {
            host,
            timers: Timers::new(store.delivered_until()),
            transactions: Transactions::new(policy, store.delivered_until()),
            pending: Pending::new(store),
            commands: RoundRobin::default(),
            orphans: Vec::new(),
            outbox: Outbox::default(),
            waiters: Vec::new(),
            effects: VecDeque::new(),
            report: TimerReport::default(),
            catch_up_at: None,
            is_stopped: false,
        }
    }

    pub fn written(&mut self, deferred: &[(DeferredId, EncodedMessage)]) {
        for (id, encoded) in deferred {
            self.pending.add(*id, encoded.clone());
            self.report.set += u64::from(id.kind == Kind::Timer);
            match id.kind {
                Kind::Timer => self.timers.add(*id),
                Kind::Half => self.transactions.checks.cursor.add(*id),
            }
        }
    }

    pub fn submit(&mut self, command: DeferredCommand, reply_to: C) {
        self.commands.push(command.class(), (command, reply_to));
    }

    /// The timers and the half messages that are pending.
    pub fn counts(&self) -> io::Result<[u64; 2]> {
        Ok([self.pending.count(Kind::Timer)?, self.pending.count(Kind::Half)?])
    }

    /// With `read`, the page has that topic's messages too.
    pub fn page(&self, from: DeferredId, read: Option<TopicId>) -> io::Result<Page> {
        browse::page(&self.pending, from, read)
    }

    pub fn take_report(&mut self) -> TimerReport {
        let pending = self.pending.count(Kind::Timer).ok();
        let next_due = self.timers.cursor.next_due();
        TimerReport { pending, next_due, ..std::mem::take(&mut self.report) }
    }

    pub fn producer_joined(&mut self, group: &str, now: Timestamp) {
        self.transactions.checks.producer_joined(group, now);
    }

    /// A stopped scheduler runs commands, and neither delivers timers nor sends checks.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn is_idle(&self) -> bool {
        self.outbox.ends.is_empty() && self.commands.is_empty()
    }

    pub fn next_effect(&mut self) -> Option<Effect<C>> {
        self.effects.pop_front()
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let own_work = [self.timers.deadline(), self.transactions.deadline()];
        let own_work = own_work.into_iter().flatten().filter(|_| !self.is_stopped);
        let work = own_work.chain((!self.commands.is_empty()).then_some(Timestamp(0)));
        work.filter(|_| self.outbox.ends.is_empty()).chain(self.catch_up_at).min()
    }

    /// Fills the next batch, if the last one is back from the log.
    pub fn step(&mut self, catalog: &Catalog, now: Timestamp) {
        self.catch_up_at = self.pending.catch_up().then(|| now.after(CATCH_UP_EVERY));
        let Self { host, pending, outbox, timers, transactions, commands, waiters, .. } = self;
        if !outbox.ends.is_empty() {
            return;
        }
        let turn = &mut Turn { pending, outbox, catalog, host: *host, now };
        self.orphans.drain(..).for_each(|id| turn.discard(id));
        if !self.is_stopped {
            timers.step(turn);
        }
        let (mut quota, mut repeats) = (Quota::default(), Vec::new());
        while quota.is_left()
            && let Some((command, reply_to)) = commands.pop()
        {
            // A second command about a message is answered once the first is committed.
            if command.target().is_some_and(|id| turn.pending.is_end_submitted(id)) {
                quota.spend(None);
                repeats.push((command, reply_to));
                continue;
            }
            let appends = turn.outbox.ends.len();
            let outcome = command.run(timers, transactions, turn, &mut quota);
            if turn.outbox.ends.len() > appends {
                waiters.resize_with(appends, || None);
                waiters.push(Some(reply_to));
            } else {
                self.effects
                    .push_back(Effect::Answer(reply_to, outcome.map(|()| Placed::default())));
            }
        }
        repeats.into_iter().rev().for_each(|it| commands.put_back(it.0.class(), it));
        let check = if self.is_stopped { None } else { transactions.step(turn) };
        self.check_or_append(check);
    }

    /// Goes on with the step. `was_sent` is false if no producer could be asked.
    pub fn checked(&mut self, check: Check, was_sent: bool, catalog: &Catalog, now: Timestamp) {
        let Self { host, pending, outbox, transactions, .. } = self;
        let turn = &mut Turn { pending, outbox, catalog, host: *host, now };
        let next = transactions.checked(check, was_sent, turn);
        self.check_or_append(next);
    }

    fn check_or_append(&mut self, check: Option<Check>) {
        let batch = &mut self.outbox.batch;
        assert_eq!(batch.len(), self.outbox.ends.len(), "one batch at a time");
        let append = || (!batch.is_empty()).then(|| Effect::Append(std::mem::take(batch)));
        self.effects.extend(check.map(Effect::Check).or_else(append));
    }

    pub fn appended(&mut self, mut batch: Batch, now: Timestamp) {
        for (waiter, outcome) in self.waiters.drain(..).zip(batch.outcomes()) {
            let confirmed = |placed| batch.shortfall.map_or(Ok(placed), |it| Err(it.into()));
            let answer =
                |to| Effect::Answer(to, outcome.clone().map_err(Error::from).and_then(confirmed));
            self.effects.extend(waiter.map(answer));
        }
        for (end, outcome) in std::mem::take(&mut self.outbox.ends).iter().zip(batch.outcomes()) {
            end.iter().for_each(|id| self.ended(*id, outcome, now));
        }
        batch.clear(4 * TURN_BYTES);
        self.outbox.batch = batch;
    }

    /// Takes the outcome of the append that was to end a message.
    fn ended(&mut self, id: DeferredId, outcome: &Outcome, now: Timestamp) {
        match outcome {
            Ok(placed) => {
                self.pending.commit_end(id, placed.log_offset);
                match id.kind {
                    Kind::Timer => self.report.ended += 1,
                    Kind::Half => self.transactions.ended(id),
                }
            }
            Err(Refused::TopicDeleted) => self.orphans.push(id),
            Err(Refused::TooLarge) => {
                let at = id.log_offset;
                tracing::error!(
                    "the held message at log offset {at} needs a larger --segment-size"
                );
                self.pending.withdraw_end(id);
            }
            Err(Refused::Shortage(_)) => {
                self.pending.withdraw_end(id);
                match id.kind {
                    Kind::Timer => self.timers.refused(id),
                    Kind::Half => self.transactions.checks.cursor.add(id),
                }
                self.timers.backoff.start(now);
                self.transactions.backoff.start(now);
            }
        }
    }
}
