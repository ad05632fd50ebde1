//! The simple consumer. What is public here runs on any broker.

use ringmq::client::{ErrorKind, Filter, Popped, SimpleConsumer, SimpleConsumerBuilder};

use super::*;
use crate::support::request::commit_offset;
use crate::support::{Launch, Server};

const LONG: Duration = Duration::from_secs(600);

fn simple(topic: &Topic) -> SimpleConsumerBuilder {
    topic.client.simple_consumer(&topic.group()).subscribe(&topic.name)
}

async fn receive(consumer: &mut SimpleConsumer, count: usize, invisible: Duration) -> Vec<Popped> {
    let mut all = Vec::new();
    while all.len() < count {
        all.extend(consumer.receive(count - all.len(), invisible).await.unwrap());
    }
    all
}

fn texts(all: &[Popped]) -> Vec<String> {
    all.iter().map(|it| text(it)).collect()
}

pub async fn simple_consumers_share_a_queue_and_get_again_what_they_leave(topic: Topic) {
    topic.send(0..4).await;
    let brief = || simple(&topic).wait(Duration::from_secs(1)).build();
    let (mut one, mut other) = (brief().await.unwrap(), brief().await.unwrap());
    let mut first = receive(&mut one, 2, LONG).await;
    let second = receive(&mut other, 2, LONG).await;
    assert_eq!([texts(&first), texts(&second)], [["0", "1"], ["2", "3"]]);
    first[0].extend(LONG * 2).await.unwrap();
    first[1].extend(Duration::from_millis(100)).await.unwrap();
    for message in [&first[0], &second[0], &second[1]] {
        message.ack().await.unwrap();
    }
    let again = receive(&mut other, 1, LONG).await.remove(0);
    assert_eq!((again.id(), again.topic(), again.retries()), (first[1].id(), &*topic.name, 1));
    again.ack().await.unwrap();
    assert!(one.receive(32, LONG).await.unwrap().is_empty());
    assert_eq!(one.receive(33, LONG).await.unwrap_err().kind(), ErrorKind::Invalid);
}

pub async fn a_simple_consumer_keeps_the_order_and_its_filter(topic: Topic) {
    let producer = topic.client.producer().build();
    for (number, tag) in ["a", "b", "a", "a"].into_iter().enumerate() {
        producer.send(topic.message(number).tag(tag)).await.unwrap();
    }
    let builder = simple(&topic).subscribe_with(&topic.name, Filter::tags(["a"])).ordered();
    let mut consumer = builder.wait(Duration::from_millis(300)).build().await.unwrap();
    for expected in ["0", "2", "3"] {
        let held = receive(&mut consumer, 1, LONG).await;
        assert_eq!(texts(&held), [expected]);
        assert!(consumer.receive(1, LONG).await.unwrap().is_empty());
        held[0].ack().await.unwrap();
    }
}

#[test]
fn a_message_does_not_sit_out_the_wait_on_a_master_that_has_none() {
    let a = Launch::standalone().start();
    let name_server = a.launch.name_server_address();
    let b = Launch::broker(&[name_server]).set("--name", "broker-b").start();
    let _connections = [&a, &b].map(|server| server.create_topic(1));
    run(async {
        let client = connect(&[name_server]);
        let (queues, producer) = (await_queues(&client, "T", 2).await, client.producer().build());
        // The wait is longer than the test's patience with all of these.
        let builder = client.simple_consumer("G").subscribe("T").wait(Duration::from_secs(60));
        let mut consumer = builder.build().await.unwrap();
        for at in [1, 1, 0, 0, 1, 0] {
            let sending = async {
                sleep(Duration::from_millis(20)).await;
                producer.send(Message::new("T", "m").queue(queues[at].clone())).await.unwrap()
            };
            let (_, held) = tokio::join!(sending, receive(&mut consumer, 1, LONG));
            assert_eq!(held[0].queue(), &queues[at]);
            held[0].ack().await.unwrap();
        }
    });
}

#[test]
fn a_cancelled_receive_loses_nothing_and_an_ack_outlasts_a_restart_but_not_a_reset() {
    let (server, _) = Server::with_topic("", 1);
    let client = connect(&[server.launch.name_server_address()]);
    run(async {
        await_queues(&client, "T", 1).await;
        let mut consumer = client.simple_consumer("G").subscribe("T").build().await.unwrap();
        timeout(Duration::from_millis(50), consumer.receive(1, LONG)).await.unwrap_err();
        for text in ["a", "b"] {
            client.producer().build().send(Message::new("T", text)).await.unwrap();
        }
        let held = receive(&mut consumer, 2, LONG).await;
        assert_eq!(texts(&held), ["a", "b"]);

        let launch = server.terminate();
        let restart = async {
            sleep(Duration::from_secs(3)).await;
            launch.start()
        };
        let (acknowledged, server) = tokio::join!(held[0].ack(), restart);
        acknowledged.unwrap();
        server.broker().call_all([2, 0].map(|offset| commit_offset("G", "T", 0, offset)));
        assert_eq!(held[1].ack().await.unwrap_err().kind(), ErrorKind::Stale);
        assert_eq!(texts(&receive(&mut consumer, 2, LONG).await), ["a", "b"]);
    });
}

#[test]
fn what_a_cancelled_receive_has_taken_is_not_given_once_another_member_may_have_it() {
    let (server, _) = Server::with_topic("", 1);
    let client = connect(&[server.launch.name_server_address()]);
    run(async {
        await_queues(&client, "T", 1).await;
        let join =
            || client.simple_consumer("G").subscribe("T").wait(Duration::from_secs(1)).build();
        let (mut away, mut other) = (join().await.unwrap(), join().await.unwrap());
        let cancelled = away.receive(1, Duration::from_millis(50));
        timeout(Duration::from_millis(100), cancelled).await.unwrap_err();
        client.producer().build().send(Message::new("T", "m")).await.unwrap();
        let _held = receive(&mut other, 1, LONG).await;
        assert!(away.receive(1, LONG).await.unwrap().is_empty());
    });
}
