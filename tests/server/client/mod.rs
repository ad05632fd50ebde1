//! `ringmq::client` against real servers.

mod anywhere;
mod extras;
mod failover;
mod outages;
mod refusals;
mod simple;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use ringmq::client::{Client, Consumer, Delivery, Message, Queue, Received};
use tokio::time::{sleep, timeout};

use crate::support::request::{put_topic, route};
use crate::support::{self, PATIENCE};

/// Runs a test, and fails it if it hangs.
fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE * 2, test).await.expect("the test ends") });
}

fn connect(name_servers: &[SocketAddr]) -> Client {
    let list = Vec::from_iter(name_servers.iter().map(SocketAddr::to_string)).join(";");
    Client::builder(&list).refresh_interval(Duration::from_millis(300)).build().unwrap()
}

/// A new topic, on the first broker that a name server knows.
pub struct Topic {
    name_server: SocketAddr,
    client: Client,
    name: String,
    queues: Vec<Queue>,
}

impl Topic {
    async fn create(name_server: SocketAddr, queues: u32) -> Self {
        let name =
            format!("topic-{:x}", support::wall_clock() << 16 | u64::from(fastrand::u16(..)));
        let template = support::Client::connect(name_server).ok(route("TBW102")).json();
        let broker = template["brokerDatas"][0]["brokerAddrs"]["0"].as_str().unwrap();
        support::Client::connect(broker.parse().unwrap()).ok(put_topic(&name, queues));
        let client = connect(&[name_server]);
        let queues = await_queues(&client, &name, queues as usize).await;
        Self { name_server, client, name, queues }
    }

    fn message(&self, text: impl ToString) -> Message {
        Message::new(&self.name, text.to_string())
    }

    /// A group that no other test has.
    fn group(&self) -> String {
        format!("group-of-{}", self.name)
    }

    fn consumer(&self) -> ringmq::client::ConsumerBuilder {
        self.client.consumer(&self.group()).subscribe(&self.name)
    }

    /// Sends these numbers round-robin, and returns their texts.
    async fn send(&self, numbers: std::ops::Range<u32>) -> BTreeSet<String> {
        let producer = self.client.producer().build();
        for number in numbers.clone() {
            producer.send(self.message(number)).await.unwrap();
        }
        numbers.map(|number| number.to_string()).collect()
    }
}

async fn await_queues(client: &Client, topic: &str, count: usize) -> Vec<Queue> {
    loop {
        match client.queues(topic).await {
            Ok(queues) if queues.len() == count => return queues,
            _ => sleep(Duration::from_millis(20)).await,
        }
    }
}

fn text(message: &Received) -> String {
    String::from_utf8(message.body().unwrap().into()).unwrap()
}

async fn next(consumer: &mut Consumer) -> Delivery {
    consumer.recv().await.unwrap()
}

/// Acknowledges the next `count` messages, and returns their texts.
async fn take(consumer: &mut Consumer, count: usize) -> BTreeSet<String> {
    let mut texts = BTreeSet::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        texts.insert(text(&delivery));
        delivery.ack();
    }
    texts
}

async fn await_texts(consumer: &mut Consumer, texts: &[&str]) {
    let mut awaited = BTreeSet::from_iter(texts.iter().map(|it| it.to_string()));
    while !awaited.is_empty() {
        awaited = &awaited - &take(consumer, 1).await;
    }
}

async fn read_all(reader: ringmq::client::ReaderBuilder) -> Vec<Received> {
    let (mut reader, mut messages) = (reader.until_end().build().await.unwrap(), Vec::new());
    while let Some(message) = reader.recv().await.unwrap() {
        messages.push(message);
    }
    messages
}
