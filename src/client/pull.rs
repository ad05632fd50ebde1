//! Reading one queue: where to start, what to leave out, and the request that fetches messages.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::connection::Pool;
use super::request::{Request, about_queue};
use super::{Client, Error, Queue, Received};
use crate::message::{TagHash, Timestamp, names};
use crate::protocol::{RequestCode, Status, pull_flag};

pub(super) const MAX_MESSAGES: u32 = 32;
/// How long a broker may park a pull at the end of a queue.
pub(super) const LONG_POLL: Duration = Duration::from_secs(15);
/// Apache's broker looks for expired pulls only this often.
pub(super) const LONG_POLL_SLACK: Duration = Duration::from_secs(6);

/// The wait before a failed request is made again.
pub(super) const PAUSE: Duration = Duration::from_millis(500);

/// Where to begin in each queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message that is still kept.
    First,
    /// At the first message that is stored after `build` was called.
    Last,
    /// At the first message that was stored at or after this time.
    Time(SystemTime),
    /// At this offset, or at the nearer end of a queue that does not have it.
    Offset(u64),
}

/// Which of a topic's messages to receive. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    tags: Vec<String>,
    sql: Option<String>,
}

impl Filter {
    /// The messages that have one of these tags. With none listed, all messages.
    pub fn tags(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: tags.into_iter().map(Into::into).collect(), sql: None }
    }

    /// The messages whose properties satisfy an SQL92 condition, such as `region = 'eu' AND total >
    /// 100`.
    pub fn sql(condition: &str) -> Self {
        Self { tags: Vec::new(), sql: Some(condition.into()) }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let is_bad = |tag: &&String| {
            ["", "*"].contains(&&***tag) || tag.trim() != *tag || tag.contains("||")
        };
        match self.tags.iter().find(is_bad) {
            Some(tag) => Err(Error::invalid(format_args!("no filter can name the tag {tag:?}"))),
            None => Ok(()),
        }
    }

    /// The type and the text of the expression.
    pub(super) fn expression(&self) -> (&'static str, String) {
        match &self.sql {
            Some(condition) => ("SQL92", condition.clone()),
            None if self.tags.is_empty() => ("TAG", "*".into()),
            None => ("TAG", self.tags.join(" || ")),
        }
    }

    /// Apache's broker compares only the hashes of tags.
    pub(super) fn admits(&self, message: &Received) -> bool {
        self.tags.is_empty() || self.tags.iter().any(|tag| Some(&**tag) == message.tag())
    }

    pub(super) fn subscription(&self, topic: &str, version: u64) -> Value {
        let (kind, text) = self.expression();
        let hashes = Vec::from_iter(self.tags.iter().map(|tag| TagHash::of(tag.as_bytes()).0));
        json!({
            "topic": topic, "expressionType": kind, "subString": text, "subVersion": version,
            "tagsSet": self.tags, "codeSet": hashes, "classFilterMode": false,
        })
    }

    /// The request that has a broker compile the filter, if it is SQL. In a pull, Apache's broker
    /// takes bad SQL to match everything.
    pub(super) fn check_request(&self, topic: &str, group: &str, member: &str) -> Option<Request> {
        self.sql.as_ref()?;
        let subscription = self.subscription(topic, 0);
        let body = json!({"clientId": member, "group": group, "subscriptionData": subscription});
        Some(Request::new(RequestCode::CHECK_SUBSCRIPTION).json(&body))
    }
}

/// Checks the names and the filters of a group's member.
pub(super) fn check_subscriptions(
    group: &str,
    topics: &BTreeMap<String, Filter>,
) -> Result<(), Error> {
    names::group(group.as_bytes()).map_err(Error::invalid)?;
    if topics.is_empty() {
        return Err(Error::invalid("a consumer must subscribe to a topic"));
    }
    topics.iter().try_for_each(|(topic, filter)| {
        names::topic(topic.as_bytes()).map_err(Error::invalid)?;
        filter.check()
    })
}

/// One queue, as a group reads it.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub client: Client,
    pub group: String,
    pub topic: String,
    pub queue: Queue,
    pub filter: Filter,
}

pub(super) struct Pulled {
    pub messages: Vec<Received>,
    pub next: u64,
    /// The offset was outside the queue, or an operator has reset it.
    pub has_moved: bool,
    pub is_at_end: bool,
    /// The queue ends before the offset that was asked for, as after a crash or on a slave.
    pub is_short: bool,
}

impl Source {
    pub(super) fn request(&self, code: RequestCode) -> Request {
        about_queue(code, &self.group, &self.topic, self.queue.id())
            .field("bname", self.queue.broker())
    }

    pub(super) async fn locate(
        &self,
        pool: &Pool,
        address: &str,
        start: Start,
    ) -> Result<u64, Error> {
        let ask = |request: Request| async move {
            pool.call(address, &request).await?.ok()?.field::<u64>("offset")
        };
        let [min, max] =
            [RequestCode::MIN_OFFSET, RequestCode::MAX_OFFSET].map(|it| self.request(it));
        match start {
            Start::First => ask(min).await,
            Start::Last => ask(max).await,
            Start::Offset(offset) => Ok(offset.max(ask(min).await?).min(ask(max).await?)),
            Start::Time(time) => {
                let millis = i64::try_from(Timestamp::from(time).0).unwrap_or(i64::MAX);
                ask(self.request(RequestCode::SEARCH_OFFSET).field("timestamp", millis)).await
            }
        }
    }

    /// With `wait`, the broker parks the request for a while if there is nothing to read.
    pub(super) async fn pull(
        &self,
        pool: &Pool,
        address: &str,
        offset: u64,
        wait: bool,
    ) -> Result<Pulled, Error> {
        let (kind, text) = self.filter.expression();
        let mut request = self
            .request(RequestCode::PULL)
            .field("queueOffset", offset)
            .field("maxMsgNums", MAX_MESSAGES)
            .field("sysFlag", pull_flag::SUBSCRIPTION | if wait { pull_flag::SUSPEND } else { 0 })
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", LONG_POLL.as_millis())
            .field("subVersion", 0)
            .field("expressionType", kind)
            .field("subscription", text);
        if wait {
            request.long_poll = LONG_POLL + LONG_POLL_SLACK;
        }
        let reply = pool.call(address, &request).await?;
        let reply = match reply.status {
            Status::PULL_NOT_FOUND | Status::PULL_AGAIN | Status::PULL_OFFSET_MOVED => reply,
            _ => reply.ok()?,
        };
        let mut messages = self.client.decode(self.queue.broker(), &reply.body)?;
        messages.retain(|message| self.filter.admits(message));
        let next: u64 = reply.field("nextBeginOffset")?;
        // A slave that is behind gives this answer at once, so without a pause the pulls would
        // spin.
        if matches!(reply.status, Status::PULL_AGAIN | Status::PULL_OFFSET_MOVED) && next == offset
        {
            tokio::time::sleep(PAUSE).await;
        }
        let end: u64 = reply.field("maxOffset")?;
        Ok(Pulled {
            messages,
            next,
            has_moved: reply.status == Status::PULL_OFFSET_MOVED,
            is_at_end: next >= end,
            is_short: end < offset,
        })
    }
}
