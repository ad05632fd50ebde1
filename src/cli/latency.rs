//! `ringmq latency`: the histograms inside a running broker.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::{Value, json};

use super::access::ClientFlags;
use super::broker_flags::DEFAULT_BROKER;
use super::session;
use super::table::{PERCENTILES, grouped, listing, nanos_as_micros, print};
use super::values::{self, NameServers};
use crate::bench::cannot_write;
use crate::bench::cluster::{block_on, client};
use crate::client::admin::{Cluster, Node, Replica};
use crate::display::escape::escape;
use crate::message::Timestamp;
use crate::metrics::{ALL_THREADS, IntervalLog, Measurements, Unit};

/// Each thread's name, and its histograms.
type Threads = Vec<(String, Measurements)>;

#[derive(Debug, Args)]
#[command(after_help = "\
A send passes through parse, ring, write, slave and reply, and `send` is their sum. Only a
synchronous master waits for a slave. Time in the network and in the socket's buffers comes on top.

Examples:
  ringmq latency --live
  ringmq latency --namesrv 10.0.0.5:9876 --broker broker-a --interval 10s --hlog stages.hlog")]
pub struct LatencyCommand {
    /// The broker's address, its name, or NAME/ID for a slave [default: 127.0.0.1:10911; with
    /// --namesrv, the only master]
    #[arg(long, value_name = "ADDR|NAME")]
    broker: Option<String>,

    /// The name servers that know the broker's name [default: NAMESRV_ADDR or 127.0.0.1:9876]
    #[arg(long, short, value_name = "ADDRS", value_parser = values::name_servers)]
    namesrv: Option<NameServers>,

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

    /// Also write the histograms of each interval to this file, tagged by stage
    #[arg(long, value_name = "FILE")]
    hlog: Option<PathBuf>,

    #[command(flatten)]
    security: ClientFlags,
}

impl LatencyCommand {
    pub fn run(self) -> io::Result<()> {
        let broker = self.find_broker()?;
        let (mut earlier, first_read_at) = (block_on(broker.measurements())?, SystemTime::now());
        let interval = self.interval.or(self.live.then_some(Duration::from_secs(1)));
        let mut export = match &self.hlog {
            Some(path) if interval.is_some() => Some(Export::create(path, first_read_at)?),
            Some(path) => Some(Export::create(path, started_at(&broker)?)?),
            None => None,
        };
        let Some(interval) = interval else {
            return self.show(earlier, first_read_at, &mut export);
        };
        loop {
            std::thread::sleep(interval);
            let mut threads = block_on(broker.measurements())?;
            let before = std::mem::replace(&mut earlier, threads.clone());
            for ((_, now), (_, before)) in threads.iter_mut().zip(&before) {
                now.subtract(before);
            }
            self.show(threads, SystemTime::now(), &mut export)?;
            if !self.live {
                return Ok(());
            }
        }
    }

    fn find_broker(&self) -> io::Result<Node> {
        let dialer = self.security.dialer()?;
        let at = |address| Ok(Node::new(&client(address, dialer.clone())?, "", address));
        let wanted = match (self.broker.as_deref(), &self.namesrv) {
            (None, None) => return at(DEFAULT_BROKER),
            (Some(address), None) if address.contains(':') => return at(address),
            (Some(address), Some(_)) if address.contains(':') => {
                return Err(io::Error::other(
                    "--namesrv would have no effect: --broker is an address",
                ));
            }
            (wanted, _) => wanted,
        };
        let variable = || session::name_servers(&env::var("NAMESRV_ADDR").unwrap_or_default());
        let servers = self.namesrv.clone().map_or_else(variable, Ok);
        let servers = servers.map_err(|why| io::Error::other(format!("NAMESRV_ADDR: {why}")))?;
        let servers = servers.0.join(";");
        let name = |Replica { id, node, .. }: &Replica| match id {
            0 => node.name.clone(),
            id => format!("{}/{id}", node.name),
        };
        let known = block_on(Cluster::listed(&client(&servers, dialer)?))?;
        let fits = |name: &str| {
            wanted.map_or(!name.contains('/'), |it| it.strip_suffix("/0").unwrap_or(it) == name)
        };
        if let [only] = Vec::from_iter(known.registered().filter(|it| fits(&name(it))))[..] {
            return Ok(only.node.clone());
        }
        Err(io::Error::other(escape(
            &match &*Vec::from_iter(known.registered().map(name)).join(", ") {
                "" => format!("no broker has registered with {servers}"),
                names => format!("give --broker one of those that {servers} knows: {names}"),
            },
        )))
    }

    fn show(
        &self,
        threads: Threads,
        until: SystemTime,
        export: &mut Option<Export>,
    ) -> io::Result<()> {
        let all = Measurements::sum(threads.iter().map(|(_, measurements)| measurements));
        let mut shown = if self.per_core { threads } else { Vec::new() };
        shown.push((ALL_THREADS.into(), all));
        export.iter_mut().try_for_each(|export| export.add(&shown, until))?;
        if self.json {
            let object = Value::from_iter(shown.iter().map(|(name, it)| (name, to_json(it))));
            return print(&format!("{object}\n"));
        }
        print(&String::from_iter(shown.iter().map(|(name, it)| to_text(name, it))))
    }
}

fn started_at(broker: &Node) -> io::Result<SystemTime> {
    let millis = block_on(broker.figures())?.get("bootTimestamp").and_then(|it| it.parse().ok());
    let time = millis.map(|millis| Timestamp(millis).into());
    time.ok_or_else(|| io::Error::other("the broker does not say when it started"))
}

/// The file of `--hlog`. The file is complete after each interval, since `--live` ends by a signal.
struct Export {
    path: PathBuf,
    file: File,
    log: IntervalLog,
    start: SystemTime,
    /// The time that the written intervals cover.
    length: Duration,
}

impl Export {
    fn create(path: &Path, start: SystemTime) -> io::Result<Self> {
        let file = File::create(path).map_err(|error| cannot_write(path, error))?;
        let log = IntervalLog::new(Unit::Nanoseconds, start);
        Ok(Self { path: path.into(), file, log, start, length: Duration::ZERO })
    }

    fn add(&mut self, threads: &Threads, until: SystemTime) -> io::Result<()> {
        let length = until.duration_since(self.start + self.length).unwrap_or_default();
        for (thread, measurements) in threads {
            for (stage, histogram) in measurements.histograms().filter(|(stage, _)| stage.is_time())
            {
                if !self.log.add_stage((self.length, length), (thread, stage), &histogram) {
                    return Err(io::Error::other("a thread has an odd name"));
                }
            }
        }
        self.length += length;
        let written = self.file.write_all(&std::mem::take(&mut self.log.text));
        written.map_err(|error| cannot_write(&self.path, error))
    }
}

fn to_json(measurements: &Measurements) -> Value {
    let (times, sizes): (BTreeMap<_, _>, BTreeMap<_, _>) =
        measurements.distributions().partition(|(stage, _)| stage.is_time());
    json!({
        "stages_ns": times,
        "sizes": sizes,
        "cache_hits": measurements.cache_hits,
        "cache_misses": measurements.cache_misses,
    })
}

fn to_text(thread: &str, measurements: &Measurements) -> String {
    let rows = measurements.distributions().map(|(stage, figures)| {
        let name = stage.name().replace('_', " ");
        let cell = if stage.is_time() { nanos_as_micros } else { grouped };
        let name = if stage.is_time() { name + ", µs" } else { name };
        [name, grouped(figures.count)].into_iter().chain(figures.percentiles().map(cell)).collect()
    });
    let mut text = listing(&[&[thread, ">count"][..], &PERCENTILES].concat(), rows);
    let hits = measurements.cache_hits;
    let pulled = hits.saturating_add(measurements.cache_misses);
    if pulled > 0 {
        let share = hits as f64 * 100.0 / pulled as f64;
        text += &format!("cache hits: {share:.1}% of {} messages pulled\n", grouped(pulled));
    }
    text + "\n"
}
