//! Starts the broker: opens the store, starts the threads, and connects the services.

mod prepared;
mod running;
mod storage;
mod threads;

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_uring::spawn;

pub use self::prepared::{Prepared, VIP_DISTANCE};
pub use self::running::Running;
use self::storage::Parts;
use super::Config;
use super::features::replication::Role;
use super::inboxes::{Identity, Published, RoleWatch};
use super::remoting::{Applications, Calls, Tools};
use super::services::catalog::CatalogService;
use super::services::deferred::DeferredService;
use super::services::health::Health;
use super::services::lookups::LookupService;
use super::services::membership::MembershipService;
use super::services::registration::Registrar;
use super::services::replication::{self, SlaveOffsetService};
use super::services::role::RoleService;
use super::services::scrape::Scraper;
use super::threads::control;
use crate::net::listener::{ConnectionLimit, Listener};
use crate::store::FlushMode;
use crate::store::replica::ReplicaState;

/// What probes and metrics ask of a running broker.
pub struct Broker {
    pub health: Health,
    pub scraper: Rc<Scraper>,
}

impl Broker {
    /// Call this on a `tokio-uring` runtime, whose thread becomes the control thread. The broker's
    /// other threads end with the process.
    pub async fn start(prepared: Prepared, limit: &ConnectionLimit) -> io::Result<(Self, Running)> {
        let Prepared { config, listeners, store, pace, replica: (disk, state) } = prepared;
        let identity = watch::Sender::new(Identity::from(&state));
        let role = RoleWatch(identity.subscribe());
        let parts = Parts::of(store, state.clone(), &config)?;
        let (ends, storage) = threads::start(&config, parts, (disk.clone(), pace), &role)?;
        announce(&config, &state);

        let (shards, log, scheduler) = (ends.shards, ends.log, ends.scheduler);
        let published = Published::of(&ends.catalog);
        let registrar = Registrar::new(config.clone(), published.clone(), role.clone());
        let catalog = CatalogService::new(
            config.clone(),
            ends.catalog,
            shards.clone(),
            registrar.clone(),
            role.clone(),
            ends.lane,
        );
        let membership = MembershipService::start(
            ends.subscriptions,
            ends.producers,
            published.clone(),
            shards.clone(),
            scheduler.clone(),
            role.clone(),
        );
        let lookups = LookupService::new(
            (ends.reader, ends.store_progress),
            ends.committed,
            published,
            log.clone(),
            config.log_dir.clone(),
        );
        let deferred =
            DeferredService::new(config.clone(), scheduler.clone(), ends.timer_stats, role.clone());
        let offsets = SlaveOffsetService {
            config: config.clone(),
            catalog: catalog.clone(),
            shards: shards.clone(),
            role: role.clone(),
            disk,
            committed: ends.slave_offsets,
            table: Default::default(),
            saving: Default::default(),
        };
        let (reopen, reopenings) = mpsc::unbounded_channel();
        let roles = RoleService {
            reopenings: reopen,
            identity,
            catalog: catalog.clone(),
            lookups: lookups.clone(),
            registrar: registrar.clone(),
            control: ends.control.clone(),
            log: log.clone(),
            scheduler: scheduler.clone(),
        };
        let replication = replication::start(state, offsets.into(), roles, ends.progress).await?;

        let applications = Rc::new(Applications {
            config: config.clone(),
            catalog: catalog.clone(),
            membership: membership.clone(),
            lookups: lookups.clone(),
            deferred: deferred.clone(),
            calls: Calls::new(shards.clone()),
            fairness: Default::default(),
        });
        let tools = Tools {
            config: config.clone(),
            role: role.clone(),
            catalog: catalog.clone(),
            membership: membership.clone(),
            lookups: lookups.clone(),
            deferred: deferred.clone(),
            calls: applications.calls.clone(),
            shards: shards.clone(),
            log: log.clone(),
            limits: Default::default(),
        };
        spawn(control::run(
            ends.events,
            shards.clone(),
            (applications, tools.into()),
            catalog.clone(),
            membership.clone(),
            replication.clone(),
        ));

        let (mut acceptors, accepted) = (Vec::new(), Rc::default());
        for socket in listeners {
            let listener = Listener::new(socket, limit.clone(), config.security.trusted_proxies())?;
            acceptors.push(spawn(control::accept(
                listener,
                Rc::clone(&accepted),
                config.security.clone(),
                shards.clone(),
            )));
        }
        catalog.warn_of_permission();
        replication.may_register.notified().await;
        registrar.start();
        registrar.settled().await;

        let health = Health {
            role: role.clone(),
            registrar: registrar.clone(),
            shards: shards.clone(),
            log: log.clone(),
        };
        let scraper = Rc::new(Scraper {
            config,
            catalog: catalog.clone(),
            membership,
            lookups: lookups.clone(),
            deferred,
            registrar: registrar.clone(),
            shards: shards.clone(),
            log: log.clone(),
            role,
            replication: replication.clone(),
            reading: Arc::default(),
        });
        let control = ends.control;
        let running = Running {
            acceptors,
            registrar,
            replication,
            catalog,
            lookups,
            control,
            reopenings,
            storage,
        };
        Ok((Self { health, scraper }, running))
    }
}

fn announce(config: &Config, state: &ReplicaState) {
    let Config { name, cluster, placement, listen, .. } = config;
    let directory = std::path::absolute(&config.data_dir).unwrap_or(config.data_dir.clone());
    tracing::info!("broker {name} of cluster {cluster}: {placement}");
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
    let (vip, advertise) = (listen.port() - VIP_DISTANCE, config.route_address());
    tracing::info!("listening on {listen} and VIP port {vip}, advertised as {advertise}");
}
