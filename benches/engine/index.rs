//! Looking up a queue's entries at random offsets, in index files that the page cache holds.

use std::cell::LazyCell;

use criterion::{BenchmarkId, Criterion};
use ringmq::message::{QueueKey, QueueOffset};

use crate::sample::{QUEUES, TOPIC_ID};
use crate::scratch;

const QUEUE_MESSAGES: u32 = 16_384;

pub fn bench(criterion: &mut Criterion) {
    // Lazy, so that a run of other benchmarks does not wait for it.
    let store = LazyCell::new(|| {
        let directory = scratch::directory();
        let mut store = scratch::filled(directory.path(), 128, QUEUES * QUEUE_MESSAGES);
        store.maintenance.close().unwrap();
        (store.reader, directory)
    });
    let mut group = criterion.benchmark_group("index");
    for count in [1, 32] {
        group.bench_function(BenchmarkId::new("entries", count), |bencher| {
            let (reader, mut random) = (&store.0, fastrand::Rng::with_seed(1));
            bencher.iter(|| {
                let queue = QueueKey { topic: TOPIC_ID, queue: random.u32(..QUEUES) };
                let from = QueueOffset(random.u64(..=u64::from(QUEUE_MESSAGES) - count));
                let entries = reader.entries(queue, from, count).unwrap();
                assert_eq!(entries.len() as u64, count);
                entries
            });
        });
    }
    group.finish();
}
