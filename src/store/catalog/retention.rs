//! How long messages are kept.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::display::times;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    For(Duration),
    Forever,
}

impl Retention {
    /// `None` for ever.
    pub fn time(self) -> Option<Duration> {
        if let Self::For(time) = self { Some(time) } else { None }
    }

    /// The word `default` stands for a topic that has the log's retention.
    pub fn parse_or_default(text: &str) -> Result<Option<Self>, String> {
        if text.trim().eq_ignore_ascii_case("default") { Ok(None) } else { text.parse().map(Some) }
    }
}

impl From<Option<Duration>> for Retention {
    fn from(time: Option<Duration>) -> Self {
        time.map_or(Self::Forever, Self::For)
    }
}

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        match times::duration(text) {
            Ok(time) if time.as_millis() > 0 => Ok(Self::For(time)),
            Ok(_) => Err("it must be above 0; 'forever' keeps all".into()),
            Err(why) => Err(format!("{why}; 'forever' keeps all")),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.time().map_or("forever".into(), times::in_one_unit))
    }
}
