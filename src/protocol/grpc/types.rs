//! The messages that requests and replies are made of.

use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

use super::enums::*;

messages! {
    Status {
        1 code: i32 = (enumeration = "Code"),
        2 message: String = (string),
    }
    /// Google's `Duration`, and its `Timestamp`, which counts from 1970.
    Time {
        1 seconds: i64 = (int64),
        2 nanos: i32 = (int32),
    }
    /// A topic or a group. As at Apache's proxy, the namespace has no effect.
    Resource {
        1 resource_namespace: String = (string),
        2 name: String = (string),
    }
    FilterExpression {
        1 kind: i32 = (enumeration = "FilterType"),
        2 expression: String = (string),
    }
    Endpoints {
        1 scheme: i32 = (enumeration = "AddressScheme"),
        2 addresses: Vec<Address> = (message, repeated),
    }
    Address {
        1 host: String = (string),
        2 port: i32 = (int32),
    }
    Broker {
        1 name: String = (string),
        2 id: i32 = (int32),
        3 endpoints: Option<Endpoints> = (message, optional),
    }
    MessageQueue {
        1 topic: Option<Resource> = (message, optional),
        2 id: i32 = (int32),
        3 permission: i32 = (enumeration = "Permission"),
        4 broker: Option<Broker> = (message, optional),
        5 accept_message_types: Vec<i32> = (enumeration = "MessageType", repeated),
    }
    Message {
        1 topic: Option<Resource> = (message, optional),
        2 user_properties: Vec<Property> = (message, repeated),
        3 system_properties: Option<SystemProperties> = (message, optional),
        4 body: Bytes = (bytes = "bytes"),
    }
    Property {
        1 name: String = (string),
        2 value: String = (string),
    }
    SystemProperties {
        1 tag: Option<String> = (string, optional),
        2 keys: Vec<String> = (string, repeated),
        3 message_id: String = (string),
        4 body_digest: Option<Digest> = (message, optional),
        5 body_encoding: i32 = (enumeration = "Encoding"),
        6 message_type: i32 = (enumeration = "MessageType"),
        7 born_timestamp: Option<Time> = (message, optional),
        8 born_host: String = (string),
        9 store_timestamp: Option<Time> = (message, optional),
        10 store_host: String = (string),
        11 delivery_timestamp: Option<Time> = (message, optional),
        12 receipt_handle: Option<String> = (string, optional),
        13 queue_id: i32 = (int32),
        14 queue_offset: Option<i64> = (int64, optional),
        15 invisible_duration: Option<Time> = (message, optional),
        16 delivery_attempt: Option<i32> = (int32, optional),
        17 message_group: Option<String> = (string, optional),
        18 trace_context: Option<String> = (string, optional),
        19 orphaned_transaction_recovery_duration: Option<Time> = (message, optional),
        20 dead_letter_queue: Option<DeadLetterQueue> = (message, optional),
        21 lite_topic: Option<String> = (string, optional),
        22 priority: Option<i32> = (int32, optional),
    }
    Digest {
        1 kind: i32 = (enumeration = "DigestType"),
        2 checksum: String = (string),
    }
    /// Where a dead letter has come from.
    DeadLetterQueue {
        1 topic: String = (string),
        2 message_id: String = (string),
    }
    /// A client sends its own, and then follows those that come back.
    Settings {
        1 client_type: Option<i32> = (enumeration = "ClientType", optional),
        2 access_point: Option<Endpoints> = (message, optional),
        3 backoff_policy: Option<RetryPolicy> = (message, optional),
        4 request_timeout: Option<Time> = (message, optional),
        5 publishing: Option<Publishing> = (message, optional),
        6 subscription: Option<Subscription> = (message, optional),
        7 user_agent: Option<UserAgent> = (message, optional),
        8 metric: Option<Metric> = (message, optional),
    }
    Publishing {
        1 topics: Vec<Resource> = (message, repeated),
        2 max_body_size: i32 = (int32),
        3 validate_message_type: bool = (bool),
    }
    Subscription {
        1 group: Option<Resource> = (message, optional),
        2 subscriptions: Vec<SubscriptionEntry> = (message, repeated),
        3 fifo: Option<bool> = (bool, optional),
        4 receive_batch_size: Option<i32> = (int32, optional),
        5 long_polling_timeout: Option<Time> = (message, optional),
    }
    SubscriptionEntry {
        1 topic: Option<Resource> = (message, optional),
        2 expression: Option<FilterExpression> = (message, optional),
    }
    UserAgent {
        1 language: i32 = (int32),
        2 version: String = (string),
        3 platform: String = (string),
        4 hostname: String = (string),
    }
    Metric {
        1 on: bool = (bool),
    }
    RetryPolicy {
        1 max_attempts: i32 = (int32),
        2 exponential_backoff: Option<ExponentialBackoff> = (message, optional),
        3 customized_backoff: Option<CustomizedBackoff> = (message, optional),
    }
    ExponentialBackoff {
        1 initial: Option<Time> = (message, optional),
        2 max: Option<Time> = (message, optional),
        3 multiplier: f32 = (float),
    }
    CustomizedBackoff {
        1 next: Vec<Time> = (message, repeated),
    }
}

impl Status {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    pub fn ok() -> Self {
        Self { code: Code::Ok.into(), message: String::new() }
    }
}

impl Time {
    /// `None` for a negative time.
    pub fn duration(&self) -> Option<Duration> {
        let seconds = Duration::from_secs(self.seconds.try_into().ok()?);
        Some(seconds + Duration::from_nanos(self.nanos.try_into().ok()?))
    }

    pub fn millis(&self) -> i64 {
        self.seconds.saturating_mul(1000).saturating_add((self.nanos / 1_000_000).into())
    }

    pub fn from_millis(millis: i64) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }
}

impl From<Duration> for Time {
    fn from(time: Duration) -> Self {
        Self { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }
    }
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self { resource_namespace: String::new(), name: name.into() }
    }
}

impl Endpoints {
    /// `None` unless `address` is `host:port`.
    pub fn of(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let (host, port) = (host.trim_matches(['[', ']']), port.parse::<u16>().ok()?.into());
        let scheme = match host.parse() {
            Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
            Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
            Err(_) => AddressScheme::DomainName,
        };
        Some(Self { scheme: scheme.into(), addresses: vec![Address { host: host.into(), port }] })
    }
}
