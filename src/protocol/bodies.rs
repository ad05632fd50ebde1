//! The JSON bodies of requests and replies. Clients differ in how they write them, so reading
//! coerces as Java's parser does: numbers may be strings, enums ordinals, and lists null.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub consumer_data_set: Vec<ConsumerData>,
    #[serde(default, deserialize_with = "or_default")]
    pub producer_data_set: Vec<ProducerData>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProducerData {
    #[serde(default, deserialize_with = "or_default")]
    pub group_name: String,
}

/// The name of a constant of a Java enum, unless none that is known was sent.
pub type Constant = Option<&'static str>;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerData {
    pub group_name: String,
    #[serde(default, deserialize_with = "consume_type")]
    pub consume_type: Constant,
    #[serde(default, deserialize_with = "starting_point")]
    pub consume_from_where: Constant,
    #[serde(rename = "messageModel", default, deserialize_with = "is_broadcasting")]
    pub broadcasting: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
}

/// The tags are read from `sub_string`: the hashes that Go and C++ send beside it are wrong.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionData {
    pub topic: String,
    #[serde(default, deserialize_with = "or_default")]
    pub sub_string: String,
    #[serde(default, deserialize_with = "or_default")]
    pub expression_type: String,
    #[serde(default, deserialize_with = "number_or_text")]
    pub sub_version: i64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionCheck {
    pub subscription_data: SubscriptionData,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    pub broker_name: String,
    #[serde(deserialize_with = "number_or_text")]
    pub queue_id: i64,
    pub topic: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockRequest {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub mq_set: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_broadcast_enable: bool,
    pub notify_consumer_ids_changed_enable: bool,
    pub retry_queue_nums: i32,
    pub retry_max_times: i32,
    pub consume_from_min_enable: bool,
    pub consume_message_orderly: bool,
    pub consume_timeout_minute: i32,
    pub broker_id: i64,
    pub which_broker_when_consume_slowly: i64,
    pub group_sys_flag: i32,
    pub group_retry_policy: Value,
    #[serde(deserialize_with = "or_default")]
    pub attributes: BTreeMap<String, String>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            notify_consumer_ids_changed_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
            consume_from_min_enable: true,
            consume_message_orderly: false,
            consume_timeout_minute: 15,
            broker_id: 0,
            which_broker_when_consume_slowly: 1,
            group_sys_flag: 0,
            group_retry_policy: serde_json::json!({ "type": "CUSTOMIZED" }),
            attributes: BTreeMap::new(),
        }
    }
}

/// A member's question for its queues.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentQuery {
    pub client_id: String,
    pub consumer_group: String,
    pub topic: String,
    #[serde(default, rename = "messageModel", deserialize_with = "is_broadcasting")]
    pub broadcasting: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub strategy_name: String,
}

/// Whether a group is to `PULL` or to `POP` a topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModeSetting {
    pub consumer_group: String,
    pub topic: String,
    pub mode: String,
    #[serde(default)]
    pub pop_share_queue_num: i32,
}

/// The body of a broker's registration with a name server.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    pub filter_server_list: Vec<String>,
    pub topic_config_serialize_wrapper: TopicTable,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicTable {
    pub data_version: DataVersion,
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    /// By topic.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub topic_queue_mapping_info_map: BTreeMap<String, QueueMapping>,
    /// RingMQ's own. Other name servers take these topics' entries in the table instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted_topics: Vec<String>,
}

/// Fields of request 103 and of its reply, which the broker and the name server both use.
pub mod registration_field {
    /// The broker's zone. A route look-up has the same field.
    pub const ZONE: &str = "__ZONE_NAME";
    /// RingMQ's own: the request is the first, or the last, of a list of all the broker's topics.
    pub const LISTING_BEGINS: &str = "listingBegins";
    pub const LISTING_ENDS: &str = "listingEnds";
    /// RingMQ's own: controllers choose the broker's master.
    pub const FAILOVER: &str = "ringmqFailover";
    /// RingMQ's own: where the broker serves gRPC, and the wish for that in a route look-up.
    pub const GRPC_ADDRESS: &str = "grpcAddr";
    pub const WITH_GRPC: &str = "withGrpc";
    /// RingMQ's own, in the reply: this name server acts on the two fields of a listing, and on
    /// `deletedTopics`.
    pub const REMOVES_TOPICS: &str = "removesTopics";
}

/// Which queues of a static topic one of Apache's brokers has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueMapping {
    pub topic: String,
    #[serde(rename = "bname")]
    pub broker_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    pub total_queues: i32,
    pub epoch: i64,
    pub dirty: bool,
    /// From the topic's queue ids to the broker's own.
    #[serde(rename = "currIdMap", skip_serializing, deserialize_with = "or_default")]
    pub queue_ids: BTreeMap<i32, i32>,
}

/// Changes whenever a broker's topics do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub counter: i64,
    pub state_version: i64,
    pub timestamp: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: i32,
    pub write_queue_nums: i32,
    pub perm: i32,
    pub topic_sys_flag: i32,
    pub order: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// From RingMQ's name server: the brokers of which no process is left, each with its last.
    #[serde(default)]
    pub lost_brokers: Vec<BrokerData>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    #[serde(default, deserialize_with = "or_default")]
    pub cluster: String,
    #[serde(default)]
    pub broker_name: String,
    /// By broker id. The master's is 0.
    pub broker_addrs: BTreeMap<i64, String>,
    /// Where the replicas serve gRPC, if they do. `None` from a name server that cannot say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_addrs: Option<BTreeMap<i64, String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    #[serde(default)]
    pub broker_datas: Vec<BrokerData>,
    pub queue_datas: Vec<QueueData>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    pub read_queue_nums: u32,
    #[serde(default)]
    pub write_queue_nums: u32,
    #[serde(default)]
    pub perm: u8,
}

/// Reads JSON in which integer keys may be bare, as Java's fastjson writes them: `{0:"a"}`.
pub fn from_fastjson<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    let (mut json, mut in_string, mut escaped) = (Vec::new(), false, false);
    for &byte in text {
        if !in_string && byte == b':' && json.last().is_some_and(u8::is_ascii_digit) {
            let digits = json.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b'-'));
            json.insert(json.len() - digits.count(), b'"');
            json.push(b'"');
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        json.push(byte);
    }
    serde_json::from_slice(&json)
}

/// The masked CRC-32 that a registration carries for its body.
pub fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn is_broadcasting<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let model = Value::deserialize(input)?;
    Ok(model == "BROADCASTING" || model == 0)
}

fn constant<'de, D: Deserializer<'de>>(
    input: D,
    names: &[&'static str],
) -> Result<Constant, D::Error> {
    let sent = Value::deserialize(input)?;
    let mut all = names.iter().copied().enumerate();
    Ok(all.find(|(ordinal, name)| sent == *name || sent == *ordinal).map(|(_, name)| name))
}

fn consume_type<'de, D: Deserializer<'de>>(input: D) -> Result<Constant, D::Error> {
    constant(input, &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"])
}

fn starting_point<'de, D: Deserializer<'de>>(input: D) -> Result<Constant, D::Error> {
    let names = [
        "CONSUME_FROM_LAST_OFFSET",
        "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        "CONSUME_FROM_MIN_OFFSET",
        "CONSUME_FROM_MAX_OFFSET",
        "CONSUME_FROM_FIRST_OFFSET",
        "CONSUME_FROM_TIMESTAMP",
    ];
    constant(input, &names)
}

pub(super) fn number_or_text<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    match Value::deserialize(input)? {
        Value::Null => Some(0),
        Value::String(text) => text.parse().ok(),
        other => other.as_i64(),
    }
    .ok_or_else(|| serde::de::Error::custom("expected a whole number"))
}
