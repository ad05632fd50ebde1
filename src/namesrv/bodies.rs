//! The bodies of the name server's replies. The bodies are put together as text because bare
//! integer keys are not JSON. No body has white space, which the Go client would take for part of a
//! key.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use super::table::{Broker, Lost, Share};
use crate::message::perm;
use crate::protocol::bodies::QueueMapping;

/// How integer keys, such as the ids in `brokerAddrs`, are written.
#[derive(Clone, Copy, Debug)]
pub enum Keys {
    /// `{0:"…"}`, as Java's fastjson writes them, and as older clients expect.
    Bare,
    Quoted,
}

impl Keys {
    fn entry(self, key: impl Display, value: impl Display) -> String {
        match self {
            Self::Bare => format!("{key}:{value}"),
            Self::Quoted => format!(r#""{key}":{value}"#),
        }
    }
}

pub fn route<'a>(
    shares: impl Iterator<Item = (&'a Broker, &'a Share)> + Clone,
    keys: Keys,
    order: Option<&str>,
    with_grpc: bool,
) -> String {
    let order = order.map_or(String::new(), |it| format!(r#""orderTopicConf":{},"#, string(it)));
    let brokers =
        join(shares.clone().map(|(it, share)| broker(&share.broker, it, keys, with_grpc)));
    let queues = join(shares.clone().map(|(broker, share)| queues(broker, share)));
    let mappings = join(shares.filter_map(|(_, share)| {
        Some(format!("{}:{}", string(&share.broker), mapping(share.mapping.as_ref()?, keys)))
    }));
    let mappings = match &*mappings {
        "" => mappings,
        _ => format!(r#","topicQueueMappingByBroker":{{{mappings}}}"#),
    };
    format!(
        r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},{order}"queueDatas":[{queues}]{mappings}}}"#
    )
}

/// Only RingMQ's tools ask for the `lost` brokers.
pub fn cluster_info(brokers: &BTreeMap<&str, &Broker>, lost: Option<&Lost>) -> String {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (name, broker) in brokers {
        clusters.entry(&broker.cluster).or_default().push(name);
    }
    let entry = |(name, it): (&&str, &&Broker)| {
        format!("{}:{}", string(name), broker(name, it, Keys::Bare, false))
    };
    let (brokers, clusters) = (join(brokers.iter().map(entry)), json!(clusters));
    let lost = lost.map(|it| format!(r#","lostBrokers":{}"#, json!(Vec::from_iter(it.iter()))));
    let lost = lost.unwrap_or_default();
    format!(r#"{{"brokerAddrTable":{{{brokers}}},"clusterAddrTable":{clusters}{lost}}}"#)
}

pub fn topic_list(topics: &[&str]) -> String {
    json!({ "topicList": topics }).to_string()
}

/// The topics named after clusters and brokers, and a broker that the caller can ask for the rest.
pub fn system_topics(brokers: &BTreeMap<&str, &Broker>) -> String {
    let mut names: Vec<_> = brokers.iter().flat_map(|(&name, it)| [name, &it.cluster]).collect();
    names.sort_unstable();
    names.dedup();
    match brokers.values().flat_map(|broker| broker.replicas.values()).next() {
        Some(replica) => json!({ "brokerAddr": replica.address, "topicList": names }).to_string(),
        None => topic_list(&names),
    }
}

/// A broker that is not registered has no addresses.
pub fn replicas(cluster: &str, name: &str, broker: Option<&Broker>) -> String {
    let addresses = broker.map_or(String::new(), |broker| addresses(broker, Keys::Bare));
    format!(
        r#"{{"brokerMemberGroup":{{"brokerAddrs":{{{addresses}}},"brokerName":{},"cluster":{}}}}}"#,
        string(name),
        string(cluster),
    )
}

fn addresses(broker: &Broker, keys: Keys) -> String {
    join(broker.replicas.iter().map(|(id, replica)| keys.entry(id, string(&replica.address))))
}

fn broker(name: &str, broker: &Broker, keys: Keys, with_grpc: bool) -> String {
    let (addresses, acting) = (addresses(broker, keys), broker.has_acting_master);
    let zone =
        broker.zone.as_ref().map_or(String::new(), |it| format!(r#","zoneName":{}"#, string(it)));
    let listeners = broker.replicas.iter();
    let listeners =
        listeners.filter_map(|(id, it)| Some(keys.entry(id, string(it.grpc_address.as_ref()?))));
    let grpc =
        if with_grpc { format!(r#","grpcAddrs":{{{}}}"#, join(listeners)) } else { String::new() };
    format!(
        r#"{{"brokerAddrs":{{{addresses}}},"brokerName":{},"cluster":{},"enableActingMaster":{acting}{zone}{grpc}}}"#,
        string(name),
        string(&broker.cluster),
    )
}

fn queues(broker: &Broker, Share { broker: name, queues, .. }: &Share) -> String {
    let is_read_only = broker.has_acting_master && broker.master().is_none();
    json!({
        "brokerName": &**name,
        "perm": if is_read_only { queues.perm & !i32::from(perm::WRITE) } else { queues.perm },
        "readQueueNums": queues.readable,
        "topicSysFlag": queues.sys_flag,
        "writeQueueNums": queues.writable,
    })
    .to_string()
}

fn mapping(mapping: &QueueMapping, keys: Keys) -> String {
    let ids = join(mapping.queue_ids.iter().map(|(id, own_id)| keys.entry(id, own_id)));
    // The other members, without the opening brace.
    let rest = &json!(mapping).to_string()[1..];
    format!(r#"{{"currIdMap":{{{ids}}},{rest}"#)
}

/// Displays as a quoted and escaped JSON string.
fn string(text: &str) -> Value {
    text.into()
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
