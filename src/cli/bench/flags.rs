//! The flags of `ringmq bench`, and the settings that they amount to.

use std::io;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

use super::own_broker::OwnBrokerFlags;
use crate::bench::MIN_BODY_BYTES;
use crate::bench::result::Settings;
use crate::cli::access::ClientFlags;
use crate::cli::broker_flags::DEFAULT_GRPC_PORT;
use crate::cli::values::{self, NameServers};
use crate::protocol::MAX_FRAME_BYTES;
use crate::runtime::cpus::CpuList;

const WARMUP: Duration = Duration::from_secs(2);
const DURATION: Duration = Duration::from_secs(10);
/// More than a batch entry takes beyond its body.
const ENTRY_BYTES: usize = 128;
const POPPERS: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Protocol {
    Remoting,
    Grpc,
}

#[derive(Debug, Args)]
pub struct BenchFlags {
    /// The name server of the brokers to drive [default: start a broker of its own]
    #[arg(long, value_name = "ADDR", value_parser = values::name_servers)]
    pub namesrv: Option<NameServers>,

    /// What producers and consumers speak. With gRPC, consumers POP
    #[arg(long, default_value = "remoting", ignore_case = true)]
    protocol: Protocol,

    /// The brokers' gRPC port, for a name server that does not know it, such as Apache's
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_GRPC_PORT, requires = "namesrv")]
    grpc_port: u16,

    /// Messages a second. Latency runs from when each was due [default: as many as it takes]
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = "Load")]
    rate: Option<u64>,

    /// Run at each of these rates, or at shares of the peak, and find the knee
    #[arg(long, value_name = "N,N", value_parser = values::count, num_args = 0.., value_delimiter = ',',
          conflicts_with_all = ["rate", "messages"], help_heading = "Load")]
    pub sweep: Option<Vec<u64>>,

    /// The size of each body
    #[arg(long, default_value = "1KiB", help_heading = "Load",
          value_parser = |text: &str| values::size(text, MIN_BODY_BYTES as u64..=15 << 20))]
    size: u64,

    /// Messages in each request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..), help_heading = "Load")]
    batch: u16,

    /// How many topics
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..), help_heading = "Load")]
    topics: u16,

    /// Queues of each topic, on each broker
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=65_536), help_heading = "Load")]
    queues: u32,

    /// Producer connections to each broker
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = "Load")]
    connections: u16,

    /// Requests in flight on each connection
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..), help_heading = "Load")]
    in_flight: u16,

    /// Consumer groups that read along
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Load")]
    groups: u8,

    /// Consume by POP, with this many consumers in each group, and acknowledge each message [default: 16]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "16", help_heading = "Load",
          value_parser = value_parser!(u16).range(1..))]
    pop: Option<u16>,

    /// Use this topic, and keep it [default: a new one, deleted afterwards]
    #[arg(long, value_name = "NAME", value_parser = values::topic, help_heading = "Load")]
    topic: Option<String>,

    /// Also read this topic from its oldest message. With --connections 0, do only that
    #[arg(long, value_name = "TOPIC", value_parser = values::topic, requires = "namesrv", help_heading = "Load")]
    replay: Option<String>,

    /// Limit the replay to this many bytes a second
    #[arg(long, value_name = "SIZE", requires = "replay", help_heading = "Load",
          value_parser = |text: &str| values::size(text, 1 << 10..=u64::MAX))]
    replay_rate: Option<u64>,

    /// How long to run before measuring [default: 2s; none for a fixed amount of work]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Length")]
    warmup: Option<Duration>,

    /// How long to measure [default: 10s; no limit for a fixed amount of work]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration, help_heading = "Length")]
    duration: Option<Duration>,

    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = "Length")]
    messages: Option<u64>,

    /// The generator's threads [default: one for each of --cores, or 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024), help_heading = "Generator")]
    threads: Option<u16>,

    /// The CPUs to pin them to [default: those that its own broker leaves, or no pinning]
    #[arg(long, value_name = "LIST", help_heading = "Generator")]
    cores: Option<CpuList>,

    #[command(flatten)]
    pub own_broker: OwnBrokerFlags,

    /// Print the result as JSON, alone on standard output
    #[arg(long, help_heading = "Output")]
    pub json: bool,

    /// Write PREFIX.json, and the histograms as .hlog and .hgrm files
    #[arg(long, value_name = "PREFIX", help_heading = "Output")]
    pub output: Option<String>,

    /// The run's name in reports
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    pub label: Option<String>,

    /// Report the CPU time and memory of this process, the broker's
    #[arg(long, value_name = "PID", requires = "namesrv", help_heading = "Output")]
    pub broker_pid: Option<u32>,

    #[command(flatten)]
    pub security: ClientFlags,
}

impl BenchFlags {
    /// The CPUs of the benchmark's own broker. `None` if the brokers are somebody else's.
    pub fn broker_cores(&self) -> io::Result<Option<CpuList>> {
        let allowed = CpuList::allowed()?;
        let rest = self.cores.as_ref().and_then(|cores| allowed.without(cores.as_slice()));
        let cores = self.own_broker.broker_cores.clone().or(rest).unwrap_or(allowed.second_half());
        Ok(self.namesrv.is_none().then_some(cores))
    }

    pub fn settings(&self, broker_cores: Option<&CpuList>) -> io::Result<Settings> {
        if self.connections == 0 && (self.replay.is_none() || self.sweep.is_some()) {
            return Err(io::Error::other(
                "--connections 0 sends nothing, and is only for a --replay",
            ));
        }
        if self.pop.is_some() && self.groups == 0 && self.replay.is_none() {
            return Err(io::Error::other("--pop needs a group or a --replay"));
        }
        if usize::from(self.batch) * (self.size as usize + ENTRY_BYTES) > MAX_FRAME_BYTES - 1024 {
            return Err(io::Error::other(
                "such a batch would not fit in a frame of 16 MiB; lower --batch or --size",
            ));
        }
        let allowed = CpuList::allowed()?;
        let rest = broker_cores.and_then(|cores| allowed.without(cores.as_slice()));
        let cores = self.cores.clone().or(rest).map(|cores| cores.as_slice().to_vec());
        let timed = self.messages.is_none() && self.connections > 0;
        let warmup = self.warmup.or(timed.then_some(WARMUP)).unwrap_or_default();
        let duration = self.duration.or(timed.then_some(DURATION));
        let is_grpc = self.protocol == Protocol::Grpc;
        let consumes = self.groups > 0 || self.replay.is_some();
        Ok(Settings {
            namesrv: self.namesrv.as_ref().map(|list| list.0.join(";")).unwrap_or_default(),
            rate: self.rate,
            size: self.size as usize,
            batch: self.batch.into(),
            topic: self.topic.clone(),
            topics: self.topics.into(),
            queues: self.queues,
            connections: self.connections.into(),
            in_flight: self.in_flight.into(),
            groups: if self.connections == 0 { 0 } else { self.groups.into() },
            pop: self.pop.or((is_grpc && consumes).then_some(POPPERS)).map(usize::from),
            grpc_port: is_grpc.then_some(self.grpc_port),
            threads: self.threads.map_or(cores.as_ref().map_or(1, Vec::len), usize::from),
            cores,
            warmup_seconds: warmup.as_secs_f64(),
            duration_seconds: duration.map(|time| time.as_secs_f64()),
            messages: self.messages,
            replay: self.replay.clone(),
            replay_bytes_per_second: self.replay_rate,
        })
    }
}
