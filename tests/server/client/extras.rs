//! Request-reply, recall and namespaces, on any broker.

use ringmq::client::ErrorKind;

use super::anywhere::await_stored;
use super::*;

pub async fn a_request_gets_its_reply_or_times_out(topic: Topic) {
    let requester = topic.client.producer().build_requester().await.unwrap();
    let brief = requester.request(topic.message("unheard"), Duration::from_millis(300));
    assert_eq!(brief.await.unwrap_err().kind(), ErrorKind::Timeout);

    let (mut consumer, producer) =
        (topic.consumer().build().await.unwrap(), topic.client.producer().build());
    producer.send(topic.message("plain")).await.unwrap();
    let serving = async {
        for _ in 0..4 {
            let request = next(&mut consumer).await;
            let outcome = producer.reply(&request, text(&request).to_uppercase()).await;
            let expected = (text(&request) == "plain").then_some(ErrorKind::Invalid);
            assert_eq!(outcome.err().map(|error| error.kind()), expected);
            request.ack();
        }
    };
    let ask =
        async |question| text(&requester.request(topic.message(question), PATIENCE).await.unwrap());
    assert_eq!(tokio::join!(ask("a"), ask("b"), serving), ("A".into(), "B".into(), ()));
}

pub async fn a_recalled_message_is_not_delivered(topic: Topic) {
    let producer = topic.client.producer().build();
    let delayed = |text, seconds| topic.message(text).delay(Duration::from_secs(seconds));
    let receipt = producer.send(delayed("recalled", 3)).await.unwrap();
    producer.recall(receipt.recall_handle().unwrap()).await.unwrap();
    producer.send(delayed("kept", 4)).await.unwrap();
    assert_eq!(text(&await_stored(&topic, 1).await[0]), "kept");
    assert_eq!(producer.recall("nonsense").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(producer.send(topic.message("at once")).await.unwrap().recall_handle(), None);
}

pub async fn a_namespace_has_topics_and_groups_of_its_own(topic: Topic) {
    topic.send(0..1).await;
    let client = Client::builder(&topic.name_server.to_string()).namespace("shop").build().unwrap();
    client.create_topic(&topic.name, 2).await.unwrap();
    await_queues(&topic.client, &format!("shop%{}", topic.name), 2).await;
    client.producer().build().send(topic.message("inside")).await.unwrap();

    let mut consumer =
        client.consumer(&topic.group()).subscribe(&topic.name).build().await.unwrap();
    let delivery = next(&mut consumer).await;
    assert_eq!((text(&delivery), delivery.topic()), ("inside".into(), &*topic.name));
    delivery.ack();
    consumer.shutdown().await.unwrap();
    let lags = client.lag(&topic.group()).await.unwrap();
    assert!(lags.iter().any(|it| it.topic() == topic.name && it.offset() == 1), "{lags:?}");
    let full_name = format!("shop%{}", topic.group());
    assert_eq!(topic.client.lag(&full_name).await.unwrap().len(), lags.len());

    let mut simple = client.simple_consumer("other").subscribe(&topic.name).build().await.unwrap();
    let popped = simple.receive(1, PATIENCE).await.unwrap().remove(0);
    assert_eq!((text(&popped), popped.topic()), ("inside".into(), &*topic.name));
    popped.ack().await.unwrap();
}
