//! Topics: built in, created, changed and deleted.

use serde_json::json;

use crate::support::request::*;
use crate::support::{Launch, Server};

/// The read queues, write queues and permissions in a topic's route.
#[track_caller]
fn shape(server: &Server, topic: &str) -> [u64; 3] {
    let queues = &server.name_server().ok(route(topic)).json()["queueDatas"][0];
    ["readQueueNums", "writeQueueNums", "perm"].map(|key| queues[key].as_u64().unwrap())
}

#[test]
fn the_built_in_topics_have_routes() {
    let server = Launch::standalone().start();
    for (topic, expected) in [
        ("TBW102", [8, 8, 7]),
        ("DefaultCluster", [16, 16, 7]),
        ("broker-a", [1, 1, 7]),
        ("DefaultCluster_REPLY_TOPIC", [1, 1, 6]),
        ("RMQ_SYS_TRACE_TOPIC", [1, 1, 6]),
    ] {
        assert_eq!(shape(&server, topic), expected, "{topic}");
    }
}

#[test]
fn a_send_creates_its_topic_from_the_template() {
    let server = Launch::standalone().start();
    let mut client = server.broker();
    client.ok(send("Small", 3, "first"));
    assert_eq!(shape(&server, "Small"), [4, 4, 6]);
    assert_eq!(client.ok(pull("Small", 3, 0)).texts(), ["first"]);
    client.ok(send("Capped", 0, "x").with("d", 100));
    assert_eq!(shape(&server, "Capped"), [8, 8, 6]);

    client.refused(send("Orphan", 0, "x").with("c", "Small"), 17, "Orphan");
    client.refused(pull("Unsent", 0, 0), 17, "Unsent");
    for topic in ["Orphan", "Unsent"] {
        server.name_server().call(route(topic)).expect(17);
    }
}

#[test]
fn sends_that_race_to_create_a_topic_are_all_stored_in_order() {
    let server = Launch::standalone().start();
    std::thread::scope(|scope| {
        for queue in 0..4 {
            let mut client = server.broker();
            scope.spawn(move || client.call_all((0..50).map(|n| send("New", queue, [n]))));
        }
    });
    for queue in 0..4 {
        let records = server.broker().read_queue("New", queue);
        let bodies: Vec<_> = records.iter().map(|record| record.body[0]).collect();
        assert_eq!(bodies, Vec::from_iter(0..50));
    }
}

#[test]
fn automatic_topics_can_be_turned_off() {
    let (server, mut client) = Server::with_topic("--auto-create-topics false", 1);
    server.name_server().call(route("TBW102")).expect(17);
    client.refused(send("Unknown", 0, "x"), 17, "Unknown");
    client.ok(send("T", 0, "x"));
    client.ok(heartbeat("c", "G"));
    assert_eq!(shape(&server, "%RETRY%G"), [1, 1, 6]);
}

#[test]
fn a_topic_of_many_queues_keeps_them_apart() {
    let (_server, mut client) = Server::with_topic("", 1024);
    client.call_all((0..1024).map(|queue| send("T", queue, queue.to_string())));
    let replies = client.call_all((0..1024).map(|queue| pull("T", queue, 0)));
    for (queue, reply) in replies.iter().enumerate() {
        assert_eq!(reply.texts(), [queue.to_string()]);
    }
}

#[test]
fn a_topic_shrinks_and_grows_without_losing_messages() {
    let (server, mut client) = Server::with_topic("", 4);
    client.ok(send("T", 3, "kept"));
    client.ok(put_topic("T", 2));
    client.refused(send("T", 3, "x"), 29, "queue");
    client.refused(pull("T", 3, 0), 29, "queue");
    client.ok(put_topic("T", 8).with("writeQueueNums", 6));
    client.ok(send("T", 5, "x"));

    let server = server.kill().start();
    assert_eq!(shape(&server, "T"), [8, 6, 6]);
    assert_eq!(server.broker().ok(pull("T", 3, 0)).texts(), ["kept"]);
}

#[test]
fn a_topic_without_the_read_bit_is_not_served() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(put_topic("T", 1).with("perm", 2));
    assert_eq!(shape(&server, "T"), [1, 1, 2]);
    client.ok(send("T", 0, "x"));
    client.refused(pull("T", 0, 0), 16, "read");
}

#[test]
fn a_deleted_topic_stays_deleted() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "x"));
    let held = client.post(pull("T", 0, 1).waiting(600_000));
    client.call_all(["T", "unknown"].map(delete_topic));
    assert_ne!(client.reply_to(held).head.code, 0);
    client.call(pull("T", 0, 0)).expect(17);
    server.name_server().ok(delete_route("T"));
    client.ok(put_topic("U", 1));
    server.name_server().call(route("T")).expect(17);

    let server = server.kill().start();
    server.broker().call(pull("T", 0, 0)).expect(17);
    server.name_server().call(route("T")).expect(17);
}

#[test]
fn a_topic_that_is_created_again_inherits_nothing() {
    let (server, mut client) = Server::with_topic("", 2);
    client.call_all((0..6).map(|n| send("T", n % 2, "old")));
    client.ok(commit_offset("G", "T", 0, 3));
    // The stop puts the old generation's index on disk.
    let mut server = server.terminate().start();
    server.broker().ok(delete_topic("T"));
    assert_eq!(server.create_topic(2).ok(send("T", 0, "new")).number("queueOffset"), 0);

    let check = |server: &Server| {
        let mut client = server.broker();
        assert_eq!(client.ok(pull("T", 0, 0)).texts(), ["new"]);
        assert_eq!(client.offset(max_offset("T", 1)), 0);
        assert_eq!(client.offset(query_offset("G", "T", 0)), 0);
    };
    check(&server);
    for stop in [Server::kill, Server::terminate] {
        server = stop(server).start();
        check(&server);
    }
}

#[test]
fn the_longest_names_work_and_longer_ones_are_refused_up_front() {
    let server = Launch::standalone().start();
    let mut client = server.broker();
    let (topic, group) = ("t".repeat(127), "g".repeat(120));
    client.ok(put_topic(&topic, 1));
    client.ok(heartbeat("c", &group));
    for topic in [&topic, &format!("%RETRY%{group}")] {
        assert_eq!(shape(&server, topic), [1, 1, 6]);
        client.ok(send(topic, 0, "x"));
        assert_eq!(client.read_queue(topic, 0).len(), 1);
    }

    let (topic, group) = (topic + "t", group + "g");
    client.refused(put_topic(&topic, 1), 29, "127");
    client.refused(send(&topic, 0, "x"), 29, "127");
    client.refused(put_group(json!({ "groupName": group })), 29, "120");
    client.refused(heartbeat("c", &group), 29, "120");
}

#[test]
fn a_refused_send_creates_no_topic() {
    let (server, mut client) = Server::with_topic("", 1);
    client.refused(send("U", 0, "x").properties(&[("__LITE_TOPIC", "a")]), 13, "lite");
    server.name_server().call(route("U")).expect(17);
}
