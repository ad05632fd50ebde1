//! The flags for automatic failover: a controller's, and those that put a broker under controllers.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use clap::Args;

use super::access::PeerFlags;
use super::values::{self, NameServers};
use crate::broker::FailoverConfig;
use crate::broker::features::replication::{FailoverSettings, Mode};
use crate::election::Incarnation;
use crate::store::replica::BootId;

const HEADING: &str = "Failover";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Debug, Args)]
pub struct ControllerFlags {
    /// Where the controller listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9878", value_parser = values::address)]
    pub listen: SocketAddr,

    /// Where it keeps its vote and the brokers' records
    #[arg(long, value_name = "DIR", default_value = "ringmq-controller")]
    pub data_dir: PathBuf,

    /// All controllers of the group, this one too, as 'A;B;C' [default: this one alone, at --listen]
    #[arg(long, value_name = "ADDRS", value_parser = values::controllers)]
    controllers: Option<NameServers>,

    #[command(flatten)]
    pub peers: PeerFlags,
}

impl ControllerFlags {
    /// `bound` is where the controller has come to listen.
    pub fn addresses(&self, bound: SocketAddr) -> io::Result<Vec<String>> {
        match &self.controllers {
            Some(NameServers(all)) => Ok(all.clone()),
            None if bound.ip().is_unspecified() => Err(io::Error::other(format!(
                "brokers cannot be told to connect to {bound}; pass --controllers with the address \
                 of each controller"
            ))),
            None => Ok(vec![bound.to_string()]),
        }
    }
}

#[derive(Debug, Args)]
pub struct FailoverFlags {
    /// Let these controllers choose the master, as 'A;B;C'. It needs no --id, and implies --replication sync
    #[arg(long, value_name = "ADDRS", value_parser = values::controllers, help_heading = HEADING)]
    controllers: Option<NameServers>,

    /// The copies that a message needs to be acknowledged: 1 or 2 [default: 2 once the broker has three nodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=2), help_heading = HEADING)]
    min_copies: Option<u8>,

    /// How long a node may be silent before it counts as lost
    #[arg(long, value_name = "TIME", default_value = "1500ms", value_parser = patience, help_heading = HEADING)]
    failover_after: Duration,

    /// A floating address or a balancer that leads to the master, for the routes to carry
    #[arg(long, value_name = "ADDR", value_parser = values::server, help_heading = HEADING)]
    front: Option<String>,
}

/// Nodes report and confirm every quarter of a second.
fn patience(text: &str) -> Result<Duration, String> {
    let time = values::duration(text)?;
    let is_sensible = (Duration::from_millis(750)..=Duration::from_secs(60)).contains(&time);
    is_sensible.then_some(time).ok_or_else(|| "write a time from 750ms to 60s".into())
}

impl FailoverFlags {
    /// `mode` is that of `--replication`.
    pub fn into_config(self, mode: Mode) -> io::Result<Option<FailoverConfig>> {
        let Some(NameServers(controllers)) = self.controllers else {
            let needing =
                [("min-copies", self.min_copies.is_some()), ("front", self.front.is_some())];
            return match needing.into_iter().find(|(_, is_given)| *is_given) {
                Some((flag, _)) => Err(io::Error::other(format!("--{flag} needs --controllers"))),
                None => Ok(None),
            };
        };
        if mode == Mode::Async {
            return Err(io::Error::other(
                "under --controllers a master always waits for a slave; remove --replication async",
            ));
        }
        let boot = fs::read(BOOT_ID)
            .map_err(|error| io::Error::other(format!("cannot read {BOOT_ID}: {error}")))?;
        let settings = FailoverSettings {
            min_copies: self.min_copies,
            after: self.failover_after,
            incarnation: Incarnation(RandomState::new().hash_one(0)),
            boot: BootId(xxhash_rust::xxh3::xxh3_64(&boot)),
        };
        Ok(Some(FailoverConfig { controllers, front: self.front, settings }))
    }
}
