//! A stored message, for people and for scripts.

use std::io::{self, IsTerminal};

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::escape::{self, body_field, escape_bytes};
use super::session::{Outcome, fail};
use crate::client::Received;
use crate::message::Timestamp;

/// A retry or a dead letter is stored in a topic of its group's.
pub fn original_topic(message: &Received) -> &str {
    let is_dead = message.topic().starts_with(crate::message::names::DEAD_LETTER_PREFIX);
    message.property("RETRY_TOPIC").filter(|_| is_dead).unwrap_or(message.topic())
}

/// The body for standard output, escaped if that is a terminal.
pub fn body(message: &Received) -> Outcome<Bytes> {
    let body = message.body().map_err(|error| {
        let (queue, offset) = (message.queue(), message.offset());
        fail(format!(
            "cannot inflate the message at offset {offset} of queue {queue}: {error}; --json shows \
             the rest of it, and goes on"
        ))
    })?;
    Ok(if io::stdout().is_terminal() { escape_bytes(&body).into() } else { body })
}

/// One line, with its end.
pub fn json_line(message: &Received) -> String {
    escape::json_line(&object(message))
}

/// `topic` is the one that the message was sent to. The queue and the offset are in `stored_in`.
pub fn object(message: &Received) -> Value {
    let properties: Map<_, _> = message.properties().map(|it| (it.0.into(), it.1.into())).collect();
    let body = match message.body() {
        Ok(body) => body_field(&body),
        Err(error) => ("body_error", error.to_string().into()),
    };
    let fields = [
        ("id", json!(message.id())),
        ("topic", json!(original_topic(message))),
        ("stored_in", json!(message.stored_topic())),
        ("broker", json!(message.queue().broker())),
        ("queue", json!(message.queue().id())),
        ("offset", json!(message.offset())),
        ("tag", json!(message.tag())),
        ("keys", Value::from_iter(message.keys())),
        ("sent_at", json!(Timestamp::from(message.sent_at()))),
        ("stored_at", json!(Timestamp::from(message.stored_at()))),
        ("retries", json!(message.retries())),
        ("properties", properties.into()),
        body,
    ];
    Value::from_iter(fields)
}

/// The last cells of a row: the tag, the keys and the beginning of the body.
pub fn labels_and_preview(message: &Received) -> Vec<String> {
    const PREVIEW_BYTES: usize = 40;
    let preview = match message.body() {
        Ok(body) if body.len() > PREVIEW_BYTES => escape_bytes(&body[..PREVIEW_BYTES]) + "...",
        Ok(body) => escape_bytes(&body),
        Err(error) => format!("({error})"),
    };
    let keys = Vec::from_iter(message.keys()).join(" ");
    vec![message.tag().unwrap_or_default().into(), keys, preview]
}
