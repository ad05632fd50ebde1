//! Runs a name server, a broker, both, or a controller, until a signal ends them.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use clap::ValueEnum;
use futures_util::future::OptionFuture;
use signal_hook::consts::SIGHUP;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::access::{GuardFlags, PeerFlags};
use super::broker_flags::BrokerFlags;
use super::config::Server;
use super::console::{self, ConsoleFlag};
use super::failover_flags::ControllerFlags;
use super::values::reachable;
use super::watching::{Phase, WatchFlags};
use super::{log_dir, session};
use crate::access::Security;
use crate::broker::{Broker, Prepared};
use crate::net::listener::ConnectionLimit;
use crate::runtime::backend::{Backend, Selector};
use crate::runtime::{host, notify};
use crate::{controller, namesrv};

/// A controller's own files, and its connections to the others.
const CONTROLLER_FILES: usize = 8 * controller::MAX_CONTROLLERS;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum IoChoice {
    /// io_uring, or epoll with a warning where that cannot be had
    Auto,
    /// The faster one. Refuse to start without it
    #[value(name = "io_uring", alias = "io-uring")]
    IoUring,
    /// epoll for sockets, and threads for the disk. It works where io_uring is blocked
    Epoll,
}

impl IoChoice {
    pub fn backend(self) -> Option<Backend> {
        match self {
            Self::Auto => None,
            Self::IoUring => Some(Backend::IoUring),
            Self::Epoll => Some(Backend::Epoll),
        }
    }
}

/// What every kind of server takes.
#[derive(Debug, clap::Args)]
pub struct ServerFlags {
    /// How sockets are read and the log is written
    #[arg(long, value_name = "BACKEND", default_value = "auto")]
    pub io: IoChoice,

    #[command(flatten)]
    pub watch: WatchFlags,

    #[command(flatten)]
    pub guard: GuardFlags,
}

/// A reload must not end a server that has yet to listen for one. Nothing is missed, since the
/// files that it would reload are read later. Other commands still end with their terminal.
pub fn outlast_early_hangups() {
    let command = std::env::args_os().nth(1).unwrap_or_default();
    if Server::from_str(&command.to_string_lossy(), false).is_ok() {
        // If this fails, so does the handler in `serve`, which reports it.
        let _ = signal_hook::flag::register(SIGHUP, Arc::default());
    }
}

/// `name_server` is its address, the flag that sets it, and its data directory.
pub fn serve(
    name_server: Option<(SocketAddr, &str, PathBuf)>,
    broker: Option<BrokerFlags>,
    console: Option<ConsoleFlag>,
    ServerFlags { io, watch, guard }: ServerFlags,
    warnings: &[String],
) -> io::Result<()> {
    let selector = prepare(io, &watch, warnings)?;
    let runtime = selector.runtime()?;
    runtime.block_on(async {
        let mut stop = pin!(stop_signal()?);
        let peers = broker.as_ref().map(|flags| flags.peers.clone());
        let security = secure(guard, peers, name_server.is_some() && broker.is_some())?;
        let bind = |(address, flag, dir)| host::listen(address, flag).map(|it| (it, dir));
        let name_server = name_server.map(bind).transpose()?;
        let address = name_server.as_ref().map(|(server, _)| server.local_addr()).transpose()?;
        let own_name_server = address.map(reachable);
        let console = console.map(|flag| flag.address(&security)).transpose()?.flatten();
        let console = console.zip(own_name_server.clone());
        let is_standalone = own_name_server.is_some();
        let config =
            broker.map(|it| it.into_config(own_name_server, is_standalone, security.clone()));
        let mut config = config.transpose()?;
        let mut engines = Vec::new();
        match &mut config {
            Some(config) => {
                engines = selector.engines(config.placement.loops())?;
                config.backend = selector.backend();
            }
            None => tracing::info!("sockets use {}", selector.backend()),
        }
        let grpc = config.as_ref().and_then(|it| Some(it.grpc.as_ref()?.listen));
        let listeners = [address, config.as_ref().map(|it| it.listen), grpc];
        warn_if_open(&security, listeners.into_iter().flatten());
        // A shard has an engine and a doorbell, and a gRPC thread has a runtime.
        let limit =
            config.as_ref().map_or(ConnectionLimit::new(usize::MAX, watch.files()), |config| {
                let console_files = console.as_ref().map_or(0, |_| crate::console::FILES);
                let thread_files = 2 * config.placement.shards.len() + 4 * config.grpc_threads();
                let own_files = thread_files + watch.files() + console_files;
                ConnectionLimit::new(config.budget.max_connections(security.takes_tls()), own_files)
            });
        let node = watch.start_endpoints(&limit, selector.backend(), &security)?;
        if let Some((server, data_dir)) = name_server {
            let routes = namesrv::start(
                server,
                limit.clone(),
                &data_dir,
                security.clone(),
                runtime.backend(),
            )?;
            node.routes.get_or_init(|| routes);
        }
        let mut running = None;
        if let Some(config) = config {
            log_dir::link(&config.data_dir, &config.log_dir)?;
            let prepared = tokio::select! {
                biased;
                prepared = Prepared::new(config, &node.waiting) => prepared?,
                () = &mut stop => return Ok(()),
            };
            let (broker, started) = Broker::start(prepared, engines, &limit).await?;
            node.broker.get_or_init(|| broker);
            running = Some(started);
        }
        node.phase.set(Phase::Serving);
        if let Some(address) = address {
            tracing::info!("name server listening on {address}");
        }
        // The console comes last: every other port is taken, and its thread keeps off pinned cores.
        if let Some((address, name_server)) = console {
            console::start_beside(address, name_server, &security)?;
        }
        tracing::info!("RingMQ {} is ready", env!("CARGO_PKG_VERSION"));
        if let Some(running) = running {
            let stopping = async {
                stop.await;
                node.phase.set(Phase::Stopping);
                tracing::info!("shutting down");
            };
            // The handlers are in place already, so listening once more cannot fail.
            let again = async { _ = OptionFuture::from(session::stop_signal().ok()).await };
            running.until(stopping, again, &node.waiting).await?;
        } else {
            notify::ready();
            stop.await;
        }
        tracing::info!("stopped");
        Ok(())
    })
}

pub fn control(
    flags: ControllerFlags,
    ServerFlags { io, watch, guard }: ServerFlags,
    warnings: &[String],
) -> io::Result<()> {
    let runtime = prepare(io, &watch, warnings)?.runtime()?;
    runtime.block_on(async {
        let stop = stop_signal()?;
        let security = secure(guard, Some(flags.peers.clone()), false)?;
        let socket = host::listen(flags.listen, "--listen")?;
        let (bound, backend) = (socket.local_addr()?, runtime.backend());
        warn_if_open(&security, [bound].into_iter());
        let limit = ConnectionLimit::new(usize::MAX, watch.files() + CONTROLLER_FILES);
        let node = watch.start_endpoints(&limit, backend, &security)?;
        let (data_dir, addresses) = (&flags.data_dir, flags.addresses(bound)?);
        let started = controller::start((socket, limit), data_dir, addresses, security, backend);
        let controller = started.await?;
        node.controller.get_or_init(|| controller.clone());
        node.phase.set(Phase::Serving);
        tracing::info!("controller listening on {bound}");
        tracing::info!("RingMQ {} is ready", env!("CARGO_PKG_VERSION"));
        notify::ready();
        tokio::select! {
            () = stop => tracing::info!("stopped"),
            cause = controller.failure() => return Err(io::Error::other(cause)),
        }
        Ok(())
    })
}

fn prepare(io: IoChoice, watch: &WatchFlags, warnings: &[String]) -> io::Result<Selector> {
    watch.start_logging()?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    host::raise_file_limit();
    Ok(Selector::new(io.backend()))
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let signal = session::stop_signal()?;
    Ok(async {
        signal.await;
        notify::stopping();
    })
}

/// Reads the rules and the certificates, and does so again at each SIGHUP.
fn secure(
    guard: GuardFlags,
    peers: Option<PeerFlags>,
    is_standalone: bool,
) -> io::Result<Arc<Security>> {
    let hangups = signal(SignalKind::hangup())?;
    let security = guard.load(peers, is_standalone)?;
    if let Some(Err(error)) = security.validity().map(|it| it.check()) {
        tracing::error!("clients that check certificates cannot connect: {error}");
    }
    tokio::task::spawn_local(reload_on(hangups, security.clone()));
    Ok(security)
}

async fn reload_on(mut hangups: Signal, security: Arc<Security>) {
    while hangups.recv().await.is_some() {
        let security = security.clone();
        // The task fails only by a panic, which ends the process.
        let _ = tokio::task::spawn_blocking(move || security.reload()).await;
    }
}

fn warn_if_open(security: &Security, addresses: impl Iterator<Item = SocketAddr>) {
    let is_open = |it: &SocketAddr| !it.ip().to_canonical().is_loopback();
    for address in addresses.filter(is_open).filter(|_| security.rules().is_none()) {
        tracing::warn!("whoever can reach {address} may read, change and delete all; see --access");
    }
}
