//! The reasons why a broker is not safe to switch off.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use crate::cli::table::{counted, grouped, listing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A name server still sends producers here.
    OpenRoute,
    /// Messages that have come since the last check.
    Arrived,
    /// Messages that one group has yet to consume.
    Unconsumed,
    /// Messages in a topic that no group is known to consume.
    Unread,
    DeadLetters,
    /// Timers, which include retries.
    Delayed,
    HalfMessages,
    Unknown,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::OpenRoute => "open route",
            Self::Arrived => "new message",
            Self::Unconsumed => "unconsumed message",
            Self::Unread => "unread message",
            Self::DeadLetters => "dead letter",
            Self::Delayed => "delayed message",
            Self::HalfMessages => "half message",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Left {
    kind: Kind,
    count: Option<u64>,
    group: Option<String>,
    topic: Option<String>,
    detail: Option<String>,
}

impl Left {
    /// Nothing, if the count is 0.
    pub fn some(kind: Kind, count: u64) -> Option<Self> {
        let left = Self { kind, count: Some(count), group: None, topic: None, detail: None };
        (count > 0).then_some(left)
    }

    pub fn unknown(why: impl Display) -> Self {
        let detail = Some(why.to_string());
        Self { kind: Kind::Unknown, count: None, group: None, topic: None, detail }
    }

    pub fn of(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub fn within(self, topic: &str) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    pub fn saying(self, detail: impl Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.group.iter().chain(&self.topic).any(|name| names.contains(name))
    }

    pub fn breaks_quiet(&self) -> bool {
        matches!(self.kind, Kind::OpenRoute | Kind::Arrived | Kind::Unknown)
    }
}

/// `3 dead letters, 1 half message`.
pub fn summary(left: &[Left]) -> String {
    let mut sums = BTreeMap::<Kind, u64>::new();
    for it in left {
        let sum = sums.entry(it.kind).or_default();
        *sum = sum.saturating_add(it.count.unwrap_or(1));
    }
    Vec::from_iter(sums.into_iter().map(|(kind, sum)| counted(sum, kind.noun()))).join(", ")
}

/// Empty if there is nothing to list.
pub fn table(heading: &str, left: &[Left]) -> String {
    if left.is_empty() {
        return String::new();
    }
    let rows = left.iter().map(|it| {
        let what = format!("{}{}", it.kind.noun(), if it.count.is_some() { "s" } else { "" });
        let cells = [Some(what), it.count.map(grouped), it.group.clone(), it.topic.clone()];
        let cells = cells.map(|cell| cell.unwrap_or_else(|| "-".into()));
        cells.into_iter().chain([it.detail.clone().unwrap_or_default()]).collect()
    });
    listing(&[heading, ">count", "group", "topic", "detail"], rows) + "\n"
}
