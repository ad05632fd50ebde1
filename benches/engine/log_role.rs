//! The work of the one thread that all messages pass: stamping, copying, framing, and telling
//! eight shards. Writes complete at once and reach no disk.
//!
//! As in a broker, each batch was encoded on another core, the frames go round a cache that is
//! larger than the CPU's, and the other core frees what the log has allocated. A frame holds one
//! batch, as under a light load, or one from each shard, as when the log is the limit.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use ringmq::broker::features::owners::Owners;
use ringmq::message::Timestamp;
use ringmq::runtime::cpus::{self, CpuList};
use ringmq::store::Applied;
use ringmq::store::commit_log::{Batch, Commit, Effect, Io, IoKind, Writer};

use crate::sample::Message;
use crate::scratch;

const BATCH_MESSAGES: u32 = 64;
const BATCHES_IN_FLIGHT: usize = 16;
const OWNERS: Owners = Owners { shards: 8 };
/// That of a broker with the default `--memory`.
const CACHE_BYTES: usize = 128 << 20;
/// Untimed batches, enough for the writer to have touched all the memory that it will reuse.
const WARM_UP_BYTES: usize = 2 * CACHE_BYTES;
const SEGMENT_BYTES: u64 = 2 << 30;
/// A store is replaced after this much, which its first segment has room for.
const STORE_BYTES: usize = 3 << 29;

/// What the log sends back to the other core.
#[derive(Default)]
struct Answer {
    batches: Vec<Batch>,
    contents: Vec<Arc<Applied>>,
}

pub fn bench(criterion: &mut Criterion) {
    let allowed = CpuList::allowed().unwrap();
    let &[shard_cpu, log_cpu, ..] = allowed.as_slice() else {
        eprintln!("skipping the log role's benchmarks, which need two CPUs");
        return;
    };
    cpus::pin(log_cpu).unwrap();
    let mut group = criterion.benchmark_group("log_role");
    group.sampling_mode(SamplingMode::Flat);
    for (per_frame, body_bytes) in [(1, 128), (8, 128), (8, 1024), (1, 16 << 10)] {
        let ((to_log, batches), (answers, from_log)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || encode(shard_cpu, body_bytes, &from_log, &to_log));
        let empty = Vec::from_iter((0..BATCHES_IN_FLIGHT).map(|_| Batch::default()));
        answers.send(Answer { batches: empty, ..Answer::default() }).unwrap();
        let time_next = |log: &mut Log| {
            let batches = (0..per_frame).map(|_| spin_for(&batches).expect("the shard goes on"));
            let (time, answer) = log.time(batches.collect());
            answers.send(answer).unwrap();
            time
        };
        let mut log: Option<Log> = None;
        let mut time_one = |_| {
            log.take_if(|log| log.bytes >= STORE_BYTES);
            let log = log.get_or_insert_with(Log::new);
            while log.bytes < WARM_UP_BYTES {
                time_next(log);
            }
            time_next(log)
        };
        let id = BenchmarkId::new(format!("append_{per_frame}x{BATCH_MESSAGES}"), body_bytes);
        group.throughput(Throughput::Elements(per_frame * u64::from(BATCH_MESSAGES)));
        group.bench_function(id, |it| it.iter_custom(|count| (0..count).map(&mut time_one).sum()));
    }
    group.finish();
    cpus::confine(&allowed).unwrap();
}

/// The shards' part, which is not timed.
fn encode(cpu: usize, body_bytes: usize, answers: &Receiver<Answer>, batches: &Sender<Batch>) {
    cpus::pin(cpu).unwrap();
    let message = Message::new(body_bytes);
    for mut batch in std::iter::from_fn(|| spin_for(answers)).flat_map(|answer| answer.batches) {
        message.fill(&mut batch, BATCH_MESSAGES);
        // The log goes first when the benchmark ends.
        let _ = batches.send(batch);
    }
}

fn spin_for<T>(channel: &Receiver<T>) -> Option<T> {
    loop {
        match channel.try_recv() {
            Err(TryRecvError::Empty) => std::hint::spin_loop(),
            result => return result.ok(),
        }
    }
}

struct Log {
    writer: Writer,
    effects: Vec<Effect>,
    pending: Vec<Effect>,
    /// Each frame, with what `bytes` was when it was written.
    cache: VecDeque<(usize, Bytes)>,
    bytes: usize,
}

impl Log {
    /// The directory goes at once, since the writer never touches its files.
    fn new() -> Self {
        let writer = scratch::create(scratch::directory().path(), SEGMENT_BYTES).writer;
        let (effects, pending, cache) = Default::default();
        Self { writer, effects, pending, cache, bytes: 0 }
    }

    /// From the first append to the last answer.
    fn time(&mut self, batches: Vec<Batch>) -> (Duration, Answer) {
        let (count, mut answer) = (batches.len(), Answer::default());
        answer.batches.reserve(count);
        self.bytes += batches.iter().map(|batch| batch.bytes().len()).sum::<usize>();
        let start = Instant::now();
        batches.into_iter().for_each(|batch| self.writer.append(0, batch, Timestamp::now()));
        self.settle(start, &mut answer);
        let elapsed = start.elapsed();
        let stored = answer.batches.iter().flat_map(Batch::outcomes).filter(|it| it.is_ok());
        assert_eq!(stored.count(), count * BATCH_MESSAGES as usize);
        while self.cache.pop_front_if(|(end, _)| self.bytes - *end >= CACHE_BYTES).is_some() {}
        (elapsed, answer)
    }

    fn settle(&mut self, now: Instant, answer: &mut Answer) {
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
                    Effect::Commit(Commit { blocks, contents, .. }) => {
                        black_box(OWNERS.among(contents.messages.iter().map(|it| it.queue)));
                        self.cache.push_back((self.bytes, blocks));
                    }
                    Effect::Answer(_, batch) => answer.batches.push(batch),
                    Effect::Index(frames) => answer.contents = frames,
                    Effect::Prepare(_) => {}
                }
            }
        }
    }
}
