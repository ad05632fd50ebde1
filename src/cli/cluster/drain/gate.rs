//! Keeps producers away from a broker, by taking the write bit from its routes.
//!
//! On RingMQ one setting does this, `brokerPermission`. Under the same setting Apache's broker
//! refuses the messages that consumers send back, so there each topic is closed by itself.

use super::left::{Kind, Left};
use crate::cli::session::{Outcome, Session, fail};
use crate::client::admin::{Node, TopicSettings};
use crate::client::route::BrokerRoute;
use crate::message::perm::WRITE;

const PERMISSION: &str = "brokerPermission";

pub struct Gate<'a> {
    pub session: &'a Session,
    pub broker: &'a Node,
    pub is_ringmq: bool,
}

fn is_open(route: &BrokerRoute) -> bool {
    route.perm & WRITE != 0 && route.write_queues > 0
}

impl<'a> Gate<'a> {
    pub async fn of(session: &'a Session, broker: &'a Node) -> Outcome<Self> {
        let is_ringmq = broker.figures().await?.contains_key("ringmqVersion");
        Ok(Self { session, broker, is_ringmq })
    }

    /// The topics of applications.
    async fn topics(&self) -> Outcome<impl Iterator<Item = (String, TopicSettings)>> {
        let all = self.broker.all_topic_settings().await?.into_iter();
        Ok(all.filter(|(name, _)| !self.session.cluster.is_built_in(name)))
    }

    pub async fn set_closed(&self, is_closed: bool) -> Outcome {
        if self.is_ringmq {
            let old = self.broker.config().await?.get(PERMISSION).and_then(|it| it.parse().ok());
            let old: u8 = old.ok_or_else(|| fail(format!("the broker has no {PERMISSION}")))?;
            let new = if is_closed { old & !WRITE } else { old | WRITE };
            return Ok(self.broker.set_config(PERMISSION, &new.to_string()).await?);
        }
        for (name, topic) in self.topics().await?.filter(|(_, it)| it.is_drained != is_closed) {
            self.broker.put_topic(&name, &TopicSettings { is_drained: is_closed, ..topic }).await?;
        }
        Ok(())
    }

    /// The topics whose producers are left without a queue.
    pub async fn stranded_topics(&self) -> Outcome<Vec<String>> {
        let mut stranded = Vec::new();
        for (name, _) in self.topics().await?.filter(|(_, it)| it.perm & WRITE != 0) {
            let route = self.session.cluster.route(&name).await?;
            if !route.brokers.iter().any(|it| *it.name != self.broker.name && is_open(it)) {
                stranded.push(name);
            }
        }
        Ok(stranded)
    }

    /// A producer may use any name server, so each is asked.
    pub async fn open_routes(&self) -> Outcome<Vec<Left>> {
        let (topics, mut left) = (Vec::from_iter(self.topics().await?), Vec::new());
        for server in self.session.cluster.client.name_servers() {
            for (topic, _) in &topics {
                let route = match self.session.cluster.client.route_at(server, topic).await {
                    Ok(route) => route,
                    Err(error) => {
                        left.push(Left::unknown(format!("the routes at {server}: {error}")));
                        break;
                    }
                };
                let own = route.brokers.iter().filter(|it| *it.name == self.broker.name);
                let open = Left::some(Kind::OpenRoute, own.filter(|it| is_open(it)).count() as u64);
                left.extend(open.map(|it| it.within(topic).saying(format!("at {server}"))));
            }
        }
        Ok(left)
    }
}
