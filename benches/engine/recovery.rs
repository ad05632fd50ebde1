//! Opening a store that has no checkpoint, so that its whole log is read, checked and indexed.
//! The log is read with O_DIRECT, so the disk's speed is part of the result.

use std::cell::LazyCell;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};

use crate::scratch;

const BODY_BYTES: usize = 1024;
const MESSAGES: u32 = 65_536;

pub fn bench(criterion: &mut Criterion) {
    // Lazy, so that a run of other benchmarks does not wait for it.
    let directory = LazyCell::new(|| {
        let directory = scratch::directory();
        scratch::filled(directory.path(), BODY_BYTES, MESSAGES);
        directory
    });
    let mut group = criterion.benchmark_group("recovery");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.throughput(Throughput::Bytes(u64::from(MESSAGES) * BODY_BYTES as u64));
    group.bench_function("replay_64MiB_of_bodies", |bencher| {
        let path = directory.path();
        let replay = |()| {
            let store = scratch::open(path);
            let found: u64 = store.queues.iter().map(|(_, bounds)| bounds.end - bounds.start).sum();
            assert_eq!(found, u64::from(MESSAGES));
            store
        };
        // One at a time, because an open store locks its directory.
        bencher.iter_batched(|| (), replay, BatchSize::PerIteration);
    });
    group.finish();
}
