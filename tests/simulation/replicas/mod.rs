//! Runs a master and its slaves, each on a simulated disk, through lost connections, crashes and
//! promotions, by an operator or by controllers. The stores, the replicator, the state machines and
//! the controllers' supervisor are the product's. Only the drivers
//! around them, which need threads and sockets in the broker, are the simulation's own.

mod calm;
mod cluster;
mod controllers;
mod driver;
mod faults;
mod lineage;
mod model;
mod network;
mod node;
mod operator;
mod process;
mod safeguards;
mod serving;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringmq::store;
use ringmq::store::disk::Disk;
use ringmq::store::replica::{self, Cut, ReplicaState};

use self::cluster::Cluster;
use self::model::UNSAFE;
use self::safeguards::Safeguard;
use crate::disk::{Ignored, SimulatedDisk};
use crate::verdict::Verdict;
use crate::{USUAL_SEEDS, check_chosen_seeds};

/// The verdict on a seed, and what happened on which node.
fn simulate(seed: u64, ignored: Option<Ignored>) -> (Verdict, Vec<(usize, String)>) {
    run(Cluster::new(seed, ignored))
}

fn run(mut cluster: Cluster) -> (Verdict, Vec<(usize, String)>) {
    let verdict = catch_unwind(AssertUnwindSafe(|| cluster.run()));
    (verdict.unwrap_or_else(|_| Err("the run panicked".into())), cluster.into_trace())
}

#[test]
fn replicas_keep_their_promises_through_crashes() {
    check_seeds("replicas_keep", |seed| Cluster::new(seed, None));
}

#[test]
fn controllers_keep_their_promises_through_crashes() {
    check_seeds("controllers_keep", |seed| Cluster::with_controllers(seed, None));
}

#[test]
fn each_safeguard_of_failover_matters() {
    use Safeguard::*;
    // The search begins at a seed that is likely to do, which only saves time. A change to the
    // simulation moves these seeds: if this test turns slow, copy them from its output.
    let cases = [
        (BothSets, 1),
        (FirstFrame, 64),
        (MembersOnly, 2),
        (Soundness, 572),
        (CommitMark, 7),
        (NewIds, 10),
    ];
    for (removed, likely) in cases {
        let is_unsafe = |seed: &u64| {
            let verdict = run(Cluster::with_controllers(*seed, Some(removed))).0;
            verdict.is_err_and(|it| it.to_string().starts_with(UNSAFE))
        };
        let seed = [likely].into_iter().chain(1..=2000).find(is_unsafe);
        println!("without {removed:?}, seed {seed:?} is unsafe");
        assert!(seed.is_some(), "no seed misses {removed:?}");
    }
}

#[test]
fn the_usual_seeds_reach_the_rare_paths_of_failover() {
    check_reached(
        |seed| Cluster::with_controllers(seed, None),
        vec![
            "Adopt",
            "has restarted",
            "does not answer",
            "is cut off",
            "has a stalled disk",
            "has a full disk",
            "is stopping",
            "hands over",
            "the hand-over is given up",
            "Retire",
            "a forced election",
            "a power cut has taken messages",
            "cut in place",
            "cut and copy a snapshot",
        ],
    );
}

fn check_reached(cluster: impl Fn(u64) -> Cluster, mut unseen: Vec<&str>) {
    let all_seen = USUAL_SEEDS.into_iter().any(|seed| {
        let (_, trace) = run(cluster(seed));
        unseen.retain(|event| !trace.iter().any(|(_, line)| line.contains(event)));
        unseen.is_empty()
    });
    assert!(all_seen, "no trace has {unseen:?}");
}

fn check_seeds(filter: &str, cluster: impl Fn(u64) -> Cluster) {
    check_chosen_seeds(filter, |seed| {
        let (verdict, trace) = run(cluster(seed));
        let lines = trace.into_iter().filter(|_| verdict.is_err());
        let lines = lines.map(|(node, event)| format!("{node}: {event}")).collect();
        (verdict, lines)
    });
}

#[test]
fn a_master_that_is_promoted_again_still_hides_what_no_slave_has() {
    simulate(8, None).0.unwrap();
}

#[test]
fn a_fenced_master_does_not_thwart_its_own_promotion() {
    simulate(204, None).0.unwrap();
}

#[test]
fn a_tail_without_messages_is_no_longer_history() {
    simulate(27, None).0.unwrap();
}

#[test]
fn a_promoted_slave_announces_the_size_of_the_segment_that_it_had_made_ahead() {
    simulate(2521, None).0.unwrap();
}

#[test]
fn a_longer_cut_at_the_same_offset_is_kept_too() {
    let (disk, config) = (SimulatedDisk::new(None), Cluster::new(1, None).world.config());
    let from = store::open(Arc::new(disk.clone()), config, &mut || 1).unwrap().outline.end.offset;
    for bytes in [100, 200] {
        let cut = Some(Cut { from, to: from + bytes, run_id: 1 });
        replica::cut(&disk, &mut ReplicaState { cut, ..ReplicaState::default() }).unwrap();
    }
    let kept = disk.list("cut").unwrap().into_iter().map(|it| disk.bytes(&format!("cut/{it}")));
    assert_eq!(Vec::from_iter(kept), [100, 200]);
}

#[test]
fn a_seed_replays_exactly() {
    crate::check_replays(|seed| simulate(seed, None).1);
    crate::check_replays(|seed| run(Cluster::with_controllers(seed, None)).1);
}

#[test]
fn the_usual_seeds_reach_the_rare_paths() {
    let unseen = vec![
        "cut in place",
        "cut and copy a snapshot",
        "a cut is cut short",
        "a snapshot is cut short",
        "a copy is torn",
        "wiped",
        "reopen: retention has overtaken it",
        "reopen: a segment has another size",
        "refuses: the slave has a longer history",
        "a promotion has ended the master's term",
        "the connection broke",
        "it has expired",
        "shortfall NoSlave",
        "shortfall SlaveIsLate",
        "Planned promotion",
        "Unforced promotion",
        "Forced promotion",
        "no promotion",
        "an old master rejoins",
        "retires a slave",
    ];
    check_reached(|seed| Cluster::new(seed, None), unseen);
}

#[test]
fn a_slaves_disk_that_ignores_syncs_is_caught() {
    use Ignored::*;
    for ignored in [DurableFlag, LogSyncs, DeferredSyncs, DirectorySyncs] {
        let caught = USUAL_SEEDS
            .into_iter()
            .any(|seed| simulate(seed, Some(ignored)).0.is_err() && simulate(seed, None).0.is_ok());
        assert!(caught, "no seed notices a slave's disk that ignores {ignored:?}");
    }
}
