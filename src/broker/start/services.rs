//! Gives each service, and each part of the front end, what it needs of the others.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::wiring::Wiring;
use crate::broker::inboxes::Published;
use crate::broker::remoting::{Applications, Calls, Tools};
use crate::broker::services::catalog::{CatalogLane, CatalogService};
use crate::broker::services::deferred::DeferredService;
use crate::broker::services::health::Health;
use crate::broker::services::locks::LockService;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::membership::MembershipService;
use crate::broker::services::registration::Registrar;
use crate::broker::services::replication::SlaveOffsetService;
use crate::broker::services::routes::RouteService;
use crate::broker::services::scrape::Scraper;
use crate::store::Reader;
use crate::store::disk::Disk;

/// The services that producers and consumers use.
pub fn applications(
    wiring: &Wiring,
    registrar: Rc<Registrar>,
    lane: CatalogLane,
    reader: Arc<Reader>,
) -> Applications {
    let Wiring { config, role, shards, log, scheduler, shared, .. } = wiring;
    let catalog = Published::of(&shared.catalog);
    let store = (reader, shared.store_progress.subscribe());
    let (subscriptions, producers) = (shared.subscriptions.clone(), shared.producers.clone());
    let (committed, timer_stats) = (shared.committed.clone(), shared.timer_stats.clone());
    let published = shared.catalog.clone();
    let editor = CatalogService::new(
        config.clone(),
        published,
        shards.clone(),
        registrar,
        role.clone(),
        lane,
    );
    Applications {
        config: config.clone(),
        locks: LockService::start(editor.clone(), log.clone(), role.clone()),
        catalog: editor,
        membership: MembershipService::start(
            subscriptions,
            producers,
            catalog.clone(),
            shards.clone(),
            scheduler.clone(),
        ),
        lookups: LookupService::new(store, committed, catalog, log.clone(), config.log_dir.clone()),
        deferred: DeferredService::new(
            config.clone(),
            scheduler.clone(),
            timer_stats,
            role.clone(),
        ),
        routes: RouteService::new(config),
        calls: Calls::new(shards.clone()),
        fairness: Default::default(),
    }
}

pub fn tools(wiring: &Wiring, applications: &Applications, health: Health) -> Tools {
    Tools {
        config: wiring.config.clone(),
        role: wiring.role.clone(),
        catalog: applications.catalog.clone(),
        membership: applications.membership.clone(),
        lookups: applications.lookups.clone(),
        deferred: applications.deferred.clone(),
        calls: applications.calls.clone(),
        health,
        shards: wiring.shards.clone(),
        log: wiring.log.clone(),
        grpc: wiring.grpc.clone(),
        limits: Default::default(),
    }
}

pub fn scraper(
    tools: &Tools,
    registrar: Rc<Registrar>,
    is_following: watch::Receiver<bool>,
) -> Scraper {
    Scraper {
        config: tools.config.clone(),
        catalog: tools.catalog.clone(),
        membership: tools.membership.clone(),
        lookups: tools.lookups.clone(),
        deferred: tools.deferred.clone(),
        registrar,
        shards: tools.shards.clone(),
        log: tools.log.clone(),
        grpc: tools.grpc.clone(),
        role: tools.role.clone(),
        is_following,
        archive: tools.health.archive.clone(),
        controllers: tools.health.controllers.clone(),
        reading: Arc::default(),
    }
}

pub fn slave_offsets(
    wiring: &Wiring,
    catalog: Rc<CatalogService>,
    disk: Arc<dyn Disk>,
) -> Rc<SlaveOffsetService> {
    Rc::new(SlaveOffsetService {
        config: wiring.config.clone(),
        catalog,
        shards: wiring.shards.clone(),
        role: wiring.role.clone(),
        disk,
        committed: wiring.shared.slave_offsets.clone(),
        table: Default::default(),
        saving: Default::default(),
    })
}
