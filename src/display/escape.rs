//! Producers and clients choose their bytes, so none of them reaches a terminal or a page raw.

use serde_json::Value;

pub use crate::watch::logs::escape;

/// As [`escape`], with `\xNN` for each byte that is not UTF-8.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|it| format!("{}{}", escape(it.valid()), it.invalid().escape_ascii())).collect()
}

/// One line of JSON, with its end.
pub fn json_line(value: &Value) -> String {
    escape(&value.to_string()) + "\n"
}

/// A body as a field of a JSON object.
pub fn body_field(body: &[u8]) -> (&'static str, Value) {
    match str::from_utf8(body) {
        Ok(text) => ("body", text.into()),
        Err(_) => ("body_hex", hex::encode(body).into()),
    }
}
