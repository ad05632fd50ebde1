//! `ringmq console`, and the console of a standalone server.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use clap::Args;

use super::access::TlsFlags;
use super::broker_flags::DEFAULT_NAME_SERVER;
use super::session;
use super::status::DEFAULT_MAX_LAG;
use super::values::{self, NameServers, reachable};
use crate::access::Security;
use crate::client::Client;
use crate::client::admin::Cluster;
use crate::console::{self, Anonymous, Config, is_loopback};
use crate::runtime::host;
use crate::watch::logs::{self, Format};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9880";

#[derive(Debug, Args)]
#[command(after_help = "\
Where the servers have access rules, each person signs in with an access key, and has its rights.

Examples:
  ringmq console --namesrv '10.0.0.1:9876;10.0.0.2:9876'
  ringmq console --listen 0.0.0.0:9880 --read-only --allow-anonymous")]
pub struct ConsoleCommand {
    /// Where it listens
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = values::address)]
    listen: SocketAddr,

    /// The name servers, as in 'host:9876;other:9876'
    #[arg(long, short, value_name = "ADDRS", env = "NAMESRV_ADDR", default_value = DEFAULT_NAME_SERVER)]
    #[arg(value_parser = session::name_servers)]
    namesrv: NameServers,

    /// Offer no change, and refuse any
    #[arg(long)]
    read_only: bool,

    /// Beyond loopback, show a cluster that has no access rules to whoever can connect
    #[arg(long)]
    allow_anonymous: bool,

    /// A name by which browsers reach it, beside localhost and IP addresses. May be repeated
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host: Vec<String>,

    /// A group needs attention once a message has waited for it this long
    #[arg(long, value_name = "TIME", default_value = DEFAULT_MAX_LAG, value_parser = values::positive_duration)]
    max_lag: Duration,

    #[command(flatten)]
    tls: TlsFlags,
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let is_valid = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    let name = Some(text).filter(|it| !it.is_empty() && it.chars().all(is_valid));
    name.map(String::from).ok_or("write a host name alone, such as mq.example.com")
}

impl ConsoleCommand {
    pub fn run(self) -> io::Result<()> {
        logs::detach(Format::Text, tracing::Level::INFO)?;
        let (name_servers, dialer) = (self.namesrv.0.join(";"), self.tls.dialer(None)?);
        let is_local = is_loopback(self.listen);
        let may_be_open = is_local || self.allow_anonymous;
        let config = Config {
            name_servers,
            dialer,
            anonymous: if may_be_open { Anonymous::AlwaysWatched } else { Anonymous::Refused },
            is_read_only: self.read_only,
            hosts: self.host,
            max_lag: self.max_lag,
        };
        runtime()?.block_on(async {
            let stop = session::stop_signal()?;
            if !may_be_open {
                refuse_if_open(&config, self.listen).await?;
            }
            let socket = host::listen(self.listen, "--listen")?;
            announce(&socket)?;
            tracing::info!("RingMQ {} is ready", env!("CARGO_PKG_VERSION"));
            tokio::select! {
                served = console::serve(socket, config) => served,
                () = stop => Ok(()),
            }
        })
    }
}

/// A cluster that is not up yet passes. Nobody can sign in to it, should it turn out to be open.
async fn refuse_if_open(config: &Config, listen: SocketAddr) -> io::Result<()> {
    let client = Client::builder(&config.name_servers).build_with(config.dialer.clone());
    let verdicts =
        Cluster::admissions(&client.map_err(io::Error::other)?).await.unwrap_or_default();
    let has_broker = verdicts.keys().any(|it| !config.name_servers.split(';').any(|own| own == it));
    if has_broker && verdicts.values().all(|admits| *admits) {
        return Err(io::Error::other(format!(
            "the cluster has no access rules, so whoever can reach {listen} could read, change and \
             delete all; listen on loopback, or accept that with --allow-anonymous"
        )));
    }
    Ok(())
}

#[derive(Debug, Args)]
pub struct ConsoleFlag {
    /// Where the web console listens, or `off`. Beyond loopback it needs --access
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = values::address_or_off)]
    console: std::option::Option<SocketAddr>,
}

impl ConsoleFlag {
    /// `None` if the console is off.
    pub fn address(&self, security: &Security) -> io::Result<Option<SocketAddr>> {
        match self.console {
            Some(address) if !is_loopback(address) && security.rules().is_none() => {
                Err(io::Error::other(format!(
                    "--console {address} is beyond loopback, so it needs --access; for a console \
                     that is open to all, run `ringmq console --allow-anonymous`"
                )))
            }
            address => Ok(address),
        }
    }
}

/// The console of a standalone server has a thread of its own, which sleeps until somebody visits.
/// A port that is busy costs only the console.
pub fn start_beside(
    address: SocketAddr,
    name_server: String,
    security: &Security,
) -> io::Result<()> {
    let warn = |error: &io::Error| {
        tracing::warn!("there is no console: {address}: {error}; choose another with --console")
    };
    let Ok(socket) = TcpListener::bind(address).inspect_err(warn) else { return Ok(()) };
    announce(&socket)?;
    let is_open = security.rules().is_none();
    let config = Config {
        name_servers: name_server,
        dialer: security.dialer.clone(),
        anonymous: if is_open { Anonymous::WatchedOnDemand } else { Anonymous::Refused },
        is_read_only: false,
        hosts: Vec::new(),
        max_lag: values::duration(DEFAULT_MAX_LAG).map_err(io::Error::other)?,
    };
    let runtime = runtime()?;
    let serve = move || {
        if let Err(error) = runtime.block_on(console::serve(socket, config)) {
            tracing::warn!("there is no console: {error}");
        }
    };
    std::thread::Builder::new().name("console".into()).spawn(serve).map(drop)
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn announce(socket: &TcpListener) -> io::Result<()> {
    tracing::info!("the console is at http://{}/", reachable(socket.local_addr()?));
    Ok(())
}
