//! Finds the brokers, and makes, measures and deletes a run's topics and groups.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::remote::Remote;
use crate::message::QueueOffset;
use crate::protocol::RequestCode;
use crate::protocol::bodies::{self, ClusterInfo, Route};
use crate::protocol::dialer::Dialer;

#[derive(Clone, Debug)]
pub struct Queue {
    pub topic: Arc<str>,
    pub id: u32,
}

/// Queues `0..count` of each topic.
pub fn queues_of(topics: &[Arc<str>], count: u32) -> Arc<[Queue]> {
    let queue = |id, topic: &Arc<str>| Queue { topic: topic.clone(), id };
    (0..count).flat_map(|id| topics.iter().map(move |topic| queue(id, topic))).collect()
}

pub struct Master {
    pub name: Arc<str>,
    pub address: String,
    pub has_slaves: bool,
    dialer: Dialer,
}

/// Each request makes a new connection, because a run may outlast an idle one.
pub struct Cluster {
    name_server: String,
    dialer: Dialer,
    pub masters: Vec<Master>,
}

/// The first of `name_servers` that takes a connection, and the brokers that it knows.
pub fn registered(name_servers: &str, dialer: &Dialer) -> io::Result<(Remote, ClusterInfo)> {
    let mut remote = Err(io::ErrorKind::NotFound.into());
    for address in name_servers.split(';') {
        remote = remote.or_else(|_| Remote::connect(address, dialer));
    }
    let mut remote = remote?;
    let info = bodies::from_fastjson(&remote.call(RequestCode::CLUSTER_INFO, &[])?)?;
    Ok((remote, info))
}

impl Cluster {
    pub fn discover(name_servers: &str, dialer: &Dialer) -> io::Result<Self> {
        let (remote, info) = registered(name_servers, dialer)?;
        let masters = info.broker_addr_table.into_iter().filter_map(|(name, mut broker)| {
            Some(Master {
                name: name.into(),
                address: broker.broker_addrs.remove(&0)?,
                has_slaves: !broker.broker_addrs.is_empty(),
                dialer: dialer.clone(),
            })
        });
        let masters: Vec<_> = masters.collect();
        if masters.is_empty() {
            let problem = format!("no master broker is registered with {}", remote.address);
            return Err(io::Error::other(problem));
        }
        Ok(Self { name_server: remote.address, dialer: dialer.clone(), masters })
    }

    /// The queues of an existing topic on each master, in the order of the masters.
    pub fn route(&self, topic: &str) -> io::Result<Vec<Arc<[Queue]>>> {
        let body = Remote::connect(&self.name_server, &self.dialer)?
            .call(RequestCode::ROUTE, &[("topic", topic)])?;
        let route: Route = bodies::from_fastjson(&body)?;
        let count = |master: &Master| {
            let share = route.queue_datas.iter().find(|share| *share.broker_name == *master.name);
            share.map_or(0, |share| share.read_queue_nums)
        };
        Ok(self.masters.iter().map(|master| queues_of(&[topic.into()], count(master))).collect())
    }

    pub fn create(&self, topics: &[Arc<str>], queues: u32) -> io::Result<()> {
        let queues = queues.to_string();
        for master in &self.masters {
            let mut remote = master.connect()?;
            for topic in topics {
                let fields = [
                    ("topic", &**topic),
                    ("defaultTopic", "TBW102"),
                    ("readQueueNums", &queues),
                    ("writeQueueNums", &queues),
                    ("perm", "6"),
                    ("topicFilterType", "SINGLE_TAG"),
                    ("order", "false"),
                ];
                remote.call(RequestCode::PUT_TOPIC, &fields)?;
            }
        }
        Ok(())
    }

    pub fn delete(&self, topics: &[Arc<str>]) -> io::Result<()> {
        let masters =
            self.masters.iter().map(|master| (&master.address, RequestCode::DELETE_TOPIC));
        for (address, code) in masters.chain([(&self.name_server, RequestCode::DELETE_ROUTE)]) {
            let mut remote = Remote::connect(address, &self.dialer)?;
            for topic in topics {
                remote.call(code, &[("topic", topic)])?;
            }
        }
        Ok(())
    }

    /// For each master, those of `groups` that it does not have.
    pub fn missing_groups(&self, groups: &[String]) -> io::Result<Vec<Vec<String>>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            subscription_group_table: HashMap<String, IgnoredAny>,
        }
        let of_master = |master: &Master| {
            let body = master.connect()?.call(RequestCode::ALL_GROUP_CONFIGS, &[])?;
            let known = bodies::from_fastjson::<Body>(&body)?.subscription_group_table;
            Ok(groups.iter().filter(|group| !known.contains_key(*group)).cloned().collect())
        };
        self.masters.iter().filter(|_| !groups.is_empty()).map(of_master).collect()
    }

    /// Deletes each master's `groups`, with their offsets.
    pub fn delete_groups(&self, groups: &[Vec<String>]) -> io::Result<()> {
        for (master, groups) in self.masters.iter().zip(groups) {
            let mut remote = master.connect()?;
            for group in groups {
                // Apache's 4.9 has the second name for the same field.
                let fields =
                    [("groupName", &**group), ("cleanOffset", "true"), ("removeOffset", "true")];
                remote.call(RequestCode::DELETE_GROUP, &fields)?;
            }
        }
        Ok(())
    }
}

impl Master {
    pub fn connect(&self) -> io::Result<Remote> {
        Remote::connect(&self.address, &self.dialer)
    }

    /// `code` asks for the minimum or the maximum.
    pub fn offsets(&self, code: RequestCode, queues: &[Queue]) -> io::Result<Vec<QueueOffset>> {
        let mut offsets = vec![QueueOffset(0); queues.len()];
        self.connect()?.call_each(
            code,
            queues,
            |queue, frame| frame.text("topic", &queue.topic).int("queueId", queue.id),
            |at, reply| {
                offsets[at] = QueueOffset(reply.int("offset").map_err(io::Error::other)?);
                Ok(())
            },
        )?;
        Ok(offsets)
    }
}
