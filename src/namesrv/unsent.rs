//! Bounds the memory of large replies that peers have not yet taken.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use tokio::sync::oneshot;

const MAX_BYTES: usize = 128 << 20;
/// A reply up to this size is not counted. A connection has only one reply at a time.
const SMALL_BYTES: usize = 16 << 10;

/// When the limit is reached, the reply that has waited longest is given up, and its connection
/// closed. So a peer that does not read never keeps a reply from one that does.
#[derive(Default)]
pub struct Unsent {
    /// The oldest comes first. Dropping a sender ends that reply's write.
    replies: RefCell<BTreeMap<u64, (usize, oneshot::Sender<()>)>>,
    bytes: Cell<usize>,
    last_number: Cell<u64>,
}

impl Unsent {
    /// Runs `write`, which owns a reply of this many `bytes`.
    pub async fn track(
        &self,
        bytes: usize,
        write: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        if bytes <= SMALL_BYTES {
            return write.await;
        }
        let (number, (sender, given_up)) = (self.last_number.get() + 1, oneshot::channel());
        self.last_number.set(number);
        self.replies.borrow_mut().insert(number, (bytes, sender));
        self.bytes.update(|sum| sum + bytes);
        while self.bytes.get() > MAX_BYTES {
            let oldest = *self.replies.borrow().keys().next().expect("the bytes are a reply's");
            self.release(oldest);
        }
        let written = tokio::select! {
            written = write => written,
            _ = given_up => Err(io::Error::other("it has not read a reply, and others need the room")),
        };
        self.release(number);
        written
    }

    fn release(&self, number: u64) {
        if let Some((bytes, _)) = self.replies.borrow_mut().remove(&number) {
            self.bytes.update(|sum| sum - bytes);
        }
    }
}
