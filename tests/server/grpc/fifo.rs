//! FIFO groups, which have one batch of a queue in flight at a time.

use ringmq::protocol::grpc::*;

use super::{describe, run, start};
use crate::support::Server;
use crate::support::grpc::*;

async fn fifo(bodies: &[&str]) -> (Server, Grpc) {
    let (server, client) = start("", 6).await;
    run(&server, "group create G --fifo").expect(0);
    client.send_all(bodies.iter().map(|it| in_group("T", it, "a"))).await;
    (server, client)
}

#[tokio::test]
async fn a_blocked_queue_waits_for_its_last_ack_while_others_flow() {
    let (_server, client) = fifo(&["1", "2"]).await;
    let batch = client.receive_exactly(&receive("G", "T"), 2).await;
    assert_eq!(
        (batch[0].system.message_type(), batch[0].system.message_group()),
        (MessageType::Fifo, "a")
    );
    client.send_all([in_group("T", "3", "a"), in_group("T", "other", "b")]).await;
    assert_eq!(client.receive_one(&receive("G", "T")).await.text(), "other");
    let parked = client.begin(Method::ReceiveMessage, &receive("G", "T")).await;
    client.ack(&batch[0]).await;
    client.ack(&batch[1]).await;
    assert_eq!(deliveries(&received(&receive("G", "T"), parked).await), ["3 1"]);
}

#[tokio::test]
async fn a_repeated_attempt_gets_its_batch_again_while_others_wait() {
    let (server, client) = fifo(&["1", "2"]).await;
    let lost = client.receive(&leasing("G", "T", "one")).await;
    let other = server.grpc().await;
    let _waiting = other.begin(Method::ReceiveMessage, &leasing("G", "T", "two")).await;
    other.round_trip().await;
    let again = client.receive(&leasing("G", "T", "one")).await;
    assert_eq!(deliveries(&again), ["1 1", "2 1"]);
    client.refused(Method::AckMessage, &lost[0].ack(), 40013, "moved on").await;
    client.ack(&again[0]).await;
    super::await_gauge(&server, "ringmq_grpc_leased_messages", 1).await;
}

#[tokio::test]
async fn a_reset_with_a_batch_in_flight_takes_effect_once() {
    let (server, client) = fifo(&["1", "2", "3"]).await;
    let old = client.receive_exactly(&leasing("G", "T", "one"), 3).await;
    client.ack(&old[0]).await;
    run(&server, "group reset G --to earliest --yes").expect(0);
    client.refused(Method::AckMessage, &old[1].ack(), 40013, "reset").await;
    let new = client.receive(&leasing("G", "T", "two")).await;
    assert_eq!(deliveries(&new), ["1 1", "2 1", "3 1"]);
    client.refused(Method::AckMessage, &old[2].ack(), 40013, "reset").await;
    assert_eq!(describe(&server, "G")["lag"], 3);
}

#[tokio::test]
async fn a_message_that_is_given_up_becomes_one_dead_letter_and_frees_its_queue() {
    let (server, client) = fifo(&["poison"]).await;
    let got = client.receive_one(&leasing("G", "T", "one")).await;
    client.send(in_group("T", "next", "a")).await;
    for _ in 0..2 {
        client.ok::<StatusResponse>(Method::ForwardMessageToDeadLetterQueue, &got.give_up()).await;
    }
    assert_eq!(client.receive_one(&leasing("G", "T", "two")).await.text(), "next");
    assert_eq!(describe(&server, "G")["dead_letters"], 1);
    assert_eq!(client.receive_one(&receive("H", "%DLQ%G")).await.text(), "poison");
}
