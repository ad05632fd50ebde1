//! Runs one scenario with Apache's Rust client for gRPC. See scripts/lib/grpc.sh.

use std::time::Duration;

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::MessageBuilder;
use rocketmq::{Producer, SimpleConsumer};

#[tokio::main]
async fn main() {
    let [_, scenario, endpoint, topic, group] =
        Vec::from_iter(std::env::args()).try_into().expect("four arguments");
    let mut client = ClientOption::default();
    client.set_access_url(endpoint);
    client.set_long_polling_timeout(Duration::from_secs(10));

    let mut expected = b"x".repeat(10240);
    if scenario == "simple" {
        let mut options = ProducerOption::default();
        options.set_topics(vec![&topic]);
        let mut producer = Producer::new(options, client.clone()).unwrap();
        producer.start().await.unwrap();
        expected = b"paid".into();
        let message = MessageBuilder::builder().set_topic(&topic).set_body(expected.clone());
        producer.send(message.build().unwrap()).await.unwrap();
    }

    let mut options = SimpleConsumerOption::default();
    options.set_topics(vec![&topic]);
    options.set_consumer_group(group);
    let mut consumer = SimpleConsumer::new(options, client).unwrap();
    consumer.start().await.unwrap();
    let all = FilterExpression::new(FilterType::Tag, "*");
    let messages = consumer.receive(&topic, &all).await.unwrap();
    assert!(messages.len() == 1 && messages[0].body() == expected, "the body differs");
    consumer.ack(&messages[0]).await.unwrap();
}
