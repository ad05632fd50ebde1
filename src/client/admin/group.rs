//! What the brokers know of a group, put together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::cluster::{Broker, Cluster, Gaps, gather, readers};
use super::node::{
    Member, Node, Position, Result, Subscription, TOOLS_GROUP, Unacknowledged, if_allowed,
};
use crate::client::consumer::coordinator::average_share;
use crate::client::{Error, ErrorKind, Received};
use crate::message::{Timestamp, names};
use crate::protocol::bodies::MessageQueue;

/// Apache's broker makes these groups for its own ends.
const SYSTEM_GROUPS: [&str; 5] = [
    TOOLS_GROUP,
    "CID_ONS-HTTP-PROXY",
    "FILTERSRV_CONSUMER",
    "SCHEDULE_CONSUMER",
    "SELF_TEST_C_GROUP",
];
const SYSTEM_GROUP_PREFIXES: [&str; 2] = ["CID_ONSAPI_", "CID_RMQ_SYS_"];
/// A member that has room pulls again within this time of getting messages.
const PULLS_AGAIN: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct GroupState {
    pub name: String,
    /// By client id.
    pub members: BTreeMap<String, Member>,
    /// By topic, as the brokers hold them for the whole group.
    pub subscriptions: BTreeMap<String, Subscription>,
    /// Broadcasting members keep their offsets to themselves.
    pub is_broadcasting: bool,
    pub queues: Vec<Progress>,
    pub gaps: Gaps,
}

/// A group in one queue.
#[derive(Debug)]
pub(crate) struct Progress {
    pub position: Position,
    /// Messages that have expired do not count.
    pub lag: u64,
    /// The oldest message that is not consumed. It is unknown while the topic may not be read.
    pub next: Option<Next>,
    /// The members that have the queue.
    pub members: Vec<String>,
    /// The latest pull by a member. Only RingMQ tells.
    pub pull: Option<LastPull>,
}

/// A message without its body.
#[derive(Debug)]
pub(crate) struct Next {
    pub id: String,
    pub offset: u64,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub stored_at: Timestamp,
    pub age: Duration,
}

#[derive(Debug)]
pub(crate) struct LastPull {
    pub member: String,
    /// The time since the pull, and since the group's offset changed.
    pub idle: Duration,
    unmoved: Duration,
}

pub(crate) fn is_system_group(name: &str) -> bool {
    SYSTEM_GROUPS.contains(&name) || SYSTEM_GROUP_PREFIXES.iter().any(|it| name.starts_with(it))
}

impl Cluster {
    /// Fails if there is no such group.
    pub(crate) async fn group(&self, name: &str) -> Result<GroupState> {
        let state = self.group_state(name).await?;
        if state.members.is_empty() && state.queues.is_empty() {
            self.brokers_with_group(name).await?;
        }
        Ok(state)
    }

    /// The brokers that know the group, and those that cannot say. There is at least one.
    pub(crate) async fn brokers_with_group(&self, name: &str) -> Result<Vec<&Broker>> {
        let mut found = Vec::new();
        for broker in &self.brokers {
            let has_group = match broker.reader() {
                Some(node) => node.has_group(name).await?,
                None => None,
            };
            found.extend((has_group != Some(false)).then_some(broker));
        }
        if found.is_empty() {
            let text = format_args!(
                "there is no group {name}; `ringmq group list` shows those that exist, and a group \
                 begins when its first member connects"
            );
            return Err(Error::new(ErrorKind::NoRoute, text));
        }
        Ok(found)
    }

    pub(super) async fn group_state(&self, name: &str) -> Result<GroupState> {
        let (nodes, gaps) = readers(&self.brokers);
        let mut state = GroupState { name: name.into(), gaps, ..GroupState::default() };
        for node in &nodes {
            let online = node.connections(name).await?;
            state.is_broadcasting |= online.message_model.is_some_and(|it| it == "BROADCASTING");
            online.connection_set.into_iter().for_each(|member| state.add(member));
            state.subscriptions.extend(online.subscription_table);
        }
        for node in nodes.into_iter().take(if state.is_broadcasting { 0 } else { usize::MAX }) {
            let mut positions = node.positions(name, None).await?;
            // A group that is stuck on its first message has no offsets yet.
            for topic in state.subscriptions.keys() {
                if positions.iter().all(|it| it.topic != *topic) {
                    positions.extend(node.positions(name, Some(topic)).await?);
                }
            }
            state.queues.extend(gather(positions.into_iter().map(|it| progress(node, it))).await?);
        }
        state.add_unvisited_queues();
        state.queues.sort_by_cached_key(|it| {
            let Position { topic, queue, .. } = &it.position;
            (topic.starts_with(names::RETRY_PREFIX), topic.clone(), queue.clone())
        });
        state.match_members_to_queues();
        Ok(state)
    }

    /// Where the brokers do not know who has which queue, the members do. Returns what the reader
    /// should know of how that went.
    pub(crate) async fn ask_for_shares(&self, state: &mut GroupState) -> Vec<String> {
        let mut notes = Vec::new();
        let mut unknown =
            Vec::from_iter(state.members.values_mut().filter(|it| it.queues.is_none()));
        let broker =
            state.queues.first().and_then(|it| self.broker(it.position.queue.broker()).ok());
        let Some(node) = broker.and_then(Broker::reader).filter(|_| !unknown.is_empty()) else {
            return notes;
        };
        for topic in state.subscriptions.keys() {
            if let Err(error) = node.fill_in_queues(&state.name, topic, &mut unknown).await {
                notes.push(format!("warning: the members did not tell their queues: {error}"));
                break;
            }
        }
        notes.extend(state.assume_even_shares());
        state.match_members_to_queues();
        notes
    }
}

async fn progress(node: &Node, position: Position) -> Result<Progress> {
    let Position { topic, queue, offset, end, .. } = &position;
    let (mut lag, mut next) = (end.saturating_sub(*offset), None);
    if lag > 0
        && let Some(found) = if_allowed(node.optional().read(topic, queue.id(), *offset, 1).await)?
    {
        next = found.first().map(Next::of);
        lag = next.as_ref().map_or(0, |it| end.saturating_sub(it.offset));
    }
    let lag = position.pop.map_or(lag, Unacknowledged::total);
    Ok(Progress { position, lag, next, members: Vec::new(), pull: None })
}

impl Next {
    fn of(message: &Received) -> Self {
        let stored_at = Timestamp::from(message.stored_at());
        Self {
            id: message.id().into(),
            offset: message.offset(),
            tag: message.tag().map(String::from),
            keys: message.keys().map(String::from).collect(),
            stored_at,
            age: Duration::from_millis(Timestamp::now() - stored_at),
        }
    }
}

impl Progress {
    /// An offset that has stood for less may only be waiting for its member's next commit.
    pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(10);

    /// The age of the oldest unconsumed message.
    pub(crate) fn age(&self) -> Option<Duration> {
        if self.lag == 0 { Some(Duration::ZERO) } else { self.next.as_ref().map(|it| it.age) }
    }

    /// How long the offset has stood at a message, though a member has pulled from the queue. Under
    /// POP the message must have been handed out.
    pub(crate) fn stuck_for(&self) -> Option<Duration> {
        let popped = self.position.pop.map(|it| Duration::from_millis(it.unmoved_millis));
        let unmoved = popped.filter(|it| !it.is_zero()).or(self.pull.as_ref().map(|it| it.unmoved));
        Some(self.next.as_ref()?.age.min(unmoved?))
    }

    /// Who pulled last, or else who has the queue.
    pub(crate) fn reader(&self) -> String {
        self.pull.as_ref().map_or_else(|| self.holders(), |it| it.member.clone())
    }

    /// Whether the member that pulled last still does. One that has been given all there is waits
    /// at the broker. One that has stopped has no room for more, or hangs.
    pub(crate) fn is_pulled(&self) -> Option<bool> {
        let LastPull { member, idle, .. } = self.pull.as_ref()?;
        let is_waiting = self.position.pulled >= self.position.end && self.members.contains(member);
        Some(is_waiting || *idle < PULLS_AGAIN)
    }

    /// Who has the queue, in words. Under POP there may be thousands.
    pub(crate) fn holders(&self) -> String {
        match self.members.len() {
            count @ 2.. if self.position.pop.is_some() => format!("any of {count}"),
            _ => self.members.join(", "),
        }
    }

    fn message_queue(&self) -> MessageQueue {
        let Position { topic, queue, .. } = &self.position;
        let (broker_name, queue_id) = (queue.broker().into(), queue.id().into());
        MessageQueue { broker_name, queue_id, topic: topic.clone() }
    }
}

impl GroupState {
    /// Each broker tells of its own queues.
    fn add(&mut self, member: Member) {
        match self.members.get_mut(&member.client_id) {
            Some(Member { queues: Some(queues), pulls, .. }) => {
                queues.extend(member.queues.unwrap_or_default());
                pulls.extend(member.pulls);
            }
            _ => drop(self.members.insert(member.client_id.clone(), member)),
        }
    }

    /// In a topic that the group POPs, all is ready in the queues that no POP has reached yet.
    fn add_unvisited_queues(&mut self) {
        let popped = self.queues.iter().filter(|it| it.position.pop.is_some());
        let topics = BTreeSet::from_iter(popped.map(|it| it.position.topic.clone()));
        for queue in self.queues.iter_mut().filter(|it| topics.contains(&it.position.topic)) {
            let ready = Unacknowledged { ready: queue.lag, ..Unacknowledged::default() };
            queue.position.pop.get_or_insert(ready);
        }
    }

    fn match_members_to_queues(&mut self) {
        let key = |it: &MessageQueue| (it.topic.clone(), it.broker_name.clone(), it.queue_id);
        let mut queues = BTreeMap::new();
        for queue in &mut self.queues {
            queue.members.clear();
            queues.insert(key(&queue.message_queue()), queue);
        }
        // Under POP, all who subscribe to a topic share its queues.
        for member in self.members.values_mut() {
            let subscribed = member.subscriptions.iter().flatten().map(|it| &it.topic);
            let topics = BTreeSet::from_iter(subscribed);
            let is_shared = |it: &&&mut Progress| {
                it.position.pop.is_some() && topics.contains(&it.position.topic)
            };
            let shared =
                Vec::from_iter(queues.values().filter(is_shared).map(|it| it.message_queue()));
            if let Some(own) = &mut member.queues {
                own.retain(|it| queues.get(&key(it)).is_none_or(|it| it.position.pop.is_none()));
                own.extend(shared);
            }
        }
        for (id, member) in &self.members {
            for own in member.queues.iter().flatten() {
                queues.entry(key(own)).and_modify(|it| it.members.push(id.clone()));
            }
            for pull in &member.pulls {
                let [idle, unmoved] =
                    [pull.idle_millis, pull.unmoved_millis].map(Duration::from_millis);
                let last = LastPull { member: id.clone(), idle, unmoved };
                queues.entry(key(&pull.queue)).and_modify(|it| it.pull = Some(last));
            }
        }
    }

    /// A member that does not tell most likely has what the clients' default rule gives it.
    fn assume_even_shares(&mut self) -> Vec<String> {
        let (count, mut notes) = (self.members.len(), Vec::new());
        for (rank, member) in self.members.values_mut().enumerate() {
            if member.queues.is_none() {
                let id = &member.client_id;
                notes.push(format!("The queues of {id} are assumed from an even split."));
                let topics = self.queues.chunk_by(|a, b| a.position.topic == b.position.topic);
                let shares = topics.flat_map(|all| &all[average_share(all.len(), count, rank)]);
                member.queues = Some(shares.map(Progress::message_queue).collect());
            }
        }
        notes
    }

    pub(crate) fn mode(&self) -> &'static str {
        match self {
            Self { is_broadcasting: true, .. } => "broadcasting",
            _ if self.members.is_empty() => "offline",
            _ => "clustering",
        }
    }

    pub(crate) fn lag(&self) -> Option<u64> {
        let lags = self.queues.iter().map(|it| it.lag);
        (!self.is_broadcasting).then(|| lags.fold(0, u64::saturating_add))
    }

    /// The sum over the queues that the group POPs, if there are any.
    pub(crate) fn popped(&self) -> Option<Unacknowledged> {
        self.queues.iter().filter_map(|it| it.position.pop).reduce(|a, b| Unacknowledged {
            ready: a.ready.saturating_add(b.ready),
            in_flight: a.in_flight.saturating_add(b.in_flight),
            unmoved_millis: a.unmoved_millis.max(b.unmoved_millis),
        })
    }

    /// The oldest message that is not acknowledged, in the queues that the group POPs.
    pub(crate) fn oldest_popped(&self) -> Option<(&Position, &Next)> {
        let popped = self.queues.iter().filter(|it| it.position.pop.is_some());
        popped
            .filter_map(|it| Some((&it.position, it.next.as_ref()?)))
            .min_by_key(|it| it.1.stored_at)
    }

    pub(crate) fn lag_seconds(&self) -> Option<u64> {
        let most = self.queues.iter().try_fold(0, |most, it| Some(it.age()?.as_secs().max(most)));
        most.filter(|_| !self.is_broadcasting)
    }

    /// The topics that the group subscribes to or has offsets in, without its retry topic.
    pub(crate) fn topics(&self) -> BTreeSet<&str> {
        let all = self.queues.iter().map(|it| &it.position.topic).chain(self.subscriptions.keys());
        all.map(String::as_str).filter(|it| !it.starts_with(names::RETRY_PREFIX)).collect()
    }

    /// The members by what they subscribe to, unless all agree.
    pub(crate) fn disagreement(&self) -> BTreeMap<String, Vec<&str>> {
        let mut camps = BTreeMap::<_, Vec<_>>::new();
        for member in self.members.values() {
            if let Some(subscriptions) = &member.subscriptions {
                camps.entry(summary(subscriptions)).or_default().push(&*member.client_id);
            }
        }
        if camps.len() > 1 { camps } else { BTreeMap::new() }
    }
}

/// Two lists that select the same messages give the same text.
pub(crate) fn summary<'a>(subscriptions: impl IntoIterator<Item = &'a Subscription>) -> String {
    let own = subscriptions.into_iter().filter(|it| !it.topic.starts_with(names::RETRY_PREFIX));
    let parts = own.map(|it @ Subscription { topic, filter, .. }| match it.tags() {
        None => format!("{topic} (where {})", filter.trim()),
        Some(tags) if tags.is_empty() => topic.clone(),
        Some(tags) => format!("{topic} ({})", Vec::from_iter(tags).join(" || ")),
    });
    Vec::from_iter(BTreeSet::from_iter(parts)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Queue;

    #[test]
    fn only_a_silent_member_is_given_its_even_share() {
        let queue = |(topic, id): (&str, u32)| {
            let (topic, queue) = (topic.into(), Queue::new("b", id));
            let position = Position { topic, queue, offset: 0, pulled: 0, end: 0, pop: None };
            Progress { position, lag: 0, next: None, members: Vec::new(), pull: None }
        };
        let member = |(id, queues): (&str, _)| {
            (id.into(), Member { client_id: id.into(), queues, ..Member::default() })
        };
        let mut state = GroupState {
            members: [("silent", None), ("told", Some(Vec::new()))].map(member).into(),
            queues: [("T", 0), ("T", 1), ("T", 2), ("U", 0)].map(queue).into(),
            ..GroupState::default()
        };
        assert_eq!(state.assume_even_shares().len(), 1);
        state.match_members_to_queues();
        let owned = state.queues.iter().map(|it| it.members.concat());
        assert_eq!(Vec::from_iter(owned), ["silent", "silent", "", "silent"]);
    }
}
