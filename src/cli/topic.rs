//! `ringmq topic`.

use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use serde_json::json;

use super::session::{Common, Consent, Outcome, Session, fail, joined};
use super::table::{counted, facts, grouped, listing};
use super::values::{self, Limit};
use crate::client::admin::{NewTopic, TYPES, TopicChange, TopicShare};
use crate::display::times;
use crate::message::perm::{READ, WRITE};
use crate::store::catalog::{MAX_QUEUES, Retention};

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
    /// Create a topic on every broker of a cluster that lacks it
    #[command(after_help = "\
Run it again to spread a topic to a new broker. Its groups then start at offset 0 there.

Examples:
  ringmq topic create orders --queues 8
  ringmq topic create jobs --type priority
  ringmq topic create ledger --retention forever
  ringmq topic create orders --broker broker-c")]
    Create {
        /// Letters, digits and the signs % | _ -
        #[arg(value_parser = values::topic)]
        topic: String,

        /// Queues on each broker. A group can keep as many members busy as there are queues
        /// [default: as on the topic's other brokers, or else 4]
        #[arg(long, value_name = "N", value_parser = queue_count())]
        queues: Option<u32>,

        /// The one kind of message that gRPC clients may send. `any` is all but priorities
        /// [default: as on the topic's other brokers, or else any]
        #[arg(long = "type", value_name = "TYPE", value_parser = TYPES, ignore_case = true)]
        kind: Option<String>,

        #[command(flatten)]
        share: Share,

        /// Needed only if the name server knows several
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,

        /// Only on this broker
        #[arg(long, value_name = "NAME", conflicts_with = "cluster")]
        broker: Option<String>,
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
    /// Change the number of a topic's queues, its type, its retention, its limit, or what clients may do
    #[command(group = ArgGroup::new("change").args(["retention", "send_limit"]).required(true).multiple(true), after_help = "\
Examples:
  ringmq topic update orders --queues 16
  ringmq topic update orders --access read-only
  ringmq topic update orders --retention 90d --send-limit 20000/s")]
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

        /// The one kind of message that gRPC clients may send. `any` is all but priorities
        #[arg(long = "type", value_name = "TYPE", group = "change", value_parser = TYPES, ignore_case = true)]
        kind: Option<String>,

        #[command(flatten)]
        share: Share,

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

/// The topic's share of its brokers.
#[derive(Debug, Args)]
struct Share {
    /// How long messages are kept, such as 90d; `forever`; or `default` for as long as the broker's
    /// log keeps them. Longer than that needs the broker's --archive
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Retention::parse_or_default(text).map(OwnRetention))]
    retention: Option<OwnRetention>,

    /// Slow the topic's producers down to this on each broker: 20000/s, 50MiB/s, or `none`
    #[arg(long, value_name = "RATE", value_parser = values::limit)]
    send_limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug)]
struct OwnRetention(Option<Retention>);

impl Share {
    fn chosen(&self) -> TopicShare {
        TopicShare {
            retention: self.retention.map(|it| it.0),
            send_limit: self.send_limit.map(|it| it.0),
        }
    }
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
            Action::Create { topic, queues, kind, share, cluster, broker } => {
                let attributes = &share.chosen().edits();
                let [kind, cluster, broker] = [&kind, &cluster, &broker].map(Option::as_deref);
                create(&session, &topic, NewTopic { queues, kind, attributes, cluster, broker })
                    .await
            }
            Action::List { all } => list(&session, all).await,
            Action::Describe { topic } => describe(&session, &topic).await,
            Action::Update { topic, queues, access, kind, share, consent } => {
                let attributes = &share.chosen().edits();
                let change = TopicChange {
                    queues,
                    perm: access.map(|it| it as u8),
                    kind: kind.as_deref(),
                    attributes,
                };
                update(&session, &topic, change, share.chosen(), &consent).await
            }
            Action::Delete { topic, consent } => delete(&session, &topic, &consent).await,
        }
    }
}

async fn create(session: &Session, topic: &str, new: NewTopic<'_>) -> Outcome {
    let created = session.cluster.create_topic(topic, new).await?;
    if created.brokers.is_empty() {
        let cure = format!("`ringmq topic update {topic}` changes its settings");
        return Err(fail(format!("the topic {topic} exists already; {cure}")));
    }
    let queues = counted(created.queues.into(), "queue");
    let mut text = format!("Created {topic} with {queues} on {}.\n", joined(&created.brokers));
    if !created.groups.is_empty() {
        text += &format!("These groups start at offset 0 there: {}.\n", joined(&created.groups));
    }
    session.report(
        json!({ "topic": topic, "brokers": created.brokers, "groups": created.groups }),
        text,
    )
}

async fn list(session: &Session, all: bool) -> Outcome {
    let ((topics, gaps), mut objects, mut rows) =
        (session.cluster.topics(all).await?, vec![], vec![]);
    for state in topics {
        let (queues, messages, access) = (state.queues, state.messages, state.access());
        objects.push(
            json!({ "topic": state.name, "queues": queues, "messages": messages, "access": access }),
        );
        rows.push(vec![state.name, grouped(queues), grouped(messages), access.into()]);
    }
    let text = listing(&["topic", ">queues", ">messages", "access"], rows);
    session.report_part(objects.into(), text, &gaps)
}

async fn describe(session: &Session, topic: &str) -> Outcome {
    let state = session.cluster.topic(topic).await?;
    let groups = session.cluster.groups_of(topic, &state.route).await?;
    let traits = session.cluster.topic_traits(topic, &state.route).await?;
    let (messages, access, writable) = (state.messages(), state.access(), state.route.writable());
    let takes_sends = |queue| {
        writable.binary_search(queue).is_ok() && !state.gaps.from_slaves.contains(queue.broker())
    };
    let queues = state.extents.iter().map(|(queue, it)| {
        json!({
            "broker": queue.broker(),
            "queue": queue.id(),
            "first_offset": it.min_offset,
            "end_offset": it.max_offset,
            "last_stored_at": it.last_stored_at(),
            "takes_sends": takes_sends(queue),
        })
    });
    let object = json!({
        "topic": topic,
        "type": traits.kind,
        "retention": traits.retention,
        "send_limit": traits.send_limit,
        "access": access,
        "messages": messages,
        "groups": groups,
        "queues": Vec::from_iter(queues),
    });
    let closed = state.route.brokers.iter().filter(|_| access.contains("write"));
    let closed = closed.filter_map(|it| Some(format!("{} ({})", it.name, it.why_closed()?)));
    let head = facts(&[
        ("topic", topic.into()),
        ("type", traits.kind),
        ("retention", traits.retention),
        ("send limit", traits.send_limit),
        ("access", access.into()),
        ("no sends to", joined(closed)),
        ("messages", grouped(messages)),
        ("groups", groups.map_or("this account may not know".into(), joined)),
    ]);
    let rows = state.extents.iter().map(|(queue, it)| {
        let (first, end) = (it.min_offset.to_string(), it.max_offset.to_string());
        let last = it.last_stored_at().map_or("-".into(), times::date);
        vec![queue.to_string(), first, end, grouped(it.messages()), last]
    });
    let headings = ["queue", ">first offset", ">end offset", ">messages", "last stored"];
    session.report_part(object, format!("{head}\n{}", listing(&headings, rows)), &state.gaps)
}

async fn update(
    session: &Session,
    topic: &str,
    change: TopicChange<'_>,
    share: TopicShare,
    consent: &Consent,
) -> Outcome {
    let state = session.cluster.topic(topic).await?;
    let masters = session.cluster.masters_of(&state.route)?;
    if let Some(loss) = session.cluster.loss_by(&state, change.queues, share.retention).await? {
        consent.obtain(&loss)?;
    }
    session.cluster.update_topic(topic, &masters, change).await?;
    let brokers = Vec::from_iter(masters.iter().map(|it| &*it.name));
    let text = format!("Updated {topic} on {}.\n", brokers.join(", "));
    session.report(json!({ "topic": topic, "brokers": brokers }), text)
}

async fn delete(session: &Session, topic: &str, consent: &Consent) -> Outcome {
    let route = session.cluster.route(topic).await?;
    let masters = session.cluster.masters_of(&route)?;
    if route.brokers.is_empty() {
        return Err(fail(format!(
            "there is no topic {topic}; `ringmq topic list` shows those that exist"
        )));
    }
    let messages = session.cluster.topic(topic).await?.messages();
    let count = counted(messages, "message");
    consent.obtain(&format!("delete the topic {topic} and its {count}"))?;
    session.cluster.delete_topic(topic, &masters).await?;
    let text = format!("Deleted {topic} and its {count}.\n");
    session.report(json!({ "topic": topic, "messages": messages }), text)
}
