//! The few values that one thread sets, and that others read without asking.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use crossbeam::utils::CachePadded;
use tokio::sync::watch;

use crate::broker::api::Error;
use crate::broker::features::replication::Role;
use crate::bucket::Bucket;
use crate::message::LogOffset;

/// Reads a table that another thread owns, and replaces as a whole.
pub struct Published<T>(Arc<ArcSwap<T>>);

impl<T> Published<T> {
    pub fn of(owned: &Arc<ArcSwap<T>>) -> Self {
        Self(owned.clone())
    }

    #[inline]
    pub fn load(&self) -> Guard<Arc<T>> {
        self.0.load()
    }

    /// For a use that outlasts an `await`.
    pub fn load_full(&self) -> Arc<T> {
        self.0.load_full()
    }
}

impl<T> Clone for Published<T> {
    fn clone(&self) -> Self {
        Self::of(&self.0)
    }
}

/// The log offset below which everything is committed. Only the log sets it.
#[derive(Clone, Default)]
pub struct CommitPosition(Arc<CachePadded<AtomicU64>>);

impl CommitPosition {
    /// The position has passed every message that has been acknowledged or pulled.
    pub fn get(&self) -> LogOffset {
        LogOffset(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, offset: LogOffset) {
        if offset != self.get() {
            self.0.store(offset.0, Ordering::Release);
        }
    }
}

/// The archive, and what the archiver says of its work.
pub struct ArchiveState {
    pub bucket: Arc<Bucket>,
    /// Up to here, every object that is due has been copied.
    pub done_until: AtomicU64,
    /// Why the latest round has failed, if it has.
    pub failure: ArcSwapOption<String>,
}

/// This node's place among its broker's replicas. The role service alone changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    /// 0 for a master.
    pub id: u32,
    /// The last term in which this node was the master.
    pub led: u32,
    /// Whether controllers choose the role.
    pub is_controlled: bool,
}

/// Where the requests go that only a master can serve.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Destination {
    /// This node serves them, or without controllers refuses them.
    #[default]
    Here,
    /// They wait, while the broker changes masters.
    Undecided,
    Master {
        address: String,
        grpc_address: Option<String>,
    },
}

#[derive(Clone)]
pub struct DestinationWatch(pub watch::Receiver<Destination>);

impl DestinationWatch {
    /// How long a request waits for a master. Clients give it 3 s.
    pub const PATIENCE: Duration = Duration::from_secs(2);

    #[inline]
    pub fn is_here(&self) -> bool {
        *self.0.borrow() == Destination::Here
    }

    /// Waits for a master, but not beyond `until`.
    pub async fn decided(&self, until: Instant) -> Result<Destination, Error> {
        let mut destination = self.0.clone();
        let decided = destination.wait_for(|it| *it != Destination::Undecided);
        let decided =
            tokio::time::timeout_at(until.into(), decided).await.ok().and_then(Result::ok);
        decided.map(|it| it.clone()).ok_or_else(|| {
            Error::unavailable("this broker has no master just now; `ringmq status` says why")
        })
    }
}

#[derive(Clone)]
pub struct RoleWatch(pub watch::Receiver<Identity>);

impl RoleWatch {
    pub fn get(&self) -> Identity {
        *self.0.borrow()
    }

    pub fn is_slave(&self) -> bool {
        self.get().role == Role::Slave
    }

    pub fn check_is_master(&self) -> Result<(), Error> {
        let is_master = self.get().role == Role::Master;
        is_master.then_some(()).ok_or_else(|| Error::unavailable("only the master can serve this"))
    }
}
