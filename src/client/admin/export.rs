//! A message as JSON, in the form that `ringmq produce --from-json` reads back.

use serde_json::{Map, Value, json};

use crate::client::Received;
use crate::display::escape::{self, body_field};
use crate::message::{Timestamp, names};

impl Received {
    /// A retry or a dead letter is stored in a topic of its group's.
    pub(crate) fn original_topic(&self) -> &str {
        let is_dead = self.topic().starts_with(names::DEAD_LETTER_PREFIX);
        self.property("RETRY_TOPIC").filter(|_| is_dead).unwrap_or(self.topic())
    }

    /// One line, with its end.
    pub(crate) fn to_json_line(&self) -> String {
        escape::json_line(&self.to_json())
    }

    /// `topic` is the one that the message was sent to. The queue and the offset are in `stored_in`.
    pub(crate) fn to_json(&self) -> Value {
        let properties: Map<_, _> =
            self.properties().map(|it| (it.0.into(), it.1.into())).collect();
        let body = match self.body() {
            Ok(body) => body_field(&body),
            Err(error) => ("body_error", error.to_string().into()),
        };
        let fields = [
            ("id", json!(self.id())),
            ("topic", json!(self.original_topic())),
            ("stored_in", json!(self.stored_topic())),
            ("broker", json!(self.queue().broker())),
            ("queue", json!(self.queue().id())),
            ("offset", json!(self.offset())),
            ("tag", json!(self.tag())),
            ("keys", Value::from_iter(self.keys())),
            ("sent_at", json!(Timestamp::from(self.sent_at()))),
            ("stored_at", json!(Timestamp::from(self.stored_at()))),
            ("retries", json!(self.retries())),
            ("properties", properties.into()),
            body,
        ];
        Value::from_iter(fields)
    }
}
