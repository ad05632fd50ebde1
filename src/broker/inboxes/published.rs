//! The few values that one thread sets, and that others read without asking.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};
use crossbeam::utils::CachePadded;
use tokio::sync::watch;

use crate::broker::api::Error;
use crate::broker::features::replication::Role;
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

/// This node's place among its broker's replicas. The role service alone changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    /// 0 for a master.
    pub id: u32,
    /// The last term in which this node was the master.
    pub led: u32,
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
