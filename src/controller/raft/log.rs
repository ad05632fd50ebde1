//! Raft's log and vote: in memory, and in one file that each change rewrites.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::Types;
use super::stored::{self, Entry, LogFile};
use crate::store::disk::Disk;

const FILE: &str = "raft-log";

/// Raft writes through one clone, and one change at a time. The others only read.
#[derive(Clone)]
pub struct LogStore {
    disk: Arc<dyn Disk>,
    file: Arc<Mutex<LogFile>>,
}

impl LogStore {
    pub async fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        // A killed process may have left a name that only memory holds.
        disk.sync_dir("")?;
        let found = stored::load(&*disk, FILE)?;
        if found.is_none()
            && disk.list("")?.iter().any(|name| name != "lock" && !name.ends_with(".tmp"))
        {
            return Err(io::Error::other(
                "it holds other files than a controller's; choose another --data-dir",
            ));
        }
        let is_new = found.is_none();
        let mut store = Self { disk, file: Mutex::new(found.unwrap_or_default()).into() };
        if is_new {
            store.change(|file| file.id = RandomState::new().hash_one(0)).await?;
        }
        Ok(store)
    }

    pub fn id(&self) -> u64 {
        self.file.lock().id
    }

    async fn change(&mut self, change: impl FnOnce(&mut LogFile)) -> io::Result<()> {
        let changed = {
            let mut file = self.file.lock();
            change(&mut file);
            file.clone()
        };
        stored::save(&self.disk, FILE, &changed).await
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let file = self.file.lock();
        Ok(file
            .entries
            .iter()
            .filter(|it| range.contains(&it.place.index))
            .map(Into::into)
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.file.lock().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let file = self.file.lock();
        let last = file.entries.last().map(|it| it.place).or(file.purged);
        Ok(LogState {
            last_purged_log_id: file.purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.change(|file| file.vote = Some(vote.into())).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.change(|file| {
            for entry in entries.into_iter().map(Entry::from) {
                let at = file.entries.partition_point(|it| it.place.index < entry.place.index);
                file.entries.splice(at.., [entry]);
            }
        })
        .await?;
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let last = last.map(|it| it.index);
        self.change(|file| file.entries.retain(|it| Some(it.place.index) <= last)).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.change(|file| {
            file.entries.retain(|it| it.place.index > last.index);
            file.purged = Some(last.into());
        })
        .await
    }
}
