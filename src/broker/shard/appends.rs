//! A shard's end of its lane to the log: the open batch, the credit for it, and who waits.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::connections::Connections;
use crate::broker::Config;
use crate::broker::caller::{Peer, PeerId};
use crate::broker::exchange::{Exchange, Logged};
use crate::broker::queues::Offsets;
use crate::broker::send::{Admitted, Receipt};
use crate::broker::wire::{Stored, write_held};
use crate::message::record::Host;
use crate::protocol::{Head, Refusal, Status};
use crate::runtime::mailbox::Doorbell;
use crate::store::catalog::Change;
use crate::store::commit_log::{Batch, Refused, Shortfall};

/// A shard stops reading from senders when it has its share of the budget on the way to the disk.
const MIN_CREDIT_BYTES: usize = 256 << 10;
/// When the log has finished nothing for this long, sends are refused rather than held, so that
/// the other requests on their connections get through.
pub const STALL: Duration = Duration::from_secs(3);
/// Keeps a record of offsets far smaller than the smallest segment.
const OFFSETS_PER_RECORD: usize = 1024;
const KEPT_BATCHES: usize = 16;
const KEPT_BATCH_BYTES: usize = 1 << 20;

/// A send that waits for its append.
struct Waiter {
    slot: usize,
    peer: PeerId,
    request: Head,
    queue: u32,
    unique_key: Range<usize>,
    held: Option<Box<Receipt>>,
}

pub struct Appends {
    pub batch: Batch,
    lane: rtrb::Producer<Batch>,
    spare: Vec<Batch>,
    /// One for each append that has not come back, in order. `None` where nobody waits.
    waiters: VecDeque<Option<Waiter>>,
    credit_bytes: usize,
    in_flight_bytes: usize,
    /// Since when the batches in flight have made no progress.
    waiting_since: Option<Instant>,
    id_prefix: Vec<u8>,
    config: Arc<Config>,
}

impl Appends {
    pub fn new(lane: rtrb::Producer<Batch>, config: &Arc<Config>) -> Self {
        let host = Host::from(config.advertise);
        Self {
            batch: Batch::default(),
            lane,
            spare: Vec::new(),
            waiters: VecDeque::new(),
            credit_bytes: (config.budget.append_bytes() / config.placement.shards.len())
                .max(MIN_CREDIT_BYTES),
            in_flight_bytes: 0,
            waiting_since: None,
            config: config.clone(),
            id_prefix: host
                .as_bytes()
                .iter()
                .flat_map(|byte| format!("{byte:02X}").into_bytes())
                .collect(),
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

    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Notes who waits for the append that has just been added to the batch.
    #[inline]
    pub fn wait(
        &mut self,
        peer: &Peer,
        request: Head,
        Admitted { queue, unique_key, held }: Admitted,
        now: Instant,
    ) {
        self.batch.timeline.read.get_or_insert(now);
        let waiter = Waiter { slot: peer.slot, peer: peer.id, request, queue, unique_key, held };
        self.waiters.push_back((!request.is_one_way()).then_some(waiter));
    }

    /// Logs the offsets that have changed. A slave has them kept for its master instead.
    pub fn log_offsets(&mut self, offsets: &mut Offsets, exchange: &Exchange) -> Logged {
        let ((watcher, logged), mut changed) = (oneshot::channel(), offsets.take_changed());
        if self.config.is_slave() {
            changed.drain(..).for_each(|offset| exchange.lent.push(offset));
        }
        let records = changed.chunks(OFFSETS_PER_RECORD).map(|it| Change::Offsets(it.to_vec()));
        self.waiters.extend((0..records.len()).map(|_| None));
        self.batch.push_watched(records.collect(), watcher);
        logged
    }

    /// Hands the open batch to the log. If the lane is full it stays open, and the return of an
    /// earlier batch brings another turn.
    pub fn flush(&mut self, log: &Doorbell, now: Instant) {
        if self.batch.is_empty() || self.lane.is_full() {
            return;
        }
        self.batch.timeline.queued = Some(now);
        let batch = std::mem::replace(&mut self.batch, self.spare.pop().unwrap_or_default());
        self.in_flight_bytes += batch.bytes().len();
        self.waiting_since.get_or_insert(now);
        self.lane.push(batch).expect("the lane has room");
        log.ring();
    }

    /// Replies to those who waited for `batch`.
    pub fn answer(
        &mut self,
        mut batch: Batch,
        connections: &mut Connections,
        offsets: &mut Offsets,
        now: Instant,
    ) {
        let outcomes = batch.outcomes();
        // The ids have left the CPU's cache by now. Touching them together lets the misses overlap.
        let ids = self
            .waiters
            .range(..outcomes.len())
            .flatten()
            .map(|it| &batch.bytes()[it.unique_key.clone()]);
        std::hint::black_box(
            ids.fold(0, |sum, id| sum ^ id.first().unwrap_or(&0) ^ id.last().unwrap_or(&0)),
        );
        let status = batch.shortfall.map_or(Status::SUCCESS, |it| Refusal::from(it).status);
        for (at, (outcome, waiter)) in
            outcomes.iter().zip(self.waiters.drain(..outcomes.len())).enumerate()
        {
            let Some(waiter) = waiter else {
                if let (Err(_), Some(Change::Offsets(lost))) = (outcome, batch.change(at)) {
                    lost.iter().for_each(|lost| offsets.log_later(lost.queue, lost.group, now));
                }
                continue;
            };
            let Some(connection) = connections.for_output(waiter.slot, waiter.peer) else {
                continue;
            };
            match outcome {
                Ok(placed) if let Some(receipt) = &waiter.held => {
                    let out = &mut connection.output.bytes;
                    write_held(
                        waiter.request.reply(status),
                        receipt,
                        waiter.queue,
                        placed.log_offset,
                        &self.config,
                        out,
                    )
                }
                Ok(placed) => Stored {
                    id_prefix: &self.id_prefix,
                    log_offsets: batch.log_offsets(at, placed.log_offset),
                    queue: waiter.queue,
                    queue_offset: placed.queue_offset,
                    unique_key: &batch.bytes()[waiter.unique_key],
                }
                .write(waiter.request, status, &mut connection.output.bytes),
                Err(refused) => {
                    Refusal::from(refused).write(waiter.request, &mut connection.output.bytes)
                }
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

pub fn stalled() -> Refusal {
    let remark = format_args!("the disk has finished no write for {} s", STALL.as_secs());
    Refusal::new(Status::UNAVAILABLE, remark)
}

impl From<&Refused> for Refusal {
    fn from(refused: &Refused) -> Self {
        let status = match refused {
            Refused::TopicDeleted => Status::NO_TOPIC,
            Refused::TooLarge => Status::MESSAGE_ILLEGAL,
            Refused::Shortage(_) => Status::UNAVAILABLE,
        };
        Self::new(status, refused)
    }
}

impl From<Shortfall> for Refusal {
    fn from(shortfall: Shortfall) -> Self {
        let status = match shortfall {
            Shortfall::NoSlave => Status::NO_SLAVE,
            Shortfall::SlaveIsLate => Status::SLAVE_TIMEOUT,
        };
        Self::new(status, shortfall)
    }
}
