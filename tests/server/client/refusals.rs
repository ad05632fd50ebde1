//! What the client and the broker say no to.

use ringmq::client::{ErrorKind, Filter};
use serde_json::json;

use super::*;
use crate::support::request::put_group;
use crate::support::{Server, payload};

#[test]
fn a_send_that_is_refused_says_why_and_stores_nothing() {
    let (server, _) = Server::with_topic("--auto-create-topics false --max-message-size 1KiB", 1);
    run(async {
        let client = connect(&[server.launch.name_server_address()]);
        let (producer, fine) = (client.producer().build(), || Message::new("T", "x"));
        for (message, kind) in [
            (Message::new("T", ""), ErrorKind::Invalid),
            (Message::new("a b", "x"), ErrorKind::Invalid),
            (fine().key("a b"), ErrorKind::Invalid),
            (fine().property("TAGS", "x"), ErrorKind::Invalid),
            (fine().property("p", "a\u{2}b"), ErrorKind::Invalid),
            (fine().property("p", &"v".repeat(40_000)), ErrorKind::Invalid),
            (Message::new("U", "x"), ErrorKind::NoRoute),
            (fine().queue(Queue::new("broker-a", 1)), ErrorKind::NoRoute),
            (Message::new("T", payload(1, 2000)), ErrorKind::Refused),
        ] {
            let error = producer.send(message).await.unwrap_err();
            assert_eq!((error.kind(), error.may_be_stored()), (kind, false), "{error}");
        }
        for odd in [Message::new("U", "x"), fine().sharding_key("k"), fine().delay(PATIENCE)] {
            let error = producer.send_batch([fine(), odd]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
        }
        assert!(read_all(client.reader("T")).await.is_empty());
    });
}

#[test]
fn bad_settings_are_refused_before_anything_connects() {
    for name_servers in ["", ";", "127.0.0.1", "127.0.0.1:1;127.0.0.1:x"] {
        assert_eq!(Client::new(name_servers).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let (server, _) = Server::with_topic("", 1);
    let client = connect(&[server.launch.name_server_address()]);
    run(async {
        for consumer in [
            client.consumer("G"),
            client.consumer("a b").subscribe("T"),
            client.consumer("G").subscribe_with("T", Filter::tags(["a || b"])),
        ] {
            assert_eq!(consumer.build().await.unwrap_err().kind(), ErrorKind::Invalid);
        }
    });
}

#[test]
fn a_body_that_inflates_too_far_fails_alone() {
    let (server, _) = Server::with_topic("", 1);
    run(async {
        let client = Client::builder(&server.launch.name_server_address().to_string());
        let client = client.max_inflated_bytes(10_000).build().unwrap();
        for length in [10_001, 10_000] {
            client.producer().build().send(Message::new("T", vec![0; length])).await.unwrap();
        }
        let read = read_all(client.reader("T")).await;
        assert_eq!(read[0].body().unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(read[1].body().unwrap().len(), 10_000);
    });
}

#[test]
fn a_group_that_may_not_consume_is_told_and_goes_on_when_it_may() {
    let (server, mut broker) = Server::with_topic("", 1);
    broker.ok(put_group(json!({"groupName": "G", "consumeEnable": false})));
    run(async {
        let client = connect(&[server.launch.name_server_address()]);
        client.producer().build().send(Message::new("T", "x")).await.unwrap();
        let mut consumer = client.consumer("G").subscribe("T").build().await.unwrap();
        assert_eq!(consumer.recv().await.unwrap_err().code(), Some(16));
        broker.ok(put_group(json!({"groupName": "G"})));
        // The retry topic's queue was refused too.
        let delivery = match consumer.recv().await {
            Ok(delivery) => delivery,
            Err(_) => next(&mut consumer).await,
        };
        assert_eq!(text(&delivery), "x");
    });
}
