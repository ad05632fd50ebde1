//! A stored message, for people at a terminal.

use std::io::{self, IsTerminal};

use bytes::Bytes;

use super::session::{Outcome, fail};
use crate::client::Received;
use crate::display::escape::escape_bytes;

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
