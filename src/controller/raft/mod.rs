//! The replicated table of records, on openraft.

mod log;
mod machine;
mod network;
mod stored;

use std::io;
use std::sync::Arc;

use openraft::{BasicNode, Config, SnapshotPolicy};
use tokio::sync::watch;

use self::log::LogStore;
use self::machine::Machine;
pub use self::network::{Rpc, serve};
pub use self::stored::{Put, Table};
use crate::protocol::dialer::Dialer;
use crate::store::disk::Disk;

openraft::declare_raft_types!(pub Types: D = Put, R = bool, Node = BasicNode);

pub type Raft = openraft::Raft<Types, Machine>;

/// The log is rewritten whole at each change, so it is kept this short.
const ENTRIES_PER_SNAPSHOT: u64 = 64;

/// The controller's id, its Raft node, and the table as far as that has applied it.
pub async fn open(
    disk: Arc<dyn Disk>,
    dialer: Dialer,
) -> io::Result<(u64, Raft, watch::Receiver<Table>)> {
    let (log, machine) = (LogStore::open(disk.clone()).await?, Machine::open(disk)?);
    let config = Config {
        cluster_name: "ringmq".into(),
        heartbeat_interval: 100,
        election_timeout_min: 300,
        election_timeout_max: 600,
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 10_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 4,
        ..Config::default()
    };
    let (id, table) = (log.id(), machine.table());
    let config = config.validate().map_err(io::Error::other)?.into();
    let raft = Raft::new(id, config, network::Peers(dialer), log, machine).await;
    Ok((id, raft.map_err(io::Error::other)?, table))
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::store::disk::Directory;

    struct Fresh;

    impl StoreBuilder<Types, LogStore, Machine, TempDir> for Fresh {
        async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let disk = Arc::new(Directory::lock(dir.path()).unwrap());
            Ok((dir, LogStore::open(disk.clone()).await.unwrap(), Machine::open(disk).unwrap()))
        }
    }

    #[tokio::test]
    async fn the_store_passes_the_suite_of_openraft() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
