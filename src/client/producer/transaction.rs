//! Messages that consumers see only if a local transaction commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Pace, Producer, ProducerBuilder, Receipt};
use crate::client::cluster::member_id;
use crate::client::connection::{Listener, Notice};
use crate::client::pull::PAUSE;
use crate::client::request::{Reply, Request};
use crate::client::{Error, Message, Received};
use crate::message::names;
use crate::protocol::{Command, RequestCode};

const PREPARED: u32 = 4;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);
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
    session: Arc<Session>,
    /// Dropping the last clone ends the heartbeats and the checks.
    _tasks: Arc<JoinSet<()>>,
}

/// A stored message that awaits its verdict. If this is dropped, the checker gives it.
#[derive(Debug)]
#[must_use = "the message stays hidden until it is committed"]
pub struct Transaction {
    session: Arc<Session>,
    half: Half,
}

#[derive(Debug)]
struct Session {
    producer: Producer,
    heartbeat: Request,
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
        names::group(group.as_bytes()).map_err(Error::invalid)?;
        let ((asked, checks), has_closed) = (mpsc::channel(MAX_CHECKS), Arc::new(Notify::new()));
        let (client, wake) = (self.client.clone(), has_closed.clone());
        let listener: Listener = Arc::new(move |notice| match notice {
            Notice::OneWay { server, command }
                if command.code() == RequestCode::CHECK_TRANSACTION =>
            {
                let body = bytes::Bytes::copy_from_slice(command.body);
                let decoded = client.decode(command.text("bname").unwrap_or_default(), &body);
                if let Some(message) = decoded.ok().and_then(|mut messages| messages.pop())
                    && let Some(half) = Half::of_check(server, command, &message)
                {
                    _ = asked.try_send((half, message));
                }
            }
            Notice::OneWay { .. } => {}
            Notice::Closed => wake.notify_one(),
        });
        let groups = json!([{"groupName": group}]);
        let body =
            json!({"clientID": member_id(), "producerDataSet": groups, "consumerDataSet": []});
        let session = Arc::new(Session {
            producer: Producer(Arc::new(self.into_inner(group, Some(listener)))),
            heartbeat: Request::new(RequestCode::HEARTBEAT).json(&body),
        });
        let mut masters = BTreeMap::new();
        session.find_masters(&mut masters).await?;
        session.announce(&masters).await;
        let mut tasks = JoinSet::new();
        tasks.spawn(session.clone().stay_known(masters, has_closed));
        tasks.spawn(session.clone().answer(checks, checker));
        Ok(TransactionalProducer { session, _tasks: Arc::new(tasks) })
    }
}

impl TransactionalProducer {
    /// Stores a message, hidden. Begin the local transaction only if this succeeds. The message may
    /// have no delay.
    pub async fn prepare(&self, message: Message) -> Result<Transaction, Error> {
        if message.is_delayed {
            return Err(Error::invalid("a transactional message cannot be delayed"));
        }
        let (producer, topic) = (&self.session.producer, message.topic.clone());
        let mut encoded =
            producer.pack(message.set("TRAN_MSG", "true").set("PGROUP", &producer.0.group))?;
        encoded.sys_flag |= PREPARED;
        let receipt: Receipt = producer.submit(encoded, Pace::Awaited).await?.await?;
        let half = Half {
            id: receipt.id().into(),
            address: receipt.server,
            topic,
            log_offset: receipt.log_offset.0,
            table_offset: receipt.offset,
        };
        Ok(Transaction { session: self.session.clone(), half })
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
        self.session.end(&self.half, Verdict::Commit, false).await
    }

    /// Discards the message. As with [`commit`](Self::commit), the checker makes up for a loss.
    pub async fn rollback(self) -> Result<(), Error> {
        self.session.end(&self.half, Verdict::Rollback, false).await
    }
}

impl Half {
    fn of_check(server: &Arc<str>, check: &Command, message: &Received) -> Option<Self> {
        Some(Self {
            address: server.clone(),
            topic: message.topic().into(),
            id: message.id().into(),
            log_offset: check.int("commitLogOffset").ok()?,
            table_offset: check.int("tranStateTableOffset").ok()?,
        })
    }
}

impl Session {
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

    /// Any broker may hold a message of the group from before this process began.
    async fn find_masters(&self, masters: &mut BTreeMap<String, String>) -> Result<(), Error> {
        let brokers = self.producer.0.settings.client.brokers().await?.into_iter();
        masters
            .extend(brokers.filter_map(|(name, mut it)| Some((name, it.broker_addrs.remove(&0)?))));
        Ok(())
    }

    async fn announce(&self, masters: &BTreeMap<String, String>) {
        let call = |address: &String| self.producer.0.pool.call(address, &self.heartbeat);
        for reply in Vec::from_iter(masters.values().map(call)) {
            if let Err(error) = reply.await.and_then(Reply::ok) {
                tracing::debug!("a producer's heartbeat failed: {error}");
            }
        }
    }

    async fn stay_known(
        self: Arc<Self>,
        mut masters: BTreeMap<String, String>,
        has_closed: Arc<Notify>,
    ) {
        let interval = self.producer.0.settings.client.refresh_interval().min(HEARTBEAT_INTERVAL);
        loop {
            if timeout(interval, has_closed.notified()).await.is_ok() {
                sleep(PAUSE).await;
            }
            if let Err(error) = self.find_masters(&mut masters).await {
                tracing::debug!("cannot list the brokers: {error}");
            }
            self.announce(&masters).await;
        }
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
