//! Ordered POP: a queue has one holder at a time.

use super::*;

fn in_order() -> Request {
    pop("G", "T").ordered()
}

#[test]
fn a_blocked_queue_waits_for_its_last_ack_while_others_flow() {
    let (_server, mut client) = Server::with_topic("", 2);
    client.call_all((0..500).map(|it| send("T", 0, it.to_string())));
    let held = client.take(in_order().most(2));
    assert_eq!((texts(&held), held[0].numbers[2]), (vec!["0", "1"], 999));
    assert_eq!(client.ok(in_order().code(200_054)).fields["hasMsg"], "false");
    let mut waiting = client.post_all(vec![in_order().most(1).parking(); 50]).unwrap();
    await_parked(&mut client, 50);

    client.ok(send("T", 1, "flows"));
    assert_eq!(client.reply_to(waiting.next().unwrap()).texts(), ["flows"]);
    client.ok(held[1].ack());
    await_parked(&mut client, 49);
    client.ok(held[0].ack());
    assert_eq!(client.reply_to(waiting.next().unwrap()).texts(), ["2"]);
    await_parked(&mut client, 48);
}

#[test]
fn what_is_not_acknowledged_comes_again_first_with_its_count() {
    let (_server, mut client) = with_messages(&["a", "b", "c", "d"]);
    let first = client.take(in_order().most(3));
    client.ok(first[1].ack());
    let renewed = first[0].renewed(&client.ok(first[0].extend(0)));
    assert_eq!(renewed.numbers[0], first[0].numbers[0]);
    assert!(client.take(in_order()).is_empty());
    client.ok(first[2].extend(0));

    let reply = client.ok(in_order().parking());
    assert_eq!(reply.texts(), ["a", "c", "d"]);
    assert_eq!(reply.fields["orderCountInfo"], "0 qo0%0 1;0 qo0%2 1;0 0 0");
    assert!(is_stale(&mut client, first[0].ack()));
    assert_eq!(progress(&mut client), [0, 0, 3]);

    client.ok(send("T", 0, "e"));
    let mut beyond = Held::all("G", &reply).remove(0);
    beyond.record.queue_offset = 4;
    client.refused(beyond.ack(), 13, "not in this handle's batch");
}

#[test]
fn a_repeated_attempt_gets_its_batch_again_at_once_while_others_wait() {
    let (_server, mut client) = Server::with_topic("", 4);
    client.call_all(["a", "b", "c"].map(|text| send("T", 3, text)));
    let attempt = || in_order().most(2).with("attemptId", "lost").parking();
    let lost = client.take(attempt());
    let other = client.post(in_order().with("attemptId", "other").parking());
    await_parked(&mut client, 1);

    let again = client.take(attempt());
    assert_eq!(texts(&again), ["a", "b"]);
    assert!(again.iter().all(|it| it.record.reconsume_times == 0));
    assert!(is_stale(&mut client, lost[0].ack()) && !client.is_answered(other));
    client.call_all(again.iter().map(Held::ack));
    assert_eq!(client.reply_to(other).texts(), ["c"]);
}

#[test]
fn a_reset_with_a_batch_in_flight_takes_effect_once_and_late_acks_do_not_move_it() {
    let (_server, mut client) = with_messages(&["a", "b", "c", "d", "e"]);
    for held in client.take(in_order().most(2)) {
        client.ok(held.ack());
    }
    let old = client.take(in_order().most(2));
    let reset = Request::new(222).with("group", "G").with("topic", "T").with("timestamp", 0);
    client.ok(reset.with("isForce", true).with("queueId", 0).with("offset", 1));
    let new = client.take(in_order().most(3));
    assert_eq!(texts(&new), ["b", "c", "d"]);
    assert!(old.iter().all(|it| is_stale(&mut client, it.ack())));
    assert_eq!(progress(&mut client), [1, 1, 3]);
    client.call_all(new.iter().map(Held::ack));
    assert_eq!(texts(&client.take(in_order())), ["e"]);
}

#[test]
fn only_the_head_of_a_batch_that_keeps_failing_becomes_a_dead_letter() {
    let (_server, mut client) = with_messages(&["poison", "b", "c"]);
    client.ok(limit_retries("G", 2));
    for _ in 0..2 {
        assert_eq!(client.take(in_order().hiding(1).parking()).len(), 3);
    }
    let rest = client.take(in_order().parking());
    assert_eq!((texts(&rest), rest[0].record.reconsume_times), (vec!["b", "c"], 0));
    assert_eq!(client.await_queue("%DLQ%G", 0, 1)[0].text(), "poison");
}

#[test]
fn a_queue_stays_with_its_holder_through_a_crash() {
    let (server, mut client) = with_messages(&["a", "b"]);
    let held = client.take(in_order().most(1));
    let server = server.kill().start();
    let mut client = server.broker();
    assert!(client.take(in_order()).is_empty());
    assert!(!is_stale(&mut client, held[0].ack()));
    assert_eq!(texts(&client.take(in_order())), ["b"]);
}

#[test]
fn an_ordered_pop_that_is_blocked_does_not_put_unordered_ones_to_sleep() {
    let (_server, mut client) = with_messages(&["a"]);
    client.ok(pop("G", "T"));
    assert!(client.take(in_order()).is_empty());
    client.ok(send("T", 0, "b"));
    assert_eq!(texts(&client.take(pop("G", "T").parking())), ["b"]);
}
