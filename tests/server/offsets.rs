//! Groups' offsets, and the bounds and times of queues.

use std::thread::sleep;
use std::time::Duration;

use crate::support::request::*;
use crate::support::{Client, Server};

/// A server whose two queues have ten messages each.
fn filled() -> (Server, Client) {
    let (server, mut client) = Server::with_topic("", 2);
    client.call_all((0..20).map(|n| send("T", n % 2, "x")));
    (server, client)
}

#[test]
fn each_group_has_its_own_offset_for_each_queue_across_a_stop() {
    let (server, mut client) = filled();
    let commits = [("G", 0, 3), ("G", 1, 4), ("H", 0, 5), ("H", 1, 10)];
    client.call_all(commits.map(|(group, queue, at)| commit_offset(group, "T", queue, at)));
    let check = |client: &mut Client| {
        for (group, queue, at) in commits {
            assert_eq!(client.offset(query_offset(group, "T", queue)), at as u64);
        }
    };
    check(&mut client);
    check(&mut server.terminate().start().broker());
}

#[test]
fn an_offset_moves_either_way_by_a_commit_or_by_a_pull_that_says_so() {
    let (_server, mut client) = filled();
    let pull_at = |offset| pull("T", 0, 0).with("commitOffset", offset);
    for (request, expected) in [
        (commit_offset("G", "T", 0, 8), 8),
        (commit_offset("G", "T", 0, 2).one_way(), 2),
        (pull_at(5).with("sysFlag", COMMITS | HAS_SUBSCRIPTION), 5),
        (pull_at(7), 5),
    ] {
        client.post(request);
        assert_eq!(client.offset(query_offset("G", "T", 0)), expected);
    }
}

#[test]
fn a_long_poll_commits_on_arrival_and_not_again_when_it_wakes() {
    let (_server, mut client) = filled();
    let flags = COMMITS | MAY_WAIT | HAS_SUBSCRIPTION;
    client.ok(commit_offset("G", "T", 0, 1));
    let held = pull("T", 0, 10).waiting(600_000).with("sysFlag", flags).with("commitOffset", 4);
    let held = client.post(held);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 4);
    client.ok(commit_offset("G", "T", 0, 10));
    client.ok(send("T", 0, "x"));
    client.reply_to(held).expect(0);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 10);
}

#[test]
fn a_commit_of_minus_one_is_accepted_and_stores_nothing() {
    let (_server, mut client) = filled();
    client.ok(commit_offset("G", "T", 0, -1));
    client.call(query_offset("G", "T", 0).with("setZeroIfNotFound", false)).expect(22);
}

#[test]
fn a_new_group_starts_at_0_on_a_young_or_unused_queue_whatever_is_cached() {
    let (server, mut client) = Server::with_topic("", 2);
    client.ok(send("T", 0, "young"));
    let check = |client: &mut Client| {
        for (topic, queue) in [("T", 0), ("T", 1), ("NotYetCreated", 0)] {
            assert_eq!(client.offset(query_offset("New", topic, queue)), 0);
        }
        client.call(query_offset("New", "T", 0).with("setZeroIfNotFound", false)).expect(22);
    };
    check(&mut client);
    check(&mut server.terminate().start().broker());
}

#[test]
fn offsets_survive_a_kill_and_never_come_back_past_the_end() {
    let (server, mut client) = filled();
    client.call_all([commit_offset("G", "T", 0, 6), commit_offset("G", "T", 1, 1000)]);
    // The promise is about a second. The rest is room for a busy machine.
    sleep(Duration::from_millis(2500));
    client.ok(commit_offset("G", "T", 0, 9));

    let server = server.kill().start();
    let mut client = server.broker();
    let recovered = client.offset(query_offset("G", "T", 0));
    assert!([6, 9].contains(&recovered), "{recovered}");
    assert_eq!(client.offset(query_offset("G", "T", 1)), 10);
}

#[test]
fn an_unused_queue_has_bounds_of_0_and_no_earliest_time() {
    let (_server, mut client) = Server::with_topic("", 1);
    for topic in ["T", "Unknown"] {
        assert_eq!(client.offset(min_offset(topic, 0)), 0);
        assert_eq!(client.offset(max_offset(topic, 0)), 0);
    }
    assert_eq!(client.offset(search_offset("T", 0, BORN_AT)), 0);
    assert_eq!(client.ok(earliest_time("T", 0)).fields["timestamp"], "-1");
}

#[test]
fn a_search_by_time_finds_either_boundary_before_and_after_a_restart() {
    let (server, mut client) = Server::with_topic("", 1);
    for _ in 0..5 {
        client.ok(send_batch("T", 0, &vec![batch_entry(0, b"x", &[]); 7]));
        sleep(Duration::from_millis(5));
    }
    let times: Vec<_> = client.read_queue("T", 0).iter().map(|record| record.stored_at).collect();
    let check = |client: &mut Client| {
        assert_eq!(client.ok(earliest_time("T", 0)).number("timestamp"), times[0]);
        for time in times.iter().step_by(7).flat_map(|time| time - 1..=time + 1) {
            let first_from = times.partition_point(|&stored| stored < time);
            let last_until = times.partition_point(|&stored| stored <= time).saturating_sub(1);
            let search = search_offset("T", 0, time);
            assert_eq!(client.offset(search.clone()), first_from as u64);
            assert_eq!(client.offset(search.with("boundaryType", "UPPER")), last_until as u64);
        }
    };
    check(&mut client);
    check(&mut server.terminate().start().broker());
}
