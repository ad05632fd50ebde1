//! The talk with one name server: full registrations, changes, deletions and signs of life.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Link, Registrar};
use crate::access::User;
use crate::broker::inboxes::Identity;
use crate::client::Error;
use crate::client::connection::Connection;
use crate::client::request::{Reply, Request};
use crate::message::Timestamp;
use crate::message::names::TEMPLATE_TOPIC;
use crate::protocol::bodies::registration_field as field;
use crate::protocol::bodies::{self, DataVersion, Registration, Route, TopicConfig, TopicTable};
use crate::protocol::{RequestCode, Status};
use crate::store::catalog::{Catalog, Topic};

/// A name server that is down is tried this often, and one that is up is checked.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A broker that is frozen or cut off leaves the routes after this long.
const SILENCE_MS: u32 = 15_000;
const REGISTER_ALL_EVERY: Duration = Duration::from_secs(30);
const CALL_LIMIT: Duration = Duration::from_secs(3);
/// Keeps a registration well within one frame. It also bounds the deletions that are kept for a
/// name server that is down.
const TOPICS_PER_REQUEST: usize = 20_000;

/// One name server's task.
pub struct Session<'a> {
    registrar: &'a Registrar,
    link: &'a Link,
    /// The name server drops the routes when this closes, so a new one needs a full registration.
    connection: Option<Connection>,
    /// The address under which the node has registered on that connection.
    address: String,
    version: DataVersion,
    check_at: Instant,
    register_all_at: Instant,
    /// The deleted topics that the name server has yet to hear of.
    deleted: BTreeSet<Arc<str>>,
    /// The accounts that the name server has from this connection.
    accounts: OrdMap<String, Arc<User>>,
}

impl<'a> Session<'a> {
    pub fn new(registrar: &'a Registrar, link: &'a Link) -> Self {
        Self {
            registrar,
            link,
            connection: None,
            address: String::new(),
            version: DataVersion { timestamp: Timestamp::now().0 as i64, ..Default::default() },
            check_at: Instant::now(),
            register_all_at: Instant::now(),
            deleted: BTreeSet::new(),
            accounts: OrdMap::new(),
        }
    }

    pub async fn run(mut self) {
        let (mut rounds, mut was_up) = (self.registrar.round.subscribe(), None);
        while !self.registrar.leaving.get() {
            let (round, had_connection) = (rounds.borrow_and_update().0, self.connection.is_some());
            let result = self.update().await;
            if result.is_err() && self.connection.take().is_some() && had_connection {
                // The name server may only have restarted.
                continue;
            }
            match (&result, was_up.replace(result.is_ok())) {
                (Ok(()), None | Some(false)) if !self.registrar.stays_out.get() => {
                    tracing::info!("registered with name server {}", self.link.address)
                }
                (Err(error), None | Some(true)) => {
                    tracing::warn!(
                        "cannot register with name server {}: {error}; will keep trying",
                        self.link.address
                    );
                }
                _ => {}
            }
            self.link.slow.set(self.link.slow.get() && result.is_err());
            self.link.is_up.set(result.is_ok());
            self.link.heard.send_replace(round);
            let _ = timeout(CHECK_EVERY, rounds.changed()).await;
        }
        // By now, the next master may have registered under the front address.
        if self.connection.is_some() && self.address == self.registrar.config.route_address() {
            // Failing that, the name server notices when the connection closes.
            let _ = self.call(self.about_self(RequestCode::UNREGISTER_BROKER)).await;
        }
        self.link.heard.send_replace(u64::MAX);
    }

    async fn update(&mut self) -> Result<(), Error> {
        let changed = self.link.changed.take();
        let catalog = self.registrar.catalog.load_full();
        let room = TOPICS_PER_REQUEST - self.deleted.len();
        self.deleted
            .extend(changed.iter().filter(|it| catalog.topic(it).is_none()).take(room).cloned());
        self.deleted.retain(|name| catalog.topic(name).is_none());

        let address = self.registrar.address();
        if std::mem::replace(&mut self.address, address) != self.address {
            self.connection = None;
        }
        if self.connection.is_none() {
            self.accounts.clear();
        }
        let mut is_forgotten = self.check().await?;
        self.register_accounts(&catalog.accounts).await?;
        if self.registrar.stays_out.get() {
            if !is_forgotten {
                self.call(self.about_self(RequestCode::UNREGISTER_BROKER)).await?.ok()?;
            }
            self.register_all_at = Instant::now();
            return Ok(());
        }
        is_forgotten |= self.link.is_stale.take();
        // A name server prefers the master of the later term.
        let Identity { id, led, .. } = self.registrar.role.get();
        self.version.state_version = if id == 0 { led.into() } else { 0 };
        let is_whole = is_forgotten || self.register_all_at <= Instant::now();
        let mut topics: Vec<_> = if is_whole {
            self.register_all_at = Instant::now() + REGISTER_ALL_EVERY;
            catalog.topics().collect()
        } else {
            changed.iter().filter_map(|name| catalog.topic(name)).collect()
        };
        // Without a route for the template, producers cannot ask for new topics.
        topics.retain(|topic| {
            self.registrar.config.auto_create.topics || *topic.name != *TEMPLATE_TOPIC
        });
        let requests = topics.len().div_ceil(TOPICS_PER_REQUEST);
        for (at, topics) in topics.chunks(TOPICS_PER_REQUEST).enumerate() {
            // A name server overwrites what it knows under a new version. A repetition keeps the
            // old one, so that it does not undo a write permission that was wiped there.
            self.version.counter += i64::from(is_forgotten || !changed.is_empty());
            let configs = topics.iter().map(|topic| config(&catalog, topic));
            let listing = [is_whole && at == 0, is_whole && at + 1 == requests];
            self.register(table(configs), listing).await?;
        }
        self.withdraw_deleted().await
    }

    /// A request without a body comes first, so no secret goes to a name server that has no use for it.
    async fn register_accounts(
        &mut self,
        accounts: &OrdMap<String, Arc<User>>,
    ) -> Result<(), Error> {
        if self.accounts != *accounts && self.registrar.config.security.rules().is_some() {
            let request = || Request::new(RequestCode::REGISTER_ACCOUNTS);
            let reply = self.call(request()).await?;
            if reply.status != Status::NOT_SUPPORTED {
                reply.ok()?;
                self.call(request().json(&json!(Vec::from_iter(accounts.values())))).await?.ok()?;
            }
            self.accounts = accounts.clone();
        }
        Ok(())
    }

    /// True if the name server needs a full registration.
    async fn check(&mut self) -> Result<bool, Error> {
        let is_new = self.connection.is_none();
        // On a new connection a small signed request comes first, and wins room for the large ones.
        // A node that stays out has no other request by which to tell that the name server is up.
        let is_signed = self.registrar.config.security.dialer.credentials().is_some();
        let goes_first = is_signed || self.registrar.stays_out.get();
        let is_due = if is_new { goes_first } else { self.check_at <= Instant::now() };
        if !is_due {
            return Ok(is_new);
        }
        self.check_at = Instant::now() + CHECK_EVERY;
        // This request also renews the registration.
        let request = self.about_self(RequestCode::QUERY_DATA_VERSION).json(&json!(self.version));
        Ok(self.call(request).await?.ok()?.field("changed").unwrap_or(true) || is_new)
    }

    /// Apache's name server cannot remove one broker from a route. So a deleted topic is registered
    /// with no queues and no permission, and its route is deleted once every broker in it is so.
    async fn withdraw_deleted(&mut self) -> Result<(), Error> {
        if self.deleted.is_empty() {
            return Ok(());
        }
        let deleted_topics = Vec::from_iter(self.deleted.iter().map(|name| name.to_string()));
        let empty = |name: &String| TopicConfig { topic_name: name.clone(), ..Default::default() };
        let empties = table(deleted_topics.iter().map(empty));
        self.version.counter += 1;
        if self.register(TopicTable { deleted_topics, ..empties }, [false; 2]).await? {
            self.deleted.clear();
        }
        while let Some(name) = self.deleted.first().cloned() {
            // A cluster's name in the request would narrow the deletion.
            let about_topic = |code| Request::new(code).field("topic", &name);
            if is_emptied(&self.call(about_topic(RequestCode::ROUTE)).await?)? {
                self.call(about_topic(RequestCode::DELETE_ROUTE)).await?.ok()?;
            }
            self.deleted.pop_first();
        }
        Ok(())
    }

    /// `begins` and `ends` say whether `topics` are the first, and the last, of a list of all topics.
    /// True if the name server has removed the `deleted_topics` by itself.
    async fn register(
        &mut self,
        topics: TopicTable,
        [begins, ends]: [bool; 2],
    ) -> Result<bool, Error> {
        let registration = Registration {
            filter_server_list: Vec::new(),
            topic_config_serialize_wrapper: TopicTable { data_version: self.version, ..topics },
        };
        let body = serde_json::to_vec(&registration).expect("all its keys are text");
        let mut request = self
            .about_self(RequestCode::REGISTER_BROKER)
            .field("heartbeatTimeoutMillis", SILENCE_MS)
            .field("bodyCrc32", bodies::body_crc(&body))
            .field("compressed", false)
            .field("enableActingMaster", false)
            .field(field::LISTING_BEGINS, begins)
            .field(field::LISTING_ENDS, ends);
        if self.registrar.role.get().is_controlled {
            request = request.field(field::FAILOVER, true);
        }
        if let Some(zone) = &self.registrar.config.zone {
            request = request.field(field::ZONE, zone);
        }
        if let Some(grpc) = &self.registrar.config.grpc {
            request = request.field(field::GRPC_ADDRESS, grpc.route_address());
        }
        Ok(self.call(request.body(body)).await?.ok()?.field(field::REMOVES_TOPICS).unwrap_or(false))
    }

    fn about_self(&self, code: RequestCode) -> Request {
        let config = &self.registrar.config;
        Request::new(code)
            .field("clusterName", &config.cluster)
            .field("brokerName", &config.name)
            .field("brokerAddr", &self.address)
            .field("brokerId", self.registrar.role.get().id)
    }

    async fn call(&mut self, request: Request) -> Result<Reply, Error> {
        let dialer = &self.registrar.config.security.dialer;
        let open = || Connection::open(&self.link.address, CALL_LIMIT, dialer, None);
        self.connection.get_or_insert_with(open).call(request).await
    }
}

/// Whether `reply` is a route in which no broker has a queue or a permission left.
fn is_emptied(reply: &Reply) -> Result<bool, Error> {
    // A name server that gives no route has none to delete, or is not yet serving clients.
    if reply.status != Status::SUCCESS {
        return Ok(false);
    }
    Ok(reply.json::<Route>()?.queue_datas.iter().all(|it| it.read_queue_nums == 0 && it.perm == 0))
}

fn table(configs: impl Iterator<Item = TopicConfig>) -> TopicTable {
    let topic_config_table = configs.map(|it| (it.topic_name.clone(), it)).collect();
    TopicTable { topic_config_table, ..TopicTable::default() }
}

fn config(catalog: &Catalog, topic: &Topic) -> TopicConfig {
    TopicConfig {
        topic_name: topic.name.to_string(),
        read_queue_nums: topic.read_queues as i32,
        write_queue_nums: topic.write_queues as i32,
        perm: catalog.permitted(topic.perm).into(),
        topic_sys_flag: topic.sys_flag,
        order: topic.ordered,
    }
}
