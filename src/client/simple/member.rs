//! Keeps a simple consumer known to the brokers, and knows where its topics' masters are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::cluster::member_id;
use crate::client::connection::Pool;
use crate::client::heartbeat::{self, HEARTBEAT_INTERVAL};
use crate::client::pull::PAUSE;
use crate::client::request::{Reply, Request};
use crate::client::{Client, Error, ErrorKind, Filter, Start};
use crate::message::{names, perm};

/// One topic on one broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub topic: Arc<str>,
    pub broker: Arc<str>,
}

impl Source {
    pub(super) fn is_for_retries(&self) -> bool {
        self.topic.starts_with(names::RETRY_PREFIX)
    }
}

/// The address of each source that has a master and may be read.
pub(super) type Masters = BTreeMap<Source, String>;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub client: Client,
    pub group: String,
    pub topics: BTreeMap<String, Filter>,
    pub start: Start,
    pub is_ordered: bool,
}

/// What a message needs in order to be settled, also after its consumer has gone.
#[derive(Debug)]
pub(super) struct Acks {
    pub client: Client,
    pub group: String,
    pub masters: watch::Receiver<Masters>,
    /// Has the routes read again.
    pub has_failed: Notify,
}

pub(super) struct Member {
    /// The topics include the group's retry topic, in which pull consumers may have left messages.
    pub settings: Settings,
    pub pool: Pool,
    pub acks: Arc<Acks>,
    heartbeat: Request,
    masters: watch::Sender<Masters>,
}

impl Member {
    pub(super) async fn join(mut settings: Settings) -> Result<(Arc<Self>, JoinSet<()>), Error> {
        settings.topics.insert(names::retry_topic(&settings.group), Filter::default());
        let Settings { client, group, topics, start, .. } = &settings;
        let heartbeat = heartbeat::of_member(&member_id(), group, topics, *start, false);
        let ((masters, watched), pool) = (watch::channel(Masters::new()), client.pool(None));
        let (client, group, has_failed) = (client.clone(), group.clone(), Notify::new());
        let acks = Arc::new(Acks { client, group, masters: watched, has_failed });
        let member = Arc::new(Self { settings, pool, acks, heartbeat, masters });
        member.read_routes(false).await?;
        member.send_heartbeats().await?;
        // The heartbeat has created the retry topic.
        member.read_routes(true).await?;
        let mut task = JoinSet::new();
        task.spawn(member.clone().stay_known());
        Ok((member, task))
    }

    async fn stay_known(self: Arc<Self>) {
        let usual = self.settings.client.refresh_interval().min(HEARTBEAT_INTERVAL);
        loop {
            let has_all =
                self.settings.topics.keys().all(|topic| {
                    self.masters.borrow().keys().any(|source| *source.topic == **topic)
                });
            _ = timeout(
                if has_all { usual } else { usual.min(PAUSE) },
                self.acks.has_failed.notified(),
            )
            .await;
            let outcomes = [
                self.read_routes(false).await,
                self.send_heartbeats().await,
                self.read_routes(true).await,
            ];
            for error in outcomes.into_iter().filter_map(Result::err) {
                tracing::debug!(
                    "a consumer of the group {} will try again: {error}",
                    self.settings.group
                );
            }
            sleep(PAUSE / 2).await;
        }
    }

    /// Those of the retry topic, or of the others. A broker that has lost its master keeps the last
    /// address, so that its failure is seen.
    async fn read_routes(&self, of_retries: bool) -> Result<(), Error> {
        let topics = self.settings.topics.keys();
        for topic in topics.filter(|it| it.starts_with(names::RETRY_PREFIX) == of_retries) {
            let route = match self.settings.client.route(topic).await {
                Err(error) if error.kind() == ErrorKind::NoRoute => continue,
                route => route?,
            };
            self.masters.send_if_modified(|masters| {
                let old = Masters::from_iter(masters.extract_if(.., |it, _| *it.topic == **topic));
                let readable = route.brokers.iter().filter(|it| it.perm & perm::READ != 0);
                let new = Masters::from_iter(readable.filter_map(|broker| {
                    let source =
                        Source { topic: topic.as_str().into(), broker: broker.name.clone() };
                    let address = broker.master().map(String::from).or(old.get(&source).cloned());
                    Some((source, address?))
                }));
                masters.extend(new.clone());
                new != old
            });
        }
        Ok(())
    }

    /// Fails only if a broker refuses for good.
    async fn send_heartbeats(&self) -> Result<(), Error> {
        let addresses = BTreeSet::from_iter(self.masters.borrow().values().cloned());
        for reply in Vec::from_iter(addresses.iter().map(|it| self.pool.call(it, &self.heartbeat)))
        {
            match reply.await.and_then(Reply::ok) {
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
