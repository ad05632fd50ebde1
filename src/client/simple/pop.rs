//! The requests that take messages from a source, or wait for one there.

use std::sync::Arc;
use std::time::Duration;

use super::member::{Member, Settings, Source};
use super::popped::Popped;
use crate::client::pull::{LONG_POLL, LONG_POLL_SLACK};
use crate::client::request::{Reply, Request};
use crate::client::{Error, Received, Start};
use crate::protocol::handle::{HandleText, list_entry, source_of};
use crate::protocol::{RequestCode, Status};

#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub most: usize,
    pub invisible: Duration,
    pub wait: Duration,
}

impl Source {
    /// `None` if the source has left the route.
    fn call(
        &self,
        member: &Member,
        request: Request,
        wait: Duration,
    ) -> Option<impl Future<Output = Result<Reply, Error>> + use<>> {
        let Settings { group, topics, is_ordered, .. } = &member.settings;
        let (kind, expression) = topics[&*self.topic].expression();
        let mut request = request
            .field("consumerGroup", group)
            .field("topic", &self.topic)
            .field("bname", &self.broker)
            .field("queueId", -1)
            .field("pollTime", wait.as_millis())
            // The broker then counts the wait by its own clock.
            .field("bornTime", 0)
            .field("expType", kind)
            .field("exp", expression)
            .field("order", is_ordered);
        request.long_poll = wait + LONG_POLL_SLACK;
        Some(member.pool.call(member.acks.masters.borrow().get(self)?, &request))
    }

    pub(super) fn pop(
        &self,
        member: &Arc<Member>,
        Ask { most, invisible, wait }: Ask,
    ) -> Option<impl Future<Output = Result<Vec<Popped>, Error>> + use<>> {
        let from_last = member.settings.start == Start::Last && !self.is_for_retries();
        let request = Request::new(RequestCode::POP)
            .field("maxMsgNums", most)
            .field("invisibleTime", invisible.as_millis())
            .field("initMode", u8::from(from_last));
        let (reply, source, member) =
            (self.call(member, request, wait)?, self.clone(), member.clone());
        Some(async move {
            let reply = match reply.await? {
                it if matches!(it.status, Status::POLLING_TIMEOUT | Status::PULL_NOT_FOUND) => {
                    return Ok(vec![]);
                }
                reply => reply.ok()?,
            };
            let (Settings { client, topics, .. }, mut wanted) = (&member.settings, Vec::new());
            for mut message in client.decode(&source.broker, &reply.body)? {
                let handle = source.handle(&reply, &message)?;
                message.local_retries =
                    ordered_count(&reply, &message).saturating_sub(message.retries());
                let popped = Popped::new(message, source.clone(), handle, member.acks.clone());
                match topics[&*source.topic].admits(&popped) {
                    true => wanted.push(popped),
                    // Its tag only has the same hash as one that is wanted.
                    false => _ = tokio::spawn(async move { popped.ack().await }),
                }
            }
            Ok(wanted)
        })
    }

    /// Whether a POP would find a message, as soon as one would.
    pub(super) fn await_message(
        &self,
        member: &Member,
    ) -> Option<impl Future<Output = Result<bool, Error>> + use<>> {
        let reply = self.call(member, Request::new(RequestCode::NOTIFICATION), LONG_POLL)?;
        Some(async {
            let reply = reply.await?.ok()?;
            match reply.field("pollingFull") {
                Ok(true) => {
                    Err(Error::refused("a broker", Status::POLLING_FULL, "too many requests wait"))
                }
                _ => reply.field("hasMsg"),
            }
        })
    }

    /// Apache's broker puts the handle into a message that comes again.
    fn handle(&self, reply: &Reply, message: &Received) -> Result<String, Error> {
        if let Some(handle) = message.property("POP_CK") {
            return Ok(handle.into());
        }
        let (source, queue) = (source_of(message.stored_topic().as_bytes()), message.queue().id());
        let starts: String = reply.field("startOffsetInfo")?;
        let start = list_entry(&starts, &format!("{source} {queue} "));
        let handle = HandleText {
            start_offset: start
                .ok_or_else(|| Error::malformed("the reply to a POP lacks a queue's offset"))?,
            pop_time: reply.field("popTime")?,
            invisible_ms: reply.field("invisibleTime")?,
            revive_queue: reply.field("reviveQid")?,
            source,
            broker: &self.broker,
            queue: queue.into(),
            offset: message.offset(),
        };
        Ok(handle.to_string())
    }
}

/// Apache's broker tells only in its reply how often a message of an ordered POP has come before.
fn ordered_count(reply: &Reply, message: &Received) -> u32 {
    let Ok(counts) = reply.field::<String>("orderCountInfo") else { return 0 };
    let key = format!("0 qo{}%{} ", message.queue().id(), message.offset());
    list_entry(&counts, &key).and_then(|count| count.try_into().ok()).unwrap_or(0)
}
