//! Messages that consumers see only if a local transaction commits.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::presence::Presence;
use super::{Pace, ProducerBuilder, Receipt};
use crate::client::request::Request;
use crate::client::{Error, Message, Received};
use crate::message::names;
use crate::protocol::{Command, RequestCode};

const PREPARED: u32 = 4;
/// Checks that run at once, and as many that wait. Brokers repeat the checks that are dropped.
const MAX_CHECKS: usize = 256;

/// What became of a local transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The transaction committed: deliver the message.
    Commit,
    /// The transaction did not commit, and never will: discard the message.
    Rollback,
    /// The transaction may be running still. The broker asks again, a limited number of times.
    Unknown,
}

/// Sends messages that stay hidden until they are committed. Clones share everything.
///
/// ```no_run
/// # use ringmq::client::{Client, Error, Message, Verdict};
/// # async fn outcome_in_database(id: &str) -> Verdict { Verdict::Unknown }
/// # async fn save_order(id: &str) -> bool { true }
/// # async fn run(client: Client) -> Result<(), Error> {
/// let checker = |message: ringmq::client::Received| async move {
///     outcome_in_database(message.id()).await
/// };
/// let producer = client.producer().build_transactional("checkout", checker).await?;
/// let transaction = producer.prepare(Message::new("orders", "placed")).await?;
/// if save_order(transaction.id()).await {
///     transaction.commit().await?;
/// } else {
///     transaction.rollback().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TransactionalProducer {
    presence: Arc<Presence>,
    /// Dropping the last clone ends the heartbeats and the checks.
    _tasks: Arc<JoinSet<()>>,
}

/// A stored message that awaits its verdict. If this is dropped, the checker gives it.
#[derive(Debug)]
#[must_use = "the message stays hidden until it is committed"]
pub struct Transaction {
    presence: Arc<Presence>,
    half: Half,
}

/// How a broker finds a hidden message.
#[derive(Debug)]
struct Half {
    address: Arc<str>,
    topic: String,
    id: String,
    log_offset: u64,
    table_offset: u64,
}

impl ProducerBuilder {
    /// Makes a transactional producer, and announces it to the brokers.
    ///
    /// A broker that has waited too long for a verdict asks the `checker` of any producer in
    /// `group`, perhaps in another process. So it must answer from what is stored durably.
    pub async fn build_transactional<F>(
        self,
        group: &str,
        checker: impl Fn(Received) -> F + Send + 'static,
    ) -> Result<TransactionalProducer, Error>
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        let (client, (asked, checks)) = (self.client.clone(), mpsc::channel(MAX_CHECKS));
        let group = client.namespace().add(group);
        names::group(group.as_bytes()).map_err(Error::invalid)?;
        let on_call = move |server: &Arc<str>, call: &Command| {
            let (broker, body) =
                (call.text("bname").unwrap_or_default(), || call.body.to_vec().into());
            if call.code() == RequestCode::CHECK_TRANSACTION
                && let Some(message) =
                    client.decode(broker, &body()).ok().and_then(|mut it| it.pop())
                && let Some(half) = Half::of_check(server, call, &message)
            {
                _ = asked.try_send((half, message));
            }
        };
        // Any broker may hold a message of the group from before this process began.
        let (presence, mut tasks) = Presence::begin(self, &group, on_call).await?;
        tasks.spawn(presence.clone().answer(checks, checker));
        Ok(TransactionalProducer { presence, _tasks: Arc::new(tasks) })
    }
}

impl TransactionalProducer {
    /// Stores a message, hidden. Begin the local transaction only if this succeeds. The message may
    /// have no delay.
    pub async fn prepare(&self, message: Message) -> Result<Transaction, Error> {
        if message.is_delayed {
            return Err(Error::invalid("a transactional message cannot be delayed"));
        }
        let producer = &self.presence.producer;
        let mut encoded =
            producer.pack(message.set("TRAN_MSG", "true").set("PGROUP", &producer.0.group))?;
        encoded.sys_flag |= PREPARED;
        let topic = encoded.topic.clone();
        let receipt: Receipt = producer.submit(encoded, Pace::Awaited).await?.await?;
        let half = Half {
            id: receipt.id().into(),
            address: receipt.server,
            topic,
            log_offset: receipt.log_offset.0,
            table_offset: receipt.offset,
        };
        Ok(Transaction { presence: self.presence.clone(), half })
    }
}

impl Transaction {
    /// What the checker and consumers see as [`Received::id`].
    pub fn id(&self) -> &str {
        &self.half.id
    }

    /// Lets consumers have the message. Brokers do not confirm a verdict, so success means only
    /// that it has arrived. A verdict that is lost, with an error or without, is asked of the
    /// checker.
    pub async fn commit(self) -> Result<(), Error> {
        self.presence.end(&self.half, Verdict::Commit, false).await
    }

    /// Discards the message. As with [`commit`](Self::commit), the checker makes up for a loss.
    pub async fn rollback(self) -> Result<(), Error> {
        self.presence.end(&self.half, Verdict::Rollback, false).await
    }
}

impl Half {
    fn of_check(server: &Arc<str>, check: &Command, message: &Received) -> Option<Self> {
        Some(Self {
            address: server.clone(),
            topic: message.full_topic().into(),
            id: message.id().into(),
            log_offset: check.int("commitLogOffset").ok()?,
            table_offset: check.int("tranStateTableOffset").ok()?,
        })
    }
}

impl Presence {
    async fn end(&self, half: &Half, verdict: Verdict, was_asked: bool) -> Result<(), Error> {
        let code = match verdict {
            Verdict::Commit => 8,
            Verdict::Rollback => 12,
            Verdict::Unknown => return Ok(()),
        };
        let request = Request::new(RequestCode::END_TRANSACTION)
            .field("producerGroup", &self.producer.0.group)
            .field("topic", &half.topic)
            .field("commitLogOffset", half.log_offset)
            .field("tranStateTableOffset", half.table_offset)
            .field("commitOrRollback", code)
            .field("fromTransactionCheck", was_asked)
            .field("msgId", &half.id)
            .field("transactionId", &half.id);
        let connection = self.producer.0.pool.get(&half.address);
        connection.send_one_way(&request);
        let reply = connection.call(self.heartbeat.clone()).await;
        reply.map(drop).map_err(|error| error.stored_if(true))
    }

    async fn answer<F: Future<Output = Verdict> + Send + 'static>(
        self: Arc<Self>,
        mut checks: mpsc::Receiver<(Half, Received)>,
        checker: impl Fn(Received) -> F,
    ) {
        let mut running = JoinSet::new();
        while let Some((half, message)) = checks.recv().await {
            if running.len() == MAX_CHECKS {
                running.join_next().await;
            }
            let (this, verdict) = (self.clone(), checker(message));
            running.spawn(async move { this.end(&half, verdict.await, true).await });
        }
    }
}
