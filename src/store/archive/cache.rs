//! Keeps the latest pieces that were asked for, whether they have arrived or not.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::bucket::Fault;

/// What an entry takes beside its piece.
const ENTRY_BYTES: usize = 512;

/// An object's nonce, and a position in it.
pub type Key = (u64, u64);
/// All who want a piece await one request.
pub type Coming<T> = Shared<BoxFuture<'static, Result<Arc<T>, Fault>>>;

/// The oldest entry goes first. Were a read to renew its entry, the blocks that a replay has passed
/// would push out those that it has ahead.
pub struct Cache<T> {
    pub limit_bytes: usize,
    inner: Mutex<Inner<T>>,
}

struct Inner<T> {
    entries: FxHashMap<Key, Coming<T>>,
    order: VecDeque<(Key, usize)>,
    bytes: usize,
}

impl<T> Cache<T> {
    pub fn new(limit_bytes: usize) -> Self {
        let (entries, order, bytes) = Default::default();
        Self { limit_bytes, inner: Inner { entries, order, bytes }.into() }
    }

    pub fn has(&self, key: Key) -> bool {
        self.inner.lock().entries.contains_key(&key)
    }

    /// The newest entry stays, however large it is.
    pub fn get_or(&self, key: Key, bytes: usize, request: impl FnOnce() -> Coming<T>) -> Coming<T> {
        let inner = &mut *self.inner.lock();
        if let Some(known) = inner.entries.get(&key) {
            return known.clone();
        }
        inner.bytes += bytes + ENTRY_BYTES;
        while inner.bytes > self.limit_bytes
            && let Some((oldest, bytes)) = inner.order.pop_front()
        {
            inner.entries.remove(&oldest);
            inner.bytes -= bytes;
        }
        inner.order.push_back((key, bytes + ENTRY_BYTES));
        inner.entries.entry(key).or_insert_with(request).clone()
    }

    /// A piece that has failed is asked for anew when it is next needed.
    pub async fn receive(&self, key: Key, coming: Coming<T>) -> Result<Arc<T>, Fault> {
        coming.await.inspect_err(|_| drop(self.inner.lock().entries.remove(&key)))
    }
}
