//! Carries out producers' decisions about half messages, and asks for those that do not come.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::checks::{CheckPolicy, Checks};
use super::outbox::{Asker, Outbox};
use super::pause::{Pause, SETBACK};
use super::pending::Pending;
use crate::broker::refusals::failure;
use crate::message::names::ABANDONED_TOPIC;
use crate::message::record::{COMMITTED, Draft, Record};
use crate::message::{Timestamp, TopicId, properties};
use crate::protocol::Refusal;
use crate::store::catalog::{Catalog, Change};
use crate::store::held::Ticket;

/// A step looks at no more half messages than this, since each may cost a read while timers wait.
const STEP_HALVES: usize = 256;
/// A producer queues only so many checks, so they go out at a pace.
const CHECKS_AT_ONCE: usize = 64;
const CHECK_PAUSE: Duration = Duration::from_millis(50);
/// Beyond this many, a decision that the log refuses is forgotten, and a check asks for it again.
const MAX_UNLOGGED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Rollback,
}

/// What a step needs of the rest of the broker.
pub struct Outlets<'a> {
    pub catalog: &'a Catalog,
    /// Sends a check about this record to a producer of its group. False if there is none.
    pub check: &'a mut dyn FnMut(Ticket, &Record) -> bool,
}

pub struct Transactions {
    pub checks: Checks,
    pub pause: Pause,
    /// Decisions that are not committed. One that a full disk refuses is tried again in place of
    /// each check, or the checks would run out on a producer that has answered them all.
    unlogged: FxHashMap<Ticket, Verdict>,
}

impl Transactions {
    pub fn new(policy: CheckPolicy) -> Self {
        let (pause, unlogged) = Default::default();
        Self { checks: Checks::new(policy), pause, unlogged }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.checks.deadline().map(|at| at.max(self.pause.until))
    }

    /// The end of this message is committed.
    pub fn ended(&mut self, ticket: Ticket) {
        self.unlogged.remove(&ticket);
    }

    pub fn decide(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        (half, group, verdict): (Ticket, &str, Verdict),
        asker: &mut Option<Asker>,
    ) -> Result<(), Refusal> {
        let parcel = pending.get(half).map_err(failure)?;
        let is_open = self.unlogged.get(&half).is_none_or(|first| *first == verdict);
        let found = parcel.as_ref().and_then(|parcel| Some((parcel.topic, parcel.record()?)));
        let Some((topic, record)) =
            found.filter(|(_, it)| is_open && it.property("PGROUP") == Some(group.as_bytes()))
        else {
            return Err(failure(format_args!(
                "group {group} has no undecided half message at offset {}",
                half.id
            )));
        };
        self.checks.agenda.remove(half);
        if self.unlogged.len() < MAX_UNLOGGED {
            self.unlogged.insert(half, verdict);
        }
        Half { ticket: half, topic, record }.settle(pending, outbox, verdict, asker.take());
        Ok(())
    }

    pub fn step(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        outlets: &mut Outlets,
        now: Timestamp,
    ) {
        if self.pause.is_over(now)
            && let Err(error) = self.check(pending, outbox, outlets, now)
        {
            tracing::error!("checks of transactions must wait: {error}");
            self.pause.take(SETBACK, now);
        }
    }

    fn check(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        outlets: &mut Outlets,
        now: Timestamp,
    ) -> io::Result<()> {
        let mut acted = 0;
        for _ in 0..STEP_HALVES {
            if acted == CHECKS_AT_ONCE || outbox.has_filled(3) {
                self.pause.take(CHECK_PAUSE, now);
                break;
            }
            let Some((ticket, count)) = self.checks.take_due(pending, now)? else { break };
            let parcel = pending.get_intact(ticket);
            let parcel = parcel.inspect_err(|_| match count {
                0 => self.checks.agenda.add(ticket),
                _ => self.checks.again(ticket, count, now),
            })?;
            let Some(parcel) = &parcel else { continue };
            let Some(record) = parcel.record() else { continue };
            let half = Half { ticket, topic: parcel.topic, record };
            let topic = outlets.catalog.topic(half.record.topic_name());
            if topic.is_none_or(|topic| topic.id != half.topic) {
                outbox.discard(pending, ticket, None);
            } else if let Some(&verdict) = self.unlogged.get(&ticket) {
                half.settle(pending, outbox, verdict, None);
            } else if count >= self.checks.policy.limit {
                half.abandon(pending, outbox, count, outlets.catalog);
                // The log may refuse that.
                self.checks.again(ticket, count, now);
                acted += 1;
            } else if (outlets.check)(ticket, &half.record) {
                self.checks.again(ticket, count + 1, now);
                outbox.change(Change::Checked(ticket), None);
                acted += 1;
            } else if count > pending.checks(ticket) {
                // It may leave memory only once the store has its count.
                self.checks.again(ticket, count, now);
            } else {
                self.checks.put_off(now);
            }
        }
        Ok(())
    }
}

struct Half<'a> {
    ticket: Ticket,
    topic: TopicId,
    record: Record<'a>,
}

impl Half<'_> {
    fn settle(
        &self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        verdict: Verdict,
        asker: Option<Asker>,
    ) {
        if verdict == Verdict::Rollback {
            return outbox.discard(pending, self.ticket, asker);
        }
        let (born_host, host) = (self.record.born_host(), outbox.host);
        let draft = self.record.draft(&born_host, &host);
        let draft =
            Draft { sys_flag: draft.sys_flag | COMMITTED, half_offset: self.ticket.id, ..draft };
        outbox.release(pending, self.ticket, self.topic, &draft, asker);
    }

    /// Moves a message that no check has settled to where an operator can find it.
    fn abandon(&self, pending: &mut Pending, outbox: &mut Outbox, checks: u32, catalog: &Catalog) {
        let (Self { ticket, record, .. }, Some(topic)) = (self, catalog.topic(ABANDONED_TOPIC))
        else {
            return;
        };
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
        let (born_host, host) = (record.born_host(), outbox.host);
        let draft = Draft {
            topic: &topic.name,
            queue: 0,
            properties: [&text, &[]],
            ..record.draft(&born_host, &host)
        };
        outbox.release(pending, *ticket, topic.id, &draft, None);
    }
}
