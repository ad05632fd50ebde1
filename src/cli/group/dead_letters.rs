//! `ringmq group dead-letters`.
//!
//! A dead letter cannot be taken out of its queue. The tools' own group marks, with its offset
//! there, which of them have been sent again.

use std::ops::Range;

use clap::Args;
use serde_json::json;

use super::state::Group;
use crate::cli::escape::escape_bytes;
use crate::cli::session::{Consent, Outcome, Session, fail, interruption, note};
use crate::cli::table::{counted, listing, print};
use crate::cli::{shown, times, values};
use crate::client::admin::{Broker, TOOLS_GROUP};
use crate::client::cluster::member_id;
use crate::client::{Queue, Received};
use crate::message::names;

/// How many messages are read at once.
const PAGE: u32 = 32;
const PREVIEW_BYTES: usize = 40;
/// A table is aligned in memory, so a long one is printed in parts.
const TABLE_ROWS: usize = 10_000;

#[derive(Debug, Args)]
#[command(mut_arg("yes", |yes| yes.requires("resend")), after_help = "\
Examples:
  ringmq group dead-letters billing
  ringmq group dead-letters billing --resend")]
pub struct DeadLetters {
    /// The name of a consumer group
    #[arg(value_parser = values::group)]
    group: String,

    /// Send them again, to this group alone and with a fresh count of attempts. They then leave
    /// the list
    #[arg(long)]
    resend: bool,

    #[command(flatten)]
    consent: Consent,
}

/// The dead letters of one queue that have not been sent again.
struct Backlog<'a> {
    broker: &'a Broker,
    topic: String,
    queue: Queue,
    offsets: Range<u64>,
}

async fn backlogs<'a>(group: &Group<'a>) -> Outcome<Vec<Backlog<'a>>> {
    let (topic, mut backlogs) = (names::dead_letter_topic(group.name), Vec::new());
    for &broker in &group.brokers {
        for (queue, extent) in broker.extents(&topic).await? {
            let sent = broker.committed(TOOLS_GROUP, &topic, queue.id()).await?;
            let offsets = sent.max(extent.min_offset)..extent.max_offset;
            if !offsets.is_empty() {
                backlogs.push(Backlog { broker, topic: topic.clone(), queue, offsets });
            }
        }
    }
    Ok(backlogs)
}

fn total(backlogs: &[Backlog]) -> u64 {
    backlogs.iter().map(|it| it.offsets.end - it.offsets.start).fold(0, u64::saturating_add)
}

pub async fn count(group: &Group<'_>) -> Outcome<u64> {
    Ok(total(&backlogs(group).await?))
}

impl Backlog<'_> {
    /// Messages that die meanwhile, perhaps for the second time, are left for another run.
    async fn next_page(&mut self) -> Outcome<Option<Vec<Received>>> {
        let start = self.offsets.start;
        let mut page = self.broker.read(&self.topic, self.queue.id(), start, PAGE).await?;
        page.retain(|it| self.offsets.contains(&it.offset()));
        let Some(last) = page.last() else { return Ok(None) };
        self.offsets.start = last.offset() + 1;
        Ok(Some(page))
    }

    /// Holds the queue's lock, so that two runs at once do not both send.
    async fn resend(&mut self, group: &str, sent: &mut u64, stop: &Stop) -> Outcome {
        let (broker, topic, queue) = (self.broker, self.topic.clone(), self.queue.clone());
        let lock = queue.lock_body(&topic, TOOLS_GROUP, &member_id());
        let work = async {
            loop {
                if !broker.lock(&lock).await? {
                    return Err(fail(
                        "another run is sending them; if it was killed, try again in a minute",
                    ));
                }
                let done = broker.committed(TOOLS_GROUP, &topic, queue.id()).await?;
                self.offsets.start = self.offsets.start.max(done);
                let Some(page) = self.next_page().await? else { return Ok(()) };
                for message in page {
                    if stop.is_finished() {
                        return Err(fail("interrupted"));
                    }
                    broker.send_again(group, &message).await?;
                    *sent += 1;
                    broker.commit(TOOLS_GROUP, &topic, queue.id(), message.offset() + 1).await?;
                }
            }
        };
        let result = work.await;
        // A lock that stays lapses by itself.
        let _ = broker.unlock(&lock).await;
        result
    }
}

/// Finishes on a signal, which must not come between a send and its mark.
type Stop = tokio::task::JoinHandle<()>;

impl DeadLetters {
    pub async fn run(&self, session: &Session) -> Outcome {
        let group = Group::find(session, &self.group).await?;
        let backlogs = backlogs(&group).await?;
        if self.resend {
            self.resend(session, backlogs).await
        } else {
            self.list(session, backlogs).await
        }
    }

    async fn list(&self, session: &Session, backlogs: Vec<Backlog<'_>>) -> Outcome {
        if backlogs.is_empty() && !session.json {
            note(&format!("{} has no dead letters.", self.group));
        }
        let headings = ["id", "topic", "died", ">attempts", "tag", "keys", "body"];
        let mut rows = Vec::new();
        for mut backlog in backlogs {
            while let Some(page) = backlog.next_page().await? {
                if session.json {
                    print(&page.iter().map(shown::json_line).collect::<String>())?;
                } else {
                    rows.extend(page.iter().map(row));
                }
                if rows.len() >= TABLE_ROWS {
                    print(&listing(&headings, rows.drain(..)))?;
                }
            }
        }
        if !rows.is_empty() {
            print(&listing(&headings, rows))?;
        }
        Ok(())
    }

    async fn resend(&self, session: &Session, backlogs: Vec<Backlog<'_>>) -> Outcome {
        let (name, mut sent) = (&self.group, 0);
        if !backlogs.is_empty() {
            let letters = counted(total(&backlogs), "dead letter");
            self.consent.obtain(&format!("send {letters} to {name} again"))?;
        }
        let stop = interruption()?;
        for mut backlog in backlogs {
            backlog.resend(name, &mut sent, &stop).await.map_err(|error| {
                let sent = counted(sent, "dead letter");
                fail(format!("{error}. Sent {sent} before that; another run goes on from there"))
            })?;
        }
        let text = format!("Sent {} to {name} again.\n", counted(sent, "dead letter"));
        session.report(json!({ "group": name, "resent": sent }), text)
    }
}

fn row(message: &Received) -> Vec<String> {
    let preview = match message.body() {
        Ok(body) if body.len() > PREVIEW_BYTES => escape_bytes(&body[..PREVIEW_BYTES]) + "...",
        Ok(body) => escape_bytes(&body),
        Err(error) => format!("({error})"),
    };
    vec![
        message.id().into(),
        shown::original_topic(message).into(),
        times::date(message.stored_at().into()),
        message.retries().to_string(),
        message.tag().unwrap_or_default().into(),
        Vec::from_iter(message.keys()).join(" "),
        preview,
    ]
}
