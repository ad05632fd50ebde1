//! `ringmq latency`: the histograms inside a running broker.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};

use super::access::ClientFlags;
use super::broker_flags::DEFAULT_BROKER;
use super::table::{grouped, print, table};
use super::values;
use crate::bench::remote::Remote;
use crate::metrics::{Distribution, Snapshot, Stage};
use crate::protocol::RequestCode;

#[derive(Debug, Args)]
#[command(after_help = "\
A send passes through parse, ring, write and reply, and `send` is their sum. Time in the network
and in the socket's buffers comes on top.")]
pub struct LatencyCommand {
    /// The broker's address
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_BROKER)]
    broker: String,

    /// Measure for this long [default: show all since the broker started]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    interval: Option<Duration>,

    /// Go on, and print each interval [default interval: 1s]
    #[arg(long)]
    live: bool,

    /// Show each shard and the log by itself
    #[arg(long)]
    per_core: bool,

    /// Print a line of JSON, with times in nanoseconds
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    security: ClientFlags,
}

/// Each thread's name and snapshot.
type Threads = Vec<(String, Snapshot)>;

impl LatencyCommand {
    pub fn run(self) -> io::Result<()> {
        let mut earlier = self.fetch()?;
        let Some(interval) = self.interval.or(self.live.then_some(Duration::from_secs(1))) else {
            return self.show(earlier);
        };
        loop {
            std::thread::sleep(interval);
            let mut threads = self.fetch()?;
            let before = std::mem::replace(&mut earlier, threads.clone());
            threads
                .iter_mut()
                .zip(&before)
                .for_each(|((_, now), (_, before))| now.subtract(before));
            self.show(threads)?;
            if !self.live {
                return Ok(());
            }
        }
    }

    fn fetch(&self) -> io::Result<Threads> {
        let body = Remote::connect(&self.broker, &self.security.dialer()?)?
            .call(RequestCode::STAGE_HISTOGRAMS, &[])?;
        Ok(serde_json::from_slice(&body)?)
    }

    fn show(&self, threads: Threads) -> io::Result<()> {
        let mut all = Snapshot::default();
        threads.iter().for_each(|(_, snapshot)| all.add(snapshot));
        let shown = threads.into_iter().filter(|_| self.per_core).chain([("all".into(), all)]);
        if self.json {
            let object: BTreeMap<_, _> = shown.map(|(name, it)| (name, to_json(&it))).collect();
            return print(&format!("{}\n", json!(object)));
        }
        print(&shown.map(|(name, snapshot)| to_text(&name, &snapshot)).collect::<String>())
    }
}

fn distributions(snapshot: &Snapshot) -> impl Iterator<Item = (Stage, Distribution)> {
    snapshot.histograms().filter_map(|(stage, it)| Some((stage, Distribution::of(&it)?)))
}

fn to_json(snapshot: &Snapshot) -> Value {
    let (times, sizes): (BTreeMap<_, _>, BTreeMap<_, _>) =
        distributions(snapshot).partition(|(stage, _)| stage.is_time());
    json!({
        "stages_ns": times,
        "sizes": sizes,
        "cache_hits": snapshot.cache_hits,
        "cache_misses": snapshot.cache_misses,
    })
}

fn to_text(thread: &str, snapshot: &Snapshot) -> String {
    let rows = distributions(snapshot).map(|(stage, figures)| {
        let name = json!(stage).as_str().unwrap_or_default().replace('_', " ");
        let cell = |value: u64| match value {
            _ if !stage.is_time() => grouped(value),
            ..10_000 => format!("{:.1}", value as f64 / 1000.0),
            _ => grouped(value / 1000),
        };
        let name = if stage.is_time() { name + ", µs" } else { name };
        [name, grouped(figures.count)].into_iter().chain(figures.percentiles().map(cell)).collect()
    });
    let mut text = table(&[&[thread, "count"][..], &Distribution::HEADINGS].concat(), rows);
    let (hits, pulled) =
        (snapshot.cache_hits, snapshot.cache_hits.saturating_add(snapshot.cache_misses));
    if pulled > 0 {
        let share = hits as f64 * 100.0 / pulled as f64;
        text += &format!("cache hits: {share:.1}% of {} messages pulled\n", grouped(pulled));
    }
    text + "\n"
}
