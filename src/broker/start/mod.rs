//! Starts the broker: opens the store, starts the threads, and connects the services.

mod prepared;
mod running;
mod services;
mod storage;
mod threads;
mod wiring;

use std::io;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

pub use self::prepared::{Prepared, VIP_DISTANCE};
pub use self::running::Running;
use self::storage::Parts;
use self::wiring::Wiring;
use super::features::replication::Role;
use super::inboxes::{ControlInbox, GrpcThreads, Identity, Published, RoleWatch, SchedulerInbox};
use super::remoting::Forwarder;
use super::services::health::Health;
use super::services::registration::Registrar;
use super::services::replication;
use super::services::role::RoleService;
use super::services::scrape::Scraper;
use super::threads::control;
use super::{Config, GrpcConfig};
use crate::net::listener::{ConnectionLimit, Listener};
use crate::runtime::driver::Engine;
use crate::store::FlushMode;
use crate::store::replica::ReplicaState;

/// What probes and metrics ask of a running broker.
pub struct Broker {
    pub health: Health,
    pub scraper: Rc<Scraper>,
}

impl Broker {
    /// The calling thread becomes the control thread. The broker's other threads end with the
    /// process. There is one of `engines` for each [loop](super::Placement::loops).
    pub async fn start(
        prepared: Prepared,
        engines: Vec<Engine>,
        limit: &ConnectionLimit,
    ) -> io::Result<(Self, Running)> {
        let Prepared {
            config,
            listeners,
            grpc_listener,
            store,
            directory,
            bucket,
            state,
            controllers,
        } = prepared;
        let identity = watch::Sender::new(Identity::from(&state));
        let (control, events) = mpsc::unbounded_channel();
        let (scheduler, scheduler_events) = crossbeam::channel::unbounded();
        let role = RoleWatch(identity.subscribe());
        let (grpc, grpc_events): (Vec<_>, Vec<_>) =
            (0..config.grpc_threads()).map(|_| mpsc::unbounded_channel()).unzip();
        let wiring = Wiring::new(
            config,
            role,
            ControlInbox(control),
            SchedulerInbox(scheduler),
            GrpcThreads(grpc.into()),
            bucket,
        )?;
        let Wiring { config, role, shards, log, control, scheduler, grpc, archive, shared } =
            &wiring;
        let parts = Parts::of(store, state.clone(), config, archive.as_deref())?;
        let reader = parts.store.2.clone();
        let (storage, lane) =
            threads::start(&wiring, parts, engines, directory.clone(), scheduler_events)?;
        threads::start_grpc(&wiring, controllers.destination(), grpc_events)?;
        announce(config, &state);

        let registrar =
            Registrar::new(config.clone(), Published::of(&shared.catalog), role.clone());
        let applications = services::applications(&wiring, registrar.clone(), lane, reader);
        let health = Health {
            role: role.clone(),
            registrar: registrar.clone(),
            shards: shards.clone(),
            log: log.clone(),
            controllers: controllers.clone(),
            archive: archive.clone(),
        };
        let tools = services::tools(&wiring, &applications, health.clone());
        let (catalog, lookups) = (tools.catalog.clone(), tools.lookups.clone());
        let (reopen, reopenings) = mpsc::unbounded_channel();
        let roles = RoleService {
            identity,
            catalog: catalog.clone(),
            lookups: lookups.clone(),
            registrar: registrar.clone(),
            control: control.clone(),
            shards: wiring.shards.clone(),
            log: log.clone(),
            scheduler: scheduler.clone(),
            reopenings: reopen,
        };
        let offsets = services::slave_offsets(&wiring, catalog.clone(), directory);
        let from_log = (shared.log_progress.subscribe(), shared.log_news.clone());
        let replication =
            replication::start(state, offsets, roles, controllers.clone(), from_log).await?;
        let scraper = services::scraper(&tools, registrar.clone(), replication.is_following());
        spawn_local(control::run(
            events,
            shards.clone(),
            applications.into(),
            tools.into(),
            replication.clone(),
            Forwarder::new(config.clone(), shards.clone(), controllers.destination()),
        ));

        let (mut acceptors, accepted) = (Vec::new(), Rc::default());
        for socket in listeners {
            let listener = Listener::new(socket, limit.clone(), config.security.trusted_proxies())?;
            let (accepted, security) = (Rc::clone(&accepted), config.security.clone());
            acceptors.push(spawn_local(control::accept(
                listener,
                accepted,
                security,
                shards.clone(),
            )));
        }
        if let Some(socket) = grpc_listener {
            socket.set_nonblocking(true)?;
            let limits =
                [ConnectionLimit::new(config.budget.max_grpc_connections(), 0), limit.clone()];
            let socket = tokio::net::TcpListener::from_std(socket)?;
            acceptors.push(spawn_local(control::accept_grpc(socket, limits, grpc.clone())));
        }
        catalog.warn_of_permission();
        catalog.warn_of_missing_flags();
        replication.may_register.notified().await;
        registrar.start();
        registrar.settled().await;

        let Wiring { control, grpc, .. } = wiring;
        let running = Running {
            acceptors,
            registrar,
            replication,
            catalog,
            lookups,
            control,
            grpc,
            reopenings,
            storage,
            controllers,
            connections: limit.clone(),
        };
        Ok((Self { health, scraper: scraper.into() }, running))
    }
}

fn announce(config: &Config, state: &ReplicaState) {
    let Config { name, cluster, placement, backend, listen, .. } = config;
    let directory = std::path::absolute(&config.data_dir).unwrap_or(config.data_dir.clone());
    tracing::info!("broker {name} of cluster {cluster}: {placement}");
    tracing::info!("sockets and the log use {backend}");
    match Role::of(state) {
        Role::Slave => tracing::info!("it is slave {}", state.id),
        Role::Fenced => tracing::warn!("it is fenced, until a promotion has found a master"),
        Role::Master if *state == ReplicaState::default() => {}
        Role::Master => tracing::info!("it is the master of term {}", state.led),
    }
    let (flush, memory) = (config.store.flush, bytesize::ByteSize(config.budget.bytes as u64));
    tracing::info!("data directory {}, flush {flush}, memory {memory}", directory.display());
    if flush == FlushMode::Sync {
        tracing::info!("the log is synced by {}", config.write_cache);
    }
    config.archive.iter().for_each(|location| tracing::info!("archive {location}"));
    let (vip, advertise) = (listen.port() - VIP_DISTANCE, config.route_address());
    tracing::info!("listening on {listen} and VIP port {vip}, advertised as {advertise}");
    if let Some(grpc @ GrpcConfig { listen, .. }) = &config.grpc {
        let (advertise, threads) = (grpc.route_address(), config.grpc_threads());
        tracing::info!("gRPC on {listen} with {threads} thread(s), advertised as {advertise}");
    }
}
