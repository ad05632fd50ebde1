//! An asynchronous client for RingMQ and Apache RocketMQ, on Tokio.
//!
//! ```no_run
//! use ringmq::client::{Client, Message};
//!
//! # async fn run() -> Result<(), ringmq::client::Error> {
//! let client = Client::new("127.0.0.1:9876")?;
//! let producer = client.producer().build();
//! producer.send(Message::new("greetings", "hello")).await?;
//!
//! let mut consumer = client.consumer("readers").subscribe("greetings").build().await?;
//! let delivery = consumer.recv().await?;
//! println!("{:?}", delivery.body()?);
//! delivery.ack();
//! consumer.shutdown().await
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send | [`Producer`] |
//! | send only if a local transaction commits | [`TransactionalProducer`] |
//! | send, and wait for a consumer's reply | [`Requester`] |
//! | consume as a member of a group that divides the queues, at least once | [`Consumer`] |
//! | the same by POP, with all members on all queues and an ack for each message | [`SimpleConsumer`] |
//! | read queues and leave no trace | [`Reader`] |
//! | create a topic, or read a group's lag | [`Client::create_topic`], [`Client::lag`] |
//!
//! All of them reconnect by themselves. They need a Tokio runtime with I/O and time enabled.

// An item here is `pub` only if users can reach it, and then it is documented.
#![warn(missing_docs, unreachable_pub)]

pub(crate) mod admin;
pub(crate) mod cluster;
pub(crate) mod compression;
pub(crate) mod connection;
pub(crate) mod consumer;
mod error;
mod heartbeat;
mod manage;
pub(crate) mod message;
mod mutex;
mod namespace;
pub(crate) mod producer;
mod pull;
mod reader;
mod received;
pub(crate) mod request;
pub(crate) mod route;
mod simple;

pub use cluster::{Client, ClientBuilder};
pub use consumer::{Consumer, ConsumerBuilder, Delivery, Mode};
pub use error::{Error, ErrorKind};
pub use manage::Lag;
pub use message::Message;
pub use producer::{
    Balance, PendingSend, Producer, ProducerBuilder, Receipt, Requester, Transaction,
    TransactionalProducer, Verdict,
};
pub use pull::{Filter, Start};
pub use reader::{Reader, ReaderBuilder};
pub use received::Received;
pub use route::Queue;
pub use simple::{Popped, SimpleConsumer, SimpleConsumerBuilder};

// Users rely on this, and a private field could take it away unnoticed.
const _: () = {
    const fn crosses_threads<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    crosses_threads::<(Client, ClientBuilder, Error, Message, Queue, Received, Filter, Lag)>();
    crosses_threads::<(Producer, ProducerBuilder, PendingSend, Receipt)>();
    crosses_threads::<(TransactionalProducer, Transaction, Requester)>();
    crosses_threads::<(SimpleConsumer, SimpleConsumerBuilder, Popped)>();
    crosses_threads::<(Consumer, ConsumerBuilder, Delivery, Reader, ReaderBuilder)>();
};
