//! Acks and changes of the invisible time, and the handles that they carry.

use super::*;

#[test]
fn the_groups_offset_is_its_first_unacknowledged_message() {
    let (_server, mut client) = with_messages(&["a", "b", "c", "d"]);
    let held = client.take(pop("G", "T").most(3));
    assert_eq!(progress(&mut client), [0, 1, 3]);
    client.ok(held[1].ack());
    assert_eq!(progress(&mut client), [0, 1, 2]);
    for _ in 0..2 {
        assert!(!is_stale(&mut client, held[0].ack()));
        assert_eq!(progress(&mut client), [2, 1, 1]);
    }
    assert_eq!(client.offset(query_offset("G", "T", 0)), 2);
}

#[test]
fn a_batch_acknowledges_messages_of_several_shards_and_groups() {
    let (_server, mut client) = Server::with_topic("", 4);
    send_serials(&mut client, 200, 4);
    let held = ["G", "H"].map(|group| client.take_all(&pop(group, "T"))).concat();
    let (done, left): (Vec<_>, Vec<_>) = held.iter().partition(|it| !it.text().ends_with('7'));
    client.ok(batch_ack(done));
    client.call_all(held.iter().map(|it| it.extend(0)));
    for group in ["G", "H"] {
        let again = client.await_popped(&pop(group, "T"), 20);
        assert_eq!(serials(&again), serials(left.iter().copied().filter(|it| it.group == group)));
        assert!(client.take(pop(group, "T")).is_empty());
    }
    client.refused(batch_ack([]), 208, "names no message");
    client.refused(Request::new(200_151).body("{"), 1, "a batch of acks");
    let entry = json!({ "b": "/".repeat(688), "c": "G", "it": 1, "pt": 1, "q": 0, "r": "0",
                        "rq": 1, "so": 0, "t": "T" });
    let huge = Request::new(200_151).body(json!({ "acks": [entry] }).to_string());
    client.refused(huge, 29, "4096 acks");
}

#[test]
fn a_message_that_was_extended_is_acknowledged_by_any_of_its_handles() {
    let (_server, mut client) = with_messages(&["a", "b"]);
    let held = client.take(pop("G", "T"));
    let renewed = held.iter().map(|it| it.renewed(&client.ok(it.extend(60_000))));
    let renewed = Vec::from_iter(renewed);
    assert_eq!(renewed[0].numbers[1], 60_000);
    client.call_all([held[0].ack(), renewed[1].ack()]);
    for it in [held, renewed].concat() {
        assert!(is_stale(&mut client, it.extend(0)), "a change after an ack makes no duplicate");
    }
    assert_eq!(progress(&mut client), [2, 0, 0]);
}

#[test]
fn only_the_latest_holder_of_a_message_changes_its_time_and_with_any_of_its_handles() {
    let (_server, mut client) = with_messages(&["a"]);
    let earlier = client.take(pop("G", "T")).remove(0);
    client.ok(earlier.extend(5));
    let holder = client.take(pop("G", "T").hiding(1).parking()).remove(0);
    assert!(!is_stale(&mut client, holder.extend(60_000)));
    assert!(is_stale(&mut client, earlier.extend(0)));
    assert!(client.take(pop("G", "T").with("pollTime", 30)).is_empty());
    assert!(!is_stale(&mut client, holder.extend(0)), "its own time has run out");
    assert_eq!(client.take(pop("G", "T").parking()).len(), 1);
}

#[test]
fn an_ack_of_a_message_that_was_never_handed_out_does_nothing() {
    let (_server, mut client) = with_messages(&["a", "b"]);
    let mut made_up = client.take(pop("G", "T").most(1)).remove(0);
    made_up.record.queue_offset = 1;
    assert!(is_stale(&mut client, made_up.ack()) && is_stale(&mut client, made_up.extend(9000)));
    client.ok(batch_ack([&made_up]));
    assert_eq!(texts(&client.take(pop("G", "T"))), ["b"]);
}

#[test]
fn a_malformed_or_foreign_handle_gets_an_error_and_changes_nothing() {
    let (_server, mut client) = with_messages(&["a", "b"]);
    client.call_all([put_topic("U", 1), send("U", 0, "a"), send("U", 0, "b")]);
    let [held, ..] = [("G", "T"), ("H", "T"), ("G", "U")]
        .map(|(group, topic)| client.take(pop(group, topic)).remove(0));
    let elsewhere = Held { broker: "broker-b".into(), ..held.clone() };
    let apaches = Held { numbers: [held.numbers[0], held.numbers[1], 3], ..held.clone() };
    let with = |handle: &str| held.ack().with("extraInfo", handle);
    let table = [
        (with(""), 1, "extraInfo"),
        (with("0 1 2"), 1, "malformed"),
        (with(&held.handle().replacen('0', "zero", 1)), 1, "malformed"),
        (with(&held.handle().replace(' ', "  ")), 1, "malformed"),
        (elsewhere.ack(), 1, "another broker"),
        (apaches.ack(), 1, "not one that RingMQ has given"),
        (held.ack().with("consumerGroup", "H"), 1, "another topic or group"),
        (held.ack().with("topic", "U"), 1, "another topic or group"),
        (held.ack().with("offset", 1), 1, "another queue or offset"),
        (held.ack().with("offset", 9), 208, "outside"),
        (held.ack().with("offset", -1), 208, "outside"),
        (held.ack().with("queueId", 1), 13, "no queue 1"),
        (held.ack().with("topic", "Nowhere"), 17, "Nowhere"),
        (held.ack().with("consumerGroup", "Nobody"), 26, "Nobody"),
    ];
    for (request, code, cause) in table {
        client.refused(request.clone(), code, cause);
        client.refused(request.code(200_053).hiding(0), code, cause);
    }
    client.refused(batch_ack([&held, &apaches]), 1, "not one that RingMQ has given");
    assert_eq!(progress(&mut client), [0, 0, 2]);
    assert!(!is_stale(&mut client, with(&format!("{} 4096", held.handle()))), "the proxy's form");
}

#[test]
fn a_handle_from_before_a_reset_or_of_a_deleted_topic_is_stale() {
    let (_server, mut client) = with_messages(&["a"]);
    let renewals = [
        vec![commit_offset("G", "T", 0, 1), commit_offset("G", "T", 0, 0)],
        vec![delete_topic("T"), put_topic("T", 1), send("T", 0, "namesake")],
    ];
    let mut old = client.take(pop("G", "T")).remove(0);
    for requests in renewals {
        requests.into_iter().for_each(|request| _ = client.ok(request));
        let new = client.take(pop("G", "T")).remove(0);
        assert!(is_stale(&mut client, old.ack()) && is_stale(&mut client, old.extend(0)));
        client.ok(batch_ack([&old]));
        assert_eq!(progress(&mut client), [0, 0, 1]);
        old = new;
    }
}

#[test]
fn a_pull_consumer_carries_on_from_the_first_unacknowledged_message_and_pop_from_its_offset() {
    let (_server, mut client) = with_messages(&["a", "b", "c", "d", "e"]);
    let held = client.take(pop("G", "T").most(3));
    client.call_all([held[0].ack(), held[2].ack()]);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 1);
    let late_pull = pull("T", 0, 0).with("sysFlag", COMMITS | HAS_SUBSCRIPTION);
    client.call_all([late_pull, commit_offset("G", "T", 0, 0)]);
    assert_eq!(progress(&mut client), [1, 2, 1]);
    client.ok(commit_offset("G", "T", 0, 4));
    assert_eq!(texts(&client.take(pop("G", "T"))), ["e"]);
}
