//! The rules for topic and group names, and the names that RocketMQ reserves.

/// The longest topic whose records every client can decode.
pub const MAX_TOPIC_BYTES: usize = 127;
/// The longest group whose retry topic is still a valid topic.
pub const MAX_GROUP_BYTES: usize = MAX_TOPIC_BYTES - RETRY_PREFIX.len();
const MAX_CLIENT_ID_BYTES: usize = 1024;

pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// The tools note in this topic of a group which of its dead letters they have dealt with.
pub const HANDLED_PREFIX: &str = "%DONE%";
/// Where half messages go that no check has settled.
pub const ABANDONED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// The topic that producers copy when they ask for a new one.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// The group of RocketMQ's tools, which exists even when groups are not created automatically.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// Every Java client is in this producer group, whatever it does.
pub const INNER_PRODUCER_GROUP: &str = "CLIENT_INNER_PRODUCER";

/// Topics that only Apache's broker itself writes to.
const INTERNAL_TOPICS: [&str; 6] = [
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    ABANDONED_TOPIC,
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {kind} name is {length} bytes long, and the limit is {limit}")]
    TooLong { kind: &'static str, length: usize, limit: usize },
    #[error("the {kind} name {name:?} may hold only letters, digits and the signs % | _ -")]
    Alphabet { kind: &'static str, name: String },
}

/// A valid topic name is also a safe directory name: it has no dot and no slash.
pub fn topic(name: &[u8]) -> Result<&str, NameError> {
    check("topic", name, MAX_TOPIC_BYTES)
}

pub fn group(name: &[u8]) -> Result<&str, NameError> {
    check("group", name, MAX_GROUP_BYTES)
}

/// Clients build their id from an address and an instance name, so it may hold anything.
pub fn client_id(id: &str) -> Result<&str, NameError> {
    match id.len() {
        ..=MAX_CLIENT_ID_BYTES => Ok(id),
        length => Err(NameError::TooLong { kind: "client", length, limit: MAX_CLIENT_ID_BYTES }),
    }
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

pub fn handled_topic(group: &str) -> String {
    format!("{HANDLED_PREFIX}{group}")
}

/// Whether clients are barred from sending to this topic.
pub fn is_internal(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic) || topic.starts_with("rmq_sys_")
}

/// Whether clients are barred from changing or deleting this topic.
pub fn is_system(topic: &str) -> bool {
    is_internal(topic) || topic == TEMPLATE_TOPIC || topic == TRACE_TOPIC
}

fn check<'a>(kind: &'static str, name: &'a [u8], limit: usize) -> Result<&'a str, NameError> {
    if name.is_empty() {
        return Err(NameError::Empty(kind));
    }
    if name.len() > limit {
        return Err(NameError::TooLong { kind, length: name.len(), limit });
    }
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(byte);
    match str::from_utf8(name) {
        Ok(text) if name.iter().all(allowed) => Ok(text),
        _ => Err(NameError::Alphabet { kind, name: String::from_utf8_lossy(name).into() }),
    }
}

/// RingMQ's own attributes of topics and groups.
pub mod attribute {
    pub const RETENTION: &str = "retention";
    pub const SEND_LIMIT: &str = "send.limit";
    pub const READ_LIMIT: &str = "read.limit";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_group_has_a_valid_retry_topic() {
        let longest = "g".repeat(MAX_GROUP_BYTES);
        assert!(group(longest.as_bytes()).is_ok());
        assert!(topic(retry_topic(&longest).as_bytes()).is_ok());
        assert!(group(format!("{longest}g").as_bytes()).is_err());
    }

    #[test]
    fn names_cannot_leave_the_store_directory() {
        for name in ["", "..", "a/b", "a b", "a\0", "订单"] {
            assert!(topic(name.as_bytes()).is_err(), "{name:?}");
        }
    }
}
