//! `ringmq group dead-letters`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde_json::json;

use crate::bench::cannot_write;
use crate::cli::session::{Consent, Outcome, Session, fail, interruption, note};
use crate::cli::table::{Rows, counted, print};
use crate::cli::{shown, values};
use crate::client::admin::{self, Disposal, Selection};
use crate::display::times;
use crate::message::Timestamp;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("disposal"), mut_arg("yes", |yes| yes.requires("disposal")), after_help = "\
Without --id, --key, --since, --until or --count it takes all.

Examples:
  ringmq group dead-letters billing
  ringmq group dead-letters billing --key order-7 --resend
  ringmq group dead-letters billing --until 7d --export old.jsonl --discard")]
pub struct DeadLetters {
    /// The name of a consumer group
    #[arg(value_parser = values::group)]
    group: String,

    /// Only the one with this id. May be repeated
    #[arg(long)]
    id: Vec<String>,

    /// Only those with this key. May be repeated
    #[arg(long, short)]
    key: Vec<String>,

    /// Only those that died at or after this time, such as 10m (ago) or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    since: Option<Timestamp>,

    /// Only those that died before this time
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    until: Option<Timestamp>,

    /// Only the oldest so many
    #[arg(long, short, value_name = "N", value_parser = values::count)]
    count: Option<u64>,

    /// Write them to this new file first, as lines that `ringmq produce --from-json` reads
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,

    /// Send them again, to this group alone and with a fresh count of attempts. They then leave
    /// the list
    #[arg(long, group = "disposal")]
    resend: bool,

    /// Take them off the list
    #[arg(long, group = "disposal")]
    discard: bool,

    #[command(flatten)]
    consent: Consent,
}

impl DeadLetters {
    pub async fn run(&self, session: &Session) -> Outcome {
        let Self { group, id, key, since, until, count, .. } = self;
        values::between(*since, *until)?;
        let selection = Selection {
            ids: id.clone(),
            keys: key.clone(),
            since: *since,
            until: *until,
            count: *count,
        };
        let disposal = [(self.resend, Disposal::Resend), (self.discard, Disposal::Discard)];
        let disposal = disposal.into_iter().find_map(|(is_asked, how)| is_asked.then_some(how));
        let cluster = &session.cluster;
        let mut letters = match disposal {
            Some(_) => cluster.dead_letters_to_change(group, selection).await?,
            None => cluster.dead_letters(group, selection).await?,
        };
        if letters.total() == 0 {
            cluster.group(group).await?;
        }
        match (disposal, &self.export) {
            (Some(how), _) => self.dispose(session, letters, how).await,
            (None, Some(path)) => {
                let count = export(&mut letters, path).await?;
                let text =
                    format!("Wrote {} to {}.\n", counted(count, "dead letter"), path.display());
                session.report_part(
                    json!({ "group": group, "exported": count }),
                    text,
                    &letters.gaps,
                )
            }
            (None, None) => self.list(session, letters).await,
        }
    }

    async fn list(&self, session: &Session, mut letters: admin::DeadLetters<'_>) -> Outcome {
        let mut rows = Rows::new(&["id", "sent to", "died", ">attempts", "tag", "keys", "body"]);
        let mut is_empty = true;
        while let Some(letter) = letters.next().await? {
            let (topic, died) = (letter.original_topic(), times::date(letter.stored_at().into()));
            let head = vec![letter.id().into(), topic.into(), died, letter.retries().to_string()];
            match session.json {
                true => print(&letter.to_json_line())?,
                false => rows.push([head, shown::labels_and_preview(&letter)].concat())?,
            }
            is_empty = false;
        }
        rows.flush()?;
        if is_empty && !session.json {
            let such = if letters.total() > 0 { "such " } else { "" };
            note(&format!("{} has no {such}dead letters.", self.group));
        }
        session.own_up(&letters.gaps)
    }

    async fn dispose(
        &self,
        session: &Session,
        mut letters: admin::DeadLetters<'_>,
        how: Disposal,
    ) -> Outcome {
        let name = &self.group;
        // The file is written after the question, so that a refusal leaves none behind.
        let count = letters.count_selection().await?;
        if count == 0 && !(self.id.is_empty() && self.key.is_empty()) {
            return Err(fail(format!("{name} has no such dead letter")));
        }
        let words = |verbs: [&str; 2], count| match (how, counted(count, "dead letter")) {
            (Disposal::Resend, letters) => format!("{} {letters} to {name} again", verbs[0]),
            (Disposal::Discard, letters) => format!("{} {letters} of {name}", verbs[1]),
        };
        if count > 0 {
            self.consent.obtain(&words(["send", "discard"], count))?;
        }
        if let Some(path) = &self.export {
            export(&mut letters, path).await?;
        }
        let (stop, mut done) = (interruption()?, 0);
        let outcome = letters.dispose(how, &mut done, || stop.is_finished()).await;
        let text = words(["Sent", "Discarded"], done);
        outcome.map_err(|error| {
            fail(format!("{error}. {text} before that; another run goes on from there"))
        })?;
        let field = if how == Disposal::Resend { "resent" } else { "discarded" };
        session.report(json!({ "group": name, field: done }), format!("{text}.\n"))
    }
}

/// Returns how many it has written, once they are on the disk.
async fn export(letters: &mut admin::DeadLetters<'_>, path: &Path) -> Outcome<u64> {
    let failed = |error| fail(cannot_write(path, error));
    let (mut file, mut count) = (BufWriter::new(File::create_new(path).map_err(failed)?), 0);
    while let Some(letter) = letters.next().await? {
        file.write_all(letter.to_json_line().as_bytes()).map_err(failed)?;
        count += 1;
    }
    file.flush().and_then(|()| file.get_ref().sync_all()).map_err(failed)?;
    Ok(count)
}
