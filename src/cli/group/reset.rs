//! `ringmq group reset`.

use clap::Args;
use serde_json::json;

use super::state::Group;
use crate::cli::session::{Consent, Outcome, Session, fail};
use crate::cli::table::{counted, listing};
use crate::cli::{times, values};
use crate::client::admin::{Broker, Position};
use crate::message::Timestamp;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq group reset billing --to earliest
  ringmq group reset billing --to 2h --topic orders
  ringmq group reset billing --to 2026-03-01T12:00:00Z --yes")]
pub struct Reset {
    /// The name of a consumer group
    #[arg(value_parser = values::group)]
    group: String,

    /// `earliest`, `latest`, or a time such as 2h (ago) or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "WHERE", value_parser = target)]
    to: Target,

    /// Only in this topic [default: all that the group consumes]
    #[arg(long, value_parser = values::topic)]
    topic: Option<String>,

    #[command(flatten)]
    consent: Consent,
}

/// A time, or the end of each queue.
#[derive(Clone, Copy, Debug)]
struct Target(Option<Timestamp>);

fn target(text: &str) -> Result<Target, String> {
    Ok(Target(match text {
        "earliest" => Some(Timestamp(0)),
        "latest" => None,
        _ => {
            Some(times::moment(text).map_err(|how| format!("write earliest or latest, or {how}"))?)
        }
    }))
}

/// The queues of one topic on one broker, each with its new offset.
struct Step<'a> {
    broker: &'a Broker,
    topic: &'a str,
    moves: Vec<(Position, u64)>,
}

impl Reset {
    pub async fn run(&self, session: &Session) -> Outcome {
        let group = Group::find(session, &self.group).await?;
        let (name, state) = (group.name, group.state().await?);
        if state.is_broadcasting {
            return Err(fail(format!(
                "{name} is broadcasting, so each member keeps its own offsets; move them there"
            )));
        }
        let topics = match &self.topic {
            Some(topic) => session.route(topic).await.map(|_| vec![&**topic])?,
            None => Vec::from_iter(state.topics()),
        };
        let steps = self.plan(&group, &topics).await?;
        if steps.is_empty() {
            return Err(fail(format!("{name} has no offsets to move; name a topic with --topic")));
        }
        let moves = || steps.iter().flat_map(|it| &it.moves);
        let back = moves().map(|(at, to)| at.offset.saturating_sub(*to));
        let ahead = moves().map(|(at, to)| to.saturating_sub(at.offset));
        let back = counted(back.fold(0, u64::saturating_add), "message");
        let ahead = counted(ahead.fold(0, u64::saturating_add), "message");
        let topics = topics.join(", ");
        self.consent.obtain(&format!("make {name} repeat {back} and skip {ahead} of {topics}"))?;

        let (mut objects, mut rows) = (Vec::new(), Vec::new());
        for Step { broker, topic, moves } in steps {
            let planned = Vec::from_iter(moves.iter().map(|(at, to)| (at.queue.id(), *to)));
            let done = broker.reset(name, topic, self.to.0, &planned).await?;
            for (Position { queue, offset: from, .. }, _) in moves {
                let to = done.get(&queue.id()).copied().unwrap_or(from);
                objects.push(json!({
                    "topic": topic,
                    "broker": queue.broker(),
                    "queue": queue.id(),
                    "old_offset": from,
                    "offset": to,
                }));
                rows.push(vec![topic.into(), queue.to_string(), from.to_string(), to.to_string()]);
            }
        }
        let headings = ["topic", "queue", ">old offset", ">new offset"];
        session.report(objects.into(), listing(&headings, rows))
    }

    async fn plan<'a>(&self, group: &Group<'a>, topics: &[&'a str]) -> Outcome<Vec<Step<'a>>> {
        let mut steps = Vec::new();
        for &topic in topics {
            for &broker in &group.brokers {
                let mut moves = Vec::new();
                for position in broker.positions(group.name, Some(topic)).await? {
                    let to = match self.to.0 {
                        Some(time) => broker.offset_at(topic, position.queue.id(), time).await?,
                        None => position.end,
                    };
                    moves.push((position, to));
                }
                if !moves.is_empty() {
                    steps.push(Step { broker, topic, moves });
                }
            }
        }
        Ok(steps)
    }
}
