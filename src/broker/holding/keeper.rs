//! Gives timers, errands and checks their turns at a batch, and learns what the log made of it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::agenda::Agenda;
use super::checks::CheckPolicy;
use super::outbox::{Asker, Outbox, answer};
use super::pause::SETBACK;
use super::pending::Pending;
use super::timers::Timers;
use super::transactions::{Outlets, Transactions, Verdict};
use crate::access::{Account, Right};
use crate::broker::refusals::failure;
use crate::message::Timestamp;
use crate::message::record::Host;
use crate::protocol::Refusal;
use crate::store::catalog::Change;
use crate::store::commit_log::{Batch, Placed, Refused};
use crate::store::held::{Held, Hold, Kind, Parcel, Ticket};

const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Errand {
    Decide {
        half: Ticket,
        group: String,
        verdict: Verdict,
        /// Under access control, who says so.
        by: Option<Arc<Account>>,
    },
    Recall {
        timer: Ticket,
        unique_key: String,
        by: Option<Arc<Account>>,
    },
    /// A message that the broker has made, for its queue at once or when it is due.
    Store {
        parcel: Parcel,
        due: Option<Timestamp>,
    },
}

pub struct Keeper {
    pending: Pending,
    timers: Timers,
    transactions: Transactions,
    errands: VecDeque<(Errand, Option<Asker>)>,
    /// Their topics have been deleted, so they end without a delivery.
    homeless: Vec<Ticket>,
    outbox: Outbox,
    catch_up_at: Option<Timestamp>,
    is_stopping: bool,
}

impl Keeper {
    pub fn new(store: Arc<Held>, host: Host, policy: CheckPolicy) -> Self {
        Self {
            timers: Timers::new(store.delivered_until()),
            pending: Pending::new(store),
            transactions: Transactions::new(policy),
            errands: VecDeque::new(),
            homeless: Vec::new(),
            outbox: Outbox::new(host),
            catch_up_at: None,
            is_stopping: false,
        }
    }

    /// Takes note of messages whose holds are written.
    pub fn held(&mut self, holds: &[(Ticket, Parcel)]) {
        for (ticket, parcel) in holds {
            self.pending.add(*ticket, parcel.clone());
            self.agenda(ticket.kind).add(*ticket);
        }
    }

    pub fn ask(&mut self, errand: Errand, asker: Asker) {
        self.errands.push_back((errand, Some(asker)));
    }

    /// The timers and the half messages that are pending.
    pub fn counts(&self) -> io::Result<[u64; 2]> {
        Ok([self.pending.count(Kind::Timer)?, self.pending.count(Kind::Half)?])
    }

    pub fn producer_joined(&mut self, now: Timestamp) {
        self.transactions.checks.producer_joined(now);
    }

    /// From now on it only runs the errands that it has.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.errands.is_empty()
    }

    /// The next batch for the log, if there is one and the last has been [`appended`](Self::appended).
    pub fn step(&mut self, now: Timestamp, outlets: &mut Outlets) -> Option<Batch> {
        self.catch_up_at = self.pending.catch_up().then(|| now.after(CATCH_UP_EVERY));
        if !self.outbox.is_empty() {
            return None;
        }
        for ticket in std::mem::take(&mut self.homeless) {
            self.outbox.discard(&mut self.pending, ticket, None);
        }
        if !self.is_stopping {
            self.timers.step(&mut self.pending, &mut self.outbox, now);
        }
        self.run_errands(now);
        if !self.is_stopping {
            self.transactions.step(&mut self.pending, &mut self.outbox, outlets, now);
        }
        self.outbox.take()
    }

    /// When to [`step`](Self::step) again if nothing else happens.
    pub fn deadline(&self) -> Option<Timestamp> {
        let is_free = self.outbox.is_empty() && !self.is_stopping;
        let deadlines = [self.timers.deadline(), self.transactions.deadline()];
        deadlines.into_iter().flatten().filter(|_| is_free).chain(self.catch_up_at).min()
    }

    /// Takes its batch back from the log.
    pub fn appended(&mut self, batch: Batch, now: Timestamp) {
        for (ticket, outcome) in self.outbox.take_back(batch) {
            match outcome {
                Ok(placed) => {
                    self.pending.commit_end(ticket, placed.log_offset);
                    self.transactions.ended(ticket);
                }
                Err(Refused::TopicDeleted) => self.homeless.push(ticket),
                Err(Refused::TooLarge) => {
                    tracing::error!(
                        "the held message at log offset {} needs a larger --segment-size",
                        ticket.id
                    );
                    self.pending.withdraw_end(ticket);
                }
                Err(Refused::Shortage(_)) => {
                    self.pending.withdraw_end(ticket);
                    self.agenda(ticket.kind).add(ticket);
                    self.timers.pause.take(SETBACK, now);
                    self.transactions.pause.take(SETBACK, now);
                }
            }
        }
    }

    fn agenda(&mut self, kind: Kind) -> &mut Agenda {
        match kind {
            Kind::Timer => &mut self.timers.agenda,
            Kind::Half => &mut self.transactions.checks.agenda,
        }
    }

    fn run_errands(&mut self, now: Timestamp) {
        let Self { pending, outbox, timers, transactions, errands, .. } = self;
        while !outbox.has_filled(2) {
            // The second word about a message is answered once the first is safe.
            let may_run = |(errand, _): &mut (Errand, _)| match *errand {
                Errand::Decide { half: ticket, .. } | Errand::Recall { timer: ticket, .. } => {
                    !pending.is_end_submitted(ticket)
                }
                Errand::Store { .. } => true,
            };
            let Some((errand, mut asker)) = errands.pop_front_if(may_run) else { return };
            let outcome = match errand {
                Errand::Decide { half, group, verdict, by } => check_right(pending, half, by)
                    .and_then(|()| {
                        transactions.decide(pending, outbox, (half, &group, verdict), &mut asker)
                    }),
                Errand::Recall { timer, unique_key, by } => check_right(pending, timer, by)
                    .and_then(|()| {
                        timers.recall(pending, outbox, (timer, &unique_key), now, &mut asker)
                    }),
                Errand::Store { parcel, due } => store(outbox, parcel, due, &mut asker),
            };
            // Unless an append has taken the asker, this is all the answer.
            answer(asker, outcome.map(|()| Placed::default()));
        }
    }
}

/// Only those who may publish to a held message's topic may end it.
fn check_right(
    pending: &mut Pending,
    held: Ticket,
    by: Option<Arc<Account>>,
) -> Result<(), Refusal> {
    let Some(account) = by else { return Ok(()) };
    let parcel = pending.get(held).map_err(failure)?;
    let record = parcel.as_ref().and_then(Parcel::record);
    record.map_or(Ok(()), |it| account.check_found(Right::Publish, it.topic_name()))
}

fn store(
    outbox: &mut Outbox,
    parcel: Parcel,
    due: Option<Timestamp>,
    asker: &mut Option<Asker>,
) -> Result<(), Refusal> {
    if let Some(due) = due {
        outbox.change(Change::Hold(Hold { kind: Kind::Timer, due, parcel }), asker.take());
    } else {
        let record = parcel.record().ok_or_else(|| failure("the record is malformed"))?;
        let (born_host, host) = (record.born_host(), outbox.host);
        outbox.message(parcel.topic, &record.draft(&born_host, &host), asker.take());
    }
    Ok(())
}
