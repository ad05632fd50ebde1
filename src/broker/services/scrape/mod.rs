//! What a broker tells Prometheus. Every question to a shard is of bounded size, and a disk that
//! does not answer costs only the figures that need it.

mod groups;
mod names;
mod sharing;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use self::groups::Lag;
use self::names::*;
use super::catalog::CatalogService;
use super::controllers::Controllers;
use super::deferred::DeferredService;
use super::lookups::{LookupService, Positions};
use super::membership::MembershipService;
use super::registration::Registrar;
use super::stats::{self, LOT};
use crate::broker::Config;
use crate::broker::features::replication::{Mode, Replication, Role};
use crate::broker::features::traffic::{CounterKey, Total};
use crate::broker::inboxes::{
    ArchiveState, GrpcEvent, GrpcThreads, LogEvent, LogInbox, LogStatus, RoleWatch, ShardQuery,
    Shards,
};
use crate::broker::refusals::RequestKind;
use crate::message::Timestamp;
use crate::message::names::{dead_letter_topic, is_system};
use crate::metrics::{Measurements, Page};
use crate::store::catalog::{Group, Topic};

/// The oldest topics, groups and pairs of the two have series.
const MAX_TOPICS: usize = 2000;
const MAX_GROUPS: usize = 2000;
const MAX_PAIRS: usize = 2000;
const DISK_PATIENCE: Duration = Duration::from_secs(3);

/// The figures that may have to wait for the disk.
struct FromDisk {
    volume: Option<rustix::fs::StatVfs>,
    deferred: Option<[u64; 2]>,
    /// For each lag, when its oldest message was stored.
    oldest: Option<Vec<Option<Timestamp>>>,
}

pub struct Scraper {
    pub config: Arc<Config>,
    pub catalog: Rc<CatalogService>,
    pub membership: Rc<MembershipService>,
    pub lookups: Rc<LookupService>,
    pub deferred: Rc<DeferredService>,
    pub registrar: Rc<Registrar>,
    pub shards: Shards,
    pub log: LogInbox,
    pub grpc: GrpcThreads,
    pub role: RoleWatch,
    pub is_following: watch::Receiver<bool>,
    pub archive: Option<Arc<ArchiveState>>,
    pub controllers: Rc<Controllers>,
    /// Locked while a scrape reads the disk.
    pub reading: Arc<Mutex<()>>,
}

impl Scraper {
    pub async fn measure(self: &Rc<Self>, page: &mut Page) {
        let config = &self.config;
        page.label_all(&[
            ("cluster", &config.cluster),
            ("node_type", "broker"),
            ("node_id", &config.name),
        ]);
        self.measure_refusals(page);
        self.measure_log(page).await;
        self.measure_failover(page);
        self.measure_archive(page);
        self.measure_limits(page);
        self.measure_topics(page).await;
        self.measure_clients(page).await;
        self.measure_grpc(page).await;
        self.measure_pop(page).await;
        let lags = self.measure_groups(page).await;
        self.measure_disk(page, lags).await;

        let all = Measurements::sum(
            stats::histograms(&self.shards, &self.log).await.iter().map(|(_, thread)| thread),
        );
        page.put_stages(STAGES, &all);
        page.put(PULLED, &[("source", "memory")], all.cache_hits);
        page.put(PULLED, &[("source", "disk")], all.cache_misses);
    }

    fn measure_failover(&self, page: &mut Page) {
        let Some(failover) = self.controllers.describe() else { return };
        page.put(QUORUM, &[], u8::from(failover.has_quorum));
        page.put(LOST_CONTROLLERS, &[], failover.lost.len());
        page.put(BLOCKED, &[], u8::from(failover.obstacle.is_some()));
        if self.role.get().is_controlled {
            page.put(ENROLLED, &[], failover.nodes.len());
            page.put(MEMBERS, &[], failover.members.len());
        }
    }

    fn measure_refusals(&self, page: &mut Page) {
        let refusals = &self.config.refusals;
        for (request, kind) in [("send", RequestKind::Send), ("other", RequestKind::Other)] {
            for (code, count) in refusals.refused(kind) {
                page.put(REFUSED, &[("request", request), ("code", &code)], count);
            }
        }
        page.put(UNCONFIRMED, &[], refusals.unconfirmed());
    }

    async fn measure_log(&self, page: &mut Page) {
        let (Positions { start, indexed, committed }, own_role) =
            (self.lookups.positions(), self.role.get().role);
        let ids = Vec::from_iter(
            self.catalog.current().roster.addresses.keys().copied().filter(|id| *id > 0),
        );
        let lags = self.log.ask(|to| LogEvent::Lags(ids.clone(), to)).await;
        let LogStatus { progress, slaves, replication, .. } = self.log.ask(LogEvent::Status).await;
        for name in STORAGE_SIZE {
            page.put(name, &STORAGE, progress.written - start);
        }
        page.put(FLUSH_BEHIND, &STORAGE, progress.written - progress.durable);
        page.put(DISPATCH_BEHIND, &STORAGE, committed - indexed);
        page.put(NAME_SERVERS, &[], self.registrar.unreachable());
        for role in [Role::Master, Role::Slave, Role::Fenced] {
            let (name, is_own) = (json!(role), role == own_role);
            page.put(ROLE, &[("role", name.as_str().unwrap_or_default())], u8::from(is_own));
        }
        if own_role == Role::Slave {
            return page.put(FOLLOWING, &[], u8::from(*self.is_following.borrow()));
        }
        page.put(ALONE, &[], u8::from(replication == Replication::Alone));
        if lags.is_empty() && self.config.replication == Mode::Sync {
            page.put(CONNECTED, &[("replica", "any")], 0);
        }
        for (id, (bytes, time)) in ids.into_iter().zip(lags) {
            let labels = [("replica", &*id.to_string())];
            page.put(CONNECTED, &labels, u8::from(slaves.iter().any(|it| it.id == id)));
            page.put(REPLICA_BYTES, &labels, bytes);
            page.put(REPLICA_SECONDS, &labels, time.as_secs_f64());
        }
    }

    async fn measure_topics(&self, page: &mut Page) {
        let catalog = self.catalog.current();
        page.put(TOPICS, &[], catalog.topics().len());
        page.put(GROUPS, &[], catalog.groups().len());
        page.put(PERMISSION, &[], self.catalog.permission());
        let uncounted = self.shards.query(ShardQuery::Uncounted).await;
        page.put(UNCOUNTED, &[], uncounted.iter().sum::<u64>());
        // What a slave copies has been counted by its master.
        if self.role.is_slave() {
            return;
        }
        let mut topics = Vec::from_iter(catalog.topics());
        topics.sort_unstable_by_key(|topic| topic.id);
        page.put(LEFT_OUT, &[("what", "topics")], cut(&mut topics, MAX_TOPICS));
        let totals = self.totals(&Vec::from_iter(topics.iter().map(|it| (it.id, None)))).await;
        for (topic, total) in topics.iter().zip(totals) {
            page.put(MESSAGES_IN, &topic_labels(topic), total.messages);
            page.put(BYTES_IN, &topic_labels(topic), total.bytes);
        }
    }

    async fn measure_clients(&self, page: &mut Page) {
        page.put(PRODUCERS, &[], self.membership.producers().connections());
        let catalog = self.catalog.current();
        let mut groups = Vec::from_iter(catalog.groups());
        groups.sort_unstable_by_key(|group| group.id);
        page.put(LEFT_OUT, &[("what", "groups")], cut(&mut groups, MAX_GROUPS));
        let buried =
            |group: &Arc<Group>| Some((catalog.topic(&dead_letter_topic(&group.name))?.id, None));
        let keys = Vec::from_iter(groups.iter().copied().filter_map(buried));
        let (mut totals, members) =
            (self.totals(&keys).await.into_iter(), self.membership.members());
        for group in groups {
            let labels = [("consumer_group", &*group.name)];
            page.put(CONSUMERS, &labels, members.count(&group.name));
            // The series begins at 0, so that a group's first dead letter is an increase.
            let total = buried(group).and_then(|_| totals.next()).unwrap_or_default();
            if !self.role.is_slave() {
                page.put(DEAD_LETTERS, &labels, total.messages);
            }
        }
    }

    async fn measure_grpc(&self, page: &mut Page) {
        let (threads, mut calls) =
            (self.grpc.ask(GrpcEvent::Count).await, BTreeMap::<_, u64>::new());
        for (outcome, count) in threads.iter().flat_map(|it| &it.calls) {
            *calls.entry(*outcome).or_default() += count;
        }
        for ((method, code), count) in calls {
            page.put(GRPC_CALLS, &[("method", method), ("code", &code.to_string())], count);
        }
        page.put(GRPC_CONNECTIONS, &[], threads.iter().map(|it| it.connections).sum::<usize>());
        page.put(GRPC_LEASES, &[], threads.iter().map(|it| it.leases).sum::<usize>());
    }

    async fn totals(&self, keys: &[CounterKey]) -> Vec<Total> {
        let mut totals = vec![Total::default(); keys.len()];
        for (keys, totals) in keys.chunks(LOT).zip(totals.chunks_mut(LOT)) {
            let keys = Arc::<[CounterKey]>::from(keys);
            for shard in self.shards.query(|to| ShardQuery::Totals(keys.clone(), to)).await {
                totals.iter_mut().zip(shard).for_each(|(sum, own)| sum.add(own));
            }
        }
        totals
    }

    async fn measure_disk(self: &Rc<Self>, page: &mut Page, lags: Vec<Lag>) {
        let (scraper, lags) = (self.clone(), Rc::<[Lag]>::from(lags));
        let reading = async {
            // The task keeps its turn beyond the scrape, so reads do not pile up on a stalled disk.
            let (turn, lags) = (self.reading.clone().lock_owned().await, lags.clone());
            tokio::task::spawn_local(async move { (scraper.read_disk(&lags).await, drop(turn)).0 })
                .await
        };
        let Ok(Ok(FromDisk { volume, deferred, oldest })) = timeout(DISK_PATIENCE, reading).await
        else {
            return page.put(LEFT_OUT, &[("what", "disk")], 1);
        };
        let lacks = volume.is_none() || deferred.is_none() || oldest.is_none();
        page.put(LEFT_OUT, &[("what", "disk")], u8::from(lacks));
        if let Some(volume) = volume {
            let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
            page.put(DISK_USED, &[], bytes(volume.f_blocks.saturating_sub(volume.f_bfree)));
            page.put(DISK_FREE, &[], bytes(volume.f_bavail));
        }
        if let Some([timers, halves]) = deferred.filter(|_| !self.role.is_slave()) {
            page.put(TIMERS, &[], timers);
            page.put(HALVES, &[], halves);
        }
        let now = Timestamp::now();
        for (lag, time) in lags.iter().zip(oldest.into_iter().flatten()) {
            for name in LAG_TIME {
                page.put(name, &lag.pair.labels(), time.map_or(0, |time| now - time));
            }
        }
    }

    async fn read_disk(&self, lags: &[Lag]) -> FromDisk {
        FromDisk {
            volume: self.lookups.volume().await.ok(),
            deferred: self.deferred.counts().await.ok(),
            oldest: self.lookups.oldest_times(lags.iter().map(|lag| &lag.waiting[..])).await.ok(),
        }
    }
}

/// Keeps the first so many, and says how many it has left out.
fn cut<T>(all: &mut Vec<T>, most: usize) -> usize {
    all.drain(most.min(all.len())..).len()
}

fn topic_labels(topic: &Topic) -> [(&'static str, &str); 2] {
    [("topic", &topic.name), ("is_system", truth(is_system(&topic.name)))]
}

fn truth(is_so: bool) -> &'static str {
    if is_so { "true" } else { "false" }
}
