//! Half messages, their producers' decisions, and the checks that ask for one.

use crate::support::request::*;
use crate::support::{Client, Record, Reply, Server, eventually, payload};

const COMMIT: u32 = 8;
const ROLLBACK: u32 = 12;
const QUICK_CHECKS: &str = "--transaction-timeout 100ms --transaction-check-interval 200ms";
const ABANDONED: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

pub fn half(body: &str) -> Request {
    let properties = [("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", body)];
    send("T", 0, body).with("f", 4 | 0x301).properties(&properties)
}

fn end(log_offset: u64, table_offset: u64, verdict: u32) -> Request {
    let request = Request::new(37).with("producerGroup", "P").with("commitOrRollback", verdict);
    request.with("commitLogOffset", log_offset).with("tranStateTableOffset", table_offset)
}

pub fn decide(sent: &Reply, verdict: u32) -> Request {
    end(sent.log_offsets()[0], sent.number("queueOffset"), verdict)
}

pub fn answer(check: &Reply, verdict: u32) -> Request {
    end(check.number("commitLogOffset"), check.number("tranStateTableOffset"), verdict)
}

#[track_caller]
pub fn next_check(producer: &mut Client) -> (Reply, Record) {
    let check = producer.notice();
    assert_eq!((check.head.code, check.head.is_one_way()), (39, true));
    let record = check.records().remove(0);
    assert_eq!((record.topic.as_str(), record.properties["PGROUP"].as_str()), ("T", "P"));
    assert_eq!(check.fields["transactionId"], record.text());
    (check, record)
}

fn texts(client: &mut Client) -> Vec<String> {
    client.read_queue("T", 0).iter().map(|record| record.text().into()).collect()
}

#[test]
fn only_a_commit_delivers_and_the_first_decision_stands() {
    let (server, mut client) = Server::with_topic("", 1);
    let sent = client.call_all(["kept", "dropped", "open"].map(half));
    client.ok(decide(&sent[2], 0));
    assert_eq!(client.offset(max_offset("T", 0)), 0);

    let words = [(0, COMMIT), (0, COMMIT), (0, ROLLBACK), (1, ROLLBACK), (1, COMMIT)];
    let decisions = || words.map(|(which, verdict)| decide(&sent[which], verdict));
    let codes = client.post_all(decisions()).unwrap().map(|it| client.reply_to(it).head.code);
    assert!(codes.eq([0, 1, 1, 0, 1]));
    let record = client.await_queue("T", 0, 1).remove(0);
    assert_eq!((record.sys_flag, record.half_offset), (8 | 0x301, sent[0].log_offsets()[0]));

    let server = server.kill().start();
    let mut client = server.broker();
    decisions().into_iter().for_each(|it| client.refused(it, 1, "no undecided half message"));
    client.ok(decide(&sent[2], COMMIT));
    assert_eq!(texts(&mut client), ["kept", "open"]);
}

#[test]
fn a_decision_must_name_its_half_message_exactly() {
    let (_server, mut client) = Server::with_topic("", 1);
    let (sent, plain) = (client.ok(half("x")), client.ok(send("T", 0, "plain")));
    let commit = decide(&sent, COMMIT);
    client.refused(commit.clone().with("producerGroup", "Q"), 1, "no undecided");
    client.refused(commit.clone().with("tranStateTableOffset", 0), 1, "no undecided");
    client.refused(
        commit.clone().with("commitLogOffset", plain.log_offsets()[0]),
        1,
        "no undecided",
    );
    client.refused(commit.clone().with("commitOrRollback", 4), 29, "commitOrRollback");
    client.refused(send("T", 0, "x").properties(&[("TRAN_MSG", "true")]), 13, "PGROUP");
    client.refused(send("T", 0, "x").with("f", 4), 13, "TRAN_MSG");
    client.ok(commit);
    assert_eq!(texts(&mut client), ["plain", "x"]);
}

#[test]
fn the_sender_is_asked_on_default_settings_even_before_its_first_heartbeat() {
    let (_server, mut client) = Server::with_topic("", 1);
    client.ok(half("x"));
    let (check, _) = next_check(&mut client);
    client.post(answer(&check, COMMIT).one_way());
    client.await_queue("T", 0, 1);
}

#[test]
fn a_half_message_outwaits_its_producer_its_segment_and_a_kill() {
    let flags = "--segment-size 1MiB --retention-size 1MiB --transaction-timeout 100ms";
    let (server, mut client) = Server::with_topic(flags, 2);
    server.broker().ok(half("x"));
    eventually("its segment has expired", || {
        client.call_all((0..10).map(|n| send("T", 1, payload(n, 100_000))));
        !server.launch.segment(0).exists()
    });

    let server = server.kill().start();
    let (mut stranger, mut heir) = (server.broker(), server.broker());
    stranger.ok(producer_heartbeat("stranger", "Q"));
    heir.ok(producer_heartbeat("heir", "P"));
    let (check, _) = next_check(&mut heir);
    heir.ok(answer(&check, COMMIT));
    assert_eq!(texts(&mut heir), ["x"]);
}

#[test]
fn checks_stop_at_a_decision_and_at_their_limit_which_a_restart_does_not_reset() {
    let flags =
        "--transaction-timeout 100ms --transaction-check-interval 1h --transaction-checks 3";
    let (server, mut client) = Server::with_topic(flags, 1);
    client.call_all(["settled", "never"].map(half));
    let (check, record) = next_check(&mut client);
    assert_eq!((record.text(), next_check(&mut client).1.text()), ("settled", "never"));
    client.ok(answer(&check, ROLLBACK));

    let server = server.terminate().with(QUICK_CHECKS).start();
    let mut client = server.broker();
    client.ok(producer_heartbeat("c", "P"));
    let moved = client.await_queue(ABANDONED, 0, 1).remove(0);
    let names = ["REAL_TOPIC", "TRANSACTION_CHECK_TIMES", "UNIQ_KEY"];
    assert_eq!(names.map(|name| &moved.properties[name]), ["T", "3", "never"]);
    client.ok(half("last"));
    let checked = [(); 3].map(|()| next_check(&mut client).1.text().to_owned());
    assert_eq!(checked, ["never", "never", "last"]);
    assert!(texts(&mut client).is_empty());
    client.refused(send(ABANDONED, 0, "x"), 16, "system topic");
}

#[test]
fn checks_and_the_delivered_message_say_how_many_checks_there_have_been() {
    let (_server, mut client) = Server::with_topic(QUICK_CHECKS, 1);
    let count = |record: &Record| record.properties.get("TRANSACTION_CHECK_TIMES").cloned();
    client.ok(half("checked"));
    let [(_, first), (check, second)] = [(); 2].map(|()| next_check(&mut client));
    assert_eq!([count(&first), count(&second)], ["1", "2"].map(|it| Some(it.into())));
    client.ok(answer(&check, COMMIT));
    // A third check may have left before the answer came.
    let delivered = count(&client.read_queue("T", 0)[0]).unwrap();
    assert!(delivered.parse::<u32>().unwrap() >= 2);
}

#[test]
fn one_groups_backlog_does_not_hold_up_another_groups_check() {
    const BACKLOG: usize = 8000;
    let (server, mut client) = Server::with_topic("--transaction-timeout 100ms", 1);
    let of_group = |group| send("T", 0, "x").properties(&[("TRAN_MSG", "true"), ("PGROUP", group)]);
    client.call_all((0..BACKLOG).map(|_| of_group("A")));

    let server = server.terminate().start();
    let mut client = server.broker();
    client.ok(producer_heartbeat("c", "A"));
    client.notice();
    client.ok(of_group("B"));
    let groups =
        std::iter::repeat_with(|| client.notice().records()[0].properties["PGROUP"].clone());
    let earlier = groups.take_while(|group| group == "A").count();
    assert!(earlier < BACKLOG / 2, "{earlier} of group A's checks came first");
}

#[test]
fn the_producers_of_each_group_take_turns() {
    let (server, mut client) =
        Server::with_topic("--transaction-timeout 0ms --transaction-check-interval 1h", 1);
    let mut producers = ["P", "P", "Q", "Q"].map(|group| {
        let mut producer = server.broker();
        producer.ok(producer_heartbeat("c", group));
        producer
    });
    for group in ["P", "Q", "P", "Q"] {
        client.ok(send("T", 0, "x").properties(&[("TRAN_MSG", "true"), ("PGROUP", group)]));
    }
    producers.iter_mut().for_each(|producer| assert_eq!(producer.notice().head.code, 39));
}

#[test]
fn a_commit_is_read_after_its_topic_has_shrunk() {
    let (_server, mut client) = Server::with_topic("", 4);
    let sent = client.ok(half("x").with("e", 2));
    client.ok(put_topic("T", 2));
    client.ok(decide(&sent, COMMIT));
    assert_eq!(texts(&mut client), ["x"]);
}

#[test]
fn the_half_message_with_the_longest_properties_is_checked_and_abandoned_whole() {
    let (_server, mut client) =
        Server::with_topic(&format!("{QUICK_CHECKS} --transaction-checks 1"), 1);
    let with_note = |length| {
        let note = "n".repeat(length);
        half("x").properties(&[
            ("TRAN_MSG", "true"),
            ("PGROUP", "P"),
            ("UNIQ_KEY", "x"),
            ("n", &note),
        ])
    };
    let longest = (32_000..32_767).rev().find(|it| client.call(with_note(*it)).head.code == 0);
    assert_eq!(Some(next_check(&mut client).1.properties["n"].len()), longest);
    assert_eq!(Some(client.await_queue(ABANDONED, 0, 1)[0].properties["n"].len()), longest);
}
