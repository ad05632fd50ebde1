//! `kill -9` while producers send as fast as they can, and a sync that fails.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::request::{batch_entry, send_batch};
use crate::support::{Producer, Sandbox, Server, eventually};

const QUEUES: u32 = 3;
const KILLS: u64 = 4;
/// Each run writes some 5 MiB, so it rolls several segments of 1 MiB.
const ACKS_PER_RUN: u64 = 12_000;

fn kill_under_load(flags: &str) {
    let (mut server, _) = Server::with_topic(&format!("--segment-size 1MiB {flags}"), QUEUES);
    let mut producers = Vec::from_iter((0..QUEUES).map(Producer::new));
    for run in 0..KILLS {
        let acks = &AtomicU64::new(0);
        let launch = std::thread::scope(|scope| {
            for producer in &mut producers {
                let client = server.broker();
                scope.spawn(move || producer.flood(client, run, acks));
            }
            eventually("the load is acknowledged", || acks.load(Ordering::Relaxed) > ACKS_PER_RUN);
            server.kill()
        });
        server = launch.start();
        for producer in &mut producers {
            let (acknowledged, held) = (producer.end(), producer.audit(&mut server.broker(), run));
            assert!(
                held.start == 0 && held.end >= acknowledged,
                "{held:?} of {acknowledged} are left after run {run}"
            );
        }
    }
    assert!(server.launch.segment((3 * KILLS) << 20).exists(), "too few segments were rolled");
}

#[test]
fn sync_flush_loses_no_acknowledged_message() {
    kill_under_load("--flush sync --log-thread shared");
}

#[test]
fn async_flush_loses_no_acknowledged_message() {
    kill_under_load("--flush async --log-thread shared");
}

#[test]
fn a_log_on_its_own_thread_loses_no_acknowledged_message() {
    kill_under_load("--flush async --log-thread own");
}

#[test]
fn busy_polling_loses_no_acknowledged_message() {
    kill_under_load("--busy-poll 200us --log-thread own");
}

#[test]
fn a_failed_sync_stops_the_broker_even_if_it_only_lacked_space() {
    let (server, mut client) = Server::with_topic("", 70);
    let batch = vec![batch_entry(0, b"x", &[]); 300];
    client.call_all((0..70).map(|queue| send_batch("T", queue, &batch)));
    // The checkpoint before an expiry syncs this many index files all at once.
    let launch = server.kill().with("--retention 1ms").inside(Sandbox::SyncsFail(libc::ENOSPC));
    let mut process = launch.spawn();
    assert_eq!(process.await_exit().code(), Some(1));
    assert!(process.log().contains("stopping: cannot sync"), "{}", process.log());

    let server = launch.inside(Sandbox::None).with("--retention forever").start();
    assert_eq!(server.broker().read_queue("T", 69).len(), 300);
}
