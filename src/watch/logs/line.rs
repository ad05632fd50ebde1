//! Makes one line of an event. All text passes here, so none of it can begin a line of its own.

use std::fmt::{self, Write};
use std::time::SystemTime;

use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

const MAX_MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub(super) fn line(self, level: Level, message: &str) -> String {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let line = match self {
            Self::Text => format!("{time} {level:>5} {message}"),
            Self::Json => {
                format!(r#"{{"time":"{time}","level":"{level}","message":{}}}"#, json!(message))
            }
        };
        escape(&line) + "\n"
    }
}

/// Spells out what would end a line, steer a terminal or turn the text around. It suits a line of
/// JSON too, which itself escapes only the control characters below the space.
pub fn escape(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            write!(escaped, "\\u{:04x}", u32::from(character)).expect("a string takes any text");
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The event's message and any other fields, cut to a bounded length.
pub(super) fn message(event: &Event<'_>) -> String {
    let mut message = Message::default();
    event.record(&mut message);
    message.text + if message.is_cut { " [cut]" } else { "" }
}

#[derive(Default)]
struct Message {
    text: String,
    is_cut: bool,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !self.is_cut {
            let kept = text.floor_char_boundary(MAX_MESSAGE_BYTES - self.text.len());
            self.text.push_str(&text[..kept]);
            self.is_cut = kept < text.len();
        }
        Ok(())
    }
}

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self, "{value:?}"),
            name => write!(self, " {name}={value:?}"),
        };
    }
}
