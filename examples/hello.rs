//! Sends a message and reads it back: `cargo run --example hello [NAME_SERVERS]`.

use ringmq::client::{Client, Error, Message, Start};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::new(&std::env::args().nth(1).unwrap_or("127.0.0.1:9876".into()))?;

    let receipt = client.producer().build().send(Message::new("greetings", "hello")).await?;
    println!("stored at offset {} of {}", receipt.offset(), receipt.queue());

    let reader = client.reader("greetings").queue(receipt.queue().clone());
    let mut reader = reader.start(Start::Offset(receipt.offset())).until_end().build().await?;
    while let Some(message) = reader.recv().await? {
        println!("read {:?}", message.body()?);
    }
    Ok(())
}
