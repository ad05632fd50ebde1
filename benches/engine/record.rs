//! Encoding messages into a batch, checksums included, as a connection's shard does.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ringmq::store::commit_log::Batch;

use crate::sample::Message;

const BATCH_MESSAGES: u32 = 64;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("record");
    group.throughput(Throughput::Elements(BATCH_MESSAGES.into()));
    for body_bytes in [128, 1024] {
        let (message, mut batch) = (Message::new(body_bytes), Batch::default());
        let id = BenchmarkId::new(format!("encode_{BATCH_MESSAGES}"), body_bytes);
        group.bench_function(id, |bencher| {
            bencher.iter(|| black_box(&message).fill(black_box(&mut batch), BATCH_MESSAGES));
        });
    }
    group.finish();
}
