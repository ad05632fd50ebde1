//! Several brokers, and slaves.

use ringmq::protocol::grpc::*;

use super::deferred::{decide, delayed, half, recall};
use super::{run, soon};
use crate::support::grpc::*;
use crate::support::{Launch, Server, request};

fn broker(name_server: &Server, flags: &str) -> Server {
    Launch::broker(&[name_server.launch.name_server_address()])
        .with("--shards 1")
        .with(flags)
        .start()
}

/// A name server, and the brokers `a` and `b` with three queues of `T` each.
async fn two_masters() -> (Server, [Server; 2], [Grpc; 2]) {
    let name_server = Launch::name_server().start();
    let brokers = ["a", "b"].map(|name| broker(&name_server, &format!("--name {name} {GRPC}")));
    run(&name_server, "topic create T --queues 3").expect(0);
    let clients = [brokers[0].grpc().await, brokers[1].grpc().await];
    (name_server, brokers, clients)
}

/// Each queue as `broker/replica/queue`, with its port.
async fn listed(client: &Grpc, topic: &str) -> Vec<(String, u16)> {
    let queues = client.route(topic).await.into_iter().map(|it| (it.broker.unwrap(), it.id));
    queues
        .map(|(it, queue)| {
            (
                format!("{}/{}/{queue}", it.name, it.id),
                it.endpoints.unwrap().addresses[0].port as u16,
            )
        })
        .collect()
}

#[tokio::test]
async fn any_broker_routes_to_each_queues_own_master_and_leaves_out_one_without_a_listener() {
    let (name_server, [a, b], [at_a, at_b]) = two_masters().await;
    let [port_a, port_b] = [&a, &b].map(|it| it.grpc_address().port());
    assert_eq!(
        listed(&at_a, "T").await[..3],
        [("a/0/0".into(), port_a), ("b/0/0".into(), port_b), ("a/0/1".into(), port_a)]
    );
    assert_eq!(at_a.route("T").await, at_b.route("T").await);
    assert_eq!(at_a.route("new").await, at_b.route("new").await);
    at_b.send(message("new", "x")).await;
    assert_eq!(at_a.receive_one(&receive("G", "new")).await.text(), "x");

    run(&name_server, "topic create P --type priority --broker b").expect(0);
    assert_eq!(at_a.route("P").await[0].accept_message_types, [6]);
    let _c = broker(&name_server, "--name c");
    run(&name_server, "topic create U --queues 1").expect(0);
    assert_eq!(listed(&at_a, "U").await.len(), 2);
    a.process.await_line(&["WARN", "cannot reach the queues of c"]);

    // The last route that is known holds.
    name_server.kill();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(listed(&at_a, "T").await.len(), 6);
}

#[tokio::test]
async fn a_message_group_has_the_proxys_queue_whichever_broker_gets_it() {
    let (_name_server, brokers, clients) = two_masters().await;
    // From Guava's `consistentHash`, for six queues.
    let places =
        [("user-1", 1), ("user-3", 0), ("order 17", 5), ("订单", 1), ("zzzzzzzzzz", 2), ("b", 5)];
    for client in &clients {
        client.send_all(places.map(|(group, _)| in_group("T", group, group))).await;
    }
    for place in 0..6 {
        let stored = brokers[place / 3].broker().read_queue("T", place as u32 % 3);
        let expected = Vec::from_iter(places.iter().filter(|it| it.1 == place).map(|it| it.0));
        assert_eq!(Vec::from_iter(stored.iter().map(|it| it.text())), expected.repeat(2));
    }

    let [_a, b] = brokers;
    b.kill();
    let mixed = SendMessageRequest {
        messages: vec![in_group("T", "x", "user-3"), in_group("T", "y", "b")],
    };
    let reply: SendMessageResponse = clients[0].call(Method::SendMessage, &mixed).await;
    expect(reply.entries[0].status.as_ref(), 20000, "");
    expect(reply.entries[1].status.as_ref(), 50001, "master of b");
}

#[tokio::test]
async fn a_broker_that_cannot_learn_a_route_serves_its_own_queues_and_places_no_message_group() {
    let (name_server, _brokers, [at_a, _]) = two_masters().await;
    name_server.kill();
    assert_eq!(listed(&at_a, "T").await.len(), 3);
    at_a.send(message("T", "x")).await;
    let send = SendMessageRequest { messages: vec![in_group("T", "y", "b")] };
    at_a.refused(Method::SendMessage, &send, 50001, "the route of T is not known").await;
    assert_eq!(at_a.receive_one(&receive("G", "T")).await.text(), "x");
}

#[tokio::test]
async fn a_handle_works_at_any_broker() {
    let (_name_server, _brokers, [at_a, at_b]) = two_masters().await;
    let timer = at_b.send(delayed("no", 3_600_000)).await;
    at_a.ok::<RecallMessageResponse>(Method::RecallMessage, &recall(&timer)).await;
    let open = at_b.send(half("yes")).await;
    at_a.ok::<StatusResponse>(
        Method::EndTransaction,
        &decide(&open.transaction_id, TransactionResolution::Commit),
    )
    .await;
    at_a.change(&at_b.receive_one(&leasing("G", "T", "1")).await, 0).await;
    let again = at_b.receive_one(&leasing("G", "T", "2")).await;
    at_a.ack(&again).await;
    at_b.refused(Method::ChangeInvisibleDuration, &again.change(0), 40013, "moved on").await;
}

#[tokio::test]
async fn a_simple_consumer_does_not_wait_at_an_idle_master_while_another_has_messages() {
    let (_name_server, _brokers, [at_a, at_b]) = two_masters().await;
    let idle = at_a.begin(Method::ReceiveMessage, &receive("G", "T")).await;
    at_a.round_trip().await;
    at_b.send(message("T", "x")).await;
    // Three waits of 20 s would outlast any patience.
    let looking = async {
        assert!(received(&receive("G", "T"), idle).await.is_empty());
        for _ in 0..2 {
            assert!(at_a.receive(&receive("G", "T")).await.is_empty());
        }
    };
    tokio::time::timeout(crate::support::PATIENCE, looking).await.unwrap();
    assert_eq!(at_b.receive_one(&receive("G", "T")).await.text(), "x");
    at_a.send(message("T", "y")).await;
    assert_eq!(at_a.receive_one(&receive("G", "T")).await.text(), "y");
}

#[tokio::test]
async fn a_slave_passes_calls_on_and_once_promoted_takes_the_old_handles() {
    let name_server = Launch::name_server().start();
    let flags = format!("--name a --replication sync {GRPC}");
    let master = broker(&name_server, &flags);
    master.create_topic(1);
    let (at_master, early) =
        (master.grpc().await, SendMessageRequest { messages: vec![message("T", "early")] });
    at_master.refused(Method::SendMessage, &early, 50002, "no slave").await;

    let slave = broker(&name_server, &format!("{flags} --id 1"));
    slave.process.await_line(&["following"]);
    let at_slave = slave.grpc().await;
    soon("the slave is listed", async || listed(&at_slave, "T").await.len() == 2).await;
    assert_eq!(listed(&at_slave, "T").await[1], ("a/1/0".into(), slave.grpc_address().port()));
    soon("a send is confirmed", async || {
        at_slave.status(Method::SendMessage, &early).await.code == 20000
    })
    .await;
    let count = master.broker().offset(request::max_offset("T", 0));
    let all =
        at_master.receive(&ReceiveMessageRequest { batch_size: 2, ..receive("G", "T") }).await;
    at_slave.ack(&all[0]).await;
    at_slave.refused(Method::ReceiveMessage, &receive("G", "T"), 50001, "master").await;

    master.kill();
    run(&name_server, "cluster promote a --force").expect(0);
    at_slave.refused(Method::AckMessage, &all[1].ack(), 50002, "no slave").await;
    run(&name_server, "cluster go-alone a --yes").expect(0);
    at_slave.ack(&all[1]).await;
    assert_eq!(super::describe(&name_server, "G")["lag"], count - 2);
}
