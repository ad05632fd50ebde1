//! Reads a line that `ringmq consume --json` has printed.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::client::message::is_reserved;
use crate::client::{Message, Queue};
use crate::message::properties::OF_DELIVERY;

/// Beside those that are reserved or of a delivery, these properties are about the original's own way.
const LEFT_BEHIND: [&str; 9] = [
    "CLUSTER",
    "MSG_REGION",
    "TRACE_ON",
    "ORIGIN_MESSAGE_ID",
    "ORIGIN_GROUP",
    "TRANSACTION_CHECK_TIMES",
    "MIN_OFFSET",
    "MAX_OFFSET",
    "__CRC32#",
];

/// The fields that only describe the original, such as its id and offset, are passed over.
#[derive(Deserialize)]
pub struct Copied {
    body: Option<String>,
    body_hex: Option<String>,
    body_error: Option<String>,
    tag: Option<String>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    properties: BTreeMap<String, String>,
    broker: Option<String>,
    queue: Option<u32>,
}

impl Copied {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(line).map_err(|error| {
            let error = error.to_string().replace(" at line 1 column ", " at column ");
            format!("it is not a line of `ringmq consume --json`: {error}")
        })
    }

    /// The queue that the original is in, as far as the line says.
    pub fn origin(&self) -> Option<Queue> {
        Some(Queue::new(self.broker.as_deref().unwrap_or_default(), self.queue?))
    }

    pub fn first_key(&self) -> Option<&str> {
        self.keys.first().map(String::as_str)
    }

    pub fn into_message(self, topic: &str) -> Result<Message, String> {
        let body = match (self.body, self.body_hex, self.body_error) {
            (Some(text), None, _) => text.into_bytes(),
            (None, Some(digits), _) => {
                hex::decode(digits).map_err(|it| format!("body_hex: {it}"))?
            }
            (None, None, Some(why)) => return Err(format!("its body could not be read: {why}")),
            _ => return Err("it needs one of body and body_hex".into()),
        };
        let is_own = |name: &str| {
            let is_listed = LEFT_BEHIND.contains(&name) || OF_DELIVERY.contains(&name);
            !(is_listed || is_reserved(name) || name.starts_with("TIMER_"))
        };
        let own = self.properties.iter().filter(|(name, value)| is_own(name) && !value.is_empty());
        let message =
            own.fold(Message::new(topic, body), |it, (name, value)| it.property(name, value));
        let message =
            self.tag.iter().filter(|it| !it.is_empty()).fold(message, |it, tag| it.tag(tag));
        Ok(self.keys.iter().fold(message, |it, key| it.key(key)))
    }
}
