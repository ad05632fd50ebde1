//! Signatures, rights and TLS on the gRPC port.

use hmac::{Hmac, Mac};
use ringmq::protocol::grpc::*;

use super::{Files, signed, tls};
use crate::support::grpc::*;
use crate::support::{Launch, assert_mentions, request, ringmq};

const DATE: &str = "20260102T030405Z";

fn signature(secret: &str) -> String {
    let digest = Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).unwrap().chain_update(DATE);
    hex::encode(digest.finalize().into_bytes())
}

fn claiming(client: &Grpc, credential: &str, signature: &str) -> Grpc {
    let text = format!(
        "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={signature}"
    );
    client.with("x-mq-date-time", DATE).with("authorization", &text)
}

#[tokio::test]
async fn every_call_needs_a_signature_and_the_rights_that_remoting_asks_for() {
    let files = Files::new();
    let server = files.server(GRPC);
    signed(&server, "root").ok(request::put_topic("Top", 1));
    let (anonymous, good) = (server.grpc().await, signature("shop-secret"));
    let send = |topic| SendMessageRequest { messages: vec![message(topic, "x")] };
    for (client, cause) in [
        (anonymous.clone(), "not signed"),
        (claiming(&anonymous, "", &signature("")), "not signed"),
        (claiming(&anonymous, "shop", &signature("guess")), "signature is wrong"),
        (claiming(&anonymous, "shop", ""), "signature is wrong"),
        (claiming(&anonymous, "nobody", &good), "key is unknown"),
        (claiming(&anonymous, "shop", &good).with("x-mq-date-time", "later"), "signature is wrong"),
    ] {
        client.refused(Method::SendMessage, &send("T"), 40100, cause).await;
        client.refused(Method::QueryRoute, &(), 40100, cause).await;
        assert_mentions(
            &client.telemetry(producer_settings("T")).await.1.unwrap_err(),
            &["16", cause],
        );
    }
    // As Go writes it, and as Java does.
    claiming(&anonymous, "shop/region/Rocketmq", &good).send(message("Top", "x")).await;
    let shop = claiming(&anonymous, "shop", &good.to_uppercase());
    shop.send(message("T", "x")).await;
    let got = shop.receive_one(&receive("G", "T")).await;

    shop.refused(Method::SendMessage, &send("Taboo"), 40100, "may not publish").await;
    shop.refused(Method::ReceiveMessage, &receive("G", "Top"), 40100, "may not subscribe").await;
    shop.refused(Method::ReceiveMessage, &receive("H", "T"), 40100, "group").await;
    assert_mentions(
        &shop.telemetry(consumer_settings("G", "Top")).await.1.unwrap_err(),
        &["may not subscribe"],
    );
    let guest =
        claiming(&anonymous, "guest", &signature("guest-secret")).with("x-mq-client-id", "guest");
    let (topic, group) = (Some("T".into()), Some("G".into()));
    guest.route("T").await;
    guest.refused(Method::AckMessage, &got.ack(), 40100, "guest").await;
    guest.refused(Method::ChangeInvisibleDuration, &got.change(0), 40100, "guest").await;
    guest.refused(Method::ForwardMessageToDeadLetterQueue, &got.give_up(), 40100, "guest").await;
    guest
        .refused(
            Method::Heartbeat,
            &HeartbeatRequest { group: group.clone(), client_type: 2 },
            40100,
            "guest",
        )
        .await;
    guest
        .refused(
            Method::RecallMessage,
            &RecallMessageRequest { topic: topic.clone(), ..Default::default() },
            40100,
            "guest",
        )
        .await;
    guest
        .refused(
            Method::EndTransaction,
            &EndTransactionRequest { topic: topic.clone(), ..Default::default() },
            40100,
            "guest",
        )
        .await;
    guest
        .refused(
            Method::QueryAssignment,
            &QueryAssignmentRequest { topic, group, endpoints: None },
            40100,
            "guest",
        )
        .await;
    shop.ack(&got).await;
    server.process.await_line(&["WARN", "denied SendMessage from 127.0.0.1"]);
}

#[tokio::test]
async fn with_a_certificate_the_tls_mode_rules_and_brokers_pass_calls_on_under_it() {
    let files = Files::new();
    tls::issue(&files, "");
    let guard = files
        .flags("--access @rules --tls-cert @cert --tls-key @key --tls-ca @ca --credentials @root");
    let a = Launch::standalone().with(GRPC).with(&guard).with("--name a").start();
    let name_server = a.launch.name_server_address();
    let b = Launch::broker(&[name_server])
        .with(GRPC)
        .with(&guard)
        .with("--name b --tls-mode permissive")
        .start();
    let tool = files.flags("--tls-ca @ca --credentials @root");
    ringmq(&format!(
        "bench --protocol grpc --messages 200 --topic T --queues 3 --namesrv {name_server} {tool}"
    ))
    .expect(0);

    let plain = a.grpc().await;
    assert!(plain.channel.call(Method::Heartbeat, plain.headers.clone(), &()).await.is_err());
    a.process.await_line(&["WARN", "does not use TLS"]);
    // This message group belongs to the first queue of `a`.
    let shop = claiming(&b.grpc().await, "shop", &signature("shop-secret"));
    let offset = shop.send(in_group("T", "x", "user-3")).await.offset;
    let read = ringmq(&format!(
        "consume T --queue a/0 --offset {offset} --count 1 --no-wait -n {name_server} {tool}"
    ));
    assert_eq!(read.expect(0).out, "x\n");
}
