//! An order stream: keyed by order id, shared by a group, and read again by a second group.
//!
//! `cargo run --example orders [NAME_SERVERS]`

use std::collections::HashSet;

use ringmq::client::{Client, Consumer, Error, Message, Mode};

const TOPIC: &str = "orders";
const STEPS: [&str; 3] = ["placed", "paid", "shipped"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::new(&std::env::args().nth(1).unwrap_or("127.0.0.1:9876".into()))?;

    // The events of one order go to one queue, and so stay in order.
    let (producer, mut sent) = (client.producer().build(), HashSet::new());
    for step in STEPS {
        for order in 1..=4 {
            let id = format!("order-{order}");
            let event = Message::new(TOPIC, format!("{id} {step}")).sharding_key(&id).tag(step);
            sent.insert(producer.send(event).await?.id().to_owned());
        }
    }

    // Two members of one group divide the queues. They would usually be separate processes.
    let join = |group| client.consumer(group).subscribe(TOPIC).mode(Mode::Ordered).build();
    let (mut north, mut south) = tokio::try_join!(join("fulfilment"), join("fulfilment"))?;
    let mut awaited = sent.clone();
    while !awaited.is_empty() {
        let (member, event) = tokio::select! {
            event = north.recv() => ("north", event?),
            event = south.recv() => ("south", event?),
        };
        println!("fulfilment, {member}: {:?}", event.body()?);
        awaited.remove(event.id());
        event.ack();
    }
    north.shutdown().await?;
    south.shutdown().await?;

    // Another group has offsets of its own, and so sees everything again.
    audit(join("audit").await?, sent).await
}

async fn audit(mut consumer: Consumer, mut awaited: HashSet<String>) -> Result<(), Error> {
    while !awaited.is_empty() {
        let event = consumer.recv().await?;
        println!("audit: {:?}", event.body()?);
        awaited.remove(event.id());
        event.ack();
    }
    consumer.shutdown().await
}
