//! What the client does on any broker. The last test runs it all on a cluster of your own.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ringmq::client::{Balance, ErrorKind, Filter, Mode, Start, Verdict};

use super::extras::*;
use super::simple::*;
use super::*;
use crate::support::{Launch, payload};

const QUICK: &str = "--delay-levels 1ms,1ms,50ms,50ms --transaction-timeout 500ms \
                     --transaction-check-interval 200ms";

macro_rules! scenarios {
    ($($name:ident on $queues:literal,)*) => {
        mod on_ringmq {
            use super::*;
            $(#[test]
            fn $name() {
                let server = Launch::standalone().with(QUICK).start();
                let address = server.launch.name_server_address();
                run(async { super::$name(Topic::create(address, $queues).await).await });
            })*
        }

        #[test]
        #[ignore = "needs a cluster at NAMESRV_ADDR: see docs/testing.md"]
        fn on_another_cluster() {
            let address = std::env::var("NAMESRV_ADDR").unwrap().parse().unwrap();
            std::thread::scope(|scope| {
                $(scope.spawn(|| run(async { $name(Topic::create(address, $queues).await).await }));)*
            });
        }
    };
}

scenarios! {
    a_message_arrives_whole on 1,
    sends_are_spread_or_placed on 4,
    pipelined_sends_keep_their_order on 2,
    a_batch_is_stored_side_by_side on 4,
    a_send_creates_its_topic on 1,
    a_delay_hides_a_message on 1,
    transactions_are_decided_or_checked on 1,
    a_reader_starts_where_it_is_told on 1,
    filters_select_by_tag_and_by_sql on 1,
    a_shutdown_commits_up_to_the_first_unsettled on 1,
    a_failed_message_is_retried_and_then_dies on 1,
    members_share_and_take_over on 4,
    an_ordered_queue_waits_for_each_message on 1,
    every_broadcasting_member_gets_what_follows_its_start on 2,
    a_member_seeks_in_its_own_queues on 1,
    a_paused_queue_waits_while_the_other_goes_on_in_batches on 2,
    a_topic_is_created_once_and_a_groups_lag_is_read on 1,
    simple_consumers_share_a_queue_and_get_again_what_they_leave on 1,
    a_simple_consumer_keeps_the_order_and_its_filter on 1,
    a_request_gets_its_reply_or_times_out on 2,
    a_recalled_message_is_not_delivered on 1,
    a_namespace_has_topics_and_groups_of_its_own on 1,
}

/// Apache's broker indexes a message a moment after it has acknowledged it.
pub async fn await_stored(topic: &Topic, count: usize) -> Vec<Received> {
    let mut reader = topic.client.reader(&topic.name).build().await.unwrap();
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.extend(reader.recv().await.unwrap());
    }
    messages
}

async fn a_message_arrives_whole(topic: Topic) {
    let (producer, before) = (topic.client.producer().build(), SystemTime::now());
    let message =
        topic.message("x").tag("old").tag("订单").key("k1").key("k2").property("p", "\"v\"");
    let receipt = producer.send(message).await.unwrap();
    // The first is over the broker's limit unless it is compressed. The second does not shrink.
    let bodies = [vec![7; 5 << 20], payload(1, 10_000)];
    for body in &bodies {
        producer.send(Message::new(&topic.name, body.clone())).await.unwrap();
    }
    let read = await_stored(&topic, 3).await;
    let first = &read[0];
    assert_eq!((first.id(), first.queue(), first.offset()), (receipt.id(), receipt.queue(), 0));
    assert_eq!((first.topic(), first.tag()), (&*topic.name, Some("订单")));
    assert_eq!((Vec::from_iter(first.keys()), first.retries()), (vec!["k1", "k2"], 0));
    assert!(first.properties().any(|pair| pair == ("p", "\"v\"")));
    assert!(first.sent_at() + Duration::from_millis(1) >= before);
    assert!(read[1].body().unwrap() == bodies[0] && read[2].body().unwrap() == bodies[1]);
}

async fn sends_are_spread_or_placed(topic: Topic) {
    let producer = topic.client.producer().build();
    let mut queues = BTreeSet::new();
    for _ in 0..4 {
        assert!(queues.insert(producer.send(topic.message("x")).await.unwrap().queue().id()));
    }
    // Java's hashes of these are 97, -786681338 and 1129459.
    for (key, id) in [("a", 1), ("payment", 2), ("订单", 3)] {
        let receipt = producer.send(topic.message("x").sharding_key(key)).await.unwrap();
        assert_eq!(receipt.queue(), &topic.queues[id], "{key}");
    }
    let chosen = producer.send(topic.message("x").queue(topic.queues[2].clone())).await.unwrap();
    assert_eq!((chosen.queue(), chosen.offset()), (&topic.queues[2], 2));

    let producer = topic.client.producer().balance(Balance::Random).build();
    while !queues.is_empty() {
        queues.remove(&producer.send(topic.message("x")).await.unwrap().queue().id());
    }
}

async fn pipelined_sends_keep_their_order(topic: Topic) {
    let (producer, mut sends) = (topic.client.producer().buffer_bytes(20_000).build(), Vec::new());
    for number in 0..600 {
        sends.push(producer.enqueue(topic.message(number).sharding_key("k")).await.unwrap());
    }
    drop(producer);
    for (number, send) in sends.into_iter().enumerate() {
        assert_eq!(send.await.unwrap().offset(), number as u64);
    }
    // More than a consumer's window holds.
    let mut consumer = topic.consumer().mode(Mode::Ordered).build().await.unwrap();
    for number in 0..600 {
        assert_eq!(take(&mut consumer, 1).await, [number.to_string()].into());
    }
}

async fn a_batch_is_stored_side_by_side(topic: Topic) {
    let batch = ["a", "b", "c"].map(|it| topic.message(it).tag(it));
    let receipts = topic.client.producer().build().send_batch(batch).await.unwrap();
    let read = await_stored(&topic, 3).await;
    assert_eq!(receipts.len(), 3);
    for ((receipt, message), name) in receipts.iter().zip(&read).zip(["a", "b", "c"]) {
        assert_eq!((message.id(), message.queue()), (receipt.id(), receipt.queue()));
        assert_eq!((message.offset(), message.tag()), (receipt.offset(), Some(name)));
        assert_eq!(text(message), name);
    }
}

async fn a_send_creates_its_topic(topic: Topic) {
    let new = format!("{}-new", topic.name);
    let consumer = topic.client.consumer(&topic.group()).subscribe(&new).start(Start::Last);
    let mut consumer = consumer.build().await.unwrap();
    topic.client.producer().build().send(Message::new(&new, "first")).await.unwrap();
    assert_eq!(text(&*next(&mut consumer).await), "first");
    assert_eq!(topic.client.queues(&new).await.unwrap().len(), 4);
}

async fn a_delay_hides_a_message(topic: Topic) {
    let (producer, delay) = (topic.client.producer().build(), Duration::from_secs(2));
    producer.send(topic.message("after").delay(delay)).await.unwrap();
    producer.send(topic.message("at").deliver_at(SystemTime::now() + delay)).await.unwrap();
    for message in await_stored(&topic, 2).await {
        // Apache's broker rounds down to a second.
        assert!(message.stored_at() >= message.sent_at() + Duration::from_millis(900));
    }
}

async fn transactions_are_decided_or_checked(topic: Topic) {
    let checker = |message: Received| async move {
        if text(&message) == "found" { Verdict::Commit } else { Verdict::Unknown }
    };
    let build = || topic.client.producer().build_transactional("payers", checker);
    let producer = build().await.unwrap();
    producer.prepare(topic.message("no")).await.unwrap().rollback().await.unwrap();
    drop(producer.prepare(topic.message("unknown")).await.unwrap());
    let transaction = producer.prepare(topic.message("yes")).await.unwrap();
    let id = transaction.id().to_owned();
    transaction.commit().await.unwrap();
    assert_eq!(await_stored(&topic, 1).await[0].id(), id);

    drop(producer.prepare(topic.message("found")).await.unwrap());
    drop(producer);
    let _successor = build().await.unwrap();
    assert_eq!(Vec::from_iter(await_stored(&topic, 2).await.iter().map(text)), ["yes", "found"]);
}

async fn a_reader_starts_where_it_is_told(topic: Topic) {
    topic.send(0..40).await;
    sleep(Duration::from_millis(5)).await;
    topic.send(40..42).await;
    let time = await_stored(&topic, 42).await[40].stored_at();
    let reader = |start| topic.client.reader(&topic.name).start(start);
    for (start, first) in [
        (Start::First, 0),
        (Start::Offset(7), 7),
        (Start::Offset(u64::MAX), 42),
        (Start::Time(time), 40),
        (Start::Last, 42),
    ] {
        let offsets = Vec::from_iter(read_all(reader(start)).await.iter().map(Received::offset));
        assert_eq!(offsets, Vec::from_iter(first..42), "{start:?}");
    }
    let mut tail = reader(Start::Last).build().await.unwrap();
    topic.send(42..43).await;
    assert_eq!(text(&tail.recv().await.unwrap().unwrap()), "42");
}

async fn filters_select_by_tag_and_by_sql(topic: Topic) {
    let producer = topic.client.producer().build();
    // The first two have the same hash.
    for (tag, total) in [("BB", "1"), ("Aa", "20"), ("other", "300"), ("订单", "4")] {
        producer.send(topic.message(tag).tag(tag).property("total", total)).await.unwrap();
    }
    let join = |suffix, filter| {
        topic.client.consumer(&(topic.group() + suffix)).subscribe_with(&topic.name, filter).build()
    };
    let mut by_tag = join("-tag", Filter::tags(["Aa", "订单"])).await.unwrap();
    assert_eq!(take(&mut by_tag, 2).await, ["Aa".into(), "订单".into()].into());
    let mut by_sql = join("-sql", Filter::sql("total > 100 OR total = 4")).await.unwrap();
    assert_eq!(take(&mut by_sql, 2).await, ["other".into(), "订单".into()].into());
    let refusal = join("-bad", Filter::sql("total >")).await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.code()), (ErrorKind::Refused, Some(23)));
}

async fn a_shutdown_commits_up_to_the_first_unsettled(topic: Topic) {
    topic.send(0..5).await;
    let mut consumer = topic.consumer().build().await.unwrap();
    let (zero, one) = (next(&mut consumer).await, next(&mut consumer).await);
    let (two, three) = (next(&mut consumer).await, next(&mut consumer).await);
    zero.ack();
    drop(two);
    three.ack();
    // The shutdown waits for this one.
    let late = async {
        sleep(Duration::from_millis(100)).await;
        one.ack();
    };
    tokio::join!(consumer.shutdown(), late).0.unwrap();

    let mut consumer = topic.consumer().start(Start::Last).build().await.unwrap();
    assert_eq!(next(&mut consumer).await.offset(), 2);
    take(&mut consumer, 2).await;
    let again = next(&mut consumer).await;
    assert_eq!((again.offset(), again.retries()), (2, 1), "a dropped delivery comes again");
}

async fn await_dead_letter(topic: &Topic) -> String {
    let name = format!("%DLQ%{}", topic.group());
    await_queues(&topic.client, &name, 1).await;
    let mut reader = topic.client.reader(&name).build().await.unwrap();
    text(&reader.recv().await.unwrap().unwrap())
}

async fn a_failed_message_is_retried_and_then_dies(topic: Topic) {
    let receipt = topic.client.producer().build().send(topic.message("poison")).await.unwrap();
    let mut consumer = topic.consumer().max_retries(1).build().await.unwrap();
    for retries in 0..2 {
        let delivery = next(&mut consumer).await;
        assert_eq!((delivery.id(), delivery.topic()), (receipt.id(), &*topic.name));
        assert_eq!(delivery.retries(), retries);
        assert_eq!(delivery.property("RETRY_TOPIC").is_some(), retries > 0);
        delivery.retry();
    }
    assert_eq!(await_dead_letter(&topic).await, "poison");
}

async fn members_share_and_take_over(topic: Topic) {
    let mut first = topic.consumer().build().await.unwrap();
    let early = topic.send(0..8).await;
    assert_eq!(take(&mut first, 8).await, early);
    let mut second = topic.consumer().build().await.unwrap();

    // For a moment both may read a queue. In the end a round of sends is divided exactly.
    for round in 2.. {
        let (mut awaited, mut owners) =
            (topic.send(round * 4..round * 4 + 4).await, BTreeMap::new());
        let mut is_clean = true;
        while !awaited.is_empty() {
            let (member, delivery) = tokio::select! {
                delivery = next(&mut first) => (0, delivery),
                delivery = next(&mut second) => (1, delivery),
            };
            is_clean &= awaited.remove(&text(&delivery));
            owners.insert(delivery.queue().id(), member);
            delivery.ack();
        }
        if is_clean
            && matches!(Vec::from_iter(owners.into_values())[..], [0, 0, 1, 1] | [1, 1, 0, 0])
        {
            break;
        }
    }
    second.shutdown().await.unwrap();
    let mut awaited = topic.send(1_000_000..1_000_008).await;
    while !awaited.is_empty() {
        awaited = &awaited - &take(&mut first, 1).await;
    }
}

async fn an_ordered_queue_waits_for_each_message(topic: Topic) {
    topic.send(0..4).await;
    let join = || topic.consumer().mode(Mode::Ordered).max_retries(1).build();
    let mut first = join().await.unwrap();
    for retries in 0..2 {
        let delivery = next(&mut first).await;
        assert_eq!((delivery.offset(), delivery.retries()), (0, retries));
        delivery.retry();
    }
    assert_eq!(await_dead_letter(&topic).await, "0");

    // The queue passes to the second only once the message in hand is settled.
    let (in_hand, mut second) = (next(&mut first).await, join().await.unwrap());
    let leaving = tokio::spawn(first.shutdown());
    assert!(timeout(Duration::from_secs(1), second.recv()).await.is_err());
    assert_eq!(in_hand.offset(), 1);
    in_hand.ack();
    leaving.await.unwrap().unwrap();
    assert_eq!(next(&mut second).await.offset(), 2);
}

async fn every_broadcasting_member_gets_what_follows_its_start(topic: Topic) {
    let early = topic.send(0..4).await;
    await_stored(&topic, 4).await;
    let join = || topic.consumer().mode(Mode::Broadcasting);
    let mut from_last = join().build().await.unwrap();
    let mut from_first = join().start(Start::First).build().await.unwrap();
    let late = topic.send(4..8).await;
    assert_eq!(take(&mut from_first, 8).await, &early | &late);
    next(&mut from_last).await.retry();
    assert_eq!(take(&mut from_last, 4).await, late);
}

async fn a_member_seeks_in_its_own_queues(topic: Topic) {
    topic.send(0..5).await;
    await_stored(&topic, 5).await;
    let (name, queue) = (&topic.name, &topic.queues[0]);
    for mode in [Mode::Clustering, Mode::Ordered, Mode::Broadcasting] {
        let group = format!("{}-{mode:?}", topic.group());
        let mut consumer =
            topic.client.consumer(&group).subscribe(name).mode(mode).build().await.unwrap();
        // An ordered member has its queue only once it has the lock.
        while consumer.seek(name, queue, Start::Offset(3)).await.is_err() {}
        let in_hand = consumer.recv().await.unwrap();
        assert_eq!(in_hand.offset(), 3);
        assert_eq!(consumer.seek(name, queue, Start::First).await.unwrap(), 0);
        in_hand.ack();
        for offset in 0..5 {
            let delivery = consumer.recv().await.unwrap();
            assert_eq!(delivery.offset(), offset);
            delivery.ack();
        }
        let foreign = consumer.seek(name, &Queue::new(queue.broker(), 7), Start::First).await;
        assert_eq!(foreign.unwrap_err().kind(), ErrorKind::NoRoute);
        assert_eq!(consumer.seek(name, queue, Start::Last).await.unwrap(), 5);
        consumer.shutdown().await.unwrap();
    }
}

async fn a_paused_queue_waits_while_the_other_goes_on_in_batches(topic: Topic) {
    topic.send(0..600).await;
    await_stored(&topic, 600).await;
    let mut consumer = topic.consumer().build().await.unwrap();
    assert_eq!(consumer.recv_batch(0).await.unwrap_err().kind(), ErrorKind::Invalid);
    consumer.pause(&topic.name, &topic.queues[0]);
    for queue in topic.queues.iter().rev() {
        let (mut offsets, mut batches) = (Vec::new(), 0);
        while offsets.len() < 300 {
            let batch = consumer.recv_batch(20).await.unwrap();
            assert!(batch.len() <= 20 && batch.iter().all(|it| it.queue() == queue));
            offsets.extend(batch.iter().map(|it| it.offset()));
            batch.into_iter().for_each(Delivery::ack);
            batches += 1;
        }
        assert!(offsets.into_iter().eq(0..300) && batches < 100);
        consumer.resume(&topic.name, &topic.queues[0]);
    }
}

async fn a_topic_is_created_once_and_a_groups_lag_is_read(topic: Topic) {
    let (client, name) = (&topic.client, format!("{}-made", topic.name));
    client.create_topic(&name, 3).await.unwrap();
    await_queues(client, &name, 3).await;
    client.create_topic(&name, 5).await.unwrap();
    assert_eq!(client.queues(&name).await.unwrap().len(), 3);
    assert_eq!(client.create_topic("a.b", 1).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(client.lag("nobody").await.unwrap_err().kind(), ErrorKind::NoRoute);

    topic.send(0..3).await;
    await_stored(&topic, 3).await;
    let mut consumer = topic.consumer().build().await.unwrap();
    consumer.recv().await.unwrap().ack();
    consumer.shutdown().await.unwrap();
    let lags = tokio::spawn({
        let (client, group) = (client.clone(), topic.group());
        async move { client.lag(&group).await }
    });
    let lag = &lags.await.unwrap().unwrap()[0];
    assert_eq!(
        (lag.topic(), lag.queue(), lag.offset(), lag.messages()),
        (&*topic.name, &topic.queues[0], 1, 2)
    );
    assert!(lag.age().is_some_and(|age| age < PATIENCE * 2));
}
