//! Carries out producers' decisions about half messages, and asks for those that do not come.

use std::borrow::Cow;
use std::io;

use rustc_hash::FxHashMap;

use super::checks::{CheckPolicy, Checks};
use super::misdated::is_misdated;
use super::outbox::{Asker, Outbox, readable_queue};
use super::pause::{Pause, SETBACK};
use super::pending::Pending;
use super::quota::Quota;
use crate::broker::api::Error;
use crate::message::names::ABANDONED_TOPIC;
use crate::message::record::{COMMITTED, Draft, Record};
use crate::message::{Timestamp, TopicId, properties};
use crate::store::catalog::{Catalog, Change};
use crate::store::deferred::{DeferredId, EncodedMessage};

const CHECKS: &str = "TRANSACTION_CHECK_TIMES";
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
    pub check: &'a mut dyn FnMut(DeferredId, &Record) -> bool,
}

pub struct Transactions {
    pub checks: Checks,
    pub pause: Pause,
    /// Decisions that are not committed. One that a full disk refuses is tried again in place of
    /// each check, or the checks would run out on a producer that has answered them all.
    unlogged: FxHashMap<DeferredId, Verdict>,
}

impl Transactions {
    pub fn new(policy: CheckPolicy, latest: Timestamp) -> Self {
        let (pause, unlogged) = Default::default();
        Self { checks: Checks::new(policy, latest), pause, unlogged }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.checks.deadline().map(|at| at.max(self.pause.until))
    }

    /// The end of this message is committed.
    pub fn ended(&mut self, deferred_id: DeferredId) {
        self.unlogged.remove(&deferred_id);
        self.checks.forget(deferred_id);
    }

    /// `encoded` is the half message, if it is pending.
    pub fn decide(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        (half, encoded, group, verdict): (DeferredId, Option<&EncodedMessage>, &str, Verdict),
        asker: &mut Option<Asker>,
    ) -> Result<(), Error> {
        let is_open = self.unlogged.get(&half).is_none_or(|first| *first == verdict);
        let found = encoded.and_then(|encoded| Some((encoded.topic, encoded.record()?)));
        let Some((topic, record)) =
            found.filter(|(_, it)| is_open && it.property("PGROUP") == Some(group.as_bytes()))
        else {
            return Err(Error::failed(format_args!(
                "group {group} has no undecided half message at offset {}",
                half.log_offset
            )));
        };
        if self.unlogged.len() < MAX_UNLOGGED {
            self.unlogged.insert(half, verdict);
        }
        let half =
            Half { deferred_id: half, topic, record, checks: self.checks.count(pending, half) };
        half.settle(pending, outbox, catalog, verdict, asker.take());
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
        self.checks.take_in(pending, now)?;
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some((deferred_id, checks)) = self.checks.next(now)
        {
            if pending.is_end_submitted(deferred_id) {
                // The log may refuse that end, so the count of checks is still needed.
                quota.spend(None);
                self.checks.put_off(deferred_id, now);
                continue;
            }
            let encoded = pending.get_intact(deferred_id)?;
            quota.spend(encoded.as_ref());
            let Some((topic, record)) =
                encoded.as_ref().and_then(|it| Some((it.topic, it.record()?)))
            else {
                self.checks.forget(deferred_id);
                continue;
            };
            let half = Half { deferred_id, topic, record, checks };
            if outlets.catalog.topic(half.record.topic_name()).is_none_or(|it| it.id != topic) {
                outbox.discard(pending, deferred_id, None);
                self.checks.forget(deferred_id);
            } else if let Some(&verdict) = self.unlogged.get(&deferred_id) {
                half.settle(pending, outbox, outlets.catalog, verdict, None);
                self.checks.asked(deferred_id, checks, now);
            } else if checks >= self.checks.policy.limit {
                half.abandon(pending, outbox, outlets.catalog);
                // The log may refuse that.
                self.checks.asked(deferred_id, checks, now);
            } else if checks == 0
                && now < deferred_id.due
                && !is_misdated(deferred_id, &half.record, now)
            {
                // The clock has been set back.
                self.checks.forget(deferred_id);
                self.checks.agenda.add(deferred_id);
            } else if half.ask(outlets) {
                outbox.change(Change::Checked(deferred_id), None);
                self.checks.asked(deferred_id, checks + 1, now);
            } else {
                self.checks.put_off(deferred_id, now);
            }
        }
        Ok(())
    }
}

struct Half<'a> {
    deferred_id: DeferredId,
    topic: TopicId,
    record: Record<'a>,
    /// How often a producer has been asked about it.
    checks: u32,
}

impl Half<'_> {
    /// The half message's properties, with the number of its checks if it has had any.
    fn properties_after(&self, checks: u32) -> Cow<'_, [u8]> {
        match checks {
            0 => self.record.properties().into(),
            _ => properties::amended(self.record.properties(), &[(CHECKS, &checks.to_string())])
                .into(),
        }
    }

    /// Sends the next check. False if no producer could be asked.
    fn ask(&self, outlets: &mut Outlets) -> bool {
        let (born_host, store_host) = (self.record.born_host(), self.record.store_host());
        let text = self.properties_after(self.checks + 1);
        let draft =
            Draft { properties: [&text, &[]], ..self.record.draft(&born_host, &store_host) };
        let shown = EncodedMessage::of(self.topic, &draft, self.record.stamps().stored_at);
        shown.record().is_some_and(|record| (outlets.check)(self.deferred_id, &record))
    }

    fn settle(
        &self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        verdict: Verdict,
        asker: Option<Asker>,
    ) {
        if verdict == Verdict::Rollback {
            return outbox.discard(pending, self.deferred_id, asker);
        }
        let (born_host, host) = (self.record.born_host(), outbox.host);
        let (draft, text) =
            (self.record.draft(&born_host, &host), self.properties_after(self.checks));
        let draft = Draft {
            queue: readable_queue(catalog, &draft),
            sys_flag: draft.sys_flag | COMMITTED,
            half_offset: self.deferred_id.log_offset,
            properties: [&text, &[]],
            ..draft
        };
        outbox.release(pending, self.deferred_id, self.topic, &draft, asker);
    }

    /// Moves a message that no check has settled to where an operator can find it.
    fn abandon(&self, pending: &mut Pending, outbox: &mut Outbox, catalog: &Catalog) {
        let (Self { deferred_id, record, checks, .. }, Some(topic)) =
            (self, catalog.topic(ABANDONED_TOPIC))
        else {
            return;
        };
        tracing::warn!(
            "the half message at log offset {} is undecided after {checks} checks, and moves to {ABANDONED_TOPIC}",
            deferred_id.log_offset
        );
        let text = properties::amended(
            record.properties(),
            &[
                ("REAL_TOPIC", record.topic_name()),
                ("REAL_QID", &record.queue().to_string()),
                (CHECKS, &checks.to_string()),
            ],
        );
        let (born_host, host) = (record.born_host(), outbox.host);
        let draft = Draft {
            topic: &topic.name,
            queue: 0,
            properties: [&text, &[]],
            ..record.draft(&born_host, &host)
        };
        outbox.release(pending, *deferred_id, topic.id, &draft, None);
    }
}
