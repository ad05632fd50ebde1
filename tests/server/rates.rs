//! Limits on the rate of sends and reads. `perf/limits rates` measures how closely they are kept, so
//! these tests ask only that nothing is faster than its limit.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::grpc::{message, receive};
use crate::support::pop::pop;
use crate::support::request::*;
use crate::support::{Client, Launch, Server, assert_mentions, eventually, ringmq};

/// A limit lets a little through at once.
const NEARLY_A_SECOND: Duration = Duration::from_millis(850);

fn server(line: &str) -> (Server, Client) {
    let server = Launch::standalone().watched().with("--grpc-listen 127.0.0.1:0").start();
    let mut client = server.create_topic(4);
    client.call_all([put_topic("other", 1), put_group(json!({ "groupName": "G" }))]);
    run(&server, line);
    (server, client)
}

fn run(server: &Server, line: &str) -> String {
    ringmq(&format!("{line} -n {}", server.launch.name_server_address())).expect(0).out
}

fn metric(server: &Server, name: &str, of: &str) -> f64 {
    server.launch.http().scrape().one(&format!("ringmq_limit_{name}"), &format!("name=\"{of}\""))
}

#[test]
fn sends_batches_and_one_way_sends_are_slowed_in_order_and_across_a_restart() {
    let (server, _) = server("topic update T --send-limit 200/s");
    let server = server.kill().start();
    let mut client = server.broker();
    let single = |n: u32| send("T", 0, n.to_string());
    let batch = |n: u32| {
        send_batch(
            "T",
            0,
            &Vec::from_iter((n..n + 10).map(|n| batch_entry(0, n.to_string().as_bytes(), &[]))),
        )
    };
    let lots = [
        Vec::from_iter((0..200).map(single)),
        (200..400).step_by(10).map(batch).collect(),
        (400..599).map(|n| single(n).one_way()).chain([single(599)]).collect(),
    ];
    for mut lot in lots {
        let (start, last) = (Instant::now(), lot.pop().unwrap());
        lot.into_iter().for_each(|it| _ = client.post(it));
        client.ok(last);
        assert!(start.elapsed() > NEARLY_A_SECOND, "{:?}", start.elapsed());
    }
    assert!(
        client.read_queue("T", 0).iter().map(|it| it.text().parse::<u32>().unwrap()).eq(0..600)
    );
    assert!(
        metric(&server, "slowed_total", "T") > 100.0
            && metric(&server, "slowed_seconds_total", "T") > 1.0
    );
    assert_eq!(
        [metric(&server, "refused_total", "T"), metric(&server, "messages_per_second", "T")],
        [0.0, 200.0]
    );
}

#[test]
fn a_send_that_would_time_out_is_refused_unstored_and_its_neighbour_does_not_wait() {
    let (server, mut client) = server("topic update T --send-limit 1KiB/s");
    client.ok(send("T", 0, vec![b'x'; 100_000]));
    let late = client.post(send("T", 0, "late"));
    client.ok(send("other", 0, "on the same connection"));
    assert!(!client.has_reply_to(late));
    assert_mentions(&client.reply_to(late).expect(14).remark, &["topic", "send limit of 1KiB/s"]);
    assert_eq!(
        (client.offset(max_offset("T", 0)), metric(&server, "refused_total", "T")),
        (1, 1.0)
    );
    assert_mentions(&run(&server, "topic describe T"), &["send limit", "1KiB/s"]);
    run(&server, "topic update T --send-limit none");
    client.ok(send("T", 0, "now"));
}

#[test]
fn a_clean_stop_answers_the_sends_that_wait() {
    let (server, mut client) = server("topic update T --send-limit 1/s");
    let sent = [(); 2].map(|()| client.post(send("T", 0, "x")));
    eventually("both are stored", || client.offset(max_offset("T", 0)) == 2);
    server.terminate();
    sent.iter().for_each(|it| drop(client.reply_to(*it).expect(0)));
}

#[tokio::test]
async fn grpc_shares_both_limits() {
    let (server, _) = server("topic update T --send-limit 40/s");
    run(&server, "group update G --read-limit 40/s");
    let (grpc, start) = (server.grpc().await, Instant::now());
    for n in 0..42 {
        grpc.send(message("T", n.to_string())).await;
    }
    assert!(start.elapsed() > NEARLY_A_SECOND);
    let (mut request, start) = (receive("G", "T"), Instant::now());
    request.batch_size = 1;
    grpc.receive_exactly(&request, 42).await;
    assert!(start.elapsed() > NEARLY_A_SECOND);
}

#[test]
fn a_groups_pulls_and_pops_wait_their_turn_and_are_never_refused() {
    let (server, mut client) = server("group update G --read-limit 1000/s");
    client.call_all((0..2200).map(|n| send("T", n % 2, "x")));
    let start = Instant::now();
    assert_eq!(client.read_queue("T", 0).len(), 1100);
    assert!(start.elapsed() > NEARLY_A_SECOND);
    let start = Instant::now();
    client.await_popped(&pop("G", "T").with("queueId", 1).with("initMode", 0), 1100);
    assert!(start.elapsed() > NEARLY_A_SECOND);
    assert!(metric(&server, "slowed_total", "G") > 10.0);

    run(&server, "group update G --read-limit 1/s");
    client.ok(pull("T", 0, 0));
    let waiting = client.post(pull("T", 0, 32).with("sysFlag", 5).with("commitOffset", 32));
    client.ok(pull("T", 0, 0).with("consumerGroup", "other"));
    assert!(!client.has_reply_to(waiting));
    assert_eq!(client.offset(query_offset("G", "T", 0)), 32);
    assert_eq!(client.reply_to(waiting).expect(20).number("nextBeginOffset"), 32);
    assert_mentions(&run(&server, "group describe G"), &["read limit", "1/s"]);
    run(&server, "group update G --read-limit none");
    client.ok(pull("T", 0, 32));
}

#[test]
fn one_way_sends_on_many_connections_wait_unstored_once_the_limit_is_far_behind() {
    let (server, mut client) = server("topic update T --send-limit 10/s");
    let start = Instant::now();
    (0..40).for_each(|_| _ = server.broker().post(send("T", 0, "x").one_way()));
    eventually("all are stored", || client.offset(max_offset("T", 0)) == 40);
    assert!(start.elapsed() > NEARLY_A_SECOND);
}
