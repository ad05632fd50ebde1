//! `ringmq group reset`.

use clap::{ArgGroup, Args};
use serde_json::json;

use crate::cli::session::{self, Consent, Outcome, Session, fail};
use crate::cli::table::{grouped, listing};
use crate::cli::values::{self, QueueName};
use crate::client::Queue;
use crate::client::admin::{GroupState, Move, Position, Target};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").required(true), after_help = "\
Examples:
  ringmq group reset billing --to earliest --dry-run
  ringmq group reset billing --to 2h --topic orders
  ringmq group reset billing --to 2026-03-01T12:00:00Z --yes
  ringmq group reset billing --queue broker-a/2 --offset 1500
  ringmq group reset billing --queue broker-a/2 --skip")]
pub struct Reset {
    /// The name of a consumer group
    #[arg(value_parser = values::group)]
    group: String,

    /// `earliest`, `latest`, or a time such as 2h (ago) or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "WHERE", group = "where", value_parser = Target::parse)]
    to: Option<Target>,

    /// The offset of the next message to consume in --queue
    #[arg(long, value_name = "N", group = "where", requires = "queue")]
    offset: Option<u64>,

    /// Pass over the one message that the group is on in --queue
    #[arg(long, group = "where", requires = "queue")]
    skip: bool,

    /// Only in this topic [default: all that the group consumes]
    #[arg(long, value_parser = values::topic)]
    topic: Option<String>,

    /// Only in this queue, such as 2 or broker-a/2
    #[arg(long, short, value_parser = values::queue)]
    queue: Option<QueueName>,

    /// Only say what would be repeated and skipped
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    #[command(flatten)]
    consent: Consent,
}

impl Reset {
    pub async fn run(&self, session: &Session) -> Outcome {
        let (cluster, name) = (&session.cluster, &self.group);
        let state = cluster.group(name).await?;
        let topics = match &self.topic {
            Some(topic) => cluster.existing_route(topic).await.map(|_| vec![&**topic])?,
            None => Vec::from_iter(state.topics()),
        };
        let target = self.to.or(self.offset.map(Target::Offset)).unwrap_or(Target::SkipOne);
        let queue = self.queue(session, &state, &topics).await?;
        let mut plan = cluster.plan_reset(&state, &topics, queue.as_ref(), target).await?;
        if plan.moves().next().is_none() {
            return Err(fail(format!("{name} has no offsets to move; name a topic with --topic")));
        }
        let effect = plan.effect(&state, &topics);
        if !self.dry_run {
            self.consent.obtain(&effect)?;
            plan.carry_out().await?;
        }

        let objects = plan.moves().map(|it| {
            json!({
                "topic": it.position.topic,
                "broker": it.position.queue.broker(),
                "queue": it.position.queue.id(),
                "old_offset": it.position.offset,
                "offset": it.to,
                "repeats": it.repeats(),
                "skips": it.skips(),
                "in_hand": it.in_hand(),
            })
        });
        let rows = plan.moves().map(
            |it @ Move { position: Position { topic, queue, offset, .. }, to, .. }| {
                let [repeats, skips] = [it.repeats(), it.skips()].map(grouped);
                vec![
                    topic.clone(),
                    queue.to_string(),
                    offset.to_string(),
                    to.to_string(),
                    repeats,
                    skips,
                ]
            },
        );
        let mut text =
            listing(&["topic", "queue", ">old offset", ">new offset", ">repeats", ">skips"], rows);
        if self.dry_run {
            text += &format!("\nThis would {effect}. Nothing was changed.\n");
        }
        session.report(objects.collect(), text)
    }

    /// The one queue that `--queue` names.
    async fn queue(
        &self,
        session: &Session,
        state: &GroupState,
        topics: &[&str],
    ) -> Outcome<Option<Queue>> {
        let Some(name) = &self.queue else { return Ok(None) };
        let [topic] = topics else {
            let (group, topics) = (&state.name, topics.join(", "));
            return Err(fail(format!("--queue needs --topic, because {group} consumes: {topics}")));
        };
        // A broker that is down may have a queue of that number too.
        let route = session.cluster.route(topic).await?;
        if name.broker.is_none() {
            session.cluster.readers_of(&route).1.check_whole()?;
        }
        match &session.queues_named(name, topic, route.readable())?[..] {
            [only] => Ok(Some(only.clone())),
            several => Err(fail(format!("--queue must name one of: {}", session::joined(several)))),
        }
    }
}
