//! Delayed messages and transactions.

use ringmq::protocol::grpc::*;

use super::{run, start};
use crate::support::grpc::*;
use crate::support::wall_clock;

pub fn delayed(body: &str, millis: u64) -> Message {
    message_with("T", body, |it| {
        it.delivery_timestamp = Some(Time::from_millis((wall_clock() + millis) as i64))
    })
}

pub fn half(body: &str) -> Message {
    message_with("T", body, |it| it.set_message_type(MessageType::Transaction))
}

pub fn recall(sent: &SendResultEntry) -> RecallMessageRequest {
    RecallMessageRequest { topic: Some("T".into()), recall_handle: sent.recall_handle.clone() }
}

pub fn decide(transaction_id: &str, resolution: TransactionResolution) -> EndTransactionRequest {
    let (topic, transaction_id) = (Some("T".into()), transaction_id.into());
    EndTransactionRequest {
        topic,
        transaction_id,
        resolution: resolution.into(),
        message_id: String::new(),
    }
}

#[tokio::test]
async fn a_delayed_message_comes_at_its_time_unless_it_is_recalled() {
    let (server, client) = start("", 1).await;
    let recalled = client.send(delayed("no", 3_600_000)).await;
    let reply: RecallMessageResponse = client.ok(Method::RecallMessage, &recall(&recalled)).await;
    assert_eq!(reply.message_id, recalled.message_id);
    let sent = delayed("yes", 300);
    client.send(sent.clone()).await;
    let (got, due) = (
        client.receive_one(&receive("G", "T")).await,
        sent.system_properties.unwrap().delivery_timestamp,
    );
    assert!(wall_clock() as i64 >= due.as_ref().unwrap().millis());
    assert_eq!(
        (got.text(), got.system.message_type(), &got.system.delivery_timestamp),
        ("yes", MessageType::Delay, &due)
    );
    assert!(!run(&server, "timer list T").expect(0).out.contains(&recalled.message_id));

    let made_up = RecallMessageRequest { recall_handle: "x".into(), ..recall(&recalled) };
    client.refused(Method::RecallMessage, &made_up, 40000, "recall handle").await;
    run(&server, "topic update T --type normal").expect(0);
    client.refused(Method::RecallMessage, &recall(&recalled), 40014, "delay").await;
}

#[tokio::test]
async fn a_transaction_that_outlasts_its_checks_and_a_restart_commits_once_by_its_id() {
    let checks =
        "--transaction-timeout 50ms --transaction-check-interval 100ms --transaction-checks 1000";
    let (server, client) = start(checks, 1).await;
    // These Settings are from before the producer has used the topic.
    let (mut stream, _) = client.telemetry(producer_settings("other")).await;
    let sent = client.send(half("slow")).await;
    for _ in 0..3 {
        let check = stream.next().await.unwrap().recover_orphaned_transaction.unwrap();
        assert_eq!(
            (&check.transaction_id, &check.message.unwrap().body[..]),
            (&sent.transaction_id, &b"slow"[..])
        );
    }
    let undone = client.send(half("undone")).await;
    client
        .ok::<StatusResponse>(
            Method::EndTransaction,
            &decide(&undone.transaction_id, TransactionResolution::Rollback),
        )
        .await;

    let server = server.kill().start();
    let (client, commit) =
        (server.grpc().await, decide(&sent.transaction_id, TransactionResolution::Commit));
    client.ok::<StatusResponse>(Method::EndTransaction, &commit).await;
    client.refused(Method::EndTransaction, &commit, 40008, "no undecided half message").await;
    client
        .refused(
            Method::EndTransaction,
            &decide("", TransactionResolution::Commit),
            40008,
            "transaction id",
        )
        .await;
    let got = client.receive_one(&receive("G", "T")).await;
    assert_eq!((got.text(), got.system.message_type()), ("slow", MessageType::Transaction));
    assert_eq!(server.launch.http().scrape().one("rocketmq_half_messages", ""), 0.0);
}
