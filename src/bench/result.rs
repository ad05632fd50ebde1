//! What a run measured, as `--json` prints it. Scripts rely on these names.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::metrics::{Distribution, Histogram, Stage};
use crate::runtime::user_file::{self, Malformed};

const MAX_FILE_MIB: u64 = 1024;

/// The contents of one JSON file.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Results {
    Sweep(Sweep),
    Run(Box<Run>),
}

impl Results {
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = user_file::text(path, MAX_FILE_MIB, Malformed::Refuse)?;
        Self::parse(&text).map_err(|error| user_file::error(path, error))
    }

    fn parse(text: &str) -> serde_json::Result<Self> {
        // Only what is read from the text itself has errors that name their line.
        Ok(match serde_json::from_str::<serde_json::Value>(text)?.get("runs") {
            Some(_) => {
                let Sweep { knee_messages_per_second, runs, .. } = serde_json::from_str(text)?;
                // The first release did not write `knee_reached`.
                Self::Sweep(Sweep::new(knee_messages_per_second, runs))
            }
            None => Self::Run(serde_json::from_str(text)?),
        })
    }

    pub fn runs(&self) -> &[Run] {
        match self {
            Self::Sweep(sweep) => &sweep.runs,
            Self::Run(run) => std::slice::from_ref(run),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    /// The highest offered rate before latency takes off. `None` if even the lowest was too high.
    pub knee_messages_per_second: Option<u64>,
    /// Whether any offered rate was too high. If none was, the knee lies above them all.
    #[serde(default)]
    pub knee_reached: bool,
    /// A peak run, unless the rates were given, and then the fixed rates in rising order.
    pub runs: Vec<Run>,
}

impl Sweep {
    pub fn new(knee: Option<u64>, runs: Vec<Run>) -> Self {
        let knee_reached = runs.iter().any(|run| run.settings.rate > knee);
        Self { knee_messages_per_second: knee, knee_reached, runs }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// Names the run in reports. Runs with one label form one curve of latency against rate.
    pub label: String,
    /// The load generator's version.
    pub version: String,
    /// In RFC 3339's form.
    pub started_at: String,
    pub hardware: Hardware,
    /// `io_uring` or `epoll`.
    pub generator_io: Option<String>,
    pub settings: Settings,
    pub broker: BrokerFacts,

    /// The length of the measured period, which follows the warm-up.
    pub seconds: f64,
    /// Acknowledged in the measured period.
    pub messages: u64,
    pub messages_per_second: f64,
    /// Counts only the bodies.
    pub bytes_per_second: f64,
    /// By each group, on average.
    pub consumed_per_second: f64,
    pub ack_us: Option<Latency>,
    pub end_to_end_us: Option<Latency>,
    /// At a fixed rate, how late the generator itself was. The latencies include this.
    pub generator_lag_us: Option<Distribution>,
    /// The share of a core that the busiest generator thread used.
    pub generator_load: f64,
    /// The share of this machine's CPU time that its hypervisor withheld.
    #[serde(default)]
    pub stolen_share: f64,
    pub replay: Option<Replay>,

    #[serde(flatten)]
    pub faults: Faults,
    pub warnings: Vec<String>,
    pub timeline: Vec<Interval>,
}

impl Settings {
    pub fn protocol(&self) -> &'static str {
        if self.grpc_port.is_some() { "gRPC" } else { "Remoting" }
    }
}

/// Counts of messages over the whole run, warm-up included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    /// Refused or never answered, and failed pulls.
    pub errors: u64,
    /// Acknowledged, and never delivered to a group. With no group, missing from the queues' lengths.
    pub lost: u64,
    pub duplicates: u64,
    /// Delivered after one that the same connection sent later to the same queue.
    pub reordered: u64,
    /// Due at the fixed rate, and still not sent at the end.
    pub unsent: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    #[serde(flatten)]
    pub figures: Distribution,
    /// Pairs of a quantile, from 0 to 1, and its value. The quantiles get denser towards 1.
    pub curve: Vec<(f64, u64)>,
}

impl Latency {
    pub fn of(histogram: &Histogram) -> Option<Self> {
        let steps = histogram.iter_quantiles(3);
        let curve = steps.map(|step| (step.quantile_iterated_to(), step.value_iterated_to()));
        Distribution::of(histogram).map(|figures| Self { figures, curve: curve.collect() })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    pub messages: u64,
    /// Counts whole records, as the broker stores and sends them.
    pub bytes_per_second: f64,
}

/// About a second of the measured period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    /// When the interval ended, counted from the end of the warm-up. Not above 0 in the warm-up.
    pub second: f64,
    pub messages_per_second: f64,
    pub consumed_per_second: f64,
    /// Messages acknowledged and not yet consumed, for each group on average.
    pub lag: u64,
    pub ack_p99_us: Option<u64>,
    pub end_to_end_p99_us: Option<u64>,
    pub ack_max_us: Option<u64>,
    // Only the live lines show these two.
    #[serde(skip)]
    pub replayed_bytes_per_second: f64,
    #[serde(skip)]
    pub errors: u64,
}

/// The generator's machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub cpu: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
}

/// What is known of the broker under test. Some facts are known only of the benchmark's own broker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BrokerFacts {
    pub addresses: Vec<String>,
    pub version: Option<String>,
    pub flush: Option<String>,
    /// `sync`, `async`, or `none` for a master that has no slave and waits for none.
    pub replication: Option<String>,
    /// `io_uring` or `epoll`, for a RingMQ that says so.
    pub io: Option<String>,
    pub cores: Option<String>,
    pub busy_poll_us: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub file_system: Option<String>,
    /// Whether an acknowledgement meant that the message survives power loss. Never on tmpfs.
    pub durable: Option<bool>,
    /// The process's user and system time in the measured period, for each message acknowledged.
    /// In a run that only replays, for each message replayed.
    pub cpu_us_per_message: Option<f64>,
    /// The most that a sample, taken each second, showed.
    pub peak_resident_bytes: Option<u64>,
    /// From RingMQ's own histograms, for the measured period. The figures cover all of the masters'
    /// traffic.
    #[serde(default)]
    pub stages_ns: BTreeMap<Stage, Distribution>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub namesrv: String,
    /// Messages a second, from all connections together. `None` is peak mode.
    pub rate: Option<u64>,
    pub size: usize,
    pub batch: usize,
    /// The name of a topic that is kept. Otherwise each run makes its own, and deletes them.
    pub topic: Option<String>,
    pub topics: u32,
    /// For each topic on each broker.
    pub queues: u32,
    /// Producer connections to each broker.
    pub connections: usize,
    /// Requests, for each connection.
    pub in_flight: usize,
    pub groups: usize,
    /// The consumers of each group and topic on each broker, if they POP. Otherwise groups pull.
    #[serde(default)]
    pub pop: Option<usize>,
    /// `None` for Remoting. With gRPC, the port to use where the name server names none.
    #[serde(default)]
    pub grpc_port: Option<u16>,
    pub threads: usize,
    /// The CPUs that the threads are pinned to, if they are.
    pub cores: Option<Vec<usize>>,
    pub warmup_seconds: f64,
    /// `None` runs until `messages` are sent or, with no connections, until the replay ends.
    pub duration_seconds: Option<f64>,
    pub messages: Option<u64>,
    /// An existing topic to read from its oldest message, beside the rest.
    pub replay: Option<String>,
    pub replay_bytes_per_second: Option<u64>,
}
