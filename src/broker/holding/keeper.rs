//! Decides what becomes of held messages, and writes that into batches for the log.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::agenda::Agenda;
use super::checks::{CheckPolicy, Checks};
use super::pending::Pending;
use crate::message::names::ABANDONED_TOPIC;
use crate::message::record::{COMMITTED, Draft, Host, Record};
use crate::message::{QueueKey, Timestamp, TopicId, properties};
use crate::protocol::{Refusal, Status};
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::{Batch, Placed, Refused};
use crate::store::held::{Held, Hold, Kind, Parcel, Ticket};

/// Timers fill a batch up to this, and errands may add as much again.
const BATCH_BYTES: usize = 512 << 10;
/// A step looks at no more timers, or half messages, than this.
const STEP_TICKETS: usize = 4096;
/// A producer queues only so many checks, so they go out at a pace.
const CHECKS_AT_ONCE: usize = 64;
const CHECK_PAUSE: Duration = Duration::from_millis(50);
/// After the disk has refused or failed.
const SETBACK_PAUSE: Duration = Duration::from_secs(1);
const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Rollback,
}

#[derive(Debug)]
pub enum Errand {
    Decide {
        half: Ticket,
        group: String,
        verdict: Verdict,
    },
    Recall {
        timer: Ticket,
        unique_key: String,
    },
    /// A message that the broker has made, for its queue at once or when it is due.
    Store {
        parcel: Parcel,
        due: Option<Timestamp>,
    },
}

/// Hears of an errand's outcome once that is committed.
pub type Asker = oneshot::Sender<Result<Placed, Refusal>>;

/// What a step needs of the rest of the broker.
pub struct Outlets<'a> {
    pub catalog: &'a Catalog,
    /// Sends a check about this record to a producer of its group. False if there is none.
    pub check: &'a mut dyn FnMut(Ticket, &Record) -> bool,
}

pub struct Keeper {
    host: Host,
    pending: Pending,
    timers: Agenda,
    checks: Checks,
    errands: VecDeque<(Errand, Option<Asker>)>,
    /// Their topics have been deleted, so they end without a delivery.
    homeless: Vec<Ticket>,
    batch: Batch,
    /// For each append of the one batch, what it ends and who waits for it.
    appends: Vec<(Option<Ticket>, Option<Asker>)>,
    timers_resume_at: Timestamp,
    checks_resume_at: Timestamp,
    catch_up_at: Option<Timestamp>,
}

impl Keeper {
    pub fn new(store: Arc<Held>, host: Host, policy: CheckPolicy) -> Self {
        Self {
            host,
            pending: Pending::new(store),
            timers: Agenda::new(Kind::Timer),
            checks: Checks::new(policy),
            errands: VecDeque::new(),
            homeless: Vec::new(),
            batch: Batch::default(),
            appends: Vec::new(),
            timers_resume_at: Timestamp(0),
            checks_resume_at: Timestamp(0),
            catch_up_at: None,
        }
    }

    /// Takes note of messages whose holds are committed.
    pub fn held(&mut self, holds: &[(Ticket, Parcel)]) {
        for (ticket, parcel) in holds {
            self.pending.add(*ticket, parcel.clone());
            self.agenda(ticket.kind).add(*ticket);
        }
    }

    pub fn ask(&mut self, errand: Errand, asker: Asker) {
        self.errands.push_back((errand, Some(asker)));
    }

    pub fn producer_joined(&mut self, now: Timestamp) {
        self.checks.producer_joined(now);
    }

    /// From now on it only runs the errands that it has.
    pub fn stop(&mut self) {
        (self.timers_resume_at, self.checks_resume_at) = (Timestamp(u64::MAX), Timestamp(u64::MAX));
    }

    pub fn is_idle(&self) -> bool {
        self.appends.is_empty() && self.errands.is_empty()
    }

    /// The next batch for the log, if there is one and the last has been [`appended`](Self::appended).
    pub fn step(&mut self, now: Timestamp, outlets: &mut Outlets) -> Option<Batch> {
        self.catch_up_at = self.pending.catch_up().then(|| now.after(CATCH_UP_EVERY));
        if !self.appends.is_empty() {
            return None;
        }
        for ticket in std::mem::take(&mut self.homeless) {
            self.finish(ticket, None);
        }
        if self.timers_resume_at <= now
            && let Err(error) = self.deliver_timers(now)
        {
            tracing::error!("delayed messages must wait: {error}");
            self.timers_resume_at = now.after(SETBACK_PAUSE);
        }
        self.run_errands(now);
        if self.checks_resume_at <= now
            && let Err(error) = self.check_halves(now, outlets)
        {
            tracing::error!("checks of transactions must wait: {error}");
            self.checks.put_off(now);
            self.checks_resume_at = now.after(SETBACK_PAUSE);
        }
        (!self.batch.is_empty()).then(|| std::mem::take(&mut self.batch))
    }

    /// When to [`step`](Self::step) again if nothing else happens.
    pub fn deadline(&self) -> Option<Timestamp> {
        let timers = self.timers.deadline().map(|at| at.max(self.timers_resume_at));
        let checks = self.checks.deadline().map(|at| at.max(self.checks_resume_at));
        let deadlines = [timers, checks].into_iter().flatten().filter(|_| self.appends.is_empty());
        deadlines.chain(self.catch_up_at).min()
    }

    /// Takes its batch back from the log.
    pub fn appended(&mut self, mut batch: Batch, now: Timestamp) {
        for (outcome, (ticket, asker)) in
            batch.outcomes().iter().zip(std::mem::take(&mut self.appends))
        {
            match (ticket, outcome) {
                (None, _) => {}
                (Some(ticket), Ok(placed)) => self.pending.commit_end(ticket, placed.log_offset),
                (Some(ticket), Err(Refused::TopicDeleted)) => self.homeless.push(ticket),
                (Some(ticket), Err(Refused::TooLarge)) => {
                    tracing::error!(
                        "the held message at log offset {} needs a larger --segment-size",
                        ticket.id
                    );
                    self.pending.withdraw_end(ticket);
                }
                (Some(ticket), Err(Refused::Shortage(_))) => {
                    self.pending.withdraw_end(ticket);
                    self.agenda(ticket.kind).add(ticket);
                    self.timers_resume_at = self.timers_resume_at.max(now.after(SETBACK_PAUSE));
                    self.checks_resume_at = self.checks_resume_at.max(now.after(SETBACK_PAUSE));
                }
            }
            answer(asker, outcome.as_ref().copied().map_err(Refusal::from));
        }
        batch.clear(4 * BATCH_BYTES);
        self.batch = batch;
    }

    fn agenda(&mut self, kind: Kind) -> &mut Agenda {
        match kind {
            Kind::Timer => &mut self.timers,
            Kind::Half => &mut self.checks.agenda,
        }
    }

    /// A damaged message is reported and left where it is, so that it holds up no other.
    fn fetch(&self, ticket: Ticket) -> io::Result<Option<Parcel>> {
        self.pending.get(ticket).or_else(|error| match error.kind() {
            ErrorKind::InvalidData => {
                tracing::error!("a held message cannot be read: {error}");
                Ok(None)
            }
            _ => Err(error),
        })
    }

    fn deliver_timers(&mut self, now: Timestamp) -> io::Result<()> {
        for _ in 0..STEP_TICKETS {
            let due = self.timers.due(&self.pending, now)?;
            let Some(ticket) = due.filter(|_| self.batch.bytes().len() < BATCH_BYTES) else {
                break;
            };
            let parcel = self.fetch(ticket)?;
            self.timers.remove(ticket);
            if let Some(parcel) = &parcel
                && let Some(record) = parcel.record()
            {
                self.deliver(
                    parcel.topic,
                    record.draft(&record.born_host(), &self.host.clone()),
                    Some(ticket),
                    None,
                );
            }
        }
        Ok(())
    }

    fn run_errands(&mut self, now: Timestamp) {
        while self.batch.bytes().len() < 2 * BATCH_BYTES {
            // The second word about a message is answered once the first is safe.
            let may_run = |(errand, _): &mut (Errand, _)| match *errand {
                Errand::Decide { half: ticket, .. } | Errand::Recall { timer: ticket, .. } => {
                    !self.pending.is_end_submitted(ticket)
                }
                Errand::Store { .. } => true,
            };
            let Some((errand, mut asker)) = self.errands.pop_front_if(may_run) else { return };
            let outcome = match errand {
                Errand::Decide { half, group, verdict } => {
                    self.decide(half, &group, verdict, &mut asker)
                }
                Errand::Recall { timer, unique_key } => {
                    self.recall(timer, &unique_key, now, &mut asker)
                }
                Errand::Store { parcel, due } => self.store(parcel, due, &mut asker),
            };
            // Unless an append has taken the asker, this is all the answer.
            answer(asker, outcome.map(|()| Placed::default()));
        }
    }

    fn decide(
        &mut self,
        half: Ticket,
        group: &str,
        verdict: Verdict,
        asker: &mut Option<Asker>,
    ) -> Result<(), Refusal> {
        let parcel = self.pending.get(half).map_err(failure)?;
        let found = parcel.as_ref().and_then(|parcel| Some((parcel.topic, parcel.record()?)));
        let Some((topic, record)) =
            found.filter(|(_, it)| it.property("PGROUP") == Some(group.as_bytes()))
        else {
            return Err(failure(format_args!(
                "group {group} has no undecided half message at offset {}",
                half.id
            )));
        };
        self.checks.agenda.remove(half);
        if verdict == Verdict::Rollback {
            self.finish(half, asker.take());
        } else {
            let (born_host, host) = (record.born_host(), self.host);
            let draft = record.draft(&born_host, &host);
            let draft =
                Draft { sys_flag: draft.sys_flag | COMMITTED, half_offset: half.id, ..draft };
            self.deliver(topic, draft, Some(half), asker.take());
        }
        Ok(())
    }

    fn recall(
        &mut self,
        timer: Ticket,
        unique_key: &str,
        now: Timestamp,
        asker: &mut Option<Asker>,
    ) -> Result<(), Refusal> {
        let parcel = self.pending.get(timer).map_err(failure)?;
        let why = match parcel.as_ref().and_then(Parcel::record) {
            Some(record) if record.property("UNIQ_KEY") == Some(unique_key.as_bytes()) => {
                self.timers.remove(timer);
                self.finish(timer, asker.take());
                return Ok(());
            }
            Some(_) => "the recall handle names no message",
            // It has been recalled before.
            None if now < timer.due => return Ok(()),
            None => "the message's time has passed",
        };
        Err(Refusal::new(Status::ILLEGAL_OPERATION, why))
    }

    fn store(
        &mut self,
        parcel: Parcel,
        due: Option<Timestamp>,
        asker: &mut Option<Asker>,
    ) -> Result<(), Refusal> {
        if let Some(due) = due {
            self.batch.push_change(Change::Hold(Hold { kind: Kind::Timer, due, parcel }));
            self.appends.push((None, asker.take()));
        } else {
            let record = parcel.record().ok_or_else(|| failure("the record is malformed"))?;
            self.deliver(
                parcel.topic,
                record.draft(&record.born_host(), &self.host.clone()),
                None,
                asker.take(),
            );
        }
        Ok(())
    }

    fn check_halves(&mut self, now: Timestamp, outlets: &mut Outlets) -> io::Result<()> {
        let mut acted = 0;
        for _ in 0..STEP_TICKETS {
            if acted == CHECKS_AT_ONCE || self.batch.bytes().len() >= 3 * BATCH_BYTES {
                self.checks_resume_at = now.after(CHECK_PAUSE);
                break;
            }
            let Some((ticket, count)) = self.checks.take_due(&self.pending, now)? else { break };
            let Some(parcel) = self.fetch(ticket)? else { continue };
            let Some(record) = parcel.record() else { continue };
            if outlets
                .catalog
                .topic(record.topic_name())
                .is_none_or(|topic| topic.id != parcel.topic)
            {
                self.finish(ticket, None);
            } else if count >= self.checks.policy.limit {
                self.abandon(ticket, &record, count, outlets.catalog);
                acted += 1;
            } else if (outlets.check)(ticket, &record) {
                self.checks.sent(ticket, count + 1, now);
                self.batch.push_change(Change::Checked(ticket));
                self.appends.push((None, None));
                acted += 1;
            } else {
                self.checks.put_off(now);
            }
        }
        Ok(())
    }

    /// Moves a half message that no check has settled to where an operator can find it.
    fn abandon(&mut self, ticket: Ticket, record: &Record, checks: u32, catalog: &Catalog) {
        let Some(topic) = catalog.topic(ABANDONED_TOPIC) else { return };
        tracing::warn!(
            "the half message at log offset {} is undecided after {checks} checks, and moves to {ABANDONED_TOPIC}",
            ticket.id
        );
        let text = properties::amended(
            record.properties(),
            &[
                ("REAL_TOPIC", record.topic_name()),
                ("REAL_QID", &record.queue().to_string()),
                ("TRANSACTION_CHECK_TIMES", &checks.to_string()),
            ],
        );
        let (born_host, host) = (record.born_host(), self.host);
        let draft = Draft {
            topic: &topic.name,
            queue: 0,
            properties: [&text, &[]],
            ..record.draft(&born_host, &host)
        };
        self.deliver(topic.id, draft, Some(ticket), None);
    }

    fn deliver(
        &mut self,
        topic: TopicId,
        draft: Draft,
        ends: Option<Ticket>,
        asker: Option<Asker>,
    ) {
        self.batch.push_whole_message(topic, &draft);
        let queue = QueueKey { topic, queue: draft.queue };
        match ends {
            Some(ticket) => {
                self.batch.finish_release(queue, ticket);
                self.pending.submit_end(ticket);
            }
            None => self.batch.finish_append(queue),
        }
        self.appends.push((ends, asker));
    }

    fn finish(&mut self, ticket: Ticket, asker: Option<Asker>) {
        self.batch.push_change(Change::Finish(ticket));
        self.pending.submit_end(ticket);
        self.appends.push((Some(ticket), asker));
    }
}

fn answer(asker: Option<Asker>, outcome: Result<Placed, Refusal>) {
    // An asker that has gone needs no answer.
    let _ = asker.map(|asker| asker.send(outcome));
}

fn failure(remark: impl std::fmt::Display) -> Refusal {
    Refusal::new(Status::SYSTEM_ERROR, remark)
}
