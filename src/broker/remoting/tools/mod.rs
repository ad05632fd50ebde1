//! The requests of `mqadmin`, the Dashboard and other tools.

mod audit;
mod clients;
mod config;
mod counters;
mod deferred;
mod definitions;
mod pop;
mod progress;
mod reset;
mod summaries;
mod users;

use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::Semaphore;

use self::progress::Sources;
use super::asker::asker;
use super::calls::Calls;
use super::response::{Response, Served};
use crate::broker::Config;
use crate::broker::api::{Error, Peer};
use crate::broker::inboxes::{GrpcThreads, LogInbox, RoleWatch, Shards};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::deferred::DeferredService;
use crate::broker::services::health::Health;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::membership::MembershipService;
use crate::message::{Timestamp, names, record};
use crate::protocol::bodies::{DataVersion, MessageQueue};
use crate::protocol::{Command, Refusal, RequestCode as Code};

/// A reply up to this size is given even to a peer that has other replies to read.
const SMALL_REPLY_BYTES: usize = 64 << 10;

pub struct Tools {
    pub config: Arc<Config>,
    pub role: RoleWatch,
    pub catalog: Rc<CatalogService>,
    pub membership: Rc<MembershipService>,
    pub lookups: Rc<LookupService>,
    pub deferred: Rc<DeferredService>,
    pub calls: Rc<Calls>,
    pub health: Health,
    pub shards: Shards,
    pub log: LogInbox,
    pub grpc: GrpcThreads,
    pub limits: Limits,
}

/// Bounds the requests that ask every shard.
pub struct Limits {
    /// Each may keep a row for every queue, and keeps the shards and the disk from other work.
    reads: Semaphore,
    /// Resets wait for the log, and a stalled disk must not keep figures from being read.
    resets: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { reads: Semaphore::new(2), resets: Semaphore::new(1) }
    }
}

impl Tools {
    pub(super) async fn serve(&self, peer: &Peer, request: &Command<'_>) -> Served {
        let Self { config, role, catalog, membership, lookups, calls, shards, log, grpc, .. } =
            self;
        let response = match request.code() {
            Code::PUT_TOPIC => definitions::put_topic(catalog, request).await,
            Code::DELETE_TOPIC => definitions::delete_topic(catalog, request).await,
            Code::TOPIC_CONFIG => definitions::topic_config(catalog, request),
            Code::ALL_TOPIC_CONFIGS => Ok(definitions::all_topic_configs(catalog)),
            Code::BROKER_SYSTEM_TOPICS => Ok(definitions::system_topics(config)),
            Code::PUT_GROUP => definitions::put_group(catalog, request).await,
            Code::DELETE_GROUP => definitions::delete_group(catalog, request).await,
            Code::GROUP_CONFIG => definitions::group_config(catalog, request).await,
            Code::ALL_GROUP_CONFIGS => definitions::all_group_configs(catalog, request),
            Code::SET_MODE => {
                let sources = Sources { config, catalog, membership, lookups, shards };
                membership.reassign(&pop::set_mode(sources, &asker(peer, request), request).await?);
                Ok(Response::default())
            }
            Code::ALL_MODES => Ok(pop::all_modes(catalog)),
            Code::BROKER_CONFIG => Ok(config::read(config, role, catalog)),
            Code::SET_BROKER_CONFIG => config::update(catalog, request).await,
            // Delayed messages wait in no queues, so no level has an offset.
            Code::DELAY_OFFSETS => Ok(versioned(catalog, "", "offsetTable", [])),
            Code::SUBSCRIPTION => clients::subscription(membership, request),
            Code::PRODUCER_CONNECTIONS => clients::producer_connections(membership, request),
            Code::ALL_PRODUCERS => Ok(clients::all_producers(membership)),
            Code::RUNNING_INFO => clients::running_info(membership, calls, grpc, request).await,
            Code::CONSUME_DIRECTLY => {
                clients::consume_directly(config, membership, lookups, calls, grpc, request).await
            }
            Code::MEMBER_OFFSETS => clients::member_offsets(membership, calls, request).await,
            Code::LOG_DEAD_LETTERS => log_dead_letters(&asker(peer, request), request),
            Code::CANCEL_DEFERRED => {
                deferred::cancel(&self.deferred, catalog, &asker(peer, request), request).await
            }
            code if code.changes_an_account() => {
                users::change(catalog, &asker(peer, request), request).await
            }
            Code::ACCOUNTS | Code::USER | Code::USERS | Code::ACL | Code::ACLS => {
                users::list(config, catalog, &asker(peer, request), request)
            }
            Code::STAGE_HISTOGRAMS => return counters::histograms(shards, log, request).await,
            _ => self.serve_from_shards(peer, request).await,
        }?;
        audit::note(request, || asker(peer, request));
        if response.body.len() > record::MAX_BYTES {
            return Err(Error::reply_too_long().into());
        } else if response.body.len() > SMALL_REPLY_BYTES {
            peer.check_has_room()?;
        }
        Ok(response)
    }

    async fn serve_from_shards(&self, peer: &Peer, request: &Command<'_>) -> Served {
        let Self { config, catalog, membership, lookups, deferred, shards, limits, .. } = self;
        let writes = matches!(request.code(), Code::RESET_OFFSETS | Code::CLONE_OFFSETS);
        let _turn = if writes { &limits.resets } else { &limits.reads }.acquire().await;
        let sources = Sources { config, catalog, membership, lookups, shards };
        match request.code() {
            Code::TOPIC_STATS => sources.topic_stats(request).await,
            Code::CONSUME_STATS => sources.consume_stats(request).await,
            Code::ALL_CONSUME_STATS => sources.all_consume_stats(request).await,
            Code::TOPIC_SUMMARIES => summaries::topics(sources, request).await,
            Code::GROUP_SUMMARIES => summaries::groups(sources, request).await,
            Code::PEEK => pop::peek(sources, peer, request).await,
            Code::TIME_SPANS => sources.time_spans(request).await,
            Code::GROUPS_OF_TOPIC => sources.groups_of_topic(request).await,
            Code::TOPICS_OF_GROUP => sources.topics_of_group(request).await,
            Code::ALL_OFFSETS => Ok(sources.all_offsets().await),
            Code::RESET_OFFSETS => {
                reset::reset_offsets(sources, &asker(peer, request), request).await
            }
            Code::CLONE_OFFSETS => {
                reset::clone_offsets(sources, &asker(peer, request), request).await
            }
            Code::CONSUMER_CONNECTIONS => clients::consumer_connections(sources, request).await,
            Code::COUNTER => counters::counter(config, catalog, shards, request).await,
            Code::DEFERRED_COUNTS => counters::deferred_counts(deferred).await,
            Code::COUNT_DEFERRED => deferred::count(deferred, catalog, request).await,
            Code::LIST_DEFERRED => deferred::list(deferred, catalog, request).await,
            Code::RUNTIME_INFO => {
                counters::runtime_info(config, lookups, deferred, shards, &self.health).await
            }
            code => Err(Refusal::unsupported(code)),
        }
    }
}

/// The tools deal with dead letters by ordinary pulls and sends, and say here that they are about to.
fn log_dead_letters(asker: &str, request: &Command) -> Served {
    let (group, count) = (names::group(request.bytes("group")?)?, request.int::<u64>("count")?);
    let action = match request.text("action")? {
        "resend" => "sent again",
        "discard" => "discarded",
        _ => return Err(Refusal::invalid("action is resend or discard")),
    };
    tracing::info!("{count} dead letter(s) of group {group} are to be {action}, by {asker}");
    Ok(Response::default())
}

fn message_queue(config: &Config, topic: &str, queue: u32) -> MessageQueue {
    MessageQueue { broker_name: config.name.clone(), queue_id: queue.into(), topic: topic.into() }
}

fn data_version(catalog: &CatalogService) -> serde_json::Value {
    let (counter, Timestamp(time)) = catalog.version();
    json!(DataVersion { counter, state_version: 0, timestamp: time as i64 })
}

/// The shape of Apache's files of settings and offsets: a version, `others`, and one table.
fn versioned(
    catalog: &CatalogService,
    others: &str,
    table: &str,
    entries: impl IntoIterator<Item = String>,
) -> Response {
    let (version, entries) = (data_version(catalog), join(entries));
    Response::body(format!(r#"{{"dataVersion":{version},{others}"{table}":{{{entries}}}}}"#))
}

fn join(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(",")
}
