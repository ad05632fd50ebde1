//! A controller's two files. They hold this module's types, and none of openraft's, which may change.
//!
//! Each file is one line with a format version and a CRC-32, and then the JSON that this covers. It
//! is replaced as a whole. docs/disk-format.md describes both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, io};

use openraft::type_config::alias::{
    EntryOf, LeaderIdOf, LogIdOf, MembershipOf, StoredMembershipOf, VoteOf,
};
use openraft::vote::RaftLeaderId;
use openraft::{BasicNode, EntryPayload};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Types;
use crate::election::Record;
use crate::store::disk::{Access, Disk};
use crate::store::replica::{self, ControllerGroupId};

const FORMAT: &str = "ringmq-controller 2";
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Replaces a broker's record, if that has the version before this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Put {
    pub broker: String,
    pub record: Record,
}

impl fmt::Display for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {} of {}", self.record.version, self.broker)
    }
}

/// The state that Raft replicates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub quorum: Option<ControllerGroupId>,
    pub records: BTreeMap<String, Record>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    term: u64,
    leader: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vote {
    term: u64,
    leader: u64,
    is_committed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members {
    /// Two sets during a change.
    voters: Vec<BTreeSet<u64>>,
    addresses: BTreeMap<u64, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Payload {
    Blank,
    Put(Put),
    Members(Members),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub place: Place,
    payload: Payload,
}

/// The file `raft-log`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogFile {
    /// Random. A controller that has lost this file is another controller, and has cast no vote.
    pub id: u64,
    pub vote: Option<Vote>,
    pub purged: Option<Place>,
    pub entries: Vec<Entry>,
}

/// The file `raft-snapshot`, and the state machine in memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub applied: Option<Place>,
    pub members_since: Option<Place>,
    pub members: Members,
    pub table: Table,
}

impl SnapshotFile {
    pub fn membership(&self) -> StoredMembershipOf<Types> {
        let since = self.members_since.map(Into::into);
        StoredMembershipOf::<Types>::new(since, (&self.members).into())
    }
}

impl From<LogIdOf<Types>> for Place {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<Place> for LogIdOf<Types> {
    fn from(Place { term, leader, index }: Place) -> Self {
        Self::new(LeaderIdOf::<Types>::new(term, leader).to_committed(), index)
    }
}

impl From<&VoteOf<Types>> for Vote {
    fn from(vote: &VoteOf<Types>) -> Self {
        let (leader, is_committed) = (vote.leader_id, vote.committed);
        Self { term: leader.term, leader: leader.node_id, is_committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(Vote { term, leader, is_committed }: Vote) -> Self {
        Self { leader_id: LeaderIdOf::<Types>::new(term, leader), committed: is_committed }
    }
}

impl From<&MembershipOf<Types>> for Members {
    fn from(membership: &MembershipOf<Types>) -> Self {
        let addresses = membership.nodes().map(|(&id, node)| (id, node.addr.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), addresses }
    }
}

impl From<&Members> for MembershipOf<Types> {
    fn from(Members { voters, addresses }: &Members) -> Self {
        let nodes = addresses.iter().map(|(&id, address)| (id, BasicNode::new(address)));
        // Only the members of no group at all are not valid.
        Self::new(voters.clone(), BTreeMap::from_iter(nodes)).unwrap_or_default()
    }
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(put) => Payload::Put(put),
            EntryPayload::Membership(members) => Payload::Members((&members).into()),
        };
        Self { place: entry.log_id.into(), payload }
    }
}

impl From<&Entry> for EntryOf<Types> {
    fn from(Entry { place, payload }: &Entry) -> Self {
        let payload = match payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Put(put) => EntryPayload::Normal(put.clone()),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: (*place).into(), payload }
    }
}

fn first_line(json: &[u8]) -> String {
    format!("{FORMAT} {:08x}\n", crc32fast::hash(json))
}

pub fn load<T: DeserializeOwned>(disk: &dyn Disk, name: &str) -> io::Result<Option<T>> {
    if !disk.list("")?.iter().any(|other| other == name) {
        return Ok(None);
    }
    let file = disk.open(name, Access::Read)?;
    let mut bytes = vec![0; file.size()?.min(MAX_FILE_BYTES) as usize];
    file.read_at(&mut bytes, 0)?;
    let (line, json) = bytes.split_at(first_line(&[]).len().min(bytes.len()));
    let value = serde_json::from_slice(json).ok().filter(|_| line == first_line(json).as_bytes());
    value.map(Some).ok_or_else(|| {
        io::Error::other(format!(
            "the file {name} is damaged, or of a later release; empty the directory, start the \
             controller, and run `ringmq cluster controllers add` with its address"
        ))
    })
}

/// Returns once the file is durable.
pub async fn save(
    disk: &Arc<dyn Disk>,
    name: &'static str,
    value: &impl Serialize,
) -> io::Result<()> {
    let (disk, json) = (disk.clone(), serde_json::to_vec(value)?);
    let bytes = [first_line(&json).into_bytes(), json].concat();
    tokio::task::spawn_blocking(move || replica::replace(&*disk, name, &bytes)).await?
}
