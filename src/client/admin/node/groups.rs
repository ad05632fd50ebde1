//! Consumer groups: their members, offsets and locks.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Node, Result, if_allowed};
use crate::client::request::{Request, about_queue};
use crate::client::{Error, Queue};
use crate::message::{Timestamp, tags_in};
use crate::protocol::bodies::{MessageQueue, ModeSetting};
use crate::protocol::{RequestCode, Status, queue_map};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Connections {
    pub connection_set: Vec<Member>,
    pub subscription_table: BTreeMap<String, Subscription>,
    pub message_model: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Member {
    pub client_id: String,
    pub client_addr: String,
    pub language: Option<String>,
    pub version: i32,
    /// Only RingMQ tells this, and only of a gRPC client.
    pub grpc_release: Option<String>,
    /// Only RingMQ tells a member's subscriptions and queues.
    pub subscriptions: Option<Vec<Subscription>>,
    pub queues: Option<Vec<MessageQueue>>,
    /// The queues that it has been the last to pull from, however long ago.
    pub pulls: Vec<Pull>,
}

impl Member {
    pub(crate) fn protocol(&self) -> &'static str {
        if self.grpc_release.is_some() { "gRPC" } else { "Remoting" }
    }

    /// The release of RocketMQ whose protocol the client says it speaks. Clients send a place in a
    /// list that has a snapshot and a release for each of 4.0.0, 4.0.1 and so on.
    pub(crate) fn release(&self) -> Option<String> {
        const V4_0_0_SNAPSHOT: i32 = 212;
        if self.grpc_release.is_some() {
            return self.grpc_release.clone();
        }
        let steps =
            self.version.checked_sub(V4_0_0_SNAPSHOT).filter(|it| (0..400).contains(it))? / 2;
        Some(format!("{}.{}.{}", 4 + steps / 100, steps / 10 % 10, steps % 10))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pull {
    pub queue: MessageQueue,
    pub idle_millis: u64,
    pub unmoved_millis: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Subscription {
    pub topic: String,
    #[serde(rename(deserialize = "subString"))]
    pub filter: String,
    #[serde(rename(deserialize = "expressionType"))]
    pub filter_type: Option<String>,
}

impl Subscription {
    /// Empty for all messages, and `None` for an SQL92 condition.
    pub(crate) fn tags(&self) -> Option<BTreeSet<&str>> {
        (self.filter_type.as_deref() != Some("SQL92")).then(|| terms(&self.filter))
    }
}

/// The tags of an expression, in no order. An SQL92 condition is one term.
pub(crate) fn terms(expression: &str) -> BTreeSet<&str> {
    tags_in(expression).filter(|term| *term != "*").collect()
}

/// The next message to consume in each queue of a topic. A negative one stands for none.
pub(crate) type Offsets = BTreeMap<u32, i64>;

/// By topic and then by group.
pub(crate) type AllOffsets = BTreeMap<String, BTreeMap<String, Offsets>>;

/// Where a group is in one queue.
#[derive(Clone, Debug)]
pub(crate) struct Position {
    pub topic: String,
    pub queue: Queue,
    /// The next message to consume.
    pub offset: u64,
    /// Where the latest pull began, or where the next POP will.
    pub pulled: u64,
    pub end: u64,
    /// Only RingMQ tells, and only while the group POPs the queue. `offset` is then that of the
    /// oldest message that is not acknowledged.
    pub pop: Option<Unacknowledged>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Unacknowledged {
    pub ready: u64,
    pub in_flight: u64,
    /// How long the same delivery has been the first that is not acknowledged.
    pub unmoved_millis: u64,
}

impl Unacknowledged {
    pub(crate) fn total(self) -> u64 {
        self.ready.saturating_add(self.in_flight)
    }
}

fn about(code: RequestCode, group: &str) -> Request {
    Request::new(code).field("consumerGroup", group)
}

/// With no time, it is to the end, or to an offset that is added.
fn reset_offsets(group: &str, topic: &str, time: Option<Timestamp>) -> Request {
    Request::new(RequestCode::RESET_OFFSETS)
        .field("topic", topic)
        .field("group", group)
        .field("timestamp", time.map_or("-1".into(), |time| time.to_string()))
        .field("isForce", true)
}

fn member_offsets(group: &str, topic: &str) -> Request {
    Request::new(RequestCode::MEMBER_OFFSETS).field("topic", topic).field("group", group)
}

impl Node {
    /// `None` if the account may not know: only an administrator may list the groups, and a question
    /// about one would create it.
    pub(crate) async fn has_group(&self, group: &str) -> Result<Option<bool>> {
        if_allowed(self.optional().listed_group(group).await.map(|it| it.is_some()))
    }

    pub(crate) async fn groups(&self) -> Result<Vec<String>> {
        Ok(self.all_group_settings().await?.into_keys().collect())
    }

    pub(crate) async fn delete_group(&self, group: &str) -> Result<()> {
        let request = Request::new(RequestCode::DELETE_GROUP).field("groupName", group);
        self.ask(request.field("cleanOffset", true).field("removeOffset", true)).await.map(drop)
    }

    /// Empty for a group that is offline.
    pub(crate) async fn connections(&self, group: &str) -> Result<Connections> {
        let reply = self.call(about(RequestCode::CONSUMER_CONNECTIONS, group)).await?;
        if reply.status == Status::GROUP_OFFLINE {
            Ok(Connections::default())
        } else {
            reply.ok()?.json()
        }
    }

    /// The connected producers, by their group.
    pub(crate) async fn producers(&self) -> Result<BTreeMap<String, Vec<Member>>> {
        #[derive(Deserialize)]
        struct Producer {
            #[serde(rename = "remoteIP")]
            remote_ip: String,
            #[serde(flatten)]
            member: Member,
        }
        let all: BTreeMap<String, Vec<Producer>> =
            self.member(RequestCode::ALL_PRODUCERS, "data").await?;
        // Java writes an address as `name/ip:port`.
        let member = |Producer { remote_ip, member }| Member {
            client_addr: remote_ip.rsplit('/').next().unwrap_or_default().into(),
            ..member
        };
        Ok(all
            .into_iter()
            .map(|(group, all)| (group, all.into_iter().map(member).collect()))
            .collect())
    }

    /// Has the broker ask these members which of the topic's queues they have.
    pub(crate) async fn fill_in_queues(
        &self,
        group: &str,
        topic: &str,
        members: &mut [&mut Member],
    ) -> Result<()> {
        let reply = self.ask(member_offsets(group, topic)).await?;
        for member in members {
            if let Some(table) = queue_map::read::<IgnoredAny>(&reply.body, &member.client_id) {
                member.queues.get_or_insert_default().extend(table.into_iter().map(|it| it.0));
            }
        }
        Ok(())
    }

    /// Has the broker ask each member for its own offsets in the topic. `None` stands for no
    /// answer.
    pub(crate) async fn offsets_of(
        &self,
        group: &str,
        topic: &str,
        members: &[Member],
    ) -> Result<Vec<Option<Offsets>>> {
        let reply = self.ask(member_offsets(group, topic)).await?;
        let offsets = members.iter().map(|member| {
            let table = queue_map::read::<i64>(&reply.body, &member.client_id)?.into_iter();
            let own = table.filter(|(queue, _)| queue.broker_name == self.name);
            own.map(|(queue, offset)| Some((queue.queue_id.try_into().ok()?, offset))).collect()
        });
        Ok(offsets.collect())
    }

    pub(crate) async fn all_offsets(&self) -> Result<AllOffsets> {
        let table: BTreeMap<String, Offsets> =
            self.member(RequestCode::ALL_OFFSETS, "offsetTable").await?;
        let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (key, offsets) in table {
            // Apache's broker also keeps hints for broadcasting groups, under a longer key.
            if let [topic, group] = Vec::from_iter(key.split('@'))[..] {
                all.entry(topic.to_owned()).or_default().insert(group.to_owned(), offsets);
            }
        }
        Ok(all)
    }

    /// The group's positions in one topic, or in all that the group has offsets for.
    pub(crate) async fn positions(
        &self,
        group: &str,
        topic: Option<&str>,
    ) -> Result<Vec<Position>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            broker_offset: i64,
            consumer_offset: i64,
            #[serde(default)]
            pull_offset: i64,
            pop: Option<Unacknowledged>,
        }
        let request = about(RequestCode::CONSUME_STATS, group);
        let request = topic.into_iter().fold(request, |it, topic| it.field("topic", topic));
        let mut table = self.offset_table::<Entry>(self.call(request).await?)?;
        table.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        let positions = table.into_iter().map(|(topic, queue, entry)| Position {
            topic,
            queue,
            offset: entry.consumer_offset.try_into().unwrap_or(0),
            pulled: entry.pull_offset.try_into().unwrap_or(0),
            end: entry.broker_offset.try_into().unwrap_or(0),
            pop: entry.pop,
        });
        Ok(positions.collect())
    }

    /// The first message stored at or after `time`, or the end of the queue.
    pub(crate) async fn offset_at(&self, topic: &str, queue: u32, time: Timestamp) -> Result<u64> {
        let request = Request::new(RequestCode::SEARCH_OFFSET).field("topic", topic);
        self.ask(request.field("queueId", queue).field("timestamp", time)).await?.field("offset")
    }

    /// Moves a group to `time`, or to the end without one. `planned` is where that is in each
    /// queue, for Apache's 4.9, which cannot move a group that is offline.
    pub(crate) async fn reset(
        &self,
        group: &str,
        topic: &str,
        time: Option<Timestamp>,
        planned: &[(u32, u64)],
    ) -> Result<BTreeMap<u32, u64>> {
        let reply = self.call(reset_offsets(group, topic, time)).await?;
        if reply.status == Status::GROUP_OFFLINE {
            for &(queue, offset) in planned {
                self.commit(group, topic, queue, offset).await?;
            }
            return Ok(planned.iter().copied().collect());
        }
        Ok(self.offset_table(reply)?.into_iter().map(|(_, queue, it)| (queue.id(), it)).collect())
    }

    /// Moves a group in one queue. Apache's broker would move it in all, unless it has the setting
    /// `useServerSideResetOffset`, which only an administrator may read. If it `only_skips`, a group
    /// that POPs keeps its acks beyond the offset.
    pub(crate) async fn reset_queue(
        &self,
        group: &str,
        topic: &str,
        queue: u32,
        offset: u64,
        only_skips: bool,
    ) -> Result<()> {
        const SETTING: &str = "useServerSideResetOffset";
        let lacks_setting = match self.optional().config().await {
            Err(error) if error.status() == Some(Status::NO_PERMISSION) => false,
            config => config?.get(SETTING).is_none_or(|it| it != "true"),
        };
        if lacks_setting && self.connections(group).await?.connection_set.is_empty() {
            return self.commit(group, topic, queue, offset).await;
        } else if lacks_setting {
            let text = format_args!(
                "without {SETTING}, one queue can be moved only while the group is offline"
            );
            return Err(Error::invalid(text));
        }
        let request =
            reset_offsets(group, topic, None).field("queueId", queue).field("offset", offset);
        self.ask(request.field("skip", only_skips)).await.map(drop)
    }

    /// The modes that tools have set. A broker that has no POP has none.
    pub(crate) async fn modes(&self) -> Result<Vec<ModeSetting>> {
        let reply = self.call(Request::new(RequestCode::ALL_MODES)).await?;
        if reply.status == Status::NOT_SUPPORTED {
            return Ok(Vec::new());
        }
        let all: Option<BTreeMap<String, BTreeMap<String, _>>> =
            reply.ok()?.member("messageRequestModeMap")?;
        Ok(all
            .into_iter()
            .flat_map(BTreeMap::into_values)
            .flat_map(BTreeMap::into_values)
            .collect())
    }

    pub(crate) async fn set_mode(&self, setting: &ModeSetting) -> Result<()> {
        self.ask(Request::new(RequestCode::SET_MODE).json(&json!(setting))).await.map(drop)
    }

    /// Has RingMQ log who is about to `resend` or `discard` a group's dead letters.
    pub(crate) async fn log_dead_letters(
        &self,
        group: &str,
        action: &str,
        count: u64,
    ) -> Result<()> {
        let request = Request::new(RequestCode::LOG_DEAD_LETTERS).field("group", group);
        match self.call(request.field("action", action).field("count", count)).await? {
            reply if reply.status == Status::NOT_SUPPORTED => Ok(()),
            reply => reply.ok().map(drop),
        }
    }

    /// The group's committed offset, or 0 if it has none.
    pub(crate) async fn committed(&self, group: &str, topic: &str, queue: u32) -> Result<u64> {
        let reply = self.call(about_queue(RequestCode::QUERY_OFFSET, group, topic, queue)).await?;
        if reply.status == Status::NOT_FOUND { Ok(0) } else { reply.ok()?.field("offset") }
    }

    pub(crate) async fn commit(
        &self,
        group: &str,
        topic: &str,
        queue: u32,
        offset: u64,
    ) -> Result<()> {
        let request = about_queue(RequestCode::COMMIT_OFFSET, group, topic, queue);
        self.ask(request.field("commitOffset", offset)).await.map(drop)
    }

    /// Takes or renews, for a minute, the lock that a [`Queue::lock_body`] names. False if another
    /// owner has it.
    pub(crate) async fn lock(&self, lock: &Value) -> Result<bool> {
        self.ask(Request::new(RequestCode::LOCK_QUEUES).json(lock)).await?.grants_lock()
    }

    pub(crate) async fn unlock(&self, lock: &Value) -> Result<()> {
        self.ask(Request::new(RequestCode::UNLOCK_QUEUES).json(lock)).await.map(drop)
    }
}
