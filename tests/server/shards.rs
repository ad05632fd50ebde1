//! Every placement of shards and log serves the same store.

use ringmq::runtime::cpus::CpuList;

use crate::support::request::*;
use crate::support::{Launch, Server, payload};

const QUEUES: u32 = 7;
const PER_ROUND: u64 = 60;

fn body(queue: u32, offset: u64) -> Vec<u8> {
    payload(offset << 8 | u64::from(queue), 1000)
}

/// Adds a round of messages to each queue, each over a connection of its own, with a long poll
/// waiting on another, and commits the new end.
fn run_round(server: &Server, start: u64) {
    let mut consumer = server.broker();
    let polls = (0..QUEUES).map(|queue| pull("T", queue, start).waiting(600_000));
    let polls = consumer.post_all(polls).unwrap();
    std::thread::scope(|scope| {
        for queue in 0..QUEUES {
            let mut producer = server.broker();
            let sends = (start..start + PER_ROUND).map(move |n| send("T", queue, body(queue, n)));
            scope.spawn(move || producer.call_all(sends));
        }
    });
    for (queue, opaque) in (0..QUEUES).zip(polls) {
        assert_eq!(consumer.reply_to(opaque).expect(0).records()[0].body, body(queue, start));
        consumer.ok(commit_offset("G", "T", queue, (start + PER_ROUND) as i64));
    }
}

fn check_messages(server: &Server, end: u64) {
    for queue in 0..QUEUES {
        let bodies = server.broker().read_queue("T", queue).into_iter().map(|record| record.body);
        assert!(bodies.eq((0..end).map(|n| body(queue, n))), "queue {queue} up to {end}");
    }
}

/// Takes one store through all placements, checking at each start with `check_more`.
fn tour(stop: fn(Server) -> Launch, check_more: fn(&Server, u64)) {
    let cpus = CpuList::allowed().unwrap();
    let two_cores = cpus.as_slice().iter().take(2).map(usize::to_string).collect::<Vec<_>>();
    let flags = format!("--segment-size 1MiB --cores {}", two_cores.join(","));
    let (mut server, _) = Server::with_topic(&flags, QUEUES);
    let mut end = 0;
    for (shards, log) in
        [(1, "shared"), (5, "own"), (2, "shared"), (1, "own"), (5, "shared"), (2, "own")]
    {
        server = stop(server).set("--shards", shards).set("--log-thread", log).start();
        check_more(&server, end);
        run_round(&server, end);
        end += PER_ROUND;
        check_messages(&server, end);
    }
}

#[test]
fn messages_and_offsets_survive_a_change_of_placement_after_a_stop() {
    tour(Server::terminate, |server, end| {
        for queue in 0..QUEUES {
            assert_eq!(server.broker().offset(query_offset("G", "T", queue)), end);
        }
    });
}

#[test]
fn messages_survive_a_change_of_placement_after_a_kill() {
    tour(Server::kill, check_messages);
}
