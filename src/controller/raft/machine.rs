//! Raft's state machine: applies changes to the table in memory, and keeps its last snapshot in a file.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::{Mutex, watch};

use super::Types;
use super::stored::{self, Members, Place, Put, SnapshotFile, Table};
use crate::store::disk::Disk;
use crate::store::replica::ControllerGroupId;

const FILE: &str = "raft-snapshot";

pub struct Machine {
    applied: Option<Place>,
    members: (Option<Place>, Members),
    table: watch::Sender<Table>,
    saved: Saved,
}

/// The snapshot in the file. The lock orders one that is built here with one that a leader sends.
#[derive(Clone)]
struct Saved {
    disk: Arc<dyn Disk>,
    snapshot: Arc<Mutex<Option<SnapshotFile>>>,
}

pub struct Builder(Saved, SnapshotFile);

pub fn with_meta(snapshot: SnapshotFile) -> SnapshotOf<Types, SnapshotFile> {
    let last_log_id = snapshot.applied.map(Into::into);
    let meta = SnapshotMetaOf::<Types> { last_log_id, last_membership: snapshot.membership() };
    SnapshotOf::<Types, _> { meta, snapshot }
}

impl Saved {
    async fn replace(&self, new: &SnapshotFile) -> io::Result<()> {
        let (mut old, index) =
            (self.snapshot.lock().await, |it: &SnapshotFile| it.applied.map(|it| it.index));
        if old.as_ref().is_none_or(|old| index(old) <= index(new)) {
            stored::save(&self.disk, FILE, new).await?;
            *old = Some(new.clone());
        }
        Ok(())
    }
}

impl Machine {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let found: Option<SnapshotFile> = stored::load(&*disk, FILE)?;
        let SnapshotFile { applied, members_since, members, table } =
            found.clone().unwrap_or_default();
        let saved = Saved { disk, snapshot: Mutex::new(found).into() };
        Ok(Self {
            applied,
            members: (members_since, members),
            table: watch::Sender::new(table),
            saved,
        })
    }

    pub fn table(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    fn snapshot(&self) -> SnapshotFile {
        let ((members_since, members), table) = (self.members.clone(), self.table.borrow().clone());
        SnapshotFile { applied: self.applied, members_since, members, table }
    }
}

/// False if the record is not the next of its broker's.
fn put(table: &mut Table, Put { broker, record }: Put) -> bool {
    let is_next = table.records.get(&broker).map_or(0, |it| it.version) + 1 == record.version;
    table.records.extend(is_next.then_some((broker, record)));
    is_next
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.map(Into::into), self.snapshot().membership()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied = Some(entry.log_id.into());
            let is_done = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(change) => self.table.send_if_modified(|it| put(it, change)),
                EntryPayload::Membership(members) => {
                    self.members = (self.applied, (&members).into());
                    // The ids of the first controllers are random, and so name the group too.
                    let first = members.voter_ids().min().map(ControllerGroupId);
                    self.table.send_modify(|it| it.quorum = it.quorum.or(first));
                    true
                }
            };
            responder.into_iter().for_each(|responder| responder.send(is_done));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder(self.saved.clone(), self.snapshot())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        snapshot: SnapshotFile,
    ) -> io::Result<()> {
        self.saved.replace(&snapshot).await?;
        (self.applied, self.members) =
            (snapshot.applied, (snapshot.members_since, snapshot.members));
        self.table.send_replace(snapshot.table);
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotFile>>> {
        Ok(self.saved.snapshot.lock().await.clone().map(with_meta))
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotFile;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotFile>> {
        self.0.replace(&self.1).await?;
        Ok(with_meta(self.1.clone()))
    }
}
