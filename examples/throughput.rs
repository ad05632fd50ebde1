//! Sends 128-byte messages from one thread as fast as it can, and prints how many a second were
//! acknowledged: `cargo run --release --example throughput [NAME_SERVERS] [SECONDS]`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq::client::{Client, Message};

const TOPIC: &str = "throughput";
const BODY: &[u8] = &[b'x'; 128];
const IN_FLIGHT: usize = 4096;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let client = Client::new(&arguments.next().unwrap_or("127.0.0.1:9876".into()))?;
    let duration = Duration::from_secs(arguments.next().map_or(Ok(10), |it| it.parse())?);

    // The first send connects, and creates the topic.
    let producer = client.producer().build();
    producer.send(Message::new(TOPIC, BODY)).await?;

    let (start, mut pending, mut sent) = (Instant::now(), VecDeque::new(), 0u64);
    while start.elapsed() < duration {
        pending.push_back(producer.enqueue(Message::new(TOPIC, BODY)).await?);
        sent += 1;
        if pending.len() == IN_FLIGHT
            && let Some(oldest) = pending.pop_front()
        {
            oldest.await?;
        }
    }
    for send in pending {
        send.await?;
    }
    println!("{:.0} messages a second", sent as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
