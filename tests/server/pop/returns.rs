//! What becomes of a message that is not acknowledged.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_message_that_returns_wakes_a_parked_pop_and_is_never_early() {
    let (_server, mut client) = with_messages(&["a"]);
    let started = Instant::now();
    let first = client.take(pop("G", "T").hiding(100)).remove(0);
    let second = client.take(pop("G", "T").parking()).remove(0);
    assert!(started.elapsed() >= Duration::from_millis(100));
    assert_eq!([first.record.reconsume_times, second.record.reconsume_times], [0, 1]);
    assert_eq!(second.record.log_offset, first.record.log_offset, "it is not stored again");

    let started = Instant::now();
    client.ok(second.extend(80).with("suspend", true));
    assert_eq!(client.take(pop("G", "T").parking())[0].record.reconsume_times, 1);
    assert!(started.elapsed() >= Duration::from_millis(80));
}

#[test]
fn of_a_random_half_that_is_acknowledged_under_steady_sends_just_the_other_half_returns() {
    const COUNT: u32 = 10_000;
    let (server, mut client) = Server::with_topic("", 4);
    client.ok(limit_retries("G", 1000));
    let (mut random, mut done) = (fastrand::Rng::with_seed(20), BTreeSet::new());
    let mut sender = server.broker();
    let sender = std::thread::spawn(move || send_serials(&mut sender, COUNT, 4));
    while done.len() < COUNT as usize {
        let held = client.take(pop("G", "T").hiding(30).parking());
        assert!(serials(&held).is_disjoint(&done));
        let half = Vec::from_iter(held.iter().filter(|_| random.bool()));
        client.call_all(half.iter().map(|it| it.ack()));
        done.extend(serials(half));
    }
    sender.join().unwrap();
    assert!(client.take(pop("G", "T").with("pollTime", 100)).is_empty());
}

#[test]
fn a_slow_consumer_that_acknowledges_while_the_broker_is_busy_is_not_repeated() {
    let (_server, mut client) = with_messages(&["slow"]);
    let slow = client.take(pop("G", "T")).remove(0);
    send_serials(&mut client, 5000, 1);
    let others = client.take_all(&pop("G", "T"));
    assert_eq!(serials(&others).len(), 5000);
    let mut acks = Vec::from_iter(others.iter().map(Held::ack));
    acks.insert(2500, slow.ack());
    client.call_all(acks);
    assert_eq!(progress(&mut client), [5001, 0, 0]);
}

#[test]
fn a_message_whose_attempts_have_run_out_becomes_one_dead_letter() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(limit_retries("G", 3));
    client.ok(send("T", 0, "poison").properties(&[("UNIQ_KEY", "U"), ("mine", "kept")]));
    for attempt in 0..3 {
        let held = client.take(pop("G", "T").hiding(1).parking());
        assert_eq!(held[0].record.reconsume_times, attempt);
    }
    client.post(pop("G", "T").parking());
    eventually("the message is gone", || progress(&mut client) == [1, 0, 0]);

    let server = server.kill().start();
    let mut client = server.broker();
    assert!(client.take(pop("G", "T")).is_empty());
    let letter = client.read_queue("%DLQ%G", 0).into_iter().map(|it| it.properties);
    let names = ["UNIQ_KEY", "mine", "RETRY_TOPIC"];
    assert!(letter.map(|it| names.map(|name| it[name].clone())).eq([["U", "kept", "T"]]));

    client.ok(limit_retries("Undertaker", 1));
    let read = client.take(pop("Undertaker", "%DLQ%G"));
    assert_eq!((read[0].text(), read[0].record.reconsume_times), ("poison", 0));
    assert!(!is_stale(&mut client, read[0].ack()));
}

#[test]
fn many_messages_whose_attempts_run_out_together_each_die_once() {
    const COUNT: usize = 20_000;
    let (_server, mut client) = Server::with_topic("", 1);
    client.ok(limit_retries("G", 1));
    client.call_all(vec![send_batch("T", 0, &vec![batch_entry(0, b"m", &[]); 1000]); COUNT / 1000]);
    assert_eq!(client.await_popped(&pop("G", "T").hiding(1000), COUNT).len(), COUNT);
    client.post(pop("G", "T").parking());
    eventually("all are gone", || progress(&mut client) == [COUNT as u64, 0, 0]);
    assert_eq!(client.offset(max_offset("%DLQ%G", 0)), COUNT as u64);
}

#[test]
fn groups_and_topics_whose_names_run_together_or_are_longest_keep_their_own_retries() {
    let (_server, mut client) = Server::with_topic("", 1);
    let (group, topic) = ("g".repeat(120), "t".repeat(127));
    let pairs = [("a_b", "c"), ("a", "b_c"), (&*group, &*topic)];
    for (group, topic) in pairs {
        client.call_all([put_topic(topic, 1), limit_retries(group, 2)]);
        client.ok(send(topic, 0, topic));
        client.ok(pop(group, topic).hiding(1));
    }
    for (group, topic) in pairs {
        assert_eq!(texts(&client.take(pop(group, topic).hiding(1).parking())), [topic]);
        client.post(pop(group, topic).parking());
        let letters = format!("%DLQ%{group}");
        eventually("it has died", || client.call(pull(&letters, 0, 0)).head.code == 0);
        assert_eq!(client.ok(pull(&letters, 0, 0)).texts(), [topic]);
    }
}

#[test]
fn a_message_in_flight_that_expires_or_loses_its_topic_is_forgotten_and_counted() {
    let flags = "--segment-size 1MiB --retention-size 2MiB";
    let server = Launch::standalone().watched().with(flags).start();
    let mut client = server.create_topic(1);
    let forgotten =
        || server.launch.http().scrape().one("ringmq_popped_messages_total", "forgotten");
    client.call_all([put_topic("Ballast", 1), send("T", 0, "expires")]);
    let expired = client.take(pop("G", "T")).remove(0);
    eventually("it expires", || {
        client.ok(send("Ballast", 0, vec![0; 200 << 10]));
        client.offset(min_offset("T", 0)) == 1
    });
    eventually("it is counted", || forgotten() == 1.0);
    client.refused(expired.extend(0), 208, "outside");
    client.ok(send("T", 0, "returns"));
    for _ in 0..2 {
        assert_eq!(texts(&client.take(pop("G", "T").hiding(1).parking())), ["returns"]);
    }

    client.ok(delete_topic("T"));
    eventually("it is counted", || forgotten() == 2.0);
    client.ok(put_topic("T", 1));
    client.call_all(["x", "y"].map(|text| send("T", 0, text)));
    let fresh = client.take_all(&pop("G", "T"));
    assert!(texts(&fresh) == ["x", "y"] && fresh.iter().all(|it| it.record.reconsume_times == 0));
}

#[test]
fn a_parked_pop_is_sent_away_when_its_topic_or_group_is_deleted() {
    let delete_group = Request::new(207).with("groupName", "G").with("cleanOffset", true);
    for (deletion, cause) in [(delete_topic("T"), "topic"), (delete_group, "group")] {
        let (_server, mut client) = Server::with_topic("", 2);
        let waiting = client.post(pop("G", "T").parking());
        await_parked(&mut client, 1);
        client.ok(deletion);
        let reply = client.reply_to(waiting);
        assert!(reply.head.code != 0 && reply.remark.contains(cause), "{reply:?}");
    }
}
