//! FIFO groups, which have one batch of a queue in flight at a time.

use std::time::Duration;

use ringmq::protocol::grpc::*;

use super::{describe, run, start};
use crate::support::grpc::*;
use crate::support::{Server, procfs};

async fn fifo(bodies: &[&str]) -> (Server, Grpc) {
    let (server, client) = start("", 6).await;
    run(&server, "group create G --fifo").expect(0);
    client.send_all(bodies.iter().map(|it| in_group("T", it, "a"))).await;
    (server, client)
}

#[tokio::test]
async fn a_blocked_queue_waits_for_its_last_ack_while_others_flow() {
    let (server, client) = fifo(&["1", "2"]).await;
    let batch = client.receive_exactly(&receive("G", "T"), 2).await;
    assert_eq!(
        (batch[0].system.message_type(), batch[0].system.message_group()),
        (MessageType::Fifo, "a")
    );
    client.send_all([in_group("T", "3", "a"), in_group("T", "other", "b")]).await;
    assert_eq!(client.receive_one(&receive("G", "T")).await.text(), "other");
    let parked = client.begin(Method::ReceiveMessage, &receive("G", "T")).await;
    client.ack(&batch[0]).await;
    let (before, rest) = (procfs::cpu_time(&server.process), Duration::from_secs(1));
    tokio::time::sleep(rest).await;
    assert!(procfs::cpu_time(&server.process) - before < rest / 4);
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

#[tokio::test]
async fn a_batch_keeps_its_holder_and_its_handles_through_a_restart() {
    let (server, client) = fifo(&["1"]).await;
    let held = client.receive_one(&leasing("G", "T", "one")).await;
    let server = server.terminate().start();
    let (client, request) = (server.grpc().await, leasing("G", "T", "two"));
    client.send(in_group("T", "2", "a")).await;
    let parked = client.begin(Method::ReceiveMessage, &request).await;
    client.round_trip().await;
    client.ack(&held).await;
    assert_eq!(deliveries(&received(&request, parked).await), ["2 1"]);
}

#[tokio::test]
async fn sends_that_do_not_wait_for_each_other_keep_their_order_while_their_topic_is_created() {
    let (_server, client) = start("", 1).await;
    let mut sent = Vec::new();
    for number in 0..300 {
        let messages = vec![in_group("new", &number.to_string(), "a")];
        sent.push(client.begin(Method::SendMessage, &SendMessageRequest { messages }).await);
    }
    for (number, replies) in (0..).zip(sent) {
        let reply: SendMessageResponse =
            decode_reply(&replies.read_to_end().await.unwrap()).unwrap();
        assert_eq!(reply.entries[0].offset, number);
    }
}
