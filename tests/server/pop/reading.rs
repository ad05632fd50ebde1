//! Which messages a POP gets, and the requests that only look.

use super::*;
use crate::support::wall_clock;

#[test]
fn a_reply_has_the_lists_from_which_clients_build_handles() {
    let (_server, mut client) = Server::with_topic("--shards 1", 2);
    let sends = [(0, "a"), (0, "b"), (0, "a"), (1, "a"), (1, "a")];
    client.call_all(sends.map(|(queue, tag)| send("T", queue, tag).tagged(tag)));
    let before = wall_clock();
    let reply = client.ok(pop("G", "T").most(3).hiding(7000).with("exp", "a"));
    let lists = ["startOffsetInfo", "msgOffsetInfo"].map(|name| &reply.fields[name]);
    assert_eq!(lists, ["0 0 0;0 1 0", "0 0 0,2;0 1 0"]);
    assert_eq!(["invisibleTime", "restNum"].map(|name| reply.number(name)), [7000, 1]);
    assert!((before..=wall_clock()).contains(&reply.number("popTime")));
    assert!(reply.number("reviveQid") != 999 && !reply.fields.contains_key("orderCountInfo"));

    client.ok(send("T", 0, "bare"));
    let held = client.take(pop("G", "T").with("queueId", 0));
    assert_eq!(texts(&held), ["bare"]);
    assert!(!held[0].record.properties.is_empty(), "Java's client needs a property");
    assert_eq!(client.call(pop("G", "T").with("queueId", 0)).expect(210).number("restNum"), 0);
}

#[test]
fn consumers_that_outnumber_the_queues_get_each_message_once() {
    let (server, mut client) = Server::with_topic("", 3);
    let consume = |mut client: Client| {
        let mut all = Vec::new();
        loop {
            let held = client.take(pop("G", "T").most(5).parking());
            client.call_all(held.iter().map(Held::ack));
            all.extend(held.iter().filter(|it| it.text() != "end").cloned());
            if let Some(end) = held.iter().find(|it| it.text() == "end") {
                client.ok(send("T", end.record.queue, "end"));
                return all;
            }
        }
    };
    let mut all = std::thread::scope(|scope| {
        let consumers = Vec::from_iter((0..8).map(|_| scope.spawn(|| consume(server.broker()))));
        await_parked(&mut client, 8);
        send_serials(&mut client, 3000, 3);
        client.ok(send("T", 0, "end"));
        let shares = Vec::from_iter(consumers.into_iter().map(|it| it.join().unwrap()));
        assert!(shares.iter().all(|share| !share.is_empty()));
        shares.concat()
    });
    all.extend(client.take_all(&pop("G", "T")).into_iter().filter(|it| it.text() != "end"));
    assert!(serials(&all).into_iter().eq(0..3000));
}

#[test]
fn one_message_wakes_one_pop_and_a_closed_one_takes_nothing() {
    let (server, mut client) = Server::with_topic("", 4);
    let mut leaver = server.broker();
    leaver.post(pop("G", "T").parking());
    await_parked(&mut client, 1);
    let waiting = client.post_all(vec![pop("G", "T").parking(); 3]).unwrap();
    await_parked(&mut client, 4);
    drop(leaver);
    await_parked(&mut client, 3);
    for (opaque, queue) in waiting.zip(1..) {
        client.ok(send("T", queue, "m"));
        assert_eq!(client.reply_to(opaque).records()[0].queue, queue);
        await_parked(&mut client, 3 - u64::from(queue));
    }
    client.call(pop("G", "T").with("pollTime", 30)).expect(210);
}

#[test]
fn a_parked_pop_reads_the_queues_that_its_topic_gains() {
    let (_server, mut client) = Server::with_topic("", 1);
    let waiting = client.post(pop("G", "T").parking());
    await_parked(&mut client, 1);
    client.ok(put_topic("T", 4));
    client.ok(send("T", 3, "new"));
    assert_eq!(client.reply_to(waiting).texts(), ["new"]);
}

#[test]
fn a_filter_that_matches_one_message_in_thousands_finds_it_without_a_new_send() {
    let (server, mut client) = Server::with_topic("", 2);
    client.call_all((0..30_000).map(|it| send("T", it % 2, "chaff").tagged("b")));
    client.ok(send("T", 1, "wheat").properties(&[("TAGS", "a"), ("size", "7")]));
    // After a restart, the messages are no longer in memory.
    let server = server.terminate().start();
    for (group, kind, text) in [("G", "TAG", "a || c"), ("H", "SQL92", "size > 6")] {
        let request = pop(group, "T").with("expType", kind).with("exp", text);
        assert_eq!(texts(&server.broker().take(request.parking())), ["wheat"]);
        let rest = server.broker().take_all(&pop(group, "T").with("queueId", 1));
        assert!(rest.is_empty(), "the group has passed over the others");
    }
}

#[test]
fn a_group_that_starts_at_the_end_gets_only_later_messages_of_an_old_queue() {
    let (_server, mut client) = Server::with_topic("--segment-size 1MiB --retention-size 2MiB", 1);
    eventually("the first message expires", || {
        client.ok(send("T", 0, vec![0; 200 << 10]));
        client.offset(min_offset("T", 0)) > 0
    });
    assert!(client.take(pop("G", "T").with("initMode", 1)).is_empty());
    client.ok(send("T", 0, "new"));
    assert_eq!(texts(&client.take(pop("G", "T").with("initMode", 1))), ["new"]);
    assert_ne!(client.take(pop("H", "T").most(1))[0].record.body, b"new");
}

#[test]
fn a_pop_that_cannot_be_served_is_told_why() {
    let (_server, mut client) = with_messages(&["a"]);
    client.ok(put_topic("Closed", 1).with("perm", 2));
    client.ok(put_group(json!({ "groupName": "Barred", "consumeEnable": false })));
    let late = pop("G", "T").with("bornTime", wall_clock() - 20_000).with("pollTime", 15_000);
    let table = [
        (late, 210, "clock"),
        (pop("G", "T").most(33), 29, "1 to 32"),
        (pop("G", "T").most(0), 29, "1 to 32"),
        (pop("G", "T").hiding(4 * 86_400_000), 29, "3 days"),
        (pop("G", "T").with("invisibleTime", -1), 29, "invisibleTime"),
        (pop("G", "T").without("initMode"), 1, "initMode"),
        (pop("G", "Nowhere"), 17, "Nowhere"),
        (pop("G", "Closed"), 16, "Closed"),
        (pop("G", "T").with("queueId", 1), 29, "queue"),
        (pop("Barred", "T"), 16, "Barred"),
        (pop("G", "T").with("expType", "SQL92").with("exp", "a >"), 23, ""),
    ];
    table.into_iter().for_each(|(request, code, cause)| client.refused(request, code, cause));
    assert_eq!(texts(&client.take(pop("G", "T"))), ["a"]);
}

#[test]
fn lite_topics_are_refused_by_name() {
    let (_server, mut client) = with_messages(&["a"]);
    let held = client.take(pop("G", "T"));
    let requests = (200_070..200_080).map(Request::new).chain([
        put_topic("Lite", 1).with("attributes", "+message.type=LITE"),
        put_group(json!({ "groupName": "L", "attributes": { "+lite.bind.topic": "T" } })),
        send("T", 0, "a").properties(&[("__LITE_TOPIC", "name")]),
        held[0].ack().with("liteTopic", "name"),
    ]);
    for request in requests {
        let reply = client.call(request.clone());
        assert!(
            reply.head.code != 0 && reply.remark.contains("lite topics"),
            "{request:?} {reply:?}"
        );
    }
}

#[test]
fn a_peek_shows_the_next_messages_and_takes_none() {
    let (_server, mut client) = with_messages(&["a", "b", "c", "d"]);
    let peek = || pop("G", "T").code(200_052).most(2);
    let reply = client.ok(peek());
    assert_eq!((reply.texts(), reply.number("restNum")), (vec!["a".into(), "b".into()], 2));
    let held = client.take(pop("G", "T").most(3));
    client.ok(held[1].extend(0));
    eventually("the peek has what returned", || client.ok(peek()).texts() == ["b", "d"]);
    assert_eq!(texts(&client.take(pop("G", "T"))), ["b", "d"]);
    client.call(peek()).expect(19);
    client.refused(peek().with("topic", "Nowhere"), 17, "Nowhere");
}

#[test]
fn a_notification_waits_for_a_matching_message_and_takes_none() {
    let (_server, mut client) = Server::with_topic("", 4);
    let notify = || pop("G", "T").code(200_054).with("exp", "a");
    assert_eq!(client.ok(notify()).fields["hasMsg"], "false");
    let waiting = client.post(notify().parking());
    client.ok(send("T", 2, "other").tagged("b"));
    assert_eq!(client.ok(notify().with("pollTime", 50)).fields["hasMsg"], "false");
    assert!(!client.is_answered(waiting));
    client.ok(send("T", 3, "wanted").tagged("a"));
    let reply = client.reply_to(waiting).expect(0);
    assert_eq!(["hasMsg", "pollingFull"].map(|name| &reply.fields[name]), ["true", "false"]);
    assert_eq!(texts(&client.take_all(&pop("G", "T").with("exp", "a"))), ["wanted"]);
}

#[test]
fn a_priority_topic_is_read_from_its_highest_level_down() {
    let (_server, mut client) = Server::with_topic("", 1);
    client.ok(put_topic("P", 4).with("attributes", "+message.type=PRIORITY"));
    let at = |level: &str| send("P", 0, level).properties(&[("_SYS_MSG_PRIORITY_", level)]);
    let sent = client.call_all(["1", "0", "9", "2", "1", "3", "0"].map(at));
    assert!(sent.iter().map(|it| it.number("queueId")).eq([1, 0, 3, 2, 1, 3, 0]));
    for (group, most) in [("G", 1), ("H", 32)] {
        let all = client.take_all(&pop(group, "P").most(most));
        assert_eq!(texts(&all), ["9", "3", "2", "1", "1", "0", "0"]);
    }
    let attributes = json!({ "+priority.factor": "0" });
    client.ok(put_group(json!({ "groupName": "Fair", "attributes": attributes })));
    let fair = client.take_all(&pop("Fair", "P").most(1));
    assert!(fair.len() == 7 && !texts(&fair).is_sorted_by(|a, b| a >= b));
}
