//! Single messages: found by position, id or key, and sent again.

use std::ops::Range;

use super::{Node, Result, TOOLS_GROUP};
use crate::client::compression::{CODEC_BITS, COMPRESSED};
use crate::client::request::{Request, about_queue};
use crate::client::{Filter, Received};
use crate::message::names::{self, TEMPLATE_TOPIC};
use crate::message::record::offset_id;
use crate::message::{LogOffset, Timestamp, properties};
use crate::protocol::pull_flag;
use crate::protocol::{RequestCode, Status};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Search<'a> {
    /// The producer's id, or the broker's offset id.
    Id(&'a str),
    Key(&'a str),
}

impl Search<'_> {
    /// Brokers give no more for one search.
    pub(crate) const MOST: usize = 64;
}

impl Node {
    /// Up to `most` of the retained messages from `offset` on. None means that there are no more.
    pub(crate) async fn read(
        &self,
        topic: &str,
        queue: u32,
        mut offset: u64,
        most: u32,
    ) -> Result<Vec<Received>> {
        loop {
            match self.pull(topic, queue, offset, most, &Filter::default()).await? {
                (found, Some(next)) if found.is_empty() => offset = next,
                (found, _) => return Ok(found),
            }
        }
    }

    /// Up to `most` that pass the filter from `offset` on, and where to go on unless the queue ends
    /// there. A broker looks only so far for one request, so there may be none.
    pub(crate) async fn pull(
        &self,
        topic: &str,
        queue: u32,
        offset: u64,
        most: u32,
        filter: &Filter,
    ) -> Result<(Vec<Received>, Option<u64>)> {
        let (kind, expression) = filter.expression();
        let request = about_queue(RequestCode::PULL, TOOLS_GROUP, topic, queue)
            .field("queueOffset", offset)
            .field("maxMsgNums", most)
            .field("sysFlag", pull_flag::SUBSCRIPTION)
            .field("expressionType", kind)
            .field("subscription", expression)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", 0)
            .field("subVersion", 0);
        let reply = self.call(request).await?;
        let reply = match reply.status {
            Status::PULL_NOT_FOUND | Status::PULL_AGAIN | Status::PULL_OFFSET_MOVED => reply,
            _ => reply.ok()?,
        };
        let mut found = self.client.decode(&self.name, &reply.body)?;
        found.retain(|it| filter.admits(it));
        Ok((found, Some(reply.field("nextBeginOffset")?).filter(|next| *next > offset)))
    }

    /// In a pull, Apache's broker takes bad SQL to match everything.
    pub(crate) async fn check_filter(&self, topic: &str, filter: &Filter) -> Result<()> {
        filter.check()?;
        match filter.check_request(topic, TOOLS_GROUP, TOOLS_GROUP) {
            Some(request) => self.ask(request).await.map(drop),
            None => Ok(()),
        }
    }

    /// The newest that were stored in this time. RingMQ also keeps to those `before` a log offset.
    /// True if the broker has given as many as it ever does.
    pub(crate) async fn search(
        &self,
        topic: &str,
        search: Search<'_>,
        stored: Range<Timestamp>,
        before: Option<LogOffset>,
    ) -> Result<(Vec<Received>, bool)> {
        let (Search::Id(key) | Search::Key(key)) = search;
        let is_id = matches!(search, Search::Id(_));
        let request = Request::new(RequestCode::QUERY_MESSAGE)
            .field("topic", topic)
            .field("key", key)
            .field("maxNum", Search::MOST)
            .field("beginTimestamp", stored.start)
            .field("endTimestamp", stored.end.0.saturating_sub(1).min(i64::MAX as u64))
            .field("beforeLogOffset", before.map_or(i64::MAX as u64, |it| it.0))
            .field("_UNIQUE_KEY_QUERY", is_id);
        let reply = self.call(request).await?;
        if let Ok(why) = reply.field::<String>("ringmqPartial") {
            tracing::warn!("the search of {} is partial: {why}", self.name);
        }
        let mut found = match reply.status {
            Status::NOT_FOUND => Vec::new(),
            _ => self.client.decode(&self.name, &reply.ok()?.body)?,
        };
        let is_full = found.len() >= Search::MOST;
        // Apache's broker compares only hashes.
        found.retain(|it| if is_id { it.id() == key } else { it.keys().any(|it| it == key) });
        if is_id && found.is_empty() && before.is_none() {
            found = self.view(topic, key).await?;
        }
        // It also rounds times to seconds.
        found.retain(|it| stored.contains(&it.stored_at().into()));
        Ok((found, is_full))
    }

    /// An offset id also holds an address, but only the topic's own brokers are ever asked.
    async fn view(&self, topic: &str, id: &str) -> Result<Vec<Received>> {
        let digits = id.get(id.len().saturating_sub(16)..).filter(|_| [32, 56].contains(&id.len()));
        let Some(offset) = digits.and_then(|it| i64::from_str_radix(it, 16).ok()) else {
            return Ok(Vec::new());
        };
        let request = Request::new(RequestCode::VIEW_MESSAGE).field("topic", topic);
        let reply = self.call(request.field("offset", offset)).await?;
        if reply.status == Status::SYSTEM_ERROR {
            return Ok(Vec::new());
        }
        let mut found = self.client.decode(&self.name, &reply.ok()?.body)?;
        found.retain(|it| {
            let (record, offset) = (it.record(), LogOffset(offset.cast_unsigned()));
            record.topic_name() == topic
                && offset_id(&record.store_host(), offset).eq_ignore_ascii_case(id)
        });
        Ok(found)
    }

    /// Copies a message, as it is stored, into a group's retry topic, as if nobody had tried it.
    pub(crate) async fn send_again(&self, group: &str, message: &Received) -> Result<()> {
        let record = message.record();
        let host = record.store_host();
        let draft = record.draft(&host, &host);
        let spent = properties::DEFERRING.into_iter().chain(properties::OF_DELIVERY);
        let removed = Vec::from_iter(spent.map(|name| (name, "")));
        let kept = properties::amended(record.properties(), &removed);
        let request = send(&names::retry_topic(group), 0)
            .field("sysFlag", draft.sys_flag & (COMPRESSED | CODEC_BITS))
            .field("bornTimestamp", draft.born_at)
            .field("flag", draft.flag)
            .field("properties", String::from_utf8_lossy(&kept))
            .field("reconsumeTimes", 0)
            // Without it, a group that allows no retries would get its dead letter straight back.
            .field("maxReconsumeTimes", i32::MAX)
            .body(draft.body);
        self.ask(request).await.map(drop)
    }

    /// Stores a message with no properties, and returns its offset.
    pub(crate) async fn send(&self, topic: &str, queue: u32, body: String) -> Result<u64> {
        let request = send(topic, queue).field("sysFlag", 0).field("flag", 0);
        self.ask(request.field("bornTimestamp", Timestamp::now()).body(body))
            .await?
            .field("queueOffset")
    }
}

fn send(topic: &str, queue: u32) -> Request {
    Request::new(RequestCode::SEND)
        .field("producerGroup", names::INNER_PRODUCER_GROUP)
        .field("topic", topic)
        .field("defaultTopic", TEMPLATE_TOPIC)
        .field("defaultTopicQueueNums", 1)
        .field("queueId", queue)
}
