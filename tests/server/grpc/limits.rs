//! Clients that ask for too much, never read, or send nonsense.

use futures_util::future::join_all;
use ringmq::protocol::grpc::*;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{await_gauge, start};
use crate::support::grpc::*;
use crate::support::{MIB, PATIENCE, payload, procfs};

async fn assert_serves(client: &Grpc, topic: &str) {
    client.send(message(topic, "x")).await;
    client.ack(&client.receive_one(&leasing("healthy", topic, "")).await).await;
}

#[tokio::test]
async fn a_connection_beyond_the_limit_is_told_why_and_those_before_it_cost_little() {
    let (server, client) = start("--memory 64MiB", 1).await;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::Rlimit { current: limit.maximum, ..limit }
    })
    .unwrap();
    assert_serves(&client, "U").await;
    let (before, mut idle) = (procfs::resident_bytes(&server.process), Vec::new());
    while idle.len() < 2047 {
        let other = server.grpc().await;
        let stream = other.telemetry(consumer_settings("G", "T")).await;
        idle.push((
            other.begin(Method::ReceiveMessage, &leasing("G", "T", "")).await,
            stream,
            other,
        ));
    }
    server
        .grpc()
        .await
        .refused(Method::Heartbeat, &(), 42900, "limit of 2048 connections, set by --memory")
        .await;
    assert_serves(&client, "U").await;
    let grown = procfs::resident_bytes(&server.process).saturating_sub(before);
    assert!(grown < 64 * MIB, "{} MiB", grown / MIB);
    drop(idle);
    await_gauge(&server, "ringmq_grpc_connections", 1).await;
}

#[tokio::test]
async fn a_receive_beyond_the_limit_is_refused_and_its_connection_goes_on() {
    let (server, client) = start("", 1).await;
    assert_serves(&client, "U").await;
    let mut waiting = Vec::new();
    for _ in 0..1024 {
        waiting.push(client.begin(Method::ReceiveMessage, &receive("G", "T")).await);
    }
    client
        .refused(Method::ReceiveMessage, &receive("G", "T"), 42900, "1024 waiting receives")
        .await;
    client.send(message("V", "x")).await;
    assert_serves(&server.grpc().await, "U").await;
}

#[tokio::test]
async fn consumers_that_never_read_keep_within_the_budget_and_lose_nothing() {
    let (server, client) = start("--memory 64MiB", 1).await;
    for seed in 0..12 {
        client.send(message("T", payload(seed, MIB / 4))).await;
    }
    // Each takes its first window of 1 MiB, and then no more.
    let mut stuck = Vec::new();
    for number in 0..50 {
        let other = server.grpc().await;
        for _ in 0..12 {
            stuck.push(
                other.begin(Method::ReceiveMessage, &receive(&format!("G{number}"), "T")).await,
            );
        }
        assert_serves(&client, "U").await;
    }
    assert!(procfs::resident_bytes(&server.process) < 110 * MIB);
    drop(stuck);
    // The four that its window had room for, at most, have been delivered.
    let request = receive("G0", "T");
    for _ in 0..8 {
        assert_eq!(client.receive_one(&request).await.system.delivery_attempt(), 1);
    }
}

#[tokio::test]
async fn long_replies_give_their_memory_back_whether_they_are_read_or_cancelled() {
    let (server, client) = start("--memory 64MiB", 1).await;
    let body = payload(1, MIB / 4);
    client.send(message("T", body.clone())).await;
    // Together the replies are several times the memory that is there for them.
    for round in 0..100 {
        let group = format!("G{round}");
        server.broker().ok(crate::support::request::put_group(json!({ "groupName": group })));
        let request = leasing(&group, "T", "attempt");
        let cancelled = client.begin(Method::ReceiveMessage, &request).await;
        // The cancellation comes before the reply is written, meanwhile, or afterwards.
        for _ in 0..round % 10 {
            client.round_trip().await;
        }
        drop(cancelled);
        let got = client.receive_one(&request).await;
        assert_eq!(got.system.delivery_attempt(), 1);
        assert!(got.body == body);
    }
}

#[tokio::test]
async fn large_sends_beyond_a_connections_share_are_refused_and_half_sent_ones_starve_nobody() {
    let (server, client) = start("--memory 64MiB", 1).await;
    let large = SendMessageRequest { messages: vec![message("T", payload(1, 4 * MIB))] };
    let statuses = join_all((0..6).map(|_| client.status(Method::SendMessage, &large))).await;
    assert!(
        statuses
            .iter()
            .all(|it| it.code == 20000 || (it.code == 42900 && it.message.contains("--memory"))),
        "{statuses:?}"
    );
    assert!(statuses.iter().any(|it| it.code == 20000), "{statuses:?}");

    let mut unfinished = Vec::new();
    for _ in 0..8 {
        let other = server.grpc().await;
        let (mut stream, replies) =
            other.channel.open(Method::SendMessage, other.headers.clone()).await.unwrap();
        stream.send_data(framing::framed(&large)[..2 * MIB].to_vec().into(), false).unwrap();
        unfinished.push((stream, replies));
        assert_serves(&client, "U").await;
        server.broker().ok(crate::support::request::send("T", 0, "x"));
    }
}

#[tokio::test]
async fn a_send_that_needs_most_of_the_memory_is_taken_once_a_trickle_has_been_ended() {
    let (server, client) = start("--memory 64MiB --max-message-size 8MiB", 1).await;
    let large = SendMessageRequest { messages: vec![message("T", payload(1, 7 * MIB))] };
    let slow = server.grpc().await;
    let (mut stream, replies) =
        slow.channel.open(Method::SendMessage, slow.headers.clone()).await.unwrap();
    stream.send_data(framing::framed(&large)[..7 * MIB].to_vec().into(), false).unwrap();
    tokio::spawn(async move {
        while stream.send_data(vec![0].into(), false).is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
    });
    let reply: StatusResponse = decode_reply(&replies.read_to_end().await.unwrap()).unwrap();
    expect(reply.status.as_ref(), 40800, "has not come");
    client.ok::<SendMessageResponse>(Method::SendMessage, &large).await;
}

#[tokio::test]
async fn damaged_requests_and_bytes_that_are_no_http_2_harm_nobody() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "x")).await;
    let (got, timer) = (
        client.receive_one(&receive("G", "T")).await,
        client.send(super::deferred::delayed("x", 60_000)).await,
    );
    let send = SendMessageRequest {
        messages: vec![in_group("T", "x", "a"), super::deferred::delayed("x", 5)],
    };
    let samples = [
        (Method::SendMessage, framing::framed(&send)),
        (Method::AckMessage, framing::framed(&got.ack())),
        (Method::ChangeInvisibleDuration, framing::framed(&got.change(5000))),
        (Method::ForwardMessageToDeadLetterQueue, framing::framed(&got.give_up())),
        (Method::RecallMessage, framing::framed(&super::deferred::recall(&timer))),
        (
            Method::EndTransaction,
            framing::framed(&super::deferred::decide(
                "1:2:broker-a",
                TransactionResolution::Commit,
            )),
        ),
        (
            Method::Telemetry,
            framing::framed(&TelemetryCommand {
                settings: Some(consumer_settings("G", "T")),
                ..Default::default()
            }),
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (method, mut bytes) in (0..100).flat_map(|_| samples.clone()) {
        let at = random.usize(..bytes.len());
        bytes[at] = if random.bool() { random.u8(..) } else { random.u8(b'0'..=b'9') };
        let (mut stream, replies) =
            client.channel.open(method, client.headers.clone()).await.unwrap();
        stream.send_data(bytes.into(), true).unwrap();
        let outcome = tokio::time::timeout(PATIENCE, replies.read_to_end()).await.unwrap();
        assert!(outcome.is_ok() || method == Method::Telemetry, "{method:?}: {outcome:?}");
    }
    let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
    socket.write_all(&[0; 100]).await.unwrap();
    server.process.await_line(&["WARN", "does not speak HTTP/2"]);
    assert_serves(&client, "U").await;
}
