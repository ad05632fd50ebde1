//! Push consumers, whose messages stay hidden for as long as they live.

use ringmq::protocol::grpc::*;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{await_gauge, describe, run, soon, start};
use crate::support::grpc::*;

const LEASES: &str = "ringmq_grpc_leased_messages";

#[tokio::test]
async fn the_first_handle_acknowledges_over_any_connection_and_after_a_restart() {
    let (server, client) = start("", 1).await;
    client.send_all(["a", "b", "c"].map(|it| message("T", it))).await;
    let [a, b, c] = client.receive_exactly(&leasing("G", "T", "1"), 3).await.try_into().unwrap();
    await_gauge(&server, LEASES, 3).await;
    client.ack(&a).await;
    server.grpc().await.ack(&b).await;
    await_gauge(&server, LEASES, 1).await;

    let server = server.kill().start();
    let client = server.grpc().await;
    client.ack(&c).await;
    assert_eq!(describe(&server, "G")["lag"], 0);

    // No Settings have come since the restart.
    client.send(message("T", "d")).await;
    assert_eq!(client.receive_one(&leasing("G", "T", "2")).await.text(), "d");
    assert_eq!(describe(&server, "G")["members"][0]["subscriptions"][0]["topic"], "T");
}

#[tokio::test]
async fn a_handle_whose_first_ack_has_failed_still_acknowledges() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "x")).await;
    let got = client.receive_one(&leasing("G", "T", "1")).await;
    client.with("x-mq-client-id", "").refused(Method::AckMessage, &got.ack(), 40017, "").await;
    await_gauge(&server, LEASES, 1).await;
    client.ack(&got).await;
    await_gauge(&server, LEASES, 0).await;
    assert_eq!(describe(&server, "G")["lag"], 0);
}

#[tokio::test]
async fn a_receive_that_outlasts_its_client_keeps_no_message() {
    let (server, client) = start("", 1).await;
    let (leaving, request) = (client.with("x-mq-client-id", "leaving"), leasing("G", "T", "1"));
    let parked = leaving.begin(Method::ReceiveMessage, &request).await;
    soon("it is a member", async || run(&server, "group describe G").out.contains("leaving")).await;
    leaving.ok::<StatusResponse>(Method::NotifyClientTermination, &()).await;
    client.send(message("T", "x")).await;
    received(&request, parked).await;
    assert_eq!(deliveries(&client.receive(&receive("G", "T")).await), ["x 1"]);
}

#[tokio::test]
async fn a_cancellation_counts_after_the_connection_has_been_quiet() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "x")).await;
    // This client is given none of the broker's bytes, as if it were paused.
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
    tokio::spawn(async move { tokio::io::copy(&mut far, &mut socket).await });
    let paused = Grpc::over(near).await;
    let cancelled = paused.begin(Method::ReceiveMessage, &leasing("G", "T", "")).await;
    await_gauge(&server, LEASES, 1).await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    drop(cancelled);
    assert_eq!(deliveries(&client.receive(&receive("G", "T")).await), ["x 1"]);
}

/// A wait of 20 s would end before the messages' time does.
#[tokio::test]
async fn the_messages_of_a_consumer_that_has_gone_return_at_once_however_it_has_gone() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "x")).await;
    let (dying, leaving, cut_off) = (
        server.grpc().await,
        client.with("x-mq-client-id", "leaving"),
        client.with("x-mq-client-id", "cut"),
    );
    let mut all = vec![dying.receive_one(&leasing("closed", "T", "1")).await];
    drop(dying);
    all.push(leaving.receive_one(&leasing("left", "T", "2")).await);
    leaving
        .ok::<StatusResponse>(
            Method::NotifyClientTermination,
            &NotifyClientTerminationRequest::default(),
        )
        .await;
    let stream = cut_off.telemetry(consumer_settings("cut", "T")).await;
    all.push(cut_off.receive_one(&leasing("cut", "T", "3")).await);
    drop(stream);

    // This one's connection stays open, and nothing passes through it any more.
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
    let frozen = async { Grpc::over(near).await.receive_one(&leasing("frozen", "T", "4")).await };
    tokio::select! {
        got = frozen => all.push(got),
        _ = tokio::io::copy_bidirectional(&mut far, &mut socket) => unreachable!(),
    }
    for got in all {
        assert_eq!(
            deliveries(&client.receive(&receive(&got.group, "T")).await),
            ["x 2"],
            "{}",
            got.group
        );
    }
    server.process.await_line(&["WARN", "does not read"]);
    _ = socket.shutdown().await;
}

#[tokio::test]
async fn messages_that_a_cancelled_or_repeated_receive_has_missed_return_uncounted() {
    let (_server, client) = start("", 2).await;
    for round in 0..30 {
        let cancelled =
            client.begin(Method::ReceiveMessage, &leasing("G", "T", &round.to_string())).await;
        client.round_trip().await;
        let send = SendMessageRequest { messages: vec![message("T", round.to_string())] };
        let sent = client.begin(Method::SendMessage, &send).await;
        // The cancellation comes before the message, with it, or after the reply.
        for _ in 0..round % 6 {
            client.round_trip().await;
        }
        drop(cancelled);
        sent.read_to_end().await.unwrap();
        let again = client.receive_one(&leasing("G", "T", &round.to_string())).await;
        client.ack(&again).await;
        assert_eq!(deliveries(&[again]), [format!("{round} 1")]);
    }
}
