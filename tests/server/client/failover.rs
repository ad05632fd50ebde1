//! Masters with slaves, as the client meets them.

use ringmq::client::{ErrorKind, Mode, Reader};
use rustix::process::Signal;

use super::*;
use crate::support::request::{members, query_offset, send};
use crate::support::{Launch, Server, eventually};

fn replica(name_server: SocketAddr, id: u32, replication: &str) -> Launch {
    let launch = Launch::broker(&[name_server]).set("--name", "a").set("--id", id);
    launch.set("--replication", replication)
}

/// Waits until `server` serves this many messages of the one queue of `T`.
fn await_messages(server: &Server, count: usize) {
    let mut broker = server.broker();
    eventually("the broker serves the messages", || {
        let reply = broker.call(support::request::pull("T", 0, 0));
        reply.head.code == 0 && reply.records().len() >= count
    });
}

async fn await_everywhere(consumers: &mut [Consumer], reader: &mut Reader, awaited: &str) {
    assert_eq!(text(&reader.recv().await.unwrap().unwrap()), awaited);
    for consumer in consumers {
        await_texts(consumer, &[awaited]).await;
    }
}

#[test]
fn an_unconfirmed_send_moves_to_another_broker_and_is_never_repeated_on_its_own() {
    let name_server = Launch::name_server().start();
    let address = name_server.launch.name_server_address();
    let master = replica(address, 0, "sync").start();
    master.create_topic(1);
    run(async {
        let client = connect(&[address]);
        let fail = async |message: Message| {
            let error = client.producer().build().send(message).await.unwrap_err();
            assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Unconfirmed, true));
            error.code().unwrap()
        };
        assert_eq!(fail(Message::new("T", "nowhere else")).await, 11);

        let other = Launch::broker(&[address]).set("--name", "b").start();
        other.create_topic(1);
        // The hash of this key is even, which picks the first of the two queues.
        assert_eq!(fail(Message::new("T", "keyed").sharding_key("b")).await, 11);
        let producer = client.producer().build();
        for _ in 0..2 {
            let receipt = producer.send(Message::new("T", "free")).await.unwrap();
            assert_eq!(receipt.queue().broker(), "b");
        }

        let slave = replica(address, 1, "sync").start();
        await_messages(&master, 3);
        let stored = read_all(client.reader("T").queue(Queue::new("a", 0))).await;
        assert_eq!(Vec::from_iter(stored.iter().map(text)), ["nowhere else", "keyed", "free"]);

        slave.process.signal(Signal::STOP);
        sleep(Duration::from_millis(200)).await;
        let free = || producer.send(Message::new("T", "free"));
        let (code, one, two) =
            tokio::join!(fail(Message::new("T", "keyed").sharding_key("b")), free(), free());
        assert_eq!(code, 12);
        assert_eq!([one.unwrap().queue().broker(), two.unwrap().queue().broker()], ["b", "b"]);
    });
}

#[test]
fn consumers_and_readers_turn_to_the_slave_and_come_back() {
    let name_server = Launch::name_server().start();
    let address = name_server.launch.name_server_address();
    let master = replica(address, 0, "async").start();
    master.create_topic(1).ok(send("T", 0, "before"));
    let slave = replica(address, 1, "async").start();
    run(async {
        // Nothing times out, so whoever stays with the frozen slave hangs.
        let client = Client::builder(&address.to_string()).timeout(PATIENCE * 3);
        let client = client.refresh_interval(Duration::from_millis(300)).build().unwrap();
        let (groups, mut consumers) = (["Shared", "Ordered"], Vec::new());
        for (group, mode) in groups.into_iter().zip([Mode::Clustering, Mode::Ordered]) {
            consumers.push(client.consumer(group).subscribe("T").mode(mode).build().await.unwrap());
        }
        let mut reader = client.reader("T").build().await.unwrap();
        await_everywhere(&mut consumers, &mut reader, "before").await;

        // These calls block the runtime, and the first message answers the pulls that are parked.
        // So the clients can have the second only from the slave.
        for (count, body) in [(2, "parked"), (3, "during")] {
            master.broker().ok(send("T", 0, body));
            await_messages(&slave, count);
        }
        let down = master.kill();
        for body in ["parked", "during"] {
            await_everywhere(&mut consumers, &mut reader, body).await;
        }
        for group in groups {
            await_answer(slave.broker(), query_offset(group, "T", 0), |it| {
                it.number("offset") == 3
            })
            .await;
        }

        let master = down.start();
        for group in groups {
            await_answer(master.broker(), members(group), |it| {
                it.list("consumerIdList").len() == 1
            })
            .await;
        }
        slave.process.signal(Signal::STOP);
        master.broker().ok(send("T", 0, "after"));
        await_everywhere(&mut consumers, &mut reader, "after").await;
    });
}

#[test]
fn a_pair_outlasts_its_name_server_and_both_are_back_in_its_routes() {
    let name_server = Launch::name_server().start();
    let address = name_server.launch.name_server_address();
    let master = replica(address, 0, "sync").start();
    master.create_topic(1);
    let slave = replica(address, 1, "sync").start();
    run(async {
        let client = connect(&[address]);
        let producer = client.producer().build();
        while producer.send(Message::new("T", "before")).await.is_err() {}
        let mut reader = client.reader("T").build().await.unwrap();

        let down = name_server.kill();
        sleep(Duration::from_millis(1200)).await;
        producer.send(Message::new("T", "during")).await.unwrap();
        while text(&reader.recv().await.unwrap().unwrap()) != "during" {}

        let [master, slave] = [&master, &slave].map(|it| it.launch.broker_address());
        let both = serde_json::json!({ "0": master, "1": slave });
        let has_both = |it: &support::Reply| it.json()["brokerDatas"][0]["brokerAddrs"] == both;
        let restarted = down.start();
        await_answer(restarted.name_server(), route("T"), has_both).await;
    });
}

/// Asks until a reply is a success that `is_awaited`. The client's tasks run meanwhile.
async fn await_answer(
    mut server: support::Client,
    request: support::Request,
    is_awaited: impl Fn(&support::Reply) -> bool,
) {
    while !Some(server.call(request.clone())).is_some_and(|it| it.head.code == 0 && is_awaited(&it))
    {
        sleep(Duration::from_millis(20)).await;
    }
}
