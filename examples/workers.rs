//! A work queue: more workers than queues, each job acknowledged by itself, and one tried again.
//!
//! `cargo run --example workers [NAME_SERVERS]`

use std::time::Duration;

use ringmq::client::{Client, Error, Message};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const TOPIC: &str = "jobs";
const JOBS: usize = 8;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::new(&std::env::args().nth(1).unwrap_or("127.0.0.1:9876".into()))?;
    client.create_topic(TOPIC, 1).await?;
    let producer = client.producer().build();
    for job in 1..=JOBS {
        producer.send(Message::new(TOPIC, format!("job {job}"))).await?;
    }

    // The workers share the one queue. They would usually be separate processes.
    let (report, mut reports) = unbounded_channel();
    let worker = |name| work(&client, name, report.clone());
    tokio::select! {
        failure = async { tokio::try_join!(worker("ash"), worker("elm"), worker("oak")) } => {
            failure?;
        }
        () = async { for _ in 0..JOBS { reports.recv().await; } } => {}
    }
    Ok(())
}

async fn work(client: &Client, name: &str, report: UnboundedSender<()>) -> Result<(), Error> {
    let mut consumer = client.simple_consumer("workers").subscribe(TOPIC).build().await?;
    loop {
        // If this worker dies, another gets the job after 30 s.
        for mut job in consumer.receive(1, Duration::from_secs(30)).await? {
            let text = job.body()?;
            if text == "job 3" && job.retries() == 0 {
                println!("{name} puts off {text:?}");
                job.extend(Duration::from_millis(200)).await?;
                continue;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            job.ack().await?;
            println!("{name} has done {text:?}, after {} retries", job.retries());
            _ = report.send(());
        }
    }
}
