//! Maps whose keys are queues. Java's fastjson writes such a key as an object, which is not JSON.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::request::Reply;
use crate::client::{Error, Queue};
use crate::protocol::bodies::from_fastjson;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicQueue {
    pub topic: String,
    broker_name: String,
    queue_id: u32,
}

impl TopicQueue {
    pub fn queue(&self) -> Queue {
        Queue::new(&self.broker_name, self.queue_id)
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(pub TopicQueue);

impl TryFrom<String> for Key {
    type Error = serde_json::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        serde_json::from_str(&text).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OffsetTable<T> {
    pub offset_table: BTreeMap<Key, T>,
}

pub fn read<T: DeserializeOwned>(reply: &Reply) -> Result<T, Error> {
    from_fastjson(&quote_keys(&reply.body))
        .map_err(|error| Error::malformed(format_args!("cannot read a broker's reply: {error}")))
}

/// Makes a string of each object that stands before a colon. Such objects hold no others.
fn quote_keys(text: &[u8]) -> Vec<u8> {
    let (mut json, mut opened, mut in_string, mut escaped) = (Vec::new(), None, false, false);
    for &byte in text {
        match byte {
            b'{' if !in_string => opened = Some(json.len()),
            b':' if !in_string && json.trim_ascii_end().ends_with(b"}") => {
                let key = json.split_off(opened.take().unwrap_or(json.len()));
                json.extend(Value::from(String::from_utf8_lossy(&key)).to_string().bytes());
            }
            _ => {}
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        json.push(byte);
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_read_as_keys_whatever_their_strings_hold() {
        let text = br#"{"offsetTable":{{"brokerName":"b\"}:{","queueId":1,"topic":"T"} :7,
            {"brokerName":"a","queueId":0,"topic":"T"}:8}}"#;
        let table: OffsetTable<u64> = from_fastjson(&quote_keys(text)).unwrap();
        let found = Vec::from_iter(table.offset_table.iter().map(|(key, &it)| (key.0.queue(), it)));
        assert_eq!(found, [(Queue::new("a", 0), 8), (Queue::new("b\"}:{", 1), 7)]);
        assert!(from_fastjson::<Value>(&quote_keys(b"}:}:{}:{")).is_err());
    }
}
