//! `ringmq timer` and `ringmq transaction`.

use super::site::half_message;
use super::*;
use crate::support::{Request, wall_clock};

#[test]
fn timers_are_counted_listed_and_cancelled_in_memory_and_in_files() {
    const COUNT: u64 = 6000;
    let (server, mut client) = Server::with_topic("--memory 64MiB", 1);
    let later = wall_clock() + 3_600_000;
    let timer = |number: u64| {
        let (due, key) = ((later + COUNT - number).to_string(), format!("k{}", number % 3));
        send("T", 0, number.to_string()).properties(&[("TIMER_DELIVER_MS", &due), ("KEYS", &key)])
    };
    client.call_all((0..COUNT / 2).map(timer));
    let server = server.terminate().start();
    server.broker().call_all((COUNT / 2..COUNT).map(timer));
    ok(&server, "produce U soon --delay 2s");
    let counts = json!([{ "topic": "T", "count": COUNT }, { "topic": "U", "count": 1 }]);
    assert_eq!(document(&server, "timer count"), counts);
    ok(&server, "timer cancel U --all --yes");

    let all = json_lines(&server, "timer list T");
    assert!(all.iter().map(|it| it["due_at"].as_u64().unwrap()).eq(later + 1..=later + COUNT));
    assert_eq!(json!([all[0]["body"], all[0]["offset"]]), json!(["5999", null]));
    assert_eq!(ok(&server, "timer list T --key k1 --count 2").lines().count(), 3);
    feed(&server, "timer cancel T --yes", "").expect(2, &["--all"]);
    fails(&server, "timer cancel T --key k1", &["drop 2,000 timers of T", "--yes"]);
    fails(&server, "timer cancel T --key other --yes", &["no such timer"]);
    assert_eq!(document(&server, "timer cancel T --key k1 --yes")["cancelled"], 2000);
    server.process.await_line(&["timer(s) of T are cancelled, by 127.0.0.1:"]);

    let server = server.kill().start();
    assert_eq!(document(&server, "timer count"), json!([{ "topic": "T", "count": 4000 }]));
    ok(&server, "produce U kept --delay 2s");
    assert_eq!(ok(&server, "consume U --offset 0 --count 1"), "kept\n");
}

#[test]
fn a_cancelled_transaction_cannot_be_committed() {
    let (server, mut client) = Server::with_topic("", 1);
    let halves = client.call_all(["one", "two"].map(half_message));
    assert_eq!(document(&server, "transaction count"), json!([{ "topic": "T", "count": 2 }]));
    let first = &json_lines(&server, "transaction list T")[0];
    assert_eq!(
        json!([first["id"], first["producer_group"], first["checks"]]),
        json!(["one", "P", 0])
    );
    mentions(
        &ok(&server, "transaction cancel T --id one --yes"),
        &["Cancelled 1 undecided transaction"],
    );
    let codes = halves.iter().map(|half| {
        let commit = Request::new(37).with("producerGroup", "P").with("commitOrRollback", 8);
        let commit = commit.with("commitLogOffset", half.log_offsets()[0]);
        client.call(commit.with("tranStateTableOffset", half.number("queueOffset"))).head.code
    });
    assert_eq!(Vec::from_iter(codes), [1, 0]);
    assert_eq!(ok(&server, "consume T --no-wait"), "two\n");
}
