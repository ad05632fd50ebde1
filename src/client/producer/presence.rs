//! Keeps a producer known to every master, so that any of them can call it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Producer, ProducerBuilder};
use crate::client::Error;
use crate::client::cluster::member_id;
use crate::client::connection::{Listener, Notice};
use crate::client::heartbeat::{self, HEARTBEAT_INTERVAL};
use crate::client::pull::PAUSE;
use crate::client::request::{Reply, Request};
use crate::protocol::Command;

#[derive(Debug)]
pub(super) struct Presence {
    pub producer: Producer,
    pub id: String,
    pub heartbeat: Request,
}

impl Presence {
    /// `on_call` gets each request of a broker's, with the broker's address. The heartbeats go on for
    /// as long as the tasks do.
    pub(super) async fn begin(
        settings: ProducerBuilder,
        group: &str,
        on_call: impl Fn(&Arc<str>, &Command) + Send + Sync + 'static,
    ) -> Result<(Arc<Self>, JoinSet<()>), Error> {
        let (id, has_closed) = (member_id(), Arc::new(Notify::new()));
        let wake = has_closed.clone();
        let listener: Listener = Arc::new(move |notice| match notice {
            Notice::Call { server, command } => on_call(server, command),
            Notice::Closed => wake.notify_one(),
        });
        let producer = Producer(Arc::new(settings.into_inner(group, Some(listener))));
        let this = Arc::new(Self { producer, heartbeat: heartbeat::of_producer(&id, group), id });
        let (mut masters, mut tasks) = (BTreeMap::new(), JoinSet::new());
        this.find_masters(&mut masters).await?;
        this.announce(&masters).await;
        tasks.spawn(this.clone().stay_known(masters, has_closed));
        Ok((this, tasks))
    }

    async fn find_masters(&self, masters: &mut BTreeMap<String, String>) -> Result<(), Error> {
        let brokers = self.producer.0.settings.client.brokers().await?.into_iter();
        masters
            .extend(brokers.filter_map(|(name, mut it)| Some((name, it.broker_addrs.remove(&0)?))));
        Ok(())
    }

    async fn announce(&self, masters: &BTreeMap<String, String>) {
        let call = |address: &String| self.producer.0.pool.call(address, &self.heartbeat);
        for reply in Vec::from_iter(masters.values().map(call)) {
            if let Err(error) = reply.await.and_then(Reply::ok) {
                tracing::debug!("a producer's heartbeat failed: {error}");
            }
        }
    }

    async fn stay_known(
        self: Arc<Self>,
        mut masters: BTreeMap<String, String>,
        has_closed: Arc<Notify>,
    ) {
        let interval = self.producer.0.settings.client.refresh_interval().min(HEARTBEAT_INTERVAL);
        loop {
            if timeout(interval, has_closed.notified()).await.is_ok() {
                sleep(PAUSE).await;
            }
            if let Err(error) = self.find_masters(&mut masters).await {
                tracing::debug!("cannot list the brokers: {error}");
            }
            self.announce(&masters).await;
        }
    }
}
