//! A shard's end of its lane to the log: the open batch, the credit for it, and who waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::connections::Connections;
use super::slowed::{Due, Slowed};
use crate::broker::api::{Answer, Caller, Error, ReplyTo, Stored};
use crate::broker::features::queues::{PopAppend, offset_records};
use crate::broker::features::send::{Admitted, Receipt};
use crate::broker::inboxes::{Lane, Logged, Responder};
use crate::broker::remoting::ReplyWriter;
use crate::broker::{Config, STALL};
use crate::store::catalog::{Change, GroupOffset};
use crate::store::commit_log::{Batch, Placed, Refused, Shortfall};

/// A shard stops reading from senders when it has its share of the budget on the way to the disk.
const MIN_CREDIT_BYTES: usize = 256 << 10;
const KEPT_BATCHES: usize = 16;
const KEPT_BATCH_BYTES: usize = 1 << 20;

pub struct Appends {
    pub batch: Batch,
    lane: Lane,
    spare: Vec<Batch>,
    /// One for each append that has not come back, in order. `None` where nobody waits.
    waiters: VecDeque<Option<(ReplyTo, Admitted)>>,
    /// One for each call of [`log_offsets`](Self::log_offsets) that has no outcome yet, in order.
    watchers: VecDeque<Responder<Result<(), Refused>>>,
    credit_bytes: usize,
    in_flight_bytes: usize,
    /// Since when the batches in flight have made no progress.
    waiting_since: Option<Instant>,
    pub writer: ReplyWriter,
    /// For each waiter that is [`ReplyTo::SLOWED`], in order: its caller, and when to answer.
    over_limit: VecDeque<(Caller, Instant)>,
    pub slowed: Slowed,
}

impl Appends {
    pub fn new(lane: Lane, config: &Arc<Config>) -> Self {
        Self {
            batch: Batch::default(),
            lane,
            spare: Vec::new(),
            waiters: VecDeque::new(),
            watchers: VecDeque::new(),
            credit_bytes: (config.budget.append_bytes() / config.placement.shards.len())
                .max(MIN_CREDIT_BYTES),
            in_flight_bytes: 0,
            waiting_since: None,
            writer: ReplyWriter::new(config.clone()),
            over_limit: VecDeque::new(),
            slowed: Slowed::default(),
        }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.in_flight_bytes + self.batch.bytes().len() < self.credit_bytes
    }

    /// When a lack of credit becomes a stall.
    pub fn stall_at(&self) -> Option<Instant> {
        self.waiting_since.filter(|_| !self.has_credit()).map(|since| since + STALL)
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        self.stall_at().is_some_and(|at| at <= now)
    }

    /// What a send is told during a stall.
    #[cold]
    pub fn stalled() -> Error {
        Error::unavailable(format_args!("the disk has finished no write for {} s", STALL.as_secs()))
    }

    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Notes who waits for the append that has just been added to the batch.
    #[inline]
    pub fn wait(&mut self, reply_to: ReplyTo, admitted: Admitted, now: Instant) {
        self.batch.timeline.read.get_or_insert(now);
        self.waiters.push_back(reply_to.request.awaits_reply().then_some((reply_to, admitted)));
    }

    /// As [`wait`](Self::wait), for a send that is not to be answered before `due`.
    pub fn wait_until(&mut self, caller: Caller, admitted: Admitted, due: Instant) {
        self.wait(ReplyTo { slot: ReplyTo::SLOWED, ..caller.reply_to }, admitted, caller.since);
        self.over_limit.push_back((caller, due));
    }

    /// With `is_barrier`, the outcome comes after all earlier appends even if there are no offsets.
    pub fn log_offsets(&mut self, offsets: &[GroupOffset], is_barrier: bool) -> Logged {
        let (watcher, logged) = oneshot::channel();
        let mut records = offset_records(offsets);
        if records.is_empty() && is_barrier {
            records.push(Change::Offsets(Vec::new()));
        }
        if records.is_empty() {
            _ = watcher.send(Ok(()));
            return logged;
        }
        self.waiters.extend((0..records.len()).map(|_| None));
        self.watchers.push_back(watcher);
        self.batch.push_watched(records);
        logged
    }

    /// The shard's queues answer those who wait for this append.
    pub fn log_pop(&mut self, append: PopAppend) {
        self.waiters.push_back(None);
        append.push_to(&mut self.batch);
    }

    pub fn tell_watcher(&mut self, outcome: Result<(), Refused>) {
        _ = self.watchers.pop_front().expect("each outcome has its watcher").send(outcome);
    }

    /// Hands the open batch to the log. If the lane is full it stays open, and the return of an
    /// earlier batch brings another turn.
    pub fn flush(&mut self, now: Instant) {
        if self.batch.is_empty() || self.lane.ring.is_full() {
            return;
        }
        self.batch.timeline.queued = Some(now);
        let batch = std::mem::replace(&mut self.batch, self.spare.pop().unwrap_or_default());
        self.in_flight_bytes += batch.bytes().len();
        self.waiting_since.get_or_insert(now);
        self.lane.push(batch);
    }

    /// Replies to those who waited for `batch`.
    pub fn answer(
        &mut self,
        mut batch: Batch,
        connections: &mut Connections,
        now: Instant,
        mut relay: impl FnMut(Answer),
    ) {
        let (outcomes, shortfall) = (batch.outcomes(), batch.shortfall);
        assert!(
            outcomes.len() <= self.waiters.len(),
            "each append has its place among the waiters"
        );
        // The ids have left the CPU's cache by now. Touching them together lets the misses overlap.
        let ids = self
            .waiters
            .range(..outcomes.len())
            .flatten()
            .map(|(_, it)| &batch.bytes()[it.unique_key.clone()]);
        std::hint::black_box(
            ids.fold(0, |sum, id| sum ^ id.first().unwrap_or(&0) ^ id.last().unwrap_or(&0)),
        );
        for (at, (outcome, waiter)) in
            outcomes.iter().zip(self.waiters.drain(..outcomes.len())).enumerate()
        {
            let Some((to, admitted)) = waiter else { continue };
            if let Some(connection) = connections.for_output(to.slot as usize, to.peer) {
                write_reply(&self.writer, to, admitted, (&batch, at), &mut connection.output.bytes);
            } else if to.slot == ReplyTo::RELAYED {
                relay(relayed_answer(outcome, admitted.receipt.as_deref(), shortfall));
            } else if to.slot == ReplyTo::SLOWED {
                let (caller, due) = self.over_limit.pop_front().expect("each has its caller");
                let answer = slowed_answer(&self.writer, &caller, admitted, (&batch, at));
                self.slowed.add(due, Due::Reply(caller, answer));
            }
        }
        self.in_flight_bytes -= batch.bytes().len();
        self.waiting_since = (self.in_flight_bytes > 0).then_some(now);
        if self.spare.len() < KEPT_BATCHES {
            batch.clear(KEPT_BATCH_BYTES.min(self.credit_bytes / 4));
            self.spare.push(batch);
        }
    }
}

/// The reply to the append `at` this place in `batch`.
#[inline(always)]
fn write_reply(
    writer: &ReplyWriter,
    to: ReplyTo,
    Admitted { queue, unique_key, receipt }: Admitted,
    (batch, at): (&Batch, usize),
    out: &mut Vec<u8>,
) {
    let shortfall = batch.shortfall;
    match (&batch.outcomes()[at], receipt) {
        (Ok(placed), None) => {
            let (queue_offset, unique_key) = (placed.queue_offset, &batch.bytes()[unique_key]);
            let log_offsets = batch.log_offsets(at, placed.log_offset);
            let stored = Stored { log_offsets, queue, queue_offset, unique_key, shortfall };
            writer.stored(to.request, stored, out)
        }
        (Ok(placed), Some(receipt)) => {
            writer.deferred(to.request, &receipt, (queue, placed.log_offset), shortfall, out)
        }
        (Err(refused), _) => writer.not_stored(to.request, refused.clone().into(), out),
    }
}

#[inline(never)]
fn slowed_answer(
    writer: &ReplyWriter,
    caller: &Caller,
    admitted: Admitted,
    (batch, at): (&Batch, usize),
) -> Answer {
    if caller.peer.grpc_thread.is_some() {
        return relayed_answer(&batch.outcomes()[at], admitted.receipt.as_deref(), batch.shortfall);
    }
    let mut reply = Vec::new();
    write_reply(writer, caller.reply_to, admitted, (batch, at), &mut reply);
    Answer::Encoded(reply)
}

#[inline(never)]
fn relayed_answer(
    outcome: &Result<Placed, Refused>,
    receipt: Option<&Receipt>,
    shortfall: Option<Shortfall>,
) -> Answer {
    match (outcome, shortfall) {
        (Err(refused), _) => Answer::Failed(refused.clone().into()),
        (Ok(_), Some(shortfall)) => Answer::Failed(shortfall.into()),
        (Ok(placed), None) => Answer::Stored {
            offset: placed.queue_offset,
            deferred: receipt.map(|it| it.id(placed.log_offset)),
        },
    }
}
