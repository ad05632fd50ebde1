//! The costs that bound the broker, each measured alone. Run them with `cargo bench`.

mod codec;
mod hop;
mod index;
mod log_role;
mod record;
mod recovery;
mod sample;
mod scratch;

use criterion::{criterion_group, criterion_main};

criterion_group!(
    engine,
    codec::bench,
    record::bench,
    hop::bench,
    log_role::bench,
    index::bench,
    recovery::bench
);
criterion_main!(engine);
