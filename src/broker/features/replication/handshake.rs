//! What a slave must do before it may follow a master.

use serde::{Deserialize, Serialize};

use crate::message::LogOffset;
use crate::store::format::KNOWN;
use crate::store::replica::{Cut, NodeId, Outline, ReplicaState};

pub(super) const TERM_HAS_ENDED: &str = "a promotion has ended the master's term";

/// A slave's greeting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub id: u32,
    /// `None` without controllers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
    pub address: String,
    /// The slave's address, if that is too long for a master of the first release. Such a master
    /// reads only `address`, which then holds the IP address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_address: Option<String>,
    pub term: u32,
    /// `None` if the slave needs a snapshot in any case.
    pub outline: Option<Outline>,
    /// The names of format 2 that the slave's build knows. The first release sends none.
    #[serde(default)]
    pub reads: Vec<String>,
}

impl Hello {
    pub fn own_reads() -> Vec<String> {
        KNOWN.iter().map(|name| name.to_string()).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub verdict: Verdict,
    pub term: u32,
    pub end: LogOffset,
    /// Only what is durable counts as confirmed.
    pub wants_durable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The slave's log is a prefix of the master's.
    Resume,
    Cut(Cut),
    #[serde(rename = "Seed")]
    Snapshot,
    /// Only the operator can settle the difference.
    Refuse(String),
}

/// The verdict of a master of this term, whose log is `master`.
pub fn judge(term: u32, master: &Outline, hello: &Hello) -> Verdict {
    let cure = "promote the slave if its log is the one to keep, or else move its data directory \
                away and start it again";
    let refuse = |why: String| Verdict::Refuse(format!("{why}; {cure}"));
    if let Some(slave) = hello.outline.as_ref().filter(|it| it.log_id != master.log_id) {
        let (ours, theirs) = (master.log_id, slave.log_id);
        return refuse(format!("the slave has the log {theirs:016x}, and the master {ours:016x}"));
    }
    if hello.term > term {
        let known = hello.term;
        return Verdict::Refuse(format!(
            "the master is of term {term}, and term {known} has begun"
        ));
    }
    let Some(slave) = &hello.outline else { return Verdict::Snapshot };
    let (from, end) = (slave.agrees_until(master), slave.end);
    if from >= end.offset {
        return if end.offset < master.start { Verdict::Snapshot } else { Verdict::Resume };
    }
    // A promotion decides which log counts. Without one, the master has lost its tail.
    // The slave cannot know whether its last confirmation arrived, so any message may be committed.
    if end.term >= term && from < slave.history.messages_end {
        let to = slave.history.messages_end;
        return refuse(format!(
            "the slave has a longer history: the master lacks the messages between the log \
             offsets {from} and {to}"
        ));
    }
    Verdict::Cut(Cut { from, to: end.offset, run_id: end.run_id })
}

impl Welcome {
    /// The slave's state with what the verdict of `master` asks. Save it before acting on it.
    pub(super) fn apply(&self, state: &ReplicaState, master: &str) -> Result<ReplicaState, String> {
        let mut new = ReplicaState { term: self.term, has_copied: true, ..state.clone() };
        match &self.verdict {
            Verdict::Refuse(why) => return Err(format!("{master} refuses: {why}")),
            _ if self.term < state.term => return Err(TERM_HAS_ENDED.into()),
            Verdict::Resume => new.catch_up_to = state.catch_up_to.min(self.end),
            Verdict::Cut(cut) => (new.cut, new.catch_up_to) = (Some(*cut), self.end),
            Verdict::Snapshot => new.needs_snapshot = true,
        }
        Ok(new)
    }
}
