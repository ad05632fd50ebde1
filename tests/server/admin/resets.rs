//! Moving a group's offsets, while it runs and while it does not.

use super::{about, offset_table};
use crate::support::request::*;
use crate::support::{Client, Request, Server};

fn reset(time: i64) -> Request {
    about(222, "T", "G").with("timestamp", time).with("isForce", true)
}

/// The group `G` has consumed all four messages of queue 0. Queue 1 has one.
fn consumed() -> (Server, Client) {
    let (server, mut client) = Server::with_topic("", 2);
    for queue in [0, 0, 0, 0, 1] {
        client.ok(send("T", queue, "m"));
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    client.ok(commit_offset("G", "T", 0, 4));
    (server, client)
}

#[test]
fn a_confirmed_reset_survives_a_kill() {
    let (server, mut client) = consumed();
    let time = client.read_queue("T", 0)[2].stored_at as i64;
    assert_eq!(offset_table(&client.ok(reset(-1))), [4, 1]);
    assert_eq!(offset_table(&client.ok(reset(time))), [2, 0]);
    assert_eq!(offset_table(&client.ok(reset(-1).with("isForce", false))), [2, 0]);
    client.ok(Request::new(314).with("srcGroup", "G").with("destGroup", "copy"));
    assert_eq!(offset_table(&client.ok(reset(0).with("queueId", 0).with("offset", 3))), [3]);

    let server = server.kill().start();
    let mut client = server.broker();
    assert_eq!(["G", "copy"].map(|group| client.offset(query_offset(group, "T", 0))), [3, 2]);
    client.refused(reset(0).with("queueId", 0).with("offset", 6), 1, "outside");
    client.refused(reset(0).with("queueId", 2), 1, "no queue 2");
    client.refused(reset(0).with("group", "absent"), 26, "absent");
    client.refused(reset(0).with("topic", "absent"), 17, "absent");
}

#[test]
fn a_running_member_is_moved_and_cannot_undo_the_reset() {
    let (server, mut tool) = consumed();
    let mut member = server.broker();
    member.ok(heartbeat("a", "G"));
    let parked = member.post(pull("T", 0, 4).waiting(30_000));
    member.ok(max_offset("T", 0));
    tool.ok(reset(0));
    assert_eq!(member.reply_to(parked).expect(21).number("nextBeginOffset"), 0);

    // It has no pull waiting in queue 1, and is told when it sends one.
    let stale = pull("T", 1, 1).with("sysFlag", COMMITS | HAS_SUBSCRIPTION).with("commitOffset", 1);
    assert_eq!(member.call(stale).expect(21).number("nextBeginOffset"), 0);
    for (queue, end) in [(0, 4), (1, 1)] {
        member.ok(commit_offset("G", "T", queue, end));
        assert_eq!(member.offset(query_offset("G", "T", queue)), 0);
        assert_eq!(member.ok(pull("T", queue, 0)).records().len() as i64, end);
        member.ok(commit_offset("G", "T", queue, 1));
        assert_eq!(member.offset(query_offset("G", "T", queue)), 1);
    }
}

#[test]
fn a_member_that_has_fetched_what_is_skipped_is_told_too() {
    let (server, mut tool) = consumed();
    let mut member = server.broker();
    member.ok(heartbeat("a", "G"));
    for queue in [0, 1] {
        member.ok(commit_offset("G", "T", queue, 0));
    }
    let parked = member.post(pull("T", 0, 4).waiting(30_000));
    member.ok(max_offset("T", 0));
    tool.ok(reset(-1));
    assert_eq!(member.reply_to(parked).expect(21).number("nextBeginOffset"), 4);
    assert_eq!(member.call(pull("T", 1, 1)).expect(21).number("nextBeginOffset"), 1);
    for (queue, end) in [(0, 4), (1, 1)] {
        member.ok(commit_offset("G", "T", queue, 0));
        assert_eq!(member.offset(query_offset("G", "T", queue)), end);
    }
}

#[test]
fn each_broadcasting_member_is_sent_the_offsets() {
    let (server, mut tool) = consumed();
    let mut members = [server.broker(), server.broker()];
    for (member, id) in members.iter_mut().zip(["a", "b"]) {
        member.ok(heartbeat_as(id, "G", "BROADCASTING", subscription("T", "*")));
    }
    tool.ok(reset(-1));
    for notice in members.each_mut().map(Client::notice) {
        assert_eq!((notice.head.code, &*notice.fields["group"]), (220, "G"));
        assert_eq!(offset_table(&notice), [4, 1]);
    }
}
