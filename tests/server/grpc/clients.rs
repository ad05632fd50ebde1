//! The listener, Settings, and how clients show in the tools.

use std::net::TcpListener;

use ringmq::protocol::grpc::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{describe, run, soon, start};
use crate::support::grpc::*;
use crate::support::{Launch, Request, assert_mentions, request};

#[tokio::test]
async fn a_busy_port_costs_a_standalone_server_only_grpc_unless_it_was_asked_for() {
    // Whoever has the usual port, the server does not get it.
    let _usual = TcpListener::bind("127.0.0.1:8081");
    let server = Launch::standalone().without("--grpc-listen").start();
    server.process.await_line(&["WARN", "gRPC is not served", "127.0.0.1:8081", "--grpc-listen"]);
    let asked = Launch::standalone().set("--grpc-listen", server.launch.broker_address());
    assert_mentions(&asked.spawn().into_failure(), &["cannot listen", "--grpc-listen"]);
    let alone =
        Launch::broker(&[server.launch.name_server_address()]).with("--grpc-advertise 10.0.0.1");
    assert_mentions(&alone.spawn().into_failure(), &["--grpc-advertise needs --grpc-listen"]);
}

#[tokio::test]
async fn routes_carry_the_advertised_address_and_a_balancer_may_name_the_client() {
    let (server, _) = start("--grpc-advertise localhost:443 --trusted-proxies 127.0.0.1", 2).await;
    let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
    socket.write_all(b"PROXY TCP4 10.1.2.3 10.0.0.1 4567 443\r\n").await.unwrap();
    let client = Grpc::over(socket).await;
    let queues = client.route("T").await;
    let endpoints = queues[1].broker.clone().unwrap().endpoints.unwrap();
    assert_eq!((queues.len(), queues[1].id, queues[1].permission()), (2, 1, Permission::ReadWrite));
    assert_eq!(
        (endpoints.scheme(), &endpoints.addresses[..]),
        (AddressScheme::DomainName, &[Address { host: "localhost".into(), port: 443 }][..])
    );
    client.send(message("T", "x")).await;
    assert_eq!(client.receive_one(&receive("G", "T")).await.system.born_host, "10.1.2.3");
}

#[tokio::test]
async fn settings_and_assignments_follow_the_group() {
    let (server, client) = start("--max-message-size 1MiB", 3).await;
    let producer = client.telemetry(producer_settings("T")).await.1.unwrap();
    assert_eq!(
        producer.publishing.map(|it| (it.max_body_size, it.validate_message_type)),
        Some((1 << 20, true))
    );
    assert!(producer.backoff_policy.unwrap().exponential_backoff.is_some());

    let follows = async || {
        let settings = client.telemetry(consumer_settings("G", "T")).await.1.unwrap();
        let query = QueryAssignmentRequest {
            topic: Some("T".into()),
            group: Some("G".into()),
            endpoints: None,
        };
        let assigned =
            client.ok::<QueryAssignmentResponse>(Method::QueryAssignment, &query).await.assignments;
        let queues = Vec::from_iter(assigned.into_iter().map(|it| it.message_queue.unwrap().id));
        (settings.subscription.unwrap().fifo(), queues, settings.backoff_policy.unwrap())
    };
    let steps = |it: &RetryPolicy| {
        Vec::from_iter(it.customized_backoff.iter().flat_map(|it| &it.next).map(Time::millis))
    };
    let (is_fifo, queues, policy) = follows().await;
    assert_eq!(
        (is_fifo, queues, policy.max_attempts, &steps(&policy)[..2]),
        (false, vec![-1], 17, &[1000, 5000][..])
    );

    assert_mentions(
        &run(&server, "group create G").expect(1).err,
        &["exists already", "group update"],
    );
    assert_mentions(&run(&server, "group update G --backoff 13h").expect(2).err, &["12h"]);
    run(&server, "group update G --fifo --backoff 500ms,2m").expect(0);
    run(&server, "group update G --attempts 3").expect(0);
    let (is_fifo, queues, policy) = follows().await;
    assert_eq!(
        (is_fifo, queues, policy.max_attempts, steps(&policy)),
        (true, vec![0, 1, 2], 3, vec![500, 120_000])
    );
    let described = describe(&server, "G");
    assert_eq!(
        json!([described["fifo"], described["attempts"], described["backoff"]]),
        json!([true, 3, "500ms 2m"])
    );

    // As mqadmin sends it.
    let put = |policy| request::put_group(json!({ "groupName": "G", "groupRetryPolicy": policy }));
    server.broker().refused(
        put(json!({ "customizedRetryPolicy": { "next": [-1] } })),
        29,
        "groupRetryPolicy",
    );
    server
        .broker()
        .ok(put(json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": { "initial": 100 } })));
    let growth = follows().await.2.exponential_backoff.unwrap();
    assert_eq!(
        (growth.initial.unwrap().millis(), growth.max, growth.multiplier),
        (100, seconds(7200), 2.0)
    );
}

#[tokio::test]
async fn bad_settings_and_other_methods_end_with_grpcs_own_status() {
    let (_server, client) = start("", 1).await;
    let lite = Settings { client_type: Some(5), ..consumer_settings("G", "T") };
    let table = [
        (Settings::default(), "3", "producer"),
        (producer_settings("a b"), "3", "letters"),
        (lite, "12", "lite topics"),
    ];
    for (settings, code, cause) in table {
        assert_mentions(
            &client.telemetry(settings).await.1.unwrap_err(),
            &[&format!(r#""grpc-status": "{code}""#), cause],
        );
    }
    client.refused(Method::SyncLiteSubscription, &(), 50500, "lite topics").await;
    client
        .with("x-mq-client-id", "new")
        .refused(Method::Heartbeat, &HeartbeatRequest::default(), 40015, "producer")
        .await;
}

#[tokio::test]
async fn clients_show_in_the_tools_until_they_leave() {
    let (server, connection) = start("", 1).await;
    let connection =
        connection.with("x-mq-language", "PYTHON").with("x-mq-client-version", "5.1.2");
    let [consumer, producer] = ["reader", "writer"].map(|id| connection.with("x-mq-client-id", id));
    let _streams = (
        consumer.telemetry(consumer_settings("G", "T")).await,
        producer.telemetry(producer_settings("T")).await,
    );
    producer.send(message("T", "x")).await;
    consumer.receive_one(&leasing("G", "T", "1")).await;

    let member = describe(&server, "G")["members"][0].take();
    let shown = ["client_id", "protocol", "language", "version"].map(|it| member[it].clone());
    assert_eq!(shown, ["reader", "gRPC", "PYTHON", "5.1.2"]);
    let text = run(&server, "group describe G").expect(0);
    assert!(text.err.is_empty() && !text.out.contains("assumed"), "{}", text.err);
    let producers = server.broker().ok(Request::new(204).with("producerGroup", "T")).json();
    assert_eq!(producers["connectionSet"][0]["clientId"], "writer");
    run(&server, "status").expect(0);
    let scrape = server.launch.http().scrape();
    assert_eq!(scrape.one("rocketmq_consumer_connections", r#""G""#), 1.0);
    assert_eq!(scrape.one("rocketmq_messages_in_total", r#"topic="T""#), 1.0);
    assert_eq!(scrape.one("rocketmq_messages_out_total", r#""G""#), 1.0);
    assert_eq!(scrape.one("ringmq_grpc_calls_total", r#"method="SendMessage""#), 1.0);

    consumer
        .ok::<StatusResponse>(
            Method::NotifyClientTermination,
            &NotifyClientTerminationRequest::default(),
        )
        .await;
    soon("the member has left", async || describe(&server, "G")["members"] == json!([])).await;
}

#[tokio::test]
async fn settings_are_answered_even_if_their_stream_ends_with_them() {
    let (_server, client) = start("", 1).await;
    let settings = Some(consumer_settings("G", "T"));
    let command = TelemetryCommand { settings, ..Default::default() };
    assert!(client.ok::<TelemetryCommand>(Method::Telemetry, &command).await.settings.is_some());
}

#[tokio::test]
async fn a_broker_that_stops_says_goodbye() {
    let (server, _) = start("", 1).await;
    let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    let mut heard = vec![socket.read_u8().await.unwrap()];
    server.terminate();
    socket.read_to_end(&mut heard).await.unwrap();
    assert!(heard.ends_with(b"the broker is stopping"));
}
