//! Runs POPs, acks, resets and promotions through the broker's own routing, queues and readers, over
//! the real store, while the disk fills, the log refuses and the process crashes.

mod consumers;
mod model;
mod process;
mod shards;

use std::sync::Arc;

use fastrand::Rng;
use ringmq::message::Timestamp;
use ringmq::store;

use self::model::{Held, Model};
use self::process::Process;
use crate::disk::SimulatedDisk;
use crate::policy::Policy;
use crate::run::random_config;
use crate::shard_log::crash;
use crate::verdict::Verdict;
use crate::{USUAL_SEEDS, check_chosen_seeds, check_replays, traced};

/// All that outlives a process.
struct World {
    random: Rng,
    disk: SimulatedDisk,
    wall: Timestamp,
    model: Model,
    held: Vec<Held>,
}

fn run(seed: u64, disk: SimulatedDisk) -> Verdict {
    let (random, wall) = (Rng::with_seed(seed), Timestamp(1_700_000_000_000));
    let mut world = World { random, disk, wall, model: Model::default(), held: Vec::new() };
    let policy = Policy::new(&mut world.random, wall);
    for lives_left in (0..world.random.u8(2..5)).rev() {
        let config = random_config(&mut world.random, &policy);
        let opened =
            store::open(Arc::new(world.disk.clone()), config, &mut || world.random.u64(..))?;
        let turns = world.random.u32(200..1500);
        let mut process = Process::new(&mut world, config, opened)?;
        process.serve(turns)?;
        if lives_left == 0 {
            return process.drain();
        }
        drop(process);
        crash(&world.disk, &mut world.random, config.flush);
    }
    Ok(())
}

fn simulate(seed: u64) -> (Verdict, Vec<String>) {
    traced(run, seed, None)
}

#[test]
fn pop_keeps_its_promises_through_crashes() {
    check_chosen_seeds("pop_keeps", simulate);
}

#[test]
fn a_pop_that_is_not_sent_undoes_no_extension() {
    assert!(simulate(1806).0.is_ok());
}

#[test]
fn a_seed_replays_exactly() {
    check_replays(|seed| simulate(seed).1);
}

#[test]
fn the_usual_seeds_reach_the_rare_paths() {
    let mut unseen = vec![
        "a reader goes back to the owner",
        "a POP goes to another shard",
        "a message returns",
        "a dead letter",
        "an ordered POP is repeated",
        "a handle outlives its master",
        "a handle is stale",
        "a promotion",
        "the log refuses a record",
        "the log refuses a dead letter",
        "a request fails: the group has",
        "a request fails: offset",
        "a request fails: the topic has been deleted",
    ];
    let all_seen = USUAL_SEEDS.into_iter().any(|seed| {
        let (_, trace) = simulate(seed);
        unseen.retain(|event| !trace.iter().any(|line| line.starts_with(event)));
        unseen.is_empty()
    });
    assert!(all_seen, "no trace has {unseen:?}");
}
