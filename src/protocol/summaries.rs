//! A few figures for each topic and each group. RingMQ lists thousands in one reply, where Apache's
//! requests take one at a time.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::message::Timestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicSummary {
    pub name: String,
    pub queues: u64,
    pub perm: u8,
    /// Those that are retained.
    pub messages: u64,
    /// The sum of the queues' end offsets, which grows by one with each message.
    pub stored: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSummary {
    pub name: String,
    /// Their client ids.
    pub members: BTreeSet<String>,
    /// Those that it subscribes to or has offsets in, without its retry topic.
    pub topics: BTreeSet<String>,
    /// Broadcasting members keep their offsets to themselves, so the group has no lag.
    pub is_broadcasting: bool,
    /// Some members have other subscriptions than the rest.
    pub is_divided: bool,
    pub lag: u64,
    /// When the oldest message that waits was stored, if that can be read.
    pub oldest: Option<Timestamp>,
    /// The sum of its offsets.
    pub consumed: u64,
    /// A broker does not take off those that were dealt with out of turn.
    pub dead_letters: u64,
    /// Some may have been dealt with out of turn.
    pub has_marks: bool,
}
