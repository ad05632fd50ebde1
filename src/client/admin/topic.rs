//! A topic across its brokers: what it holds, and its creation, change and deletion.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::{Broker, Cluster, Gaps, Outcomes, gather, masters, readers};
use super::group::is_system_group;
use super::node::{Extent, Node, Result, TopicSettings, if_allowed};
use crate::client::request::Request;
use crate::client::route::Route;
use crate::client::{Error, ErrorKind, Queue};
use crate::message::names;
use crate::message::perm::{INHERIT, READ, WRITE};
use crate::protocol::RequestCode;

const USUAL_QUEUES: u32 = 4;

#[derive(Debug)]
pub(crate) struct TopicState {
    pub name: String,
    pub route: Route,
    pub extents: BTreeMap<Queue, Extent>,
    pub gaps: Gaps,
}

impl TopicState {
    pub(crate) fn messages(&self) -> u64 {
        self.extents.values().map(Extent::messages).fold(0, u64::saturating_add)
    }

    /// What clients may do on one broker or another.
    pub(super) fn perm(&self) -> u8 {
        self.route.brokers.iter().fold(0, |all, it| all | it.perm)
    }

    pub(crate) fn access(&self) -> &'static str {
        access(self.perm())
    }
}

/// Each permission of a topic, by its name.
pub(crate) const ACCESSES: [(&str, u8); 4] =
    [("read-write", READ | WRITE), ("read-only", READ), ("write-only", WRITE), ("none", 0)];

/// What a topic takes from gRPC clients. `any` stands for a topic with no type.
pub(crate) const TYPES: [&str; 6] = ["any", "normal", "fifo", "delay", "transaction", "priority"];
const TYPE_ATTRIBUTE: &str = "message.type";

/// One of [`names::attribute`], and its new value. Without one it is removed.
pub(crate) type AttributeEdit = (&'static str, Option<String>);

fn set_attributes(settings: &mut TopicSettings, kind: Option<&str>, edits: &[AttributeEdit]) {
    let own_type = |kind: &str| (!kind.eq_ignore_ascii_case(TYPES[0])).then(|| kind.to_uppercase());
    for (name, value) in edits.iter().cloned().chain(kind.map(|it| (TYPE_ATTRIBUTE, own_type(it))))
    {
        match value {
            Some(value) => settings.attributes.insert(name.into(), value),
            None => settings.attributes.remove(name),
        };
    }
}

/// What a topic's attributes say, in words. Where its brokers differ, each value is listed.
#[derive(Debug)]
pub(crate) struct TopicTraits {
    pub kind: String,
    /// `default` for that of the broker's log.
    pub retention: String,
    pub send_limit: String,
}

/// What is `None` stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Default)]
pub(crate) struct TopicChange<'a> {
    pub queues: Option<u32>,
    pub perm: Option<u8>,
    /// One of [`TYPES`].
    pub kind: Option<&'a str>,
    pub attributes: &'a [AttributeEdit],
}

pub(super) fn access(perm: u8) -> &'static str {
    ACCESSES.iter().find(|it| it.1 == perm & (READ | WRITE)).expect("all four are listed").0
}

#[derive(Debug, Default)]
pub(crate) struct NewTopic<'a> {
    /// On each broker. The default is what the topic has elsewhere, or else 4.
    pub queues: Option<u32>,
    /// One of [`TYPES`]. The default is what the topic has elsewhere, or else `any`.
    pub kind: Option<&'a str>,
    pub attributes: &'a [AttributeEdit],
    /// Needed only if the name servers know several.
    pub cluster: Option<&'a str>,
    /// Only this one, and not all of the cluster.
    pub broker: Option<&'a str>,
}

/// Where a topic has been created, with how many queues, and which groups start at their beginning.
#[derive(Debug, Default)]
pub(crate) struct Created {
    pub brokers: Vec<String>,
    pub queues: u32,
    pub groups: BTreeSet<String>,
}

impl Cluster {
    /// Whether brokers or tools create this topic for their own use.
    pub(crate) fn is_built_in(&self, topic: &str) -> bool {
        use names::{DEAD_LETTER_PREFIX, HANDLED_PREFIX, RETRY_PREFIX};
        let prefixes = [RETRY_PREFIX, DEAD_LETTER_PREFIX, HANDLED_PREFIX, "RMQ_SYS_"];
        let stem = topic.strip_suffix("_REPLY_TOPIC").unwrap_or(topic);
        names::is_system(topic)
            || topic == "BenchmarkTest"
            || prefixes.iter().any(|prefix| topic.starts_with(prefix))
            || self.brokers.iter().any(|it| it.cluster == stem || it.name == topic)
    }

    /// Sorted. Only with `all` are the built-in ones among them.
    pub(crate) async fn topic_names(&self, all: bool) -> Result<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for server in self.name_servers.iter().filter(|it| it.brokers.is_ok()) {
            topics.extend(self.client.topics_at(&server.address).await?);
        }
        topics.retain(|it| names::topic(it.as_bytes()).is_ok() && (all || !self.is_built_in(it)));
        Ok(topics)
    }

    /// Fails if there is no such topic.
    pub(crate) async fn existing_route(&self, topic: &str) -> Result<Route> {
        let route = self.route(topic).await?;
        let text = match self.brokers.iter().find(|it| it.is_lost) {
            _ if !route.brokers.is_empty() => return Ok(route),
            Some(Broker { name, .. }) => {
                format!("no topic {topic} is in sight, and {name} is down")
            }
            None => format!(
                "there is no topic {topic}; `ringmq topic list` shows those that exist, and \
                 `ringmq topic create {topic}` makes it"
            ),
        };
        Err(Error::new(ErrorKind::NoRoute, text))
    }

    pub(crate) async fn topic(&self, name: &str) -> Result<TopicState> {
        self.topic_state(name, self.existing_route(name).await?).await
    }

    /// With an empty route, if there is no such topic.
    pub(super) async fn topic_if_any(&self, name: &str) -> Result<TopicState> {
        self.topic_state(name, self.route(name).await?).await
    }

    async fn topic_state(&self, name: &str, route: Route) -> Result<TopicState> {
        let ((nodes, gaps), mut extents) = (self.readers_of(&route), BTreeMap::new());
        for node in nodes {
            extents.extend(node.extents(name).await?);
        }
        Ok(TopicState { name: name.into(), route, extents, gaps })
    }

    pub(crate) fn readers_of(&self, route: &Route) -> (Vec<&Node>, Gaps) {
        readers(self.brokers_of(route))
    }

    /// One node of every broker.
    pub(crate) fn readers(&self) -> (Vec<&Node>, Gaps) {
        readers(&self.brokers)
    }

    /// It fails unless all of them answer.
    pub(crate) fn masters_of(&self, route: &Route) -> Result<Vec<&Node>> {
        masters(self.brokers_of(route))
    }

    pub(crate) async fn topic_traits(&self, topic: &str, route: &Route) -> Result<TopicTraits> {
        let all =
            gather(self.readers_of(route).0.into_iter().map(|it| it.topic_settings(topic))).await?;
        let values = |name: &str, usual: &str| {
            let own =
                all.iter().map(|it| it.attributes.get(name).filter(|it| *it != "UNSPECIFIED"));
            let distinct = BTreeSet::from_iter(own.map(|it| it.map_or(usual, String::as_str)));
            Vec::from_iter(distinct).join(", ")
        };
        Ok(TopicTraits {
            kind: values(TYPE_ATTRIBUTE, TYPES[0]).to_lowercase(),
            retention: values(names::attribute::RETENTION, "default"),
            send_limit: values(names::attribute::SEND_LIMIT, "none"),
        })
    }

    /// The groups that consume a topic. `None` if the account may not know.
    pub(crate) async fn groups_of(
        &self,
        topic: &str,
        route: &Route,
    ) -> Result<Option<BTreeSet<String>>> {
        let answers = gather(
            self.readers_of(route)
                .0
                .into_iter()
                .map(async |it| it.optional().groups_of(topic).await),
        );
        Ok(if_allowed(answers.await)?.map(|all| all.into_iter().flatten().collect()))
    }

    /// A broker that has the topic keeps it as it is. So a run that failed half-way can be repeated,
    /// and a later one spreads the topic to new brokers.
    pub(crate) async fn create_topic(&self, topic: &str, new: NewTopic<'_>) -> Result<Created> {
        let route = self.route(topic).await?;
        // A topic is closed until its groups have their offsets.
        let is_open_somewhere = route.brokers.iter().any(|it| it.perm != 0);
        let mut open = route.clone();
        open.brokers.retain(|it| it.perm != 0 || !is_open_somewhere);
        let mut lacking = self.chosen_brokers(&new)?;
        lacking.retain(|broker| open.brokers.iter().all(|it| *it.name != broker.name));
        let (lacking, mut created) = (masters(lacking)?, Created::default());
        if lacking.is_empty() {
            return Ok(created);
        }

        let (sources, gaps) = self.readers_of(&open);
        let mut settings = TopicSettings::new(USUAL_QUEUES, READ | WRITE);
        let mut groups = BTreeMap::new();
        if !open.brokers.is_empty() {
            gaps.check_whole()
                .map_err(|it| it.reworded(format_args!("its groups are unknown: {it}")))?;
        }
        for source in sources {
            settings = TopicSettings { is_drained: false, ..source.topic_settings(topic).await? };
            let mut known =
                if_allowed(source.optional().all_group_settings().await)?.unwrap_or_default();
            for name in source.groups_of(topic).await?.into_iter().filter(|it| !is_system_group(it))
            {
                // An offset would give a broadcasting group a lag that nothing ever clears.
                if !source.positions(&name, None).await?.is_empty() {
                    groups.insert(name.clone(), known.remove(&name));
                }
            }
        }
        if let Some(queues) = new.queues {
            (settings.read_queue_nums, settings.write_queue_nums) = (queues, queues);
        }
        set_attributes(&mut settings, new.kind, new.attributes);
        (created.queues, created.groups) =
            (settings.write_queue_nums, groups.keys().cloned().collect());

        let mut outcomes = Outcomes::default();
        for node in lacking {
            let creating = async {
                if groups.is_empty() {
                    return node.replace_topic(topic, &BTreeMap::new(), &settings).await;
                }
                let present = if_allowed(node.optional().groups().await)?.unwrap_or_default();
                for group in
                    groups.values().flatten().filter(|it| !present.contains(&it.group_name))
                {
                    node.replace_group(&BTreeMap::new(), group).await?;
                }
                open_with_offsets(node, topic, None, &settings, &Vec::from_iter(groups.keys()))
                    .await
            };
            outcomes.note(&node.name, creating.await);
            created.brokers.push(node.name.clone());
        }
        outcomes.conclude().map(|()| created)
    }

    pub(super) fn chosen_brokers(&self, new: &NewTopic) -> Result<Vec<&Broker>> {
        if let Some(name) = new.broker {
            return Ok(vec![self.broker(name)?]);
        }
        let known = Vec::from_iter(BTreeSet::from_iter(self.brokers.iter().map(|it| &*it.cluster)));
        let cluster = match (new.cluster, &known[..]) {
            (None, &[only]) => only,
            (Some(named), _) if known.contains(&named) => named,
            (_, []) => return Err(Error::new(ErrorKind::NoRoute, "no broker has registered")),
            _ => {
                let text = format_args!("--cluster must name one of: {}", known.join(", "));
                return Err(Error::invalid(text));
            }
        };
        Ok(self.brokers.iter().filter(|it| it.cluster == cluster).collect())
    }

    pub(crate) async fn update_topic(
        &self,
        topic: &str,
        masters: &[&Node],
        TopicChange { queues, perm, kind, attributes: edits }: TopicChange<'_>,
    ) -> Result<()> {
        let mut outcomes = Outcomes::default();
        for node in masters {
            let updating = async {
                let mut settings = node.topic_settings(topic).await?;
                let attributes = settings.attributes.clone();
                set_attributes(&mut settings, kind, edits);
                if let Some(queues) = queues {
                    (settings.read_queue_nums, settings.write_queue_nums) = (queues, queues);
                }
                settings.perm = perm.map_or(settings.perm, |it| settings.perm & INHERIT | it);
                node.replace_topic(topic, &attributes, &settings).await
            };
            outcomes.note(&node.name, updating.await);
        }
        outcomes.conclude()
    }

    pub(crate) async fn delete_topic(&self, topic: &str, masters: &[&Node]) -> Result<()> {
        let mut outcomes = Outcomes::default();
        for node in masters {
            outcomes.note(&node.name, node.delete_topic(topic).await);
        }
        self.delete_routes(&[topic.into()], outcomes).await
    }

    /// Ends a deletion, unless it has failed on a broker. Name servers do not talk to each other,
    /// so each is told, whatever the others answer.
    pub(super) async fn delete_routes(
        &self,
        topics: &[String],
        mut outcomes: Outcomes,
    ) -> Result<()> {
        for server in
            self.name_servers.iter().take(if outcomes.is_whole() { usize::MAX } else { 0 })
        {
            let delete = async |topic| {
                server.brokers.as_ref().map_err(Error::clone)?;
                let request = Request::new(RequestCode::DELETE_ROUTE).field("topic", topic);
                self.client.call(&server.address, &request).await?.ok().map(drop)
            };
            let outcome = gather(topics.iter().map(delete)).await.map(drop);
            outcomes.note(&format!("the name server {}", server.address), outcome);
        }
        outcomes.conclude()
    }
}

/// A group without an offset in a queue may start at its end, and so miss what producers sent
/// before it found the queue. So the `groups` get offsets before a new topic is opened.
pub(crate) async fn open_with_offsets(
    node: &Node,
    name: &str,
    old: Option<&TopicSettings>,
    topic: &TopicSettings,
    groups: &[&String],
) -> Result<()> {
    let closed = TopicSettings { perm: old.map_or(0, |it| it.perm), ..topic.clone() };
    let attributes = old.map(|it| it.attributes.clone()).unwrap_or_default();
    node.replace_topic(name, &attributes, &closed).await?;
    for (queue, _) in node.extents(name).await?.iter().filter(|(_, it)| it.max_offset == 0) {
        for group in groups {
            node.commit(group, name, queue.id(), 0).await?;
        }
    }
    node.put_topic(name, topic).await
}
