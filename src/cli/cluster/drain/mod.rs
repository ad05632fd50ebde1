//! `ringmq cluster drain`.

mod deferred;
mod gate;
mod left;
mod queues;

use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;
use tokio::time::sleep;

use self::gate::Gate;
use self::left::Left;
use self::queues::Ends;
use crate::cli::session::{Outcome, Session, fail, note};
use crate::cli::values;
use crate::client::admin::Cluster;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const TELL_EVERY: Duration = Duration::from_secs(30);

#[derive(Debug, Args)]
#[command(after_help = "\
The exit code is 0 only if the broker is safe to switch off. It can be run again at any time.

Examples:
  ringmq cluster drain broker-a
  ringmq cluster drain broker-a --wait 3h --ignore retired-group
  ringmq cluster drain broker-a --undo")]
pub struct Drain {
    /// The name of a broker, RingMQ's or Apache's
    broker: String,

    /// Wait up to this long for what is left to go
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    wait: Duration,

    /// How long no message must arrive. Producers keep an old route for 30 s, unless set otherwise
    #[arg(
        long, value_name = "TIME", default_value = "35s", value_parser = values::positive_duration,
    )]
    quiet_period: Duration,

    /// Give up what this group has yet to consume or what this topic holds, or do without this
    /// broker. May be repeated
    #[arg(long, value_name = "NAME")]
    ignore: Vec<String>,

    /// Let producers write to it again
    #[arg(long, conflicts_with_all = ["wait", "quiet_period", "ignore"])]
    undo: bool,
}

impl Drain {
    pub async fn run(&self, session: &Session) -> Outcome {
        let (name, cluster) = (&self.broker, &session.cluster);
        let gate = Gate::of(session, cluster.master_of(name)?).await?;
        if let Some(other) = self.others_down(cluster)?.first().filter(|_| !self.undo) {
            return Err(fail(format!(
                "{other} has no master that answers, so the producers of {name} may have nowhere to \
                 go, and nothing was changed; see `ringmq status`, or add --ignore {other}"
            )));
        }
        gate.set_closed(!self.undo).await?;
        if self.undo {
            // A name server that misses this forgets the broker at its next stop.
            let _ = cluster.set_forgotten(name, false).await;
            let text = format!("Producers may write to {name} again.\n");
            return session.report(json!({ "broker": name }), text);
        }
        note(&format!("Writes to {name} are stopped until `ringmq cluster drain {name} --undo`."));
        let stranded = gate.stranded_topics().await?;
        if !stranded.is_empty() {
            let cure = "`ringmq cluster copy-config` puts topics on another";
            note(&format!("No other broker takes sends to {}; {cure}.", stranded.join(", ")));
        }

        let (mut left, ignored) = self.watch(&gate).await?;
        let down = self.others_down(&Cluster::survey(&cluster.client).await?)?.into_iter();
        left.extend(down.map(|it| Left::unknown(format!("{it} has no master that answers"))));
        if left.is_empty() {
            cluster.set_forgotten(name, true).await?;
        }
        let mut text = left::table("left", &left) + &left::table("ignored", &ignored);
        if left.is_empty() {
            text += &format!("{name} is safe to switch off.\n");
        }
        let object =
            json!({ "broker": name, "safe": left.is_empty(), "left": left, "ignored": ignored });
        let printed = session.report(object, text);
        if left.is_empty() {
            return printed;
        }
        let cure = "--wait waits for that to go, and --ignore gives up a group or a topic";
        Err(fail(format!("{name} is not safe to switch off: {}; {cure}", left::summary(&left))))
    }

    /// The other brokers of this one's cluster that take no sends for lack of a master.
    fn others_down(&self, cluster: &Cluster) -> Outcome<Vec<String>> {
        let own = cluster.broker(&self.broker)?;
        let others =
            cluster.brokers.iter().filter(|it| it.cluster == own.cluster && it.name != own.name);
        let down = others.filter(|it| it.master().is_err() && !self.ignore.contains(&it.name));
        Ok(down.map(|it| it.name.clone()).collect())
    }

    /// Returns what is left and what is ignored. No broker records since when it has been quiet,
    /// so each run sits out a quiet period of its own.
    async fn watch(&self, gate: &Gate<'_>) -> Outcome<(Vec<Left>, Vec<Left>)> {
        let (began, mut ends) = (Instant::now(), None);
        let (mut quiet_since, mut told_at, mut was_clear) =
            (None::<Instant>, None::<Instant>, false);
        loop {
            let looked_at = Instant::now();
            let (ignored, left): (Vec<_>, Vec<_>) =
                look(gate, &mut ends).await?.into_iter().partition(|it| it.is_among(&self.ignore));
            let is_quiet = quiet_since.is_some_and(|since| looked_at - since >= self.quiet_period);
            // Inside Apache's broker a message on its way to a queue may escape a single look.
            let is_over =
                if left.is_empty() { is_quiet && was_clear } else { began.elapsed() >= self.wait };
            if is_over {
                return Ok((left, ignored));
            }
            was_clear = left.is_empty();
            if quiet_since.is_none() || left.iter().any(Left::breaks_quiet) {
                quiet_since = Some(Instant::now());
            }
            if told_at.is_none_or(|at| at.elapsed() >= TELL_EVERY) {
                let period = humantime::format_duration(self.quiet_period);
                note(&match &left[..] {
                    [] => {
                        format!("Nothing is left. Waiting until no message has come for {period}.")
                    }
                    left => format!("Waiting: {}.", left::summary(left)),
                });
                told_at = Some(Instant::now());
            }
            // A broker with many topics spends at most half of its time on these questions.
            sleep(POLL_INTERVAL.min(self.quiet_period / 4).max(looked_at.elapsed())).await;
        }
    }
}

/// A message that a consumer fails on becomes a timer before its offset is committed, and joins a
/// queue before that timer ends. Asking for offsets, timers and queues in that order finds the
/// message wherever it is.
async fn look(gate: &Gate<'_>, ends: &mut Option<Ends>) -> Outcome<Vec<Left>> {
    let broker = gate.broker;
    let mut left = gate.open_routes().await?;
    let offsets = broker.all_offsets().await?;
    left.extend(if gate.is_ringmq {
        deferred::in_ringmq(broker).await
    } else {
        deferred::in_apache(broker, &offsets).await?
    });
    left.extend(queues::unread(gate.session, broker, &offsets, ends).await?);
    Ok(left)
}
