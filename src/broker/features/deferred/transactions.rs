//! Carries out producers' decisions about half messages, and asks for those that do not come.

use std::borrow::Cow;
use std::io;

use rustc_hash::FxHashMap;

use super::backoff::Backoff;
use super::checks::{CheckPolicy, Checks};
use super::quota::Quota;
use super::skew::is_skewed;
use super::turn::{Message, Turn};
use crate::broker::api::Error;
use crate::message::names::ABANDONED_TOPIC;
use crate::message::record::{COMMITTED, Draft, Record};
use crate::message::{Timestamp, properties};
use crate::store::catalog::Change;
use crate::store::deferred::{DeferredId, EncodedMessage};

const CHECKS: &str = "TRANSACTION_CHECK_TIMES";
/// Beyond this many, a decision that the log refuses is forgotten, and a check asks for it again.
const MAX_UNLOGGED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Rollback,
}

/// Asks a producer what has become of a transaction.
pub struct Check {
    pub half: DeferredId,
    /// The half message as the producer is to see it.
    pub message: EncodedMessage,
    /// Counts the half message's checks, with this one.
    number: u32,
}

pub struct Transactions {
    pub checks: Checks,
    pub backoff: Backoff,
    /// What the checks of this step have used.
    quota: Quota,
    /// Decisions that are not committed. One that a full disk refuses is tried again in place of
    /// each check, or the checks would run out on a producer that has answered them all.
    unlogged: FxHashMap<DeferredId, Verdict>,
}

impl Transactions {
    pub fn new(policy: CheckPolicy, latest: Timestamp) -> Self {
        let (backoff, quota, unlogged) = Default::default();
        Self { checks: Checks::new(policy, latest), backoff, quota, unlogged }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.checks.deadline().map(|at| at.max(self.backoff.until))
    }

    /// Whether a producer's decision waits for room in the log.
    pub fn is_decided(&self, id: DeferredId) -> bool {
        self.unlogged.contains_key(&id)
    }

    /// The end of this half message is committed.
    pub fn ended(&mut self, id: DeferredId) {
        self.unlogged.remove(&id);
        self.checks.forget(id);
    }

    /// `encoded` is the half message, if it is pending.
    pub fn decide(
        &mut self,
        id: DeferredId,
        encoded: &Option<EncodedMessage>,
        group: &str,
        verdict: Verdict,
        turn: &mut Turn,
    ) -> Result<(), Error> {
        let is_open = self.unlogged.get(&id).is_none_or(|first| *first == verdict);
        let is_of_group = |it: &Message| it.record.property("PGROUP") == Some(group.as_bytes());
        let Some(half) = Message::parse(id, encoded).filter(|it| is_open && is_of_group(it)) else {
            return Err(Error::NoHalfMessage(group.into(), id.log_offset));
        };
        if self.unlogged.len() < MAX_UNLOGGED {
            self.unlogged.insert(id, verdict);
        }
        settle(&half, self.checks.count(turn.pending, id), verdict, turn);
        Ok(())
    }

    /// Works through the half messages that are due, up to the first that needs a check.
    pub fn step(&mut self, turn: &mut Turn) -> Option<Check> {
        self.quota = Quota::default();
        self.backoff.is_over(turn.now).then_some(())?;
        let next = self.checks.take_in(turn.pending, turn.now).and_then(|()| self.next_check(turn));
        next.unwrap_or_else(|error| self.back_off(error, turn.now))
    }

    /// Goes on with the step, up to the next check.
    pub fn checked(&mut self, check: Check, was_sent: bool, turn: &mut Turn) -> Option<Check> {
        if was_sent {
            turn.change(Change::Checked(check.half));
            self.checks.asked(check.half, check.number, turn.now);
        } else {
            self.checks.put_off(check.half, turn.now);
        }
        self.next_check(turn).unwrap_or_else(|error| self.back_off(error, turn.now))
    }

    fn back_off(&mut self, error: io::Error, now: Timestamp) -> Option<Check> {
        tracing::error!("checks of transactions must wait: {error}");
        self.backoff.start(now);
        None
    }

    fn next_check(&mut self, turn: &mut Turn) -> io::Result<Option<Check>> {
        let now = turn.now;
        while self.quota.is_left()
            && let Some((id, checks)) = self.checks.next(now)
        {
            if turn.pending.is_end_submitted(id) {
                // The log may refuse that end, so the count of checks is still needed.
                self.quota.spend(None);
                self.checks.put_off(id, now);
                continue;
            }
            let encoded = turn.pending.read(id, &mut self.quota)?;
            let Some(half) = Message::parse(id, &encoded) else {
                self.checks.forget(id);
                continue;
            };
            if turn.catalog.topic(half.record.topic_name()).is_none_or(|it| it.id != half.topic) {
                turn.discard(id);
                self.checks.forget(id);
            } else if let Some(&verdict) = self.unlogged.get(&id) {
                settle(&half, checks, verdict, turn);
                self.checks.asked(id, checks, now);
            } else if checks >= self.checks.policy.limit {
                abandon(&half, checks, turn);
                // The log may refuse the move, so the half message stays scheduled.
                self.checks.asked(id, checks, now);
            } else if checks == 0 && now < id.due && !is_skewed(&half, now) {
                // The clock has been set back.
                self.checks.forget(id);
                self.checks.cursor.add(id);
            } else {
                return Ok(Some(check(&half, checks + 1)));
            }
        }
        Ok(None)
    }
}

/// A half message's properties, with the number of its checks if it has had any.
fn with_checks<'a>(record: &Record<'a>, checks: u32) -> Cow<'a, [u8]> {
    match checks {
        0 => record.properties().into(),
        _ => properties::amended(record.properties(), &[(CHECKS, &checks.to_string())]).into(),
    }
}

fn check(Message { id, topic, record }: &Message, number: u32) -> Check {
    let (born_host, store_host) = (record.born_host(), record.store_host());
    let text = with_checks(record, number);
    let draft = Draft { properties: [&text, &[]], ..record.draft(&born_host, &store_host) };
    let message = EncodedMessage::of(*topic, &draft, record.stamps().stored_at);
    Check { half: *id, message, number }
}

fn settle(Message { id, topic, record }: &Message, checks: u32, verdict: Verdict, turn: &mut Turn) {
    if verdict == Verdict::Rollback {
        return turn.discard(*id);
    }
    let (born_host, host) = (record.born_host(), turn.host);
    let (draft, text) = (record.draft(&born_host, &host), with_checks(record, checks));
    let draft = Draft {
        queue: turn.readable_queue(record),
        sys_flag: draft.sys_flag | COMMITTED,
        half_offset: id.log_offset,
        properties: [&text, &[]],
        ..draft
    };
    turn.release(*id, *topic, &draft);
}

/// Moves a half message that no check has settled to a topic where an operator can find it.
fn abandon(Message { id, record, .. }: &Message, checks: u32, turn: &mut Turn) {
    let Some(topic) = turn.catalog.topic(ABANDONED_TOPIC) else { return };
    tracing::warn!(
        "the half message at log offset {} is undecided after {checks} checks, and moves to {ABANDONED_TOPIC}",
        id.log_offset
    );
    let (queue, checks) = (record.queue().to_string(), checks.to_string());
    let added = [("REAL_TOPIC", record.topic_name()), ("REAL_QID", &queue), (CHECKS, &checks)];
    let text = properties::amended(record.properties(), &added);
    let (born_host, host) = (record.born_host(), turn.host);
    let draft = record.draft(&born_host, &host);
    let draft = Draft { topic: &topic.name, queue: 0, properties: [&text, &[]], ..draft };
    turn.release(*id, topic.id, &draft);
}
