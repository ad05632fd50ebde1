//! `ringmq topic`.

use std::collections::{BTreeMap, BTreeSet};

use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use serde_json::json;

use super::session::{Common, Consent, Outcome, Session, fail};
use super::table::{counted, facts, grouped, listing};
use super::{times, values};
use crate::client::Queue;
use crate::client::admin::{Extent, TopicSettings};
use crate::client::route::Route;
use crate::message::names;
use crate::message::perm::{INHERIT, READ, WRITE};
use crate::store::catalog::MAX_QUEUES;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq topic create orders --queues 8
  ringmq topic list
  ringmq topic describe orders --json")]
pub struct TopicCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Create a topic on every master of a cluster
    #[command(after_help = "Examples:\n  ringmq topic create orders --queues 8")]
    Create {
        /// Letters, digits and the signs % | _ -
        #[arg(value_parser = values::topic)]
        topic: String,

        /// Queues on each broker. A group can keep as many members busy as there are queues
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = queue_count())]
        queues: u32,

        /// Needed only if the name server knows several
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// List the topics
    #[command(after_help = "Examples:\n  ringmq topic list --all")]
    List {
        /// Also those of the system, of retries and of dead letters
        #[arg(long, short)]
        all: bool,
    },
    /// Show a topic's queues, and the groups that consume it
    #[command(after_help = "Examples:\n  ringmq topic describe orders")]
    Describe {
        /// The name of a topic
        #[arg(value_parser = values::topic)]
        topic: String,
    },
    /// Change the number of a topic's queues, or what clients may do with it
    #[command(group = ArgGroup::new("change").required(true).multiple(true), after_help = "\
Examples:
  ringmq topic update orders --queues 16
  ringmq topic update orders --access read-only")]
    Update {
        /// The name of a topic
        #[arg(value_parser = values::topic)]
        topic: String,

        /// Queues on each broker. A change moves keys to other queues
        #[arg(long, value_name = "N", group = "change", value_parser = queue_count())]
        queues: Option<u32>,

        /// What clients may do
        #[arg(long, group = "change")]
        access: Option<Access>,

        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic, its messages and the offsets of its groups
    #[command(after_help = "Examples:\n  ringmq topic delete orders --yes")]
    Delete {
        /// The name of a topic
        #[arg(value_parser = values::topic)]
        topic: String,

        #[command(flatten)]
        consent: Consent,
    },
}

fn queue_count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_QUEUES))
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[repr(u8)]
enum Access {
    ReadWrite = READ | WRITE,
    ReadOnly = READ,
    WriteOnly = WRITE,
    None = 0,
}

impl TopicCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect().await?;
        match self.action {
            Action::Create { topic, queues, cluster } => {
                create(&session, &topic, queues, cluster.as_deref()).await
            }
            Action::List { all } => list(&session, all).await,
            Action::Describe { topic } => describe(&session, &topic).await,
            Action::Update { topic, queues, access, consent } => {
                update(&session, &topic, queues, access, &consent).await
            }
            Action::Delete { topic, consent } => delete(&session, &topic, &consent).await,
        }
    }
}

/// A broker that has the topic keeps it as it is, so a run that failed half-way can be repeated.
async fn create(session: &Session, topic: &str, queues: u32, cluster: Option<&str>) -> Outcome {
    let masters = || session.brokers.iter().filter(|it| it.id == 0);
    let known = Vec::from_iter(BTreeSet::from_iter(masters().map(|it| &*it.cluster)));
    let cluster = match (cluster, &known[..]) {
        (None, &[only]) => only,
        (Some(named), _) if known.contains(&named) => named,
        (_, []) => return Err(fail("no master is running; `ringmq cluster` lists the brokers")),
        _ => return Err(fail(format!("--cluster must name one of: {}", known.join(", ")))),
    };
    let route = session.find_route(topic).await?.unwrap_or_default();
    let chosen = masters().filter(|it| it.cluster == cluster).map(|it| &it.broker);
    let lacking = chosen.filter(|it| route.brokers.iter().all(|has| *has.name != it.name));
    let lacking = Vec::from_iter(lacking);
    if lacking.is_empty() {
        let cure = format!("`ringmq topic update {topic} --queues N` changes it");
        return Err(fail(format!("the topic {topic} exists already; {cure}")));
    }
    for broker in &lacking {
        broker.put_topic(topic, &TopicSettings::new(queues, READ | WRITE)).await?;
    }
    let brokers = Vec::from_iter(lacking.iter().map(|it| &*it.name));
    let queues = counted(queues.into(), "queue");
    let text = format!("Created {topic} with {queues} on {}.\n", brokers.join(", "));
    session.report(json!({ "topic": topic, "brokers": brokers }), text)
}

/// Whether brokers create this topic for their own use.
pub fn is_built_in(session: &Session, topic: &str) -> bool {
    let prefixes = [names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX, "RMQ_SYS_"];
    let stem = topic.strip_suffix("_REPLY_TOPIC").unwrap_or(topic);
    names::is_system(topic)
        || topic == "BenchmarkTest"
        || prefixes.iter().any(|prefix| topic.starts_with(prefix))
        || session.brokers.iter().any(|it| it.cluster == stem || it.broker.name == topic)
}

fn access(route: &Route) -> &'static str {
    match route.brokers.iter().fold(0, |all, it| all | it.perm) & (READ | WRITE) {
        0 => "none",
        READ => "read-only",
        WRITE => "write-only",
        _ => "read-write",
    }
}

async fn extents(
    session: &Session,
    topic: &str,
    route: &Route,
) -> Outcome<BTreeMap<Queue, Extent>> {
    let mut all = BTreeMap::new();
    for broker in session.brokers_of(route)? {
        all.extend(broker.extents(topic).await?);
    }
    Ok(all)
}

pub fn messages<'a>(extents: impl IntoIterator<Item = &'a Extent>) -> u64 {
    extents.into_iter().map(Extent::messages).fold(0, u64::saturating_add)
}

async fn list(session: &Session, all: bool) -> Outcome {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for topic in session.client.topics().await? {
        let is_valid = names::topic(topic.as_bytes()).is_ok();
        if !is_valid || !all && is_built_in(session, &topic) {
            continue;
        }
        let Some(route) = session.find_route(&topic).await? else { continue };
        let extents = extents(session, &topic, &route).await?;
        let (queues, messages, access) =
            (extents.len(), messages(extents.values()), access(&route));
        objects.push(
            json!({ "topic": topic, "queues": queues, "messages": messages, "access": access }),
        );
        rows.push(vec![topic, grouped(queues as u64), grouped(messages), access.into()]);
    }
    session.report(objects.into(), listing(&["topic", ">queues", ">messages", "access"], rows))
}

async fn describe(session: &Session, topic: &str) -> Outcome {
    let route = session.route(topic).await?;
    let (extents, mut groups) = (extents(session, topic, &route).await?, BTreeSet::new());
    for broker in session.brokers_of(&route)? {
        groups.extend(broker.groups_of(topic).await?);
    }
    let (messages, access) = (messages(extents.values()), access(&route));
    let queues = extents.iter().map(|(queue, it)| {
        json!({
            "broker": queue.broker(),
            "queue": queue.id(),
            "first_offset": it.min_offset,
            "end_offset": it.max_offset,
            "last_stored_at": it.last_stored_at(),
        })
    });
    let object = json!({
        "topic": topic,
        "access": access,
        "messages": messages,
        "groups": groups,
        "queues": Vec::from_iter(queues),
    });
    let head = facts(&[
        ("topic", topic.into()),
        ("access", access.into()),
        ("messages", grouped(messages)),
        ("groups", Vec::from_iter(groups).join(", ")),
    ]);
    let rows = extents.iter().map(|(queue, it)| {
        let (first, end) = (it.min_offset.to_string(), it.max_offset.to_string());
        let last = it.last_stored_at().map_or("-".into(), times::date);
        vec![queue.to_string(), first, end, grouped(it.messages()), last]
    });
    let headings = ["queue", ">first offset", ">end offset", ">messages", "last stored"];
    session.report(object, format!("{head}\n{}", listing(&headings, rows)))
}

async fn update(
    session: &Session,
    topic: &str,
    queues: Option<u32>,
    access: Option<Access>,
    consent: &Consent,
) -> Outcome {
    let route = session.route(topic).await?;
    if let Some(kept) = queues
        && route.brokers.iter().any(|it| it.read_queues > kept)
    {
        let mut dropped = extents(session, topic, &route).await?;
        dropped.retain(|queue, _| queue.id() >= kept);
        let queues = counted(dropped.len() as u64, "queue");
        let messages = counted(messages(dropped.values()), "message");
        consent.obtain(&format!("take {queues} with {messages} away from {topic}'s consumers"))?;
    }
    let brokers = session.brokers_of(&route)?;
    for broker in &brokers {
        let mut settings = broker.topic_settings(topic).await?;
        if let Some(queues) = queues {
            (settings.read_queue_nums, settings.write_queue_nums) = (queues, queues);
        }
        if let Some(access) = access {
            settings.perm = settings.perm & INHERIT | access as u8;
        }
        broker.put_topic(topic, &settings).await?;
    }
    let brokers = Vec::from_iter(brokers.iter().map(|it| &*it.name));
    let text = format!("Updated {topic} on {}.\n", brokers.join(", "));
    session.report(json!({ "topic": topic, "brokers": brokers }), text)
}

async fn delete(session: &Session, topic: &str, consent: &Consent) -> Outcome {
    let route = session.find_route(topic).await?.ok_or_else(|| {
        fail(format!("there is no topic {topic}; `ringmq topic list` shows those that exist"))
    })?;
    let messages = messages(extents(session, topic, &route).await?.values());
    let count = counted(messages, "message");
    consent.obtain(&format!("delete the topic {topic} and its {count}"))?;
    session.client.delete_topic(topic, &session.brokers_of(&route)?).await?;
    let text = format!("Deleted {topic} and its {count}.\n");
    session.report(json!({ "topic": topic, "messages": messages }), text)
}
