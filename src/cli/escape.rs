//! Producers and clients choose their bytes, so none of them reaches a terminal raw.

use std::fmt::Write;

use serde_json::Value;

/// For a line of text or of JSON, which itself escapes only the control characters below the space.
pub fn escape(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        if character.is_control() {
            write!(escaped, "\\u{:04x}", u32::from(character)).expect("a string takes any text");
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// As [`escape`], with `\xNN` for each byte that is not UTF-8.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|it| format!("{}{}", escape(it.valid()), it.invalid().escape_ascii())).collect()
}

/// A body as a field of a JSON object.
pub fn body_field(body: &[u8]) -> (&'static str, Value) {
    match str::from_utf8(body) {
        Ok(text) => ("body", text.into()),
        Err(_) => ("body_hex", hex(body).into()),
    }
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}
