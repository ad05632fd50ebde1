//! Servers that stall, die and come back.

use ringmq::client::{ErrorKind, Mode};
use rustix::process::Signal;

use super::*;
use crate::support::request::{delete_topic, send};
use crate::support::{Launch, Server};

fn standalone() -> (Server, Client) {
    let (server, _) = Server::with_topic("", 2);
    let client = connect(&[server.launch.name_server_address()]);
    (server, client)
}

#[test]
fn a_send_moves_to_another_broker_unless_it_has_a_key() {
    let name_server = Launch::name_server().start();
    let addresses = [name_server.launch.name_server_address()];
    let [_a, b] = ["a", "b"].map(|name| {
        let broker = Launch::broker(&addresses).set("--name", name).start();
        broker.create_topic(1);
        broker
    });
    run(async {
        // These producers learn of the loss only by failing.
        let client = Client::new(&addresses[0].to_string()).unwrap();
        let [free, keyed] = [(); 2].map(|()| client.producer().build());
        let on_b = || Message::new("T", "keyed").sharding_key("a");
        for producer in [&free, &keyed] {
            assert_eq!(producer.send(on_b()).await.unwrap().queue().broker(), "b");
        }
        let consumer = connect(&addresses).consumer("G").subscribe("T");
        let mut consumer = consumer.build().await.unwrap();
        await_texts(&mut consumer, &["keyed"]).await;

        let b = b.kill();
        assert!(keyed.send(on_b()).await.is_err());
        for _ in 0..4 {
            assert_eq!(free.send(Message::new("T", "free")).await.unwrap().queue().broker(), "a");
        }
        assert!(
            read_all(client.reader("T").queue(Queue::new("a", 0)))
                .await
                .iter()
                .all(|it| text(it) == "free")
        );

        let _b = b.start();
        await_queues(&client, "T", 2).await;
        let back = Message::new("T", "back").queue(Queue::new("b", 0));
        client.producer().build().send(back).await.unwrap();
        await_texts(&mut consumer, &["free", "back"]).await;
    });
}

#[test]
fn everything_goes_on_after_a_restart() {
    let (server, client) = standalone();
    run(async {
        let (producer, mut consumers) = (client.producer().build(), Vec::new());
        for mode in [Mode::Clustering, Mode::Ordered, Mode::Broadcasting] {
            let consumer = client.consumer(&format!("{mode:?}")).subscribe("T").mode(mode);
            consumers.push(consumer.build().await.unwrap());
        }
        let mut reader = client.reader("T").build().await.unwrap();
        producer.send(Message::new("T", "before")).await.unwrap();
        assert_eq!(text(&reader.recv().await.unwrap().unwrap()), "before");
        for consumer in &mut consumers {
            await_texts(consumer, &["before"]).await;
        }

        let down = server.kill();
        sleep(Duration::from_millis(700)).await;
        let error = producer.send(Message::new("T", "during")).await.unwrap_err();
        assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Connection, false));

        let _server = down.start();
        producer.send(Message::new("T", "after")).await.unwrap();
        assert_eq!(text(&reader.recv().await.unwrap().unwrap()), "after");
        for mut consumer in consumers {
            assert_eq!(take(&mut consumer, 1).await, ["after".into()].into());
            consumer.shutdown().await.unwrap();
        }
    });
}

#[test]
fn any_name_server_will_do_and_routes_outlast_them_all() {
    let [first, second] = [(); 2].map(|()| Launch::name_server().start());
    let addresses = [&first, &second].map(|it| it.launch.name_server_address());
    let broker = Launch::broker(&addresses).start();
    broker.create_topic(1);
    run(async {
        let (client, first) = (connect(&addresses), first.kill());
        let producer = client.producer().build();
        let mut consumer = client.consumer("G").subscribe("T").build().await.unwrap();
        producer.send(Message::new("T", "one is left")).await.unwrap();

        let _second = second.kill();
        for _ in 0..3 {
            sleep(Duration::from_millis(200)).await;
            producer.send(Message::new("T", "none is left")).await.unwrap();
        }
        await_texts(&mut consumer, &["one is left", "none is left"]).await;
        let error = client.consumer("H").subscribe("T").build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connection);

        let _first = first.start();
        broker.create_topic(2);
        let new = await_queues(&client, "T", 2).await.remove(1);
        while producer.send(Message::new("T", "new queue").queue(new.clone())).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
        await_texts(&mut consumer, &["new queue"]).await;
    });
}

#[test]
fn a_name_server_that_hangs_or_knows_nothing_is_passed_over() {
    let servers = [(); 3].map(|()| Launch::name_server().start());
    let [frozen, ignorant, good] = servers.each_ref().map(|it| it.launch.name_server_address());
    let broker = Launch::broker(&[frozen, good]).start();
    broker.create_topic(1);
    servers[0].process.signal(Signal::STOP);
    run(async {
        let client = Client::builder(&format!("{frozen};{ignorant};{good}"));
        let client = client.timeout(Duration::from_secs(2)).build().unwrap();
        client.producer().build().send(Message::new("T", "found")).await.unwrap();
        let mut consumer = client.consumer("G").subscribe("T").build().await.unwrap();
        await_texts(&mut consumer, &["found"]).await;
    });
}

#[test]
fn a_stalled_broker_fills_the_buffer_and_leaves_the_outcome_open() {
    let (server, _) = standalone();
    run(async {
        let client = Client::builder(&server.launch.name_server_address().to_string());
        let client = client.timeout(Duration::from_secs(2)).build().unwrap();
        let producer = client.producer().buffer_bytes(10_000).compress_above(None).build();
        let message = || Message::new("T", vec![1; 4000]).sharding_key("k");
        while producer.send(message()).await.is_err() {}

        server.process.signal(Signal::STOP);
        sleep(Duration::from_millis(200)).await;
        let sends = [producer.enqueue(message()).await, producer.enqueue(message()).await];
        let third = timeout(Duration::from_millis(100), producer.enqueue(message())).await;
        assert!(third.is_err(), "there is no room for it");
        for send in sends {
            let error = send.unwrap().await.unwrap_err();
            assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Timeout, true));
        }
        server.process.signal(Signal::CONT);
        while producer.send(message()).await.is_err() {}
    });
}

#[test]
fn a_queue_that_has_become_shorter_is_read_from_the_first_unsettled() {
    let (server, mut broker) = Server::with_topic("", 1);
    broker.call_all(["old"; 3].map(|body| send("T", 0, body)));
    run(async {
        let consumer = connect(&[server.launch.name_server_address()]).consumer("G");
        let mut consumer = consumer.subscribe("T").build().await.unwrap();
        for _ in 0..3 {
            drop(next(&mut consumer).await);
        }
        // These calls block the runtime, so the consumer never sees the queue empty.
        broker.ok(delete_topic("T"));
        server.create_topic(1).ok(send("T", 0, "new"));
        while !consumer.recv().await.is_ok_and(|it| text(&it) == "new") {}
    });
}

#[test]
fn a_shutdown_does_not_wait_out_a_stalled_broker_for_each_failed_message() {
    let (server, mut broker) = Server::with_topic("", 1);
    broker.call_all(["x"; 100].map(|body| send("T", 0, body)));
    run(async {
        let client = Client::builder(&server.launch.name_server_address().to_string());
        let client = client.timeout(Duration::from_secs(2)).build().unwrap();
        let mut consumer = client.consumer("G").subscribe("T").build().await.unwrap();
        let mut in_hand = Vec::new();
        for _ in 0..100 {
            in_hand.push(next(&mut consumer).await);
        }
        let leaving = tokio::spawn(consumer.shutdown());
        server.process.signal(Signal::STOP);
        sleep(Duration::from_millis(200)).await;
        in_hand.into_iter().for_each(Delivery::retry);
        let ended = timeout(PATIENCE, leaving).await;
        server.process.signal(Signal::CONT);
        assert!(ended.is_ok(), "the shutdown ends");
    });
}
