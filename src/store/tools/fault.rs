//! One thing that is wrong with a store.

use std::fmt::{self, Display};
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Fault {
    /// Names the file, and the place in it.
    text: String,
    /// The log can replace what is wrong.
    pub(super) derived: bool,
}

impl Fault {
    pub(super) fn primary(path: &str, problem: impl Display) -> Self {
        Self { text: format!("{path} {problem}"), derived: false }
    }

    /// A fault of the index, or of a checkpoint.
    pub(super) fn derived(text: impl Display) -> Self {
        Self { text: text.to_string(), derived: true }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Bytes of a file that a repair overwrites or gives up.
#[derive(Clone, Debug)]
pub(super) struct Debris {
    pub path: String,
    pub bytes: Range<u64>,
}

/// The first and the last of some numbers, for people.
pub(super) fn span(first: u64, end: u64) -> String {
    if end == first + 1 { first.to_string() } else { format!("{first} to {}", end - 1) }
}
