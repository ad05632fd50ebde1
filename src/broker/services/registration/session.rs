//! The talk with one name server: full registrations, changes, deletions and signs of life.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Link, Registrar};
use crate::broker::inboxes::Identity;
use crate::message::Timestamp;
use crate::message::names::TEMPLATE_TOPIC;
use crate::net::framed::Framed;
use crate::net::tls_session::TlsSession;
use crate::protocol::bodies::{self, DataVersion, Registration, Route, TopicConfig, TopicTable};
use crate::protocol::bodies::{from_fastjson, registration_field as field};
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::Signer;
use crate::protocol::{Command, Decoder, FrameWriter, Head, RequestCode, Status};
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
    connection: Option<Framed>,
    version: DataVersion,
    check_at: Instant,
    register_all_at: Instant,
    /// The deleted topics that the name server has yet to hear of.
    deleted: BTreeSet<Arc<str>>,
}

impl<'a> Session<'a> {
    pub fn new(registrar: &'a Registrar, link: &'a Link) -> Self {
        let version =
            DataVersion { counter: 0, state_version: 0, timestamp: Timestamp::now().0 as i64 };
        let (now, deleted) = (Instant::now(), BTreeSet::new());
        Self {
            registrar,
            link,
            connection: None,
            version,
            check_at: now,
            register_all_at: now,
            deleted,
        }
    }

    pub async fn run(mut self) {
        let mut was_up = None;
        while !self.registrar.leaving.get() {
            let (round, had_connection) = (self.registrar.round.get().0, self.connection.is_some());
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
            self.link.round.send_replace(round);
            let _ = timeout(CHECK_EVERY, self.link.wake.notified()).await;
        }
        // Failing that, the name server notices when the connection closes.
        let _ = self.call(RequestCode::UNREGISTER_BROKER, &[], &[], succeeded).await;
        self.link.round.send_replace(u64::MAX);
    }

    async fn update(&mut self) -> io::Result<()> {
        let changed = self.link.changed.take();
        let catalog = self.registrar.catalog.load_full();
        let room = TOPICS_PER_REQUEST - self.deleted.len();
        self.deleted
            .extend(changed.iter().filter(|it| catalog.topic(it).is_none()).take(room).cloned());
        self.deleted.retain(|name| catalog.topic(name).is_none());

        let mut is_forgotten = self.connect_or_check().await?;
        if self.registrar.stays_out.get() {
            if !is_forgotten {
                self.call(RequestCode::UNREGISTER_BROKER, &[], &[], succeeded).await?;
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

    /// Makes sure of a connection. True if the name server needs a full registration.
    async fn connect_or_check(&mut self) -> io::Result<bool> {
        let dialer = &self.registrar.config.security.dialer;
        let is_new = self.connection.is_none();
        if is_new {
            self.connection =
                Some(timeout(CALL_LIMIT, connect(&self.link.address, dialer)).await??);
        }
        // On a new connection a small signed request comes first, and wins room for the large ones.
        let is_due =
            if is_new { dialer.credentials().is_some() } else { self.check_at <= Instant::now() };
        if !is_due {
            return Ok(is_new);
        }
        self.check_at = Instant::now() + CHECK_EVERY;
        // This request also renews the registration.
        let version = serde_json::to_vec(&self.version)?;
        let differs = |reply: &Command| succeeded(reply).map(|()| reply.bool_or("changed", true));
        Ok(self.call(RequestCode::QUERY_DATA_VERSION, &[], &version, differs).await? || is_new)
    }

    /// Apache's name server cannot remove one broker from a route. So a deleted topic is registered
    /// with no queues and no permission, and its route is deleted once every broker in it is so.
    async fn withdraw_deleted(&mut self) -> io::Result<()> {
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
            let topic = [("topic", &*name)];
            if self.call(RequestCode::ROUTE, &topic, &[], is_emptied).await? {
                self.call(RequestCode::DELETE_ROUTE, &topic, &[], succeeded).await?;
            }
            self.deleted.pop_first();
        }
        Ok(())
    }

    /// `listing` says whether `topics` begin, and whether they end, a list of all topics.
    /// True if the name server has removed the `deleted_topics` by itself.
    async fn register(&mut self, topics: TopicTable, listing: [bool; 2]) -> io::Result<bool> {
        let body = serde_json::to_vec(&Registration {
            filter_server_list: Vec::new(),
            topic_config_serialize_wrapper: TopicTable { data_version: self.version, ..topics },
        })?;
        let ([begins, ends], checksum) =
            (listing.map(|it| it.to_string()), bodies::body_crc(&body).to_string());
        let silence = SILENCE_MS.to_string();
        let mut fields = vec![
            ("heartbeatTimeoutMillis", &*silence),
            ("bodyCrc32", &checksum),
            ("compressed", "false"),
            ("enableActingMaster", "false"),
            (field::LISTING_BEGINS, &begins),
            (field::LISTING_ENDS, &ends),
        ];
        fields.extend(self.registrar.config.zone.as_deref().map(|zone| (field::ZONE, zone)));
        let removes = |reply: &Command| {
            succeeded(reply).map(|()| reply.bool_or(field::REMOVES_TOPICS, false))
        };
        self.call(RequestCode::REGISTER_BROKER, &fields, &body, removes).await
    }

    /// Sends the broker's identity, `fields` and `body`, and returns what `read` makes of the reply.
    async fn call<T>(
        &mut self,
        code: RequestCode,
        fields: &[(&str, &str)],
        body: &[u8],
        read: impl FnOnce(&Command) -> io::Result<T>,
    ) -> io::Result<T> {
        let config = &self.registrar.config;
        let mut request = Vec::new();
        let mut frame = FrameWriter::new(&mut request, Head::request(code, 0));
        // These two are about a topic, and a cluster's name would narrow the deletion.
        if !matches!(code, RequestCode::ROUTE | RequestCode::DELETE_ROUTE) {
            frame = frame
                .text("clusterName", &config.cluster)
                .text("brokerName", &config.name)
                .text("brokerAddr", &config.route_address())
                .int("brokerId", self.registrar.role.get().id);
        }
        fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value)).finish(body);
        config.security.dialer.sign(&mut Signer::default(), &mut request)?;
        let connection = self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        timeout(CALL_LIMIT, connection.write(request)).await??;
        let frame =
            timeout(CALL_LIMIT, connection.read()).await??.ok_or(io::ErrorKind::UnexpectedEof)?;
        read(&Decoder::default().decode(&frame).map_err(io::Error::other)?)
    }
}

fn succeeded(reply: &Command) -> io::Result<()> {
    match reply.status() {
        Status::SUCCESS => Ok(()),
        Status(code) => Err(io::Error::other(format!("code {code}, {:?}", reply.remark()))),
    }
}

/// Whether `reply` is a route in which no broker has a queue or a permission left.
fn is_emptied(reply: &Command) -> io::Result<bool> {
    // A name server that gives no route has none to delete, or is not yet serving clients.
    if reply.status() != Status::SUCCESS {
        return Ok(false);
    }
    let route: Route = from_fastjson(reply.body)?;
    Ok(route.queue_datas.iter().all(|it| it.read_queue_nums == 0 && it.perm == 0))
}

async fn connect(address: &str, dialer: &Dialer) -> io::Result<Framed> {
    let stream = tokio::net::TcpStream::connect(address).await?.into_std()?;
    stream.set_nonblocking(false)?;
    Framed::new(
        tokio_uring::net::TcpStream::from_std(stream),
        TlsSession::connect(dialer, address)?,
    )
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
