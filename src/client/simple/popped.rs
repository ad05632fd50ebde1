//! A message that a simple consumer has received, and the requests that settle it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{Acks, Source};
use crate::client::pull::PAUSE;
use crate::client::request::{Reply, Request};
use crate::client::{Error, ErrorKind, Received};
use crate::message::Timestamp;
use crate::message::names::RETRY_PREFIX;
use crate::protocol::RequestCode;
use crate::protocol::handle::HandleText;

/// Enough for a restart or a promotion to reach the routes.
const RETRY_FOR: Duration = Duration::from_secs(30);

/// A [`Received`] message that is hidden from its group for now. Any task may settle it.
///
/// Unless it is acknowledged, it comes again when its time runs out, and that counts as a retry.
/// Once the group's retries are used up, RingMQ moves it to the topic `%DLQ%<group>`.
#[derive(Debug)]
#[must_use = "a message that is not acknowledged comes again"]
pub struct Popped {
    message: Received,
    source: Source,
    handle: String,
    acks: Arc<Acks>,
}

impl Popped {
    pub(super) fn new(message: Received, source: Source, handle: String, acks: Arc<Acks>) -> Self {
        Self { message, source, handle, acks }
    }

    /// The group is done with the message. On RingMQ, success means that this is as safe as a sent
    /// message is. An ack may be repeated, and counts even after the message's time has run out.
    /// While the broker is away, this and [`extend`](Self::extend) keep trying for 30 s.
    pub async fn ack(&self) -> Result<(), Error> {
        self.call(Request::new(RequestCode::ACK)).await.map(drop)
    }

    /// Hides the message for this long from now on, in place of the time that it had left. So a long
    /// time keeps it for slow work, and a short one has it retried soon.
    pub async fn extend(&mut self, invisible: Duration) -> Result<(), Error> {
        let request = Request::new(RequestCode::CHANGE_INVISIBLE_TIME);
        let reply = self.call(request.field("invisibleTime", invisible.as_millis())).await?;
        let old = self.parts()?;
        let new = HandleText {
            start_offset: old.offset,
            pop_time: reply.field("popTime")?,
            invisible_ms: reply.field("invisibleTime")?,
            revive_queue: reply.field("reviveQid")?,
            ..old
        };
        self.handle = new.to_string();
        Ok(())
    }

    /// By this machine's clock, which the broker's may differ from.
    pub(super) fn has_returned(&self) -> bool {
        self.parts()
            .is_ok_and(|it| it.pop_time.saturating_add(it.invisible_ms) < Timestamp::now().0)
    }

    fn parts(&self) -> Result<HandleText<'_>, Error> {
        let malformed = || Error::malformed(format_args!("{:?} is not a handle", self.handle));
        HandleText::parse(&self.handle).ok_or_else(malformed)
    }

    async fn call(&self, request: Request) -> Result<Reply, Error> {
        let (Acks { client, group, masters, has_failed }, handle) = (&*self.acks, self.parts()?);
        // Apache's broker keeps what comes again in a topic of its own.
        let topic = match (handle.source, &*self.source.topic) {
            (1, topic) if !self.source.is_for_retries() => format!("{RETRY_PREFIX}{group}_{topic}"),
            (2, topic) => format!("{RETRY_PREFIX}{group}+{topic}"),
            (_, topic) => topic.into(),
        };
        let request = request
            .field("consumerGroup", group)
            .field("topic", topic)
            .field("bname", handle.broker)
            .field("queueId", handle.queue)
            .field("offset", handle.offset)
            .field("extraInfo", &self.handle);
        let until = Instant::now() + RETRY_FOR;
        let reply = loop {
            let call =
                masters.borrow().get(&self.source).map(|master| client.call(master, &request));
            let gone = || {
                Error::new(ErrorKind::NoRoute, format_args!("{} has left the route", handle.broker))
            };
            match async { call.ok_or_else(gone)?.await?.ok() }.await {
                Err(error) if error.is_transient() && Instant::now() < until => {
                    has_failed.notify_one()
                }
                outcome => break outcome?,
            }
            tokio::time::sleep(PAUSE).await;
        };
        match reply.field("stale") {
            Ok(true) => {
                Err(Error::new(ErrorKind::Stale, "the message is no longer this consumer's"))
            }
            _ => Ok(reply),
        }
    }
}

impl Deref for Popped {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}
