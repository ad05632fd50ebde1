//! The broker's flags, and the configuration that they amount to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::ArgPredicate;
use clap::{ArgAction, Args, ValueEnum};

use super::access::{GuardFlags, PeerFlags};
use super::core_flags::CoreFlags;
use super::failover_flags::FailoverFlags;
use super::log_dir;
use super::values::{self, Advertised, NameServers};
use crate::access::Security;
use crate::broker::features::deferred::{CheckPolicy, DelayLevels, Policy};
use crate::broker::features::replication::Mode;
use crate::broker::features::routing::AutoCreate;
use crate::broker::{Budget, Config, GrpcConfig};
use crate::bucket::Location;
use crate::message::Timestamp;
use crate::protocol::MAX_FRAME_BYTES;
use crate::runtime::backend::Backend;
use crate::runtime::buffers::BLOCK;
use crate::runtime::memory;
use crate::runtime::topology::Topology;
use crate::store::catalog::Retention;
use crate::store::pop::ConsumeMode;
use crate::store::{self, FlushMode};

pub const DEFAULT_NAME_SERVER: &str = "127.0.0.1:9876";
pub const DEFAULT_BROKER: &str = "127.0.0.1:10911";
pub const DEFAULT_GRPC_PORT: u16 = 8081;
pub const DEFAULT_DATA_DIR: &str = "ringmq-data";

const MIB: u64 = 1 << 20;
const USUAL_MEMORY: u64 = 512 * MIB;
const LEAST_MEMORY: u64 = 64 * MIB;

/// Where gRPC is served, unless that is nowhere.
#[derive(Clone, Copy, Debug)]
struct GrpcListen(Option<SocketAddr>);

fn grpc_listen(text: &str) -> Result<GrpcListen, String> {
    values::address_or_off(text).map(GrpcListen)
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum UsualMode {
    Pull,
    Pop,
}

pub const FILE_FLAG: &str = "config";

#[derive(Debug, Args)]
pub struct ConfigFlag {
    /// Read settings from a TOML file, or from Apache's broker.conf. Flags and variables such as
    /// RINGMQ_DATA_DIR count before it
    #[arg(id = FILE_FLAG, long = FILE_FLAG, value_name = "FILE")]
    _file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct BrokerFlags {
    #[command(flatten)]
    _config: ConfigFlag,

    /// Where the broker listens. It also takes the port 2 below, RocketMQ's VIP port
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_BROKER, value_parser = values::address)]
    listen: SocketAddr,

    /// The address or host name that clients are told to use [default: the address listened on]
    #[arg(long, value_name = "ADDR", value_parser = values::advertised)]
    advertise: Option<Advertised>,

    /// Where RocketMQ 5's gRPC clients are served, or `off` [default: off; for standalone, 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR", value_parser = grpc_listen)]
    grpc_listen: Option<GrpcListen>,

    /// The address or host name that gRPC clients are told to use [default: the address listened on, or the host of --advertise]
    #[arg(long, value_name = "ADDR", value_parser = values::advertised)]
    grpc_advertise: Option<Advertised>,

    /// The name servers to register with, as 'A;B' [default: NAMESRV_ADDR or 127.0.0.1:9876; for standalone, its own]
    #[arg(long, value_name = "ADDRS", value_parser = values::name_servers)]
    namesrv: Option<NameServers>,

    /// Where messages are stored
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub(super) data_dir: PathBuf,

    /// Where a new store keeps its log, such as on a disk of its own [default: in the data directory]
    #[arg(long, value_name = "DIR")]
    commitlog_dir: Option<PathBuf>,

    /// The broker's name, which only its master and its slaves share
    #[arg(long, default_value = "broker-a", value_parser = values::name)]
    name: String,

    /// 0 for the master of this name, and another number for each of its slaves
    #[arg(long, value_name = "N", default_value_t = 0)]
    id: u32,

    /// Whether a master waits for a slave. A slave needs it for when it is promoted
    #[arg(
        long,
        value_name = "MODE",
        default_value = "async",
        default_value_if("controllers", ArgPredicate::IsPresent, "sync")
    )]
    replication: Mode,

    /// The cluster's name
    #[arg(long, value_name = "NAME", default_value = "DefaultCluster", value_parser = values::name)]
    cluster: String,

    /// The broker's zone. A client in zone mode gets routes only to its own [default: ROCKETMQ_ZONE]
    #[arg(long, value_name = "NAME", value_parser = values::zone)]
    zone: Option<String>,

    /// When a message is acknowledged
    #[arg(long, value_name = "MODE", default_value = "sync")]
    flush: FlushMode,

    #[command(flatten)]
    cores: CoreFlags,

    /// Spin this long before sleeping, such as 1ms: lower latency, on cores that run nothing else
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    busy_poll: Duration,

    /// The size of new CommitLog segments
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = |text: &str| values::size(text, MIB..=MIB << 20))]
    segment_size: u64,

    /// Delete a segment, read or not, once its newest message is this old; or 'forever'
    #[arg(long, value_name = "TIME", default_value = "72h")]
    retention: Retention,

    /// Delete the oldest messages, read or not, to keep the log within this size and two segments
    #[arg(long, value_name = "SIZE", value_parser = values::retention_size)]
    retention_size: Option<u64>,

    /// Where topics with a longer retention than the log's are copied: a directory, or
    /// s3://BUCKET/PREFIX with the usual AWS_* variables. All replicas of a broker need the same
    #[arg(long, value_name = "PLACE")]
    archive: Option<Location>,

    /// The budget for caches, buffers and tables [default: 512MiB, or 3/4 of a lower cgroup limit]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| values::size(text, LEAST_MEMORY..=MIB << 20))]
    memory: Option<u64>,

    /// The largest body of a message or a batch. The protocol allows almost 16MiB
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = |text: &str| values::size(text, 1..=MAX_FRAME_BYTES as u64))]
    max_message_size: u64,

    /// The delays that a message's delay level chooses among. Retries start at the third
    #[arg(long, value_name = "TIMES", default_value = DelayLevels::USUAL)]
    delay_levels: DelayLevels,

    /// How long a transaction may be undecided before its producer is asked about it
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = values::duration)]
    transaction_timeout: Duration,

    /// The time from one such check to the next
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::positive_duration)]
    transaction_check_interval: Duration,

    /// After this many checks, the message moves to TRANS_CHECK_MAX_TIME_TOPIC
    #[arg(long, value_name = "N", default_value_t = 15)]
    transaction_checks: u32,

    /// Whether a send may create its topic
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    auto_create_topics: bool,

    /// The most queues that such a topic gets. Producers ask for 4 unless they are set otherwise
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1024))]
    auto_create_queues: u32,

    /// Whether a consumer may create its group
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    auto_create_groups: bool,

    /// How a consumer that asks the broker for its queues consumes, unless its group has a mode
    #[arg(long, value_name = "MODE", default_value = "pull", ignore_case = true)]
    consume_mode: UsualMode,

    #[command(flatten)]
    failover: FailoverFlags,

    #[command(flatten)]
    pub(super) peers: PeerFlags,
}

impl BrokerFlags {
    /// The configuration that a start would come to, with the files that it would read.
    pub fn rehearse(self, guard: GuardFlags, is_standalone: bool) -> io::Result<Config> {
        let security = guard.load(Some(self.peers.clone()), is_standalone)?;
        self.into_config(None, is_standalone, security)
    }

    /// `own_name_server` is the one in this process, if there is one.
    pub fn into_config(
        self,
        own_name_server: Option<String>,
        is_standalone: bool,
        security: Arc<Security>,
    ) -> io::Result<Config> {
        let Advertised { address: advertise, name } =
            self.advertise.unwrap_or(Advertised { address: self.listen, name: None });
        if advertise.ip().is_unspecified() {
            return Err(no_advertised_address(advertise));
        }
        let advertised_name = name_for_routes(name, advertise, &security);
        let usual = is_standalone.then_some((Ipv4Addr::LOCALHOST, DEFAULT_GRPC_PORT).into());
        let grpc = match (self.grpc_listen.map_or(usual, |it| it.0), self.grpc_advertise) {
            (None, Some(_)) if self.grpc_listen.is_none() => {
                return Err(io::Error::other("--grpc-advertise needs --grpc-listen"));
            }
            (None, _) => None,
            (Some(listen), chosen) => {
                let broker = Advertised {
                    address: (advertise.ip(), 0).into(),
                    name: advertised_name.clone(),
                };
                let is_optional = self.grpc_listen.is_none();
                Some(GrpcConfig {
                    listen,
                    is_optional,
                    advertise: grpc_advertise(chosen, listen, broker)?,
                })
            }
        };
        let log_dir = log_dir::choose(&self.data_dir, self.commitlog_dir.as_deref())?;
        let host = Topology::under("/");
        let placement = self.cores.place(&host, &log_dir)?;
        let mut name_servers = self.namesrv.map_or(Vec::new(), |list| list.0);
        name_servers.extend(own_name_server);
        if name_servers.is_empty() {
            name_servers.push(DEFAULT_NAME_SERVER.into());
        }
        // Two connections to one name server would each take the other's registration away.
        name_servers.sort();
        name_servers.dedup();
        let memory = memory_budget(self.memory, memory::host_limit())?;
        Ok(Config {
            listen: self.listen,
            advertise,
            advertised_name,
            grpc,
            name_servers,
            write_cache: host.write_cache_of(&log_dir),
            data_dir: self.data_dir,
            log_dir,
            name: self.name,
            cluster: self.cluster,
            zone: self.zone,
            id: self.id,
            replication: self.replication,
            failover: self.failover.into_config(self.replication)?,
            placement,
            backend: Backend::IoUring,
            busy_poll: self.busy_poll,
            store: store::Config {
                retention: self.retention.time(),
                retention_bytes: self.retention_size,
                has_archive: self.archive.is_some(),
                ..store::Config::new(self.flush, self.segment_size.next_multiple_of(BLOCK as u64))
                    .within(memory)
            },
            archive: self.archive,
            budget: Budget::new(memory as usize),
            deferred: Policy {
                levels: self.delay_levels,
                checks: CheckPolicy {
                    timeout: self.transaction_timeout,
                    interval: self.transaction_check_interval.max(Duration::from_millis(1)),
                    limit: self.transaction_checks,
                },
            },
            max_body_bytes: self.max_message_size as usize,
            auto_create: AutoCreate {
                topics: self.auto_create_topics,
                groups: self.auto_create_groups,
            },
            auto_create_queues: self.auto_create_queues,
            consume_mode: match self.consume_mode {
                UsualMode::Pull => ConsumeMode::Pull,
                UsualMode::Pop => ConsumeMode::Pop { shares: 0 },
            },
            started_at: Timestamp::now(),
            security,
            refusals: Arc::default(),
        })
    }
}

/// `broker` is the host that Remoting clients are given, with no port.
fn grpc_advertise(
    chosen: Option<Advertised>,
    listen: SocketAddr,
    broker: Advertised,
) -> io::Result<(String, u16)> {
    let Advertised { address, name } = match chosen {
        Some(chosen) => chosen,
        None if listen.ip().is_unspecified() || listen.ip() == broker.address.ip() => broker,
        None => Advertised { address: listen, name: None },
    };
    let host = match (name, address.ip()) {
        (_, ip) if ip.is_unspecified() => {
            return Err(io::Error::other(format!(
                "--grpc-advertise: clients cannot connect to {ip}"
            )));
        }
        (Some(name), _) => name,
        (None, IpAddr::V4(ip)) => ip.to_string(),
        (None, IpAddr::V6(ip)) => format!("[{ip}]"),
    };
    Ok((host, address.port()))
}

/// Clients check a certificate against what the route says. So if the broker's certificate has the
/// address and lacks the name, routes carry the address.
fn name_for_routes(
    name: Option<String>,
    address: SocketAddr,
    security: &Security,
) -> Option<String> {
    let (name, ip) = (name?, address.ip().to_string());
    if security.is_certified_for(&ip) && !security.is_certified_for(&name) {
        tracing::info!("routes carry {ip}, because the certificate does not name {name}");
        return None;
    }
    Some(name)
}

/// The default leaves room for the kernel's socket buffers and the index files' pages, which
/// count against a cgroup too.
fn memory_budget(chosen: Option<u64>, host_limit: u64) -> io::Result<u64> {
    let budget = chosen.unwrap_or((host_limit / 4 * 3).clamp(LEAST_MEMORY, USUAL_MEMORY));
    if budget > host_limit {
        let (budget, limit) = (ByteSize(budget), ByteSize(host_limit));
        return Err(io::Error::other(format!(
            "a --memory of {budget} is more than the {limit} that this machine and cgroup allow; \
             lower the one, to no less than 64MiB, or raise the other"
        )));
    }
    Ok(budget)
}

fn no_advertised_address(wildcard: SocketAddr) -> io::Error {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let candidates =
        interfaces.iter().map(|interface| SocketAddr::new(interface.ip(), wildcard.port()));
    let candidates = candidates.filter(|candidate| candidate.is_ipv4() || wildcard.is_ipv6());
    io::Error::other(format!(
        "clients cannot be told to connect to {wildcard}; pass --advertise with the address that \
         they should use, such as one of this host's: {}",
        candidates.map(|candidate| candidate.to_string()).collect::<Vec<_>>().join(", ")
    ))
}

// Not derived, because the store knows nothing of the command line.
impl clap::ValueEnum for FlushMode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Sync, Self::Async]
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        let (name, help) = match self {
            Self::Sync => ("sync", "Once it is durable: it survives power loss"),
            Self::Async => (
                "async",
                "Once the disk has it, to be synced within 500 ms: it survives a killed process",
            ),
        };
        Some(clap::builder::PossibleValue::new(name).help(help))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_budget_keeps_within_the_hosts_limit() {
        let table = [
            (None, 4096),
            (None, 256),
            (None, 70),
            (None, 60),
            (Some(900), 4096),
            (Some(900), 800),
        ];
        let budgets = table.map(|(chosen, limit): (Option<u64>, u64)| {
            memory_budget(chosen.map(|it| it * MIB), limit * MIB).ok().map(|budget| budget / MIB)
        });
        assert_eq!(budgets, [Some(512), Some(192), Some(64), None, Some(900), None]);
    }
}
