//! Makes one line of an event. All text is escaped here, so no text can begin a line of its own.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::json;
use tracing::Level;

const MAX_MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub(super) fn line(self, level: Level, mut message: String) -> String {
        if message.len() > MAX_MESSAGE_BYTES {
            message.replace_range(message.floor_char_boundary(MAX_MESSAGE_BYTES).., " [cut]");
        }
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

/// Spells out the characters that would end a line, steer a terminal or reverse the text. The
/// escapes are valid in JSON, whose own rules cover only the control characters below the space.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let line = Format::Text.line(Level::WARN, "订".repeat(MAX_MESSAGE_BYTES));
        let kept = "订".repeat(MAX_MESSAGE_BYTES / 3);
        assert!(line.ends_with(&format!("Z  WARN {kept} [cut]\n")), "{line}");
    }
}
