//! Request-reply: a message whose consumer answers its producer, through a broker.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::encoded::check_length;
use super::presence::Presence;
use super::{PLAIN_GROUP, Producer, ProducerBuilder};
use crate::client::connection::runtime_gone;
use crate::client::mutex::lock;
use crate::client::request::Request;
use crate::client::{Client, Error, ErrorKind, Message, Received};
use crate::message::record::{Draft, Host, Stamps};
use crate::message::{Timestamp, names, properties};
use crate::protocol::{Command, RequestCode};

const CORRELATION_ID: &str = "CORRELATION_ID";
const REPLY_TO: &str = "REPLY_TO_CLIENT";

/// By correlation id.
type Awaited = Arc<Mutex<FxHashMap<String, oneshot::Sender<Received>>>>;

/// Sends messages, and waits for their consumers' [replies](Producer::reply). Clones share
/// everything, and many requests can be under way at once.
///
/// ```no_run
/// # use std::time::Duration;
/// # use ringmq::client::{Client, Error, Message};
/// # async fn run(client: Client) -> Result<(), Error> {
/// let requester = client.producer().build_requester().await?;
/// let price = requester.request(Message::new("quotes", "EUR"), Duration::from_secs(3)).await?;
/// println!("{:?}", price.body()?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Requester {
    presence: Arc<Presence>,
    awaited: Awaited,
    /// Dropping the last clone ends the heartbeats.
    _tasks: Arc<JoinSet<()>>,
}

impl ProducerBuilder {
    /// Makes a requester, and announces it to the brokers.
    pub async fn build_requester(self) -> Result<Requester, Error> {
        let (client, awaited) = (self.client.clone(), Awaited::default());
        let waiting = awaited.clone();
        let on_call = move |_: &Arc<str>, call: &Command| {
            if call.code() == RequestCode::PUSH_REPLY
                && let Some(reply) = pushed_reply(&client, call)
                && let Some(waiter) =
                    reply.property(CORRELATION_ID).and_then(|id| lock(&waiting).remove(id))
            {
                _ = waiter.send(reply);
            }
        };
        let (presence, tasks) = Presence::begin(self, PLAIN_GROUP, on_call).await?;
        Ok(Requester { presence, awaited, _tasks: tasks.into() })
    }
}

impl Requester {
    /// Sends a message, and returns the first reply to it. After a [timeout](ErrorKind::Timeout) the
    /// message may still be consumed, and its reply is dropped. The reply has no queue or offset.
    pub async fn request(&self, message: Message, timeout: Duration) -> Result<Received, Error> {
        let Presence { producer, id: own_id, .. } = &*self.presence;
        let (id, (waiter, reply)) = (producer.0.ids.next(), oneshot::channel());
        lock(&self.awaited).insert(id.as_str().into(), waiter);
        let _place = Place(&self.awaited, id.as_str());
        let message = message.set(CORRELATION_ID, id.as_str()).set(REPLY_TO, own_id);
        let exchange = async {
            producer.send(message.set("TTL", &timeout.as_millis().to_string())).await?;
            reply.await.map_err(|_| runtime_gone())
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            let text = format_args!("no reply has come within {timeout:?}");
            Err(Error::new(ErrorKind::Timeout, text).stored_if(true))
        })
    }
}

/// Takes a request off the list however its call ends.
struct Place<'a>(&'a Awaited, &'a str);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(self.1);
    }
}

/// A broker passes a reply on as the fields of a send.
fn pushed_reply(client: &Client, call: &Command) -> Option<Received> {
    let host = |name| {
        let address = call.text(name).ok().and_then(|text| text.parse().ok());
        Host::from(address.unwrap_or(SocketAddr::from(([0; 4], 0))))
    };
    let draft = Draft {
        topic: names::topic(call.field("topic")?).ok()?,
        queue: 0,
        flag: call.int_or("flag", 0).ok()?,
        sys_flag: call.int_or("sysFlag", 0).ok()?,
        born_at: call.int_or("bornTimestamp", 0).ok()?,
        born_host: &host("bornHost"),
        store_host: &host("storeHost"),
        reconsume_times: 0,
        half_offset: Default::default(),
        body: call.body,
        properties: [call.field("properties")?, &[]],
    };
    let (mut record, stored_at) = (Vec::new(), Timestamp(call.int_or("storeTimestamp", 0).ok()?));
    draft.check().ok()?;
    draft.encode(&mut record);
    Stamps { stored_at, ..Stamps::default() }.write(&mut record);
    client.decode("", &record.into()).ok()?.pop()
}

impl Producer {
    /// Answers a message that a [`Requester`], or Java's `request`, has sent. Success means that
    /// the requester has got the reply, though it may have stopped waiting. The body may not be empty.
    pub async fn reply(&self, request: &Received, body: impl Into<Bytes>) -> Result<(), Error> {
        let (body, mut text) = (body.into(), Vec::new());
        let lacking =
            |name| Error::invalid(format_args!("the message is no request: it lacks {name}"));
        let property = |name| request.property(name).ok_or_else(|| lacking(name));
        let id = self.0.ids.next();
        let pairs = [
            ("MSG_TYPE", "reply"),
            ("UNIQ_KEY", id.as_str()),
            (CORRELATION_ID, property(CORRELATION_ID)?),
            (REPLY_TO, property(REPLY_TO)?),
            ("TTL", property("TTL")?),
        ];
        pairs.iter().for_each(|(name, value)| {
            properties::push(&mut text, name.as_bytes(), value.as_bytes())
        });
        check_length(body.len())?;
        let topic = format!("{}_REPLY_TOPIC", property("CLUSTER")?);
        let targets = self.targets(&topic).await?;
        // Java's requester is sure to be known only to the broker that has its request.
        let own = targets.queues.iter().find(|it| it.broker() == request.queue().broker());
        let queue = own.or(targets.queues.first()).ok_or_else(|| {
            Error::new(ErrorKind::NoRoute, format_args!("no broker takes sends to {topic}"))
        })?;
        let call = Request::new(RequestCode::SEND_REPLY)
            .field("producerGroup", &self.0.group)
            .field("topic", &topic)
            .field("defaultTopic", names::TEMPLATE_TOPIC)
            .field("defaultTopicQueueNums", 1)
            .field("queueId", queue.id())
            .field("sysFlag", 0)
            .field("bornTimestamp", Timestamp::now())
            .field("flag", 0)
            .field("properties", String::from_utf8_lossy(&text))
            .body(body);
        let outcome = self.0.pool.call(targets.route.address(queue)?, &call).await;
        let outcome = outcome.and_then(|reply| reply.ok().map(drop));
        outcome.inspect_err(|_| self.0.directory.refresh(&topic, &targets))
    }
}
