//! Sends, their limits, and what the other protocol reads of them.

use std::collections::BTreeSet;
use std::io::Write;

use ringmq::protocol::grpc::*;

use super::{run, start};
use crate::support::grpc::*;
use crate::support::{MIB, payload, request, ringmq, wall_clock};

fn property(name: &str, value: &str) -> Property {
    Property { name: name.into(), value: value.into() }
}

fn gzipped(body: &[u8]) -> Message {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(body).unwrap();
    message_with("T", packer.finish().unwrap(), |it| it.set_body_encoding(Encoding::Gzip))
}

#[tokio::test]
async fn a_message_is_read_whole_by_both_protocols() {
    let (server, client) = start("", 1).await;
    let mut sent = message_with("T", "paid", |it| {
        (it.tag, it.keys) = (Some("order".into()), vec!["a".into(), "b".into()]);
        (it.born_host, it.born_timestamp) = ("shop-1".into(), Some(Time::from_millis(1234)));
        it.trace_context = Some("00-ab".into());
    });
    sent.user_properties = vec![property("city", "Zürich 杭州"), property("blank", "")];
    let id = client.send(sent.clone()).await.message_id;
    assert_eq!(client.send(gzipped(&[7; 10_000])).await.offset, 1);

    let records = server.broker().read_queue("T", 0);
    let stored = ["UNIQ_KEY", "TAGS", "KEYS", "city", "__BORNHOST", "PGROUP"]
        .map(|it| &*records[0].properties[it]);
    assert_eq!(stored, [&id, "order", "a b", "Zürich 杭州", "shop-1", "T"]);
    assert_eq!((records[0].text(), records[0].born_at), ("paid", 1234));
    assert_eq!((records[1].sys_flag, &records[1].body[..]), (0, &[7; 10_000][..]));

    let all = client.receive_exactly(&receive("G", "T"), 2).await;
    let (got, sent_system) = (&all[0].system, sent.system_properties.unwrap());
    let parts = |it: &SystemProperties| {
        (
            it.message_id.clone(),
            it.tag.clone(),
            it.keys.clone(),
            it.born_host.clone(),
            it.born_timestamp.clone(),
            it.trace_context.clone(),
        )
    };
    assert_eq!(parts(got), parts(&sent_system));
    assert_eq!(all[0].properties[..2], sent.user_properties);
    assert_eq!(
        (got.message_type(), got.queue_offset, got.delivery_attempt),
        (MessageType::Normal, Some(0), Some(1))
    );
    assert_eq!(got.store_host, server.launch.broker_address().to_string());
    assert_eq!(got.body_digest.as_ref().unwrap().checksum, "76E084771E78C194EFD0E2D5B8920BEA");
}

#[tokio::test]
async fn a_body_that_a_remoting_producer_has_compressed_arrives_plain() {
    let (server, client) = start("", 1).await;
    // Together these unpack to more than one reply takes.
    let bodies = Vec::from_iter(
        [10 << 10, MIB, MIB, 10 << 10].into_iter().zip(1..).map(|(size, byte)| vec![byte; size]),
    );
    let packed = bodies.iter().map(|body| miniz_oxide::deflate::compress_to_vec_zlib(body, 1));
    let all =
        packed.chain([b"not zlib".into()]).map(|it| request::send("T", 0, it).with("f", 0x301));
    server.broker().call_all(all);
    let got = client.receive_exactly(&receive("G", "T"), 5).await;
    for (got, body) in got.iter().zip(&bodies) {
        assert_eq!((got.body.len(), got.system.delivery_attempt()), (body.len(), 1));
        assert!(got.body == *body);
        assert_eq!(got.system.body_encoding(), Encoding::Identity);
    }
    assert_eq!((got[4].text(), got[4].system.body_encoding()), ("not zlib", Encoding::Gzip));
}

#[tokio::test]
async fn sends_take_the_queues_in_turn_and_each_message_of_one_has_its_entry() {
    let (server, client) = start("", 4).await;
    for _ in 0..4 {
        let messages = ["a", "b", "c"].map(|it| message("T", it));
        let ids = messages.clone().map(|it| it.system_properties.unwrap().message_id);
        let entries = client.send_all(messages).await;
        assert!(
            entries.into_iter().map(|it| (it.message_id, it.offset)).eq(ids.into_iter().zip(0..))
        );
    }
    let mut remoting = server.broker();
    (0..4).for_each(|queue| assert_eq!(remoting.read_queue("T", queue).len(), 3));
    client.send(message("T", payload(1, 4 * MIB))).await;
}

#[tokio::test]
async fn a_send_that_breaks_a_limit_gets_the_proxys_code_and_stores_nothing() {
    let (server, client) = start("", 1).await;
    let with = |edit: fn(&mut SystemProperties)| vec![message_with("T", "x", edit)];
    let having = |user_properties| vec![Message { user_properties, ..message("T", "x") }];
    let many = (0..129).map(|it| property(&format!("p{it}"), "v")).collect();
    let table = [
        (vec![], 40016, "no message"),
        (vec![message("T", "x"), message("U", "x")], 40016, "one topic"),
        (vec![message("T", "x"), message("T", "")], 41302, "empty"),
        (vec![message("T", vec![1; 4 * MIB + 1])], 41301, "--max-message-size"),
        (vec![message("T", vec![1; 9 * MIB])], 41301, "limit"),
        (vec![gzipped(&vec![0; 5 * MIB])], 41301, "--max-message-size"),
        (with(|it| it.set_body_encoding(Encoding::Gzip)), 40016, "gzip"),
        (vec![Message::default(); 500_000], 41300, "1024 messages"),
        (with(|it| it.keys = vec![String::new(); 600_000]), 43101, "1 MiB"),
        (vec![message("a b", "x")], 40002, "letters"),
        (vec![message("rmq_sys_x", "x")], 40002, "system topic"),
        (having(many), 43101, "128"),
        (having(vec![property("p", &"v".repeat(16_384))]), 43101, "16384"),
        (having(vec![property("TIMER_DELAY_MS", "1")]), 40007, "TIMER_DELAY_MS"),
        (having(vec![property("p", "a\u{2}DELAY\u{1}3")]), 40007, "control"),
        (with(|it| it.tag = Some("a|b".into())), 40004, "tag"),
        (with(|it| it.tag = Some(" ".into())), 40004, "tag"),
        (with(|it| it.keys = vec![" ".into()]), 40005, "key"),
        (with(|it| it.message_group = Some("g".repeat(64))), 40006, "63"),
        (with(|it| it.message_id.clear()), 40009, "no id"),
        (with(|it| it.message_id = "a\u{2}".into()), 40009, "control"),
        (with(|it| it.born_host = "a\u{2}".into()), 40000, "control"),
        (
            with(|it| it.delivery_timestamp = seconds(wall_clock() / 1000 + 86_500)),
            40012,
            "24 hours",
        ),
        (with(|it| it.orphaned_transaction_recovery_duration = seconds(3601)), 40000, "an hour"),
        (with(|it| it.priority = Some(1)), 40014, "--type priority"),
        (with(|it| it.lite_topic = Some("a".into())), 50500, "lite"),
    ];
    for (messages, code, cause) in table {
        client.refused(Method::SendMessage, &SendMessageRequest { messages }, code, cause).await;
    }
    let request = SendMessageRequest { messages: vec![message("T", "x")] };
    client
        .with("x-mq-client-id", "")
        .refused(Method::SendMessage, &request, 40017, "x-mq-client-id")
        .await;
    assert_eq!(server.broker().offset(request::max_offset("T", 0)), 0);
    let scrape = server.launch.http().scrape();
    assert_eq!(scrape.one("ringmq_grpc_calls_total", r#"code="41301""#), 3.0);
    assert_eq!(
        scrape.all("ringmq_refused_requests_total", r#"request="send""#).iter().sum::<f64>(),
        27.0
    );
}

#[tokio::test]
async fn a_topics_type_says_what_it_takes_and_a_send_creates_a_topic_with_none() {
    let (server, client) = start("", 1).await;
    let types = async |topic| client.route(topic).await.remove(0).accept_message_types;
    assert_eq!((client.route("new").await.len(), types("new").await), (4, vec![1, 2, 3, 4]));
    run(&server, "topic describe new").expect(1);
    client.send(in_group("new", "x", "a")).await;
    assert_eq!(run(&server, "topic describe new --json").json()["type"], "any");

    run(&server, "topic create F --type FIFO").expect(0);
    assert_eq!(
        (types("F").await, &run(&server, "topic describe F --json").json()["type"]),
        (vec![2], &"fifo".into())
    );
    let plain = SendMessageRequest { messages: vec![message("F", "x")] };
    client.refused(Method::SendMessage, &plain, 40014, "topic update F --type normal").await;
    run(&server, "topic update F --type any").expect(0);
    client.send(message("F", "x")).await;

    run(&server, "topic create P --type priority").expect(0);
    client
        .send_all([1, 3, 0, 2].map(|level| message_with("P", "x", |it| it.priority = Some(level))))
        .await;
    let (one, mut order) = (ReceiveMessageRequest { batch_size: 1, ..receive("G", "P") }, vec![]);
    for _ in 0..4 {
        order.push(client.receive_one(&one).await.system.priority());
    }
    assert_eq!(order, [3, 2, 1, 0]);
}

#[tokio::test]
async fn without_automatic_creation_a_missing_topic_or_group_is_named() {
    let (_server, client) = start("--auto-create-topics false --auto-create-groups false", 1).await;
    let route = QueryRouteRequest { topic: Some("U".into()), endpoints: None };
    client.refused(Method::QueryRoute, &route, 40402, "U does not exist").await;
    let send = SendMessageRequest { messages: vec![message("U", "x")] };
    client.refused(Method::SendMessage, &send, 40402, "U does not exist").await;
    client.refused(Method::ReceiveMessage, &receive("G", "T"), 40403, "--auto-create-groups").await;
    assert!(
        client
            .telemetry(consumer_settings("G", "T"))
            .await
            .1
            .unwrap_err()
            .contains("auto-create-groups")
    );
}

#[tokio::test]
async fn no_acknowledged_send_is_lost_to_a_stop_or_a_kill() {
    let (mut server, _) = start("", 2).await;
    let mut acknowledged = BTreeSet::new();
    for round in 0..2 {
        let (client, mut calls) = (server.grpc().await, Vec::new());
        for body in (0..1500).map(|it| format!("{round} {it}")) {
            let request = SendMessageRequest { messages: vec![message("T", body.clone())] };
            calls.push((body, client.begin(Method::SendMessage, &request).await));
        }
        let (first, replies) = calls.remove(0);
        expect(
            decode_reply::<StatusResponse>(&replies.read_to_end().await.unwrap()).unwrap().status(),
            20000,
            "",
        );
        acknowledged.insert(first);
        server = if round == 0 { server.terminate() } else { server.kill() }.start();
        for (body, replies) in calls {
            let reply =
                replies.read_to_end().await.and_then(|it| decode_reply::<StatusResponse>(&it));
            acknowledged
                .extend(reply.is_ok_and(|it| it.status == Some(Status::ok())).then_some(body));
        }
    }
    let stored = [0, 1].map(|queue| server.broker().read_queue("T", queue)).concat();
    assert!(acknowledged.is_subset(&stored.iter().map(|it| it.text().into()).collect()));
}

#[test]
fn the_benchmark_sends_and_receives_by_grpc() {
    for load in [
        "--size 128 --messages 5000",
        "--size 2MiB --messages 8 --batch 2 --connections 1 --in-flight 2",
    ] {
        let run = ringmq(&format!("bench --protocol grpc --json {load}")).expect(0).json();
        assert_eq!([&run["errors"], &run["lost"], &run["duplicates"]], [0; 3], "{run}");
        assert_eq!(run["end_to_end_us"]["count"], run["settings"]["messages"]);
    }
}
