//! The Rust side of `RustClient.java`. The arguments are name servers, a topic and a group.
//!
//! It consumes until its input ends, and sends each line of that under the line as sharding key.

use ringmq::client::{Client, Message};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name_servers, topic, group] = &arguments[..] else {
        return Err("usage: compat-peer NAME_SERVERS TOPIC GROUP".into());
    };
    let client = Client::new(name_servers)?;
    // Java is to show that it can inflate what is sent.
    let producer = client.producer().compress_above(Some(0)).build();
    let mut consumer = client.consumer(group).subscribe(topic).build().await?;

    let (typed, mut keys) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().try_for_each(|line| typed.send(line)));
    loop {
        tokio::select! {
            delivery = consumer.recv() => {
                let delivery = delivery?;
                println!("received {}", str::from_utf8(&delivery.body()?)?);
                delivery.ack();
            }
            key = keys.recv() => {
                let Some(key) = key.transpose()? else { return Ok(consumer.shutdown().await?) };
                let message = Message::new(topic, key.repeat(100)).sharding_key(&key);
                println!("sent {key} to {}", producer.send(message).await?.queue().id());
            }
        }
    }
}
