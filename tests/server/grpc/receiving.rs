//! Simple consumers: filters, handles, returns and dead letters.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use ringmq::protocol::grpc::*;

use super::{describe, run, soon, start};
use crate::support::grpc::*;
use crate::support::{MIB, payload, request};

fn filtered(group: &str, kind: FilterType, expression: &str) -> ReceiveMessageRequest {
    let filter_expression =
        Some(FilterExpression { kind: kind.into(), expression: expression.into() });
    ReceiveMessageRequest { filter_expression, ..receive(group, "T") }
}

#[tokio::test]
async fn a_filter_finds_its_one_message_in_thousands_and_tags_are_compared_as_text() {
    let (server, client) = start("", 1).await;
    let tagged = |tag: &str| message_with("T", tag, |it| it.tag = Some(tag.into()));
    for _ in 0..3 {
        client.send_all((0..1000).map(|_| tagged("other"))).await;
    }
    // These two have one hash.
    client.send_all([tagged("Aa"), tagged("BB")]).await;
    let got = client.receive_one(&filtered("G", FilterType::Tag, "x || BB")).await;
    assert_eq!(got.text(), "BB");
    client.ack(&got).await;
    assert_eq!(describe(&server, "G")["lag"], 0);
    assert_eq!(
        client.receive_one(&filtered("H", FilterType::Sql, "TAGS = 'Aa'")).await.text(),
        "Aa"
    );
}

#[tokio::test]
async fn a_receive_that_breaks_a_limit_gets_the_proxys_code() {
    let (server, client) = start("", 1).await;
    let usual = || receive("G", "T");
    let table = [
        (receive("a b", "T"), 40003, "letters"),
        (receive("CID_RMQ_SYS_x", "T"), 40003, "system group"),
        (receive("G", ""), 40002, "empty"),
        (filtered("G", FilterType::Sql, "a ="), 40010, "SQL92"),
        (ReceiveMessageRequest { invisible_duration: seconds(9), ..usual() }, 40011, "10 s"),
        (ReceiveMessageRequest { invisible_duration: seconds(43_201), ..usual() }, 40011, "12 h"),
        (ReceiveMessageRequest { batch_size: 0, ..usual() }, 40000, "at least one"),
    ];
    for (request, code, cause) in table {
        client.refused(Method::ReceiveMessage, &request, code, cause).await;
    }
    client
        .with("grpc-timeout", "4900m")
        .refused(Method::ReceiveMessage, &usual(), 40018, "5 s")
        .await;
    client.send_all((0..40).map(|_| message("T", "x"))).await;
    assert_eq!(
        client.receive(&ReceiveMessageRequest { batch_size: 1000, ..usual() }).await.len(),
        32
    );
    run(&server, "topic update T --access write-only").expect(0);
    client.refused(Method::ReceiveMessage, &usual(), 40300, "not readable").await;
}

#[tokio::test]
async fn of_a_random_half_that_is_acknowledged_just_the_other_half_returns_and_wakes_a_receive() {
    let (server, client) = start("", 4).await;
    let (mut random, mut failed) = (fastrand::Rng::with_seed(7), BTreeSet::new());
    let mut seen = Vec::new();
    for round in 0..10 {
        client.send_all((0..20).map(|it| message("T", format!("{round}.{it}")))).await;
        seen.extend(client.receive_exactly(&receive("G", "T"), 20).await);
    }
    let parked = client.begin(Method::ReceiveMessage, &receive("G", "T")).await;
    for got in &seen {
        if random.bool() {
            client.ack(got).await;
        } else {
            failed.insert(format!("{} 2", client.change(got, random.u64(..30)).await.text()));
        }
    }
    let mut again = received(&receive("G", "T"), parked).await;
    assert!(!again.is_empty());
    again.extend(client.receive_exactly(&receive("G", "T"), failed.len() - again.len()).await);
    assert_eq!(BTreeSet::from_iter(deliveries(&again)), failed);
    assert_eq!(describe(&server, "G")["lag"], failed.len());
}

#[tokio::test]
async fn any_handle_of_an_extended_message_acknowledges_it_and_an_ack_that_does_nothing_is_refused()
{
    let (server, client) = start("", 1).await;
    client.send_all(["a", "b", "c"].map(|it| message("T", it))).await;
    let [a, b, c] = client.receive_exactly(&receive("G", "T"), 3).await.try_into().unwrap();
    client.ack(&client.change(&a, 200).await).await;
    client.change(&b, 200).await;
    client.ack(&b).await;
    assert_eq!(describe(&server, "G")["lag"], 1);

    let refused: ChangeInvisibleDurationResponse =
        client.call(Method::ChangeInvisibleDuration, &b.change(0)).await;
    expect(refused.status(), 40013, "moved on");
    assert_eq!(refused.receipt_handle, b.system.receipt_handle());
    client.refused(Method::ChangeInvisibleDuration, &c.change(43_200_001), 40011, "12 h").await;
    client
        .refused(
            Method::AckMessage,
            &Got { group: "H".into(), ..c.clone() }.ack(),
            40013,
            "another topic or group",
        )
        .await;
    let mut mixed = a.ack();
    mixed
        .entries
        .push(AckMessageEntry { receipt_handle: "1 2 three".into(), ..Default::default() });
    let reply: AckMessageResponse = client.call(Method::AckMessage, &mixed).await;
    let codes = [&reply.status, &reply.entries[0].status, &reply.entries[1].status];
    assert_eq!(codes.map(|it| it.as_ref().unwrap().code), [30000, 20000, 40013]);

    server.broker().ok(request::delete_topic("T"));
    client.refused(Method::AckMessage, &c.ack(), 40013, "does not exist").await;
    server.create_topic(1);
    client.send_all(["d", "e", "f"].map(|it| message("T", it))).await;
    client.receive_exactly(&receive("G", "T"), 3).await;
    client.refused(Method::AckMessage, &c.ack(), 40013, "moved on").await;
    assert_eq!(describe(&server, "G")["lag"], 3);
}

#[tokio::test]
async fn another_group_reads_dead_letters_as_plain_messages_that_name_their_origin() {
    let (server, client) = start("", 1).await;
    run(&server, "group create G --attempts 2").expect(0);
    run(&server, "group create H --attempts 1").expect(0);
    let later = |it: &mut SystemProperties| {
        it.delivery_timestamp = Some(Time::from_millis(crate::support::wall_clock() as i64 + 100))
    };
    let id = client.send(message_with("T", "poison", later)).await.message_id;
    for attempt in ["poison 1", "poison 2"] {
        let got = client.receive_one(&receive("G", "T")).await;
        assert_eq!(deliveries(&[client.change(&got, 0).await]), [attempt]);
    }
    let _open = client.begin(Method::ReceiveMessage, &receive("G", "T")).await;
    let letter = client.receive_one(&receive("H", "%DLQ%G")).await;
    let SystemProperties { dead_letter_queue, delivery_timestamp, .. } = letter.system.clone();
    assert_eq!(dead_letter_queue, Some(DeadLetterQueue { topic: "T".into(), message_id: id }));
    assert_eq!((letter.system.message_type(), delivery_timestamp), (MessageType::Normal, None));
    assert_eq!(deliveries(&[letter]), ["poison 1"]);
    soon("the group is done", async || describe(&server, "G")["lag"] == 0).await;
}

#[tokio::test]
async fn a_late_ack_among_thousands_of_others_counts() {
    let (server, client) = start("", 1).await;
    for _ in 0..4 {
        client.send_all((0..500).map(|_| message("T", "x"))).await;
    }
    let mut all = client.receive_exactly(&receive("G", "T"), 2000).await;
    all.swap(0, 1000);
    futures_util::future::join_all(all.iter().map(|it| client.ack(it))).await;
    assert_eq!(super::describe(&server, "G")["lag"], 0);
}

#[tokio::test]
async fn groups_and_topics_whose_names_run_together_or_are_longest_keep_their_own_retries() {
    let (_server, client) = start("", 1).await;
    let (group, topic) = ("g".repeat(120), "t".repeat(127));
    let pairs = [("a_b", "c"), ("a", "b_c"), (&*group, &*topic)];
    for (group, topic) in pairs {
        client.send(message(topic, topic)).await;
        client.change(&client.receive_one(&receive(group, topic)).await, 0).await;
    }
    for (group, topic) in pairs {
        let again = client.receive(&receive(group, topic)).await;
        assert_eq!(deliveries(&again), [format!("{topic} 2")]);
    }
}

#[tokio::test]
async fn a_message_in_flight_whose_topic_is_made_again_is_forgotten_and_counted() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "old")).await;
    let old = client.receive_one(&leasing("G", "T", "1")).await;
    super::run(&server, "topic delete T --yes").expect(0);
    server.create_topic(1);
    client.send(message("T", "new")).await;
    let new = client.receive_one(&leasing("G", "T", "2")).await;
    client.refused(Method::AckMessage, &old.ack(), 40013, "").await;
    client.change(&new, 0).await;
    assert_eq!(deliveries(&client.receive(&receive("G", "T")).await), ["new 2"]);
    assert_eq!(server.launch.http().scrape().one("ringmq_popped_messages_total", "forgotten"), 1.0);
}

#[tokio::test]
async fn a_stop_waits_for_the_long_replies_that_are_still_to_be_written() {
    let (server, client) = start("", 1).await;
    client.send(message("T", "x")).await;
    let mut waiting = Vec::new();
    for number in 0..100 {
        let (consumer, request) = (server.grpc().await, receive(&format!("G{number}"), "T"));
        consumer.receive_one(&request).await;
        let replies = consumer.begin(Method::ReceiveMessage, &request).await;
        consumer.round_trip().await;
        waiting.push(async move { (received(&request, replies).await, consumer) });
    }
    let body = payload(1, MIB / 4);
    client.send(message("T", body.clone())).await;
    let stopping = tokio::task::spawn_blocking(|| server.terminate());
    for (got, _) in join_all(waiting).await {
        assert!(got.len() == 1 && got[0].body == body);
    }
    stopping.await.unwrap();
}
