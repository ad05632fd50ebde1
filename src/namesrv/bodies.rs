//! The bodies of the name server's replies. They are put together as text because bare integer
//! keys are not JSON. None has white space, which the Go client would take for part of a key.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::table::{Broker, Queues};

/// How the ids in `brokerAddrs` are written.
#[derive(Clone, Copy, Debug)]
pub enum Keys {
    /// `{0:"…"}`, as Java's fastjson writes them, and as older clients expect.
    Bare,
    Quoted,
}

pub fn route<'a>(
    shares: impl Iterator<Item = (&'a Broker, &'a Queues)> + Clone,
    keys: Keys,
    order: Option<&str>,
) -> String {
    let order = order.map_or(String::new(), |it| format!(r#""orderTopicConf":{},"#, string(it)));
    let brokers = join(shares.clone().map(|(it, queues)| broker(&queues.broker, it, keys)));
    let queues = join(shares.map(|(_, it)| queues(it)));
    format!(
        r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},{order}"queueDatas":[{queues}]}}"#
    )
}

pub fn cluster_info(brokers: &BTreeMap<&str, &Broker>) -> String {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (name, broker) in brokers {
        clusters.entry(&broker.cluster).or_default().push(name);
    }
    let entry = |(name, it): (&&str, &&Broker)| {
        format!("{}:{}", string(name), broker(name, it, Keys::Bare))
    };
    let (brokers, clusters) = (join(brokers.iter().map(entry)), json!(clusters));
    format!(r#"{{"brokerAddrTable":{{{brokers}}},"clusterAddrTable":{clusters}}}"#)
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
    join(broker.replicas.iter().map(|(id, replica)| match keys {
        Keys::Bare => format!("{id}:{}", string(&replica.address)),
        Keys::Quoted => format!(r#""{id}":{}"#, string(&replica.address)),
    }))
}

fn broker(name: &str, broker: &Broker, keys: Keys) -> String {
    let addresses = addresses(broker, keys);
    format!(
        r#"{{"brokerAddrs":{{{addresses}}},"brokerName":{},"cluster":{},"enableActingMaster":false}}"#,
        string(name),
        string(&broker.cluster),
    )
}

fn queues(queues: &Queues) -> String {
    json!({
        "brokerName": &*queues.broker,
        "perm": queues.perm,
        "readQueueNums": queues.readable,
        "topicSysFlag": queues.sys_flag,
        "writeQueueNums": queues.writable,
    })
    .to_string()
}

/// Displays as a quoted and escaped JSON string.
fn string(text: &str) -> Value {
    text.into()
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
