//! Pending timers and undecided transactions. Only RingMQ lists them.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Node, Result};
use crate::client::request::{Reply, Request};
use crate::client::{Error, ErrorKind, Received};
use crate::message::{LogOffset, Timestamp};
use crate::protocol::{RequestCode, Status};

/// The most that a broker cancels in one request.
const CANCELLED_AT_ONCE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeferredKind {
    /// Delayed messages and retries.
    Timer,
    Half,
}

/// Names a deferred message on its broker, and sorts by when it is due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeferredId {
    /// When a timer is delivered, or a transaction first checked.
    pub due: Timestamp,
    pub log_offset: LogOffset,
}

#[derive(Debug)]
pub(crate) struct Deferred {
    pub id: DeferredId,
    /// It is in no queue yet, so its offset means nothing.
    pub message: Received,
    /// How often its producers have been asked for their decision.
    pub checks: u32,
}

impl DeferredKind {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Half => "undecided transaction",
        }
    }

    fn request(self, code: RequestCode) -> Request {
        Request::new(code).field("kind", if self == Self::Timer { "timer" } else { "half" })
    }
}

impl Node {
    /// By topic. A count takes many requests, and so is of no one moment.
    pub(crate) async fn count_deferred(&self, kind: DeferredKind) -> Result<BTreeMap<String, u64>> {
        let (mut counts, mut next) = (BTreeMap::new(), Some(DeferredId::default()));
        while let Some(from) = next {
            let reply;
            (reply, next) = self.page(kind.request(RequestCode::COUNT_DEFERRED), from).await?;
            for (topic, count) in reply.json::<BTreeMap<String, u64>>()? {
                *counts.entry(topic).or_default() += count;
            }
        }
        Ok(counts)
    }

    /// One page of a topic's, which may be empty, and where the next begins.
    pub(crate) async fn list_deferred(
        &self,
        kind: DeferredKind,
        topic: &str,
        from: DeferredId,
    ) -> Result<(Vec<Deferred>, Option<DeferredId>)> {
        let request = kind.request(RequestCode::LIST_DEFERRED).field("topic", topic);
        let (reply, next) = self.page(request, from).await?;
        let checks: Vec<u32> =
            serde_json::from_str(&reply.field::<String>("checks")?).unwrap_or_default();
        let messages = self.client.decode(&self.name, &reply.body)?.into_iter();
        let deferred = messages.enumerate().map(|(at, message)| Deferred {
            id: DeferredId { due: Timestamp(message.offset()), log_offset: message.log_offset() },
            message,
            checks: checks.get(at).copied().unwrap_or(0),
        });
        Ok((deferred.collect(), next))
    }

    /// Counts in `done` those that were still pending.
    pub(crate) async fn cancel_deferred(
        &self,
        kind: DeferredKind,
        topic: &str,
        ids: &[DeferredId],
        done: &mut u64,
    ) -> Result<()> {
        for ids in ids.chunks(CANCELLED_AT_ONCE) {
            let ids = json!(Vec::from_iter(ids.iter().map(|it| (it.due, it.log_offset))));
            let request = kind.request(RequestCode::CANCEL_DEFERRED).field("topic", topic);
            let reply = self.ask(request.json(&ids)).await?;
            *done += reply.field::<u64>("cancelled")?;
            if let Ok(why) = reply.field::<String>("failure") {
                return Err(Error::new(ErrorKind::Refused, format_args!("{}: {why}", self.name)));
            }
        }
        Ok(())
    }

    async fn page(
        &self,
        request: Request,
        from: DeferredId,
    ) -> Result<(Reply, Option<DeferredId>)> {
        let request = request.field("due", from.due).field("logOffset", from.log_offset);
        let reply = self.ask(request).await.map_err(|error| match error.status() {
            Some(Status::NOT_SUPPORTED) => error.reworded(format_args!(
                "{} cannot list them: it is not RingMQ, or too old",
                self.name
            )),
            _ => error,
        })?;
        let next = reply.field("due").ok().zip(reply.field("logOffset").ok());
        let next =
            next.map(|(due, at)| DeferredId { due: Timestamp(due), log_offset: LogOffset(at) });
        Ok((reply, next.filter(|next| *next > from)))
    }
}
