//! Runs sends, pulls, offsets and resets through the broker's own routing, admission, queues and
//! readers, over the real store. Only the loops of the threads and the clients are played here.

mod clients;
mod messages;
mod offsets;
mod process;
mod request;
mod responses;
mod shard;

use std::sync::Arc;

use fastrand::Rng;
use ringmq::message::Timestamp;
use ringmq::store;

use self::messages::Messages;
use self::offsets::Offsets;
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
    messages: Messages,
    offsets: Offsets,
}

fn run(seed: u64, disk: SimulatedDisk) -> Verdict {
    let (random, wall) = (Rng::with_seed(seed), Timestamp(1_700_000_000_000));
    let (messages, offsets) = Default::default();
    let mut world = World { random, disk, wall, messages, offsets };
    let policy = Policy::new(&mut world.random, wall);
    for lives_left in (0..world.random.u8(3..6)).rev() {
        let config = random_config(&mut world.random, &policy);
        let disk = Arc::new(world.disk.clone());
        let opened = store::open(disk, config, &mut || world.random.u64(..))?;
        world.offsets.recover(&opened, &world.messages)?;
        world.messages.recover(&opened)?;
        if lives_left == 0 {
            break;
        }
        let (turns, settles) = (world.random.u32(100..1200), world.random.bool());
        let mut process = Process::new(&mut world, config, opened)?;
        process.serve(turns)?;
        if settles || lives_left == 1 {
            process.settle()?;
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
fn queues_keep_their_promises_through_crashes() {
    check_chosen_seeds("queues_keep", simulate);
}

#[test]
fn a_seed_replays_exactly() {
    check_replays(|seed| simulate(seed).1);
}

#[test]
fn the_usual_seeds_reach_the_rare_paths() {
    let mut unseen = vec![
        "a send is refused: the batch entry",
        "a send is refused: the topic has been deleted",
        "the log refuses offsets",
        "a reader finds messages for Everything",
        "a reader finds messages for Tags",
        "a reader finds messages for Sql",
        "a reader is overtaken by expiry",
        "a search waits for the index",
        "a pull is postponed",
        "a pull is moved by expiry",
        "a pull is moved by a reset",
        "a request fails: this connection has its share",
        "a request fails: the topic has been deleted",
        "a commit is clamped",
        "a commit from before a reset arrives",
        "an idle group is reset",
        "a reset is refused",
        "a connection closes with requests",
    ];
    let all_seen = USUAL_SEEDS.into_iter().any(|seed| {
        let (_, trace) = simulate(seed);
        unseen.retain(|event| !trace.iter().any(|line| line.starts_with(event)));
        unseen.is_empty()
    });
    assert!(all_seen, "no trace has {unseen:?}");
}
