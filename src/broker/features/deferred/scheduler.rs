//! Gives timers, commands and checks their turns at a batch, and learns what the log made of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::checks::CheckPolicy;
use super::commands::{DeferredCommand, Line};
use super::figures::TimerReport;
use super::outbox::{Asker, Outbox, answer};
use super::pause::SETBACK;
use super::pending::Pending;
use super::quota::Quota;
use super::timers::Timers;
use super::transactions::{Outlets, Transactions};
use crate::access::{Account, Right};
use crate::broker::api::Error;
use crate::broker::features::round_robin::RoundRobin;
use crate::message::Timestamp;
use crate::message::record::Host;
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::{Batch, Placed, Refused};
use crate::store::deferred::{Deferral, DeferredId, DeferredStore, EncodedMessage, Kind};

const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

pub struct Scheduler {
    pending: Pending,
    timers: Timers,
    transactions: Transactions,
    commands: RoundRobin<Line, (DeferredCommand, Asker)>,
    /// Their topics have been deleted, so they end without a delivery.
    homeless: Vec<DeferredId>,
    outbox: Outbox,
    report: TimerReport,
    catch_up_at: Option<Timestamp>,
    is_stopping: bool,
}

impl Scheduler {
    pub fn new(store: Arc<DeferredStore>, host: Host, policy: CheckPolicy) -> Self {
        Self {
            timers: Timers::new(store.delivered_until()),
            transactions: Transactions::new(policy, store.delivered_until()),
            pending: Pending::new(store),
            report: TimerReport::default(),
            commands: RoundRobin::default(),
            homeless: Vec::new(),
            outbox: Outbox::new(host),
            catch_up_at: None,
            is_stopping: false,
        }
    }

    /// Takes note of messages whose holds are written.
    pub fn held(&mut self, holds: &[(DeferredId, EncodedMessage)]) {
        for (deferred_id, encoded) in holds {
            self.pending.add(*deferred_id, encoded.clone());
            match deferred_id.kind {
                Kind::Timer => {
                    self.timers.add(*deferred_id);
                    self.report.set += 1;
                }
                Kind::Half => self.transactions.checks.agenda.add(*deferred_id),
            }
        }
    }

    pub fn ask(&mut self, command: DeferredCommand, asker: Asker) {
        self.commands.push(command.line(), (command, asker));
    }

    /// The timers and the half messages that are pending.
    pub fn counts(&self) -> io::Result<[u64; 2]> {
        Ok([self.pending.count(Kind::Timer)?, self.pending.count(Kind::Half)?])
    }

    pub fn take_report(&mut self) -> TimerReport {
        let (pending, next_due) = (self.pending.count(Kind::Timer).ok(), self.timers.next_due());
        TimerReport { pending, next_due, ..std::mem::take(&mut self.report) }
    }

    pub fn producer_joined(&mut self, group: &str, now: Timestamp) {
        self.transactions.checks.producer_joined(group, now);
    }

    /// From now on it only runs the commands that it has.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.commands.is_empty()
    }

    /// The next batch for the log, if there is one and the last has been [`appended`](Self::appended).
    pub fn step(&mut self, now: Timestamp, outlets: &mut Outlets) -> Option<Batch> {
        self.catch_up_at = self.pending.catch_up().then(|| now.after(CATCH_UP_EVERY));
        if !self.outbox.is_empty() {
            return None;
        }
        for deferred_id in std::mem::take(&mut self.homeless) {
            self.outbox.discard(&mut self.pending, deferred_id, None);
        }
        if !self.is_stopping {
            self.timers.step(&mut self.pending, &mut self.outbox, outlets.catalog, now);
        }
        self.run_commands(outlets.catalog, now);
        if !self.is_stopping {
            self.transactions.step(&mut self.pending, &mut self.outbox, outlets, now);
        }
        self.outbox.take()
    }

    /// When to [`step`](Self::step) again if nothing else happens.
    pub fn deadline(&self) -> Option<Timestamp> {
        let own_work = [self.timers.deadline(), self.transactions.deadline()];
        let own_work = own_work.into_iter().flatten().filter(|_| !self.is_stopping);
        let commands = (!self.commands.is_empty()).then_some(Timestamp(0));
        own_work.chain(commands).filter(|_| self.outbox.is_empty()).chain(self.catch_up_at).min()
    }

    /// Takes its batch back from the log.
    pub fn appended(&mut self, batch: Batch, now: Timestamp) {
        for (deferred_id, outcome) in self.outbox.take_back(batch) {
            match outcome {
                Ok(placed) => {
                    self.pending.commit_end(deferred_id, placed.log_offset);
                    match deferred_id.kind {
                        Kind::Timer => self.report.ended += 1,
                        Kind::Half => self.transactions.ended(deferred_id),
                    }
                }
                Err(Refused::TopicDeleted) => self.homeless.push(deferred_id),
                Err(Refused::TooLarge) => {
                    tracing::error!(
                        "the held message at log offset {} needs a larger --segment-size",
                        deferred_id.log_offset
                    );
                    self.pending.withdraw_end(deferred_id);
                }
                Err(Refused::Shortage(_)) => {
                    self.pending.withdraw_end(deferred_id);
                    match deferred_id.kind {
                        Kind::Timer => self.timers.refused(deferred_id),
                        Kind::Half => self.transactions.checks.agenda.add(deferred_id),
                    }
                    self.timers.pause.take(SETBACK, now);
                    self.transactions.pause.take(SETBACK, now);
                }
            }
        }
    }

    fn run_commands(&mut self, catalog: &Catalog, now: Timestamp) {
        let (mut quota, mut repeats) = (Quota::default(), Vec::new());
        while quota.is_left()
            && let Some((command, asker)) = self.commands.pop()
        {
            // The second word about a message is answered once the first is safe.
            if command
                .deferred_id()
                .is_some_and(|deferred_id| self.pending.is_end_submitted(deferred_id))
            {
                quota.spend(None);
                repeats.push((command, asker));
                continue;
            }
            let mut asker = Some(asker);
            let outcome = self.run(command, &mut quota, catalog, now, &mut asker);
            // Unless an append has taken the asker, this is all the answer.
            answer(asker, outcome.map(|()| Placed::default()));
        }
        for (command, asker) in repeats.into_iter().rev() {
            self.commands.put_back(command.line(), (command, asker));
        }
    }

    fn run(
        &mut self,
        command: DeferredCommand,
        quota: &mut Quota,
        catalog: &Catalog,
        now: Timestamp,
        asker: &mut Option<Asker>,
    ) -> Result<(), Error> {
        let Self { pending, outbox, timers, transactions, .. } = self;
        match command {
            DeferredCommand::Decide { half, group, verdict, by } => {
                let encoded = find(pending, half, by, quota)?;
                let decision = (half, encoded.as_ref(), &*group, verdict);
                transactions.decide(pending, outbox, catalog, decision, asker)
            }
            DeferredCommand::Recall { timer, unique_key, by } => {
                let encoded = find(pending, timer, by, quota)?;
                timers.recall(pending, outbox, (timer, encoded.as_ref(), &unique_key), now, asker)
            }
            DeferredCommand::Store { encoded, due } => {
                quota.spend(Some(&encoded));
                store(outbox, encoded, due, asker)
            }
        }
    }
}

/// The deferred message that a command is to end. Only those who may publish to its topic may end it.
fn find(
    pending: &Pending,
    held: DeferredId,
    by: Option<Arc<Account>>,
    quota: &mut Quota,
) -> Result<Option<EncodedMessage>, Error> {
    let encoded = pending.get(held);
    quota.spend(encoded.as_ref().ok().and_then(Option::as_ref));
    let encoded = encoded.map_err(Error::failed)?;
    if let Some((account, record)) = by.zip(encoded.as_ref().and_then(EncodedMessage::record)) {
        account.check_found(Right::Publish, record.topic_name())?;
    }
    Ok(encoded)
}

fn store(
    outbox: &mut Outbox,
    encoded: EncodedMessage,
    due: Option<Timestamp>,
    asker: &mut Option<Asker>,
) -> Result<(), Error> {
    if let Some(due) = due {
        outbox.change(Change::Defer(Deferral { kind: Kind::Timer, due, encoded }), asker.take());
    } else {
        let record = encoded.record().ok_or_else(|| Error::failed("the record is malformed"))?;
        let (born_host, host) = (record.born_host(), outbox.host);
        outbox.message(encoded.topic, &record.draft(&born_host, &host), asker.take());
    }
    Ok(())
}
