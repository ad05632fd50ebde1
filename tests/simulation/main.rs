//! Runs the real store and scheduler on a simulated disk, starves and crashes them, and checks them
//! against a model.
//!
//! A seed decides everything, so a failure replays exactly. `RINGMQ_SEEDS=first..last` picks the
//! seeds, both ends included. When it names just one, a failure prints the whole trace.

mod audit;
mod clock;
mod deferred;
mod disk;
mod formats;
mod ledger;
mod model;
mod policy;
mod pop;
mod process;
mod queues;
mod replicas;
mod run;
mod scenes;
mod shard_log;
mod store_threads;
mod verdict;
mod workload;

use std::ops::RangeInclusive;
use std::panic::catch_unwind;

use disk::{Ignored, SimulatedDisk};
use verdict::Verdict;

const USUAL_SEEDS: RangeInclusive<u64> = 1..=400;
const TRACE_LINES_SHOWN: usize = 30;

fn chosen_seeds() -> RangeInclusive<u64> {
    let Ok(text) = std::env::var("RINGMQ_SEEDS") else { return USUAL_SEEDS };
    let (first, last) = text.split_once("..").unwrap_or((&text, &text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => first..=last,
        _ => panic!("RINGMQ_SEEDS is {text:?}, and should be like 7 or 1..5000"),
    }
}

#[test]
fn a_slow_pull_of_a_deleted_and_expired_queue_finds_no_damage() {
    for seed in [579, 1323, 22_161] {
        assert!(simulate(seed, None).0.is_ok(), "seed {seed}");
    }
}

#[test]
fn a_first_check_that_a_failed_read_puts_off_is_not_early_on_a_clock_set_back() {
    assert!(simulate(13_220, None).0.is_ok());
}

#[test]
fn a_clock_that_leaps_twice_expires_nothing_early_and_confirms_no_late_recall() {
    for seed in [5867, 17_407, 25_147, 19_397] {
        assert!(simulate(seed, None).0.is_ok(), "seed {seed}");
    }
}

#[test]
fn repeated_checks_do_not_keep_out_a_first_one() {
    assert!(simulate(77_473, None).0.is_ok());
}

#[test]
fn an_older_checkpoint_does_not_trust_key_runs_written_anew() {
    assert!(simulate(94_450, None).0.is_ok());
}

fn simulate(seed: u64, ignored: Option<Ignored>) -> (Verdict, Vec<String>) {
    traced(run::run, seed, ignored)
}

/// The verdict on a seed, and the trace of all that reached the disk.
fn traced(
    run: fn(u64, SimulatedDisk) -> Verdict,
    seed: u64,
    ignored: Option<Ignored>,
) -> (Verdict, Vec<String>) {
    let disk = SimulatedDisk::new(ignored);
    let verdict = catch_unwind(|| run(seed, disk.clone()));
    (verdict.unwrap_or_else(|_| Err("the run panicked".into())), disk.take_trace())
}

/// `filter` picks the calling test.
fn check_chosen_seeds(filter: &str, simulate: impl Fn(u64) -> (Verdict, Vec<String>)) {
    let seeds = chosen_seeds();
    let shown = if seeds.start() == seeds.end() { usize::MAX } else { TRACE_LINES_SHOWN };
    for seed in seeds {
        if let (Err(failure), trace) = simulate(seed) {
            panic!(
                "{}\n\nseed {seed}: {failure}\n\
                 replay it with: RINGMQ_SEEDS={seed} cargo test --test simulation {filter}",
                trace[trace.len().saturating_sub(shown)..].join("\n")
            );
        }
    }
}

fn check_replays<T: PartialEq>(trace: impl Fn(u64) -> T) {
    for seed in 1..=10 {
        assert!(trace(seed) == trace(seed), "seed {seed} took two courses");
    }
    assert!(trace(1) != trace(2));
}

#[test]
fn the_store_keeps_its_promises_through_crashes() {
    check_chosen_seeds("store_keeps", |seed| simulate(seed, None));
}

#[test]
fn a_seed_replays_exactly() {
    check_replays(|seed| simulate(seed, None).1);
}

#[test]
fn the_usual_seeds_reach_the_rare_paths() {
    let mut unseen = vec![
        "recovery is cut short",
        "indexing overtakes file work",
        "Create rebuilding-index",
        "Remove consumequeue/",
        "Rename commitlog/0",
        "Sync everything",
        "Sync Sync(",
        "Write Zeros",
        "end the segment",
        "Allocate commitlog/spare-segment 0",
        "Allocate reserve 0",
        "admission Err",
        "no space for commitlog/spare-segment",
        "no space for checkpoint/",
        "no space for keyindex/",
        "no space for consumequeue/",
        "no descriptor for commitlog",
        "no descriptor for consumequeue/",
        "turned back Frame",
        "turned back Sync",
        "turned back Zeros",
        "failed sync of the log",
        "failed sync of commitlog/0",
        "failed sync of consumequeue/",
        "failed sync of checkpoint/",
        "failed sync of keyindex/0",
        "failed sync of held/",
        "no space for held/",
        "no descriptor for held/",
        "Remove held/",
        "the newest checkpoint rots",
        "Delivered Timer",
        "Delivered Half",
        "Dropped Timer",
        "Dropped Half",
        "Homeless Timer",
        "Homeless Half",
        "Abandoned Half",
        "no room for a decision",
        "a retry",
        "a dead letter",
        "a start in format 2",
        "the switch is cut short",
        "turned back Header",
    ];
    let all_seen = USUAL_SEEDS.into_iter().any(|seed| {
        let (_, trace) = simulate(seed, None);
        unseen.retain(|event| !trace.iter().any(|line| line.starts_with(event)));
        unseen.is_empty()
    });
    assert!(all_seen, "no trace has {unseen:?}");
}

#[test]
fn a_disk_that_ignores_any_kind_of_sync_is_caught() {
    use Ignored::*;
    for ignored in [DurableFlag, LogSyncs, IndexSyncs, DeferredSyncs, DirectorySyncs] {
        let caught = USUAL_SEEDS
            .into_iter()
            .any(|seed| simulate(seed, Some(ignored)).0.is_err() && simulate(seed, None).0.is_ok());
        assert!(caught, "no seed notices a disk that ignores {ignored:?}");
    }
}
