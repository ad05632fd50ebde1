//! The broker. Each module imports only from those declared above it.
//!
//! ```text
//! send: connection's shard -> lane -> log -> queue's shard (index), connection's shard (reply)
//! pull: connection's shard -> queue's shard (may park) -> [reader] -> connection's shard
//! ```

mod budget;
mod placement;
mod refusals;

pub mod api;

pub mod features;

mod inboxes;

pub(crate) mod services;

mod remoting;

pub mod grpc;

mod threads;

mod start;

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use budget::Budget;
pub(crate) use placement::{Cpu, Placement};
pub(crate) use start::{Broker, Prepared, VIP_DISTANCE};

use self::features::routing::AutoCreate;
use self::features::{deferred, replication};
use crate::access::Security;
use crate::bucket::Location;
use crate::message::Timestamp;
use crate::runtime::backend::Backend;
use crate::runtime::device::WriteCache;
use crate::store;
use crate::watch::logs;

/// When the log has finished nothing for this long, sends are refused rather than kept waiting, so
/// that the other requests on their connections get through.
const STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub listen: SocketAddr,
    /// The address that clients are given. Port 0 stands for the port that is listened on.
    pub advertise: SocketAddr,
    /// A host name that routes carry in place of the IP address of `advertise`.
    pub advertised_name: Option<String>,
    /// `None` without a listener for gRPC.
    pub grpc: Option<GrpcConfig>,
    /// Each name server as `host:port`.
    pub name_servers: Vec<String>,
    pub data_dir: PathBuf,
    /// The log's directory, for questions about its disk. The store opens it through `data_dir`.
    pub log_dir: PathBuf,
    pub name: String,
    pub cluster: String,
    /// The zone that the broker registers in. A client in zone mode is routed only to its own zone.
    pub zone: Option<String>,
    /// The flag `--id`. A promotion may have given the node another id.
    pub id: u32,
    pub replication: replication::Mode,
    /// `None` without `--controllers`.
    pub failover: Option<FailoverConfig>,
    pub placement: Placement,
    /// What the shards and the log run on: io_uring, until a start has made their engines on epoll.
    pub backend: Backend,
    /// How long a pinned thread looks for work before it sleeps.
    pub busy_poll: Duration,
    pub store: store::Config,
    pub archive: Option<Location>,
    /// Whether the log's disk has a cache that must be flushed.
    pub write_cache: WriteCache,
    pub budget: &'static Budget,
    pub deferred: deferred::Policy,
    pub max_body_bytes: usize,
    pub auto_create: AutoCreate,
    /// The queues of the template topic, and so the most that a send can give a new topic.
    pub auto_create_queues: u32,
    /// How members that ask for their queues are to consume, unless a tool has set another mode.
    pub consume_mode: store::pop::ConsumeMode,
    pub started_at: Timestamp,
    pub security: Arc<Security>,
    pub refusals: Arc<refusals::Refusals>,
}

#[derive(Clone, Debug)]
pub(crate) struct FailoverConfig {
    /// Each controller as `host:port`.
    pub controllers: Vec<String>,
    /// The `host:port` under which name servers list whichever node is the master.
    pub front: Option<String>,
    pub settings: replication::FailoverSettings,
}

#[derive(Clone, Debug)]
pub(crate) struct GrpcConfig {
    pub listen: SocketAddr,
    /// Nobody has asked for this listener, so the broker goes on without it if its port is busy.
    pub is_optional: bool,
    /// The host and the port that clients are given. Port 0 stands for the port that is listened on.
    pub advertise: (String, u16),
}

impl GrpcConfig {
    const MAX_THREADS: usize = 16;

    fn route_address(&self) -> String {
        format!("{}:{}", self.advertise.0, self.advertise.1)
    }
}

impl Config {
    /// One for each CPU that the shards leave, or else one beside each shard.
    pub fn grpc_threads(&self) -> usize {
        let Placement { shards, others, .. } = &self.placement;
        let cpus = others.as_ref().map_or(shards.len(), |cpus| cpus.as_slice().len());
        self.grpc.as_ref().map_or(0, |_| cpus.min(GrpcConfig::MAX_THREADS))
    }

    fn node(&self) -> replication::NodeConfig {
        replication::NodeConfig {
            name: self.name.clone(),
            address: self.route_address(),
            name_servers: self.name_servers.join(";"),
            id: self.id,
            mode: self.replication,
            flush: self.store.flush,
            grpc_address: self.grpc.as_ref().map(GrpcConfig::route_address),
            failover: self.failover.as_ref().map(|it| it.settings),
        }
    }

    fn failover_after(&self) -> Duration {
        self.failover.as_ref().map_or(Duration::ZERO, |it| it.settings.after)
    }

    /// The `host:port` under which name servers list this broker.
    fn route_address(&self) -> String {
        match &self.advertised_name {
            Some(name) => format!("{name}:{}", self.advertise.port()),
            None => self.advertise.to_string(),
        }
    }
}

/// Both clocks, read once a turn.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    fn read() -> Self {
        Self { instant: Instant::now(), wall: Timestamp::now() }
    }
}

/// Ends the process after a store failure. Going on could acknowledge what the disk has lost,
/// whereas a restart recovers from what the disk really holds.
fn halt(error: impl Display) -> ! {
    tracing::error!("stopping: {error}");
    logs::flush();
    std::process::exit(1)
}
