//! The writer's work on the one thread that all messages pass: stamping, copying and framing.
//! Writes complete at once and reach no disk. From the three sizes follow a cost for each message
//! and a cost for each byte.
//!
//! It is a lower bound: the batch was encoded on the same core, and no cache holds on to frames,
//! so both are warmer than in a broker.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use ringmq::message::Timestamp;
use ringmq::store::commit_log::{Batch, Effect, Io, IoKind, Writer};

use crate::sample::Message;
use crate::scratch;

const BATCH_MESSAGES: u32 = 64;
/// Untimed batches, enough for the writer to have touched all the memory that it will reuse.
const WARM_UP_BYTES: usize = 16 << 20;
/// A store is replaced after this much, which its first segment has room for.
const STORE_BYTES: usize = 192 << 20;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log_role");
    group.throughput(Throughput::Elements(BATCH_MESSAGES.into()));
    for body_bytes in [128, 1024, 16 << 10] {
        let message = Message::new(body_bytes);
        let id = BenchmarkId::new(format!("append_{BATCH_MESSAGES}"), body_bytes);
        let mut log: Option<Log> = None;
        group.bench_function(id, |bencher| {
            bencher.iter_custom(|batches| {
                let time_one = |_| {
                    log.take_if(|log| log.bytes >= STORE_BYTES);
                    log.get_or_insert_with(|| Log::warm(&message)).time_batch(&message)
                };
                (0..batches).map(time_one).sum()
            });
        });
    }
    group.finish();
}

struct Log {
    writer: Writer,
    batch: Batch,
    effects: Vec<Effect>,
    pending: Vec<Effect>,
    bytes: usize,
}

impl Log {
    /// The directory goes at once, since the writer never touches its files.
    fn warm(message: &Message) -> Self {
        let writer = scratch::create(scratch::directory().path()).writer;
        let (effects, pending) = Default::default();
        let mut log = Self { writer, batch: Batch::default(), effects, pending, bytes: 0 };
        while log.bytes < WARM_UP_BYTES {
            log.time_batch(message);
        }
        log
    }

    /// From the append to the answer. Encoding is the shards' work, and is not timed.
    fn time_batch(&mut self, message: &Message) -> Duration {
        message.fill(&mut self.batch, BATCH_MESSAGES);
        self.bytes += self.batch.bytes().len();
        let (wall, start) = (Timestamp::now(), Instant::now());
        self.writer.append(0, std::mem::take(&mut self.batch), wall);
        self.settle(start);
        let elapsed = start.elapsed();
        let stored = self.batch.outcomes().iter().filter(|outcome| outcome.is_ok());
        assert_eq!(stored.count(), BATCH_MESSAGES as usize);
        elapsed
    }

    fn settle(&mut self, now: Instant) {
        loop {
            self.writer.poll(now, &mut self.effects);
            if self.effects.is_empty() {
                return;
            }
            std::mem::swap(&mut self.pending, &mut self.effects);
            for effect in self.pending.drain(..) {
                match effect {
                    Effect::Io(Io { id, kind, .. }) => {
                        let length = match kind {
                            IoKind::Write { data, .. } => data.len(),
                            IoKind::Sync => 0,
                        };
                        self.writer.complete(id, Ok(length), now, &mut self.effects).unwrap();
                    }
                    Effect::Answer(_, batch) => self.batch = batch,
                    Effect::Commit(_) | Effect::Chore(_) => {}
                }
            }
        }
    }
}
