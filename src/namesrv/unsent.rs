//! Bounds the memory of large replies that peers have not yet taken.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;

use tokio::sync::oneshot;

const MAX_BYTES: usize = 128 << 20;
/// A reply up to this size is not counted. A connection has only one reply at a time.
const SMALL_BYTES: usize = 16 << 10;

/// When the limit is reached, the reply that has waited longest is given up, and its connection
/// closed. So a peer that does not read never keeps a reply from one that does.
#[derive(Default)]
pub struct Unsent {
    /// The size of each reply, the oldest first. Dropping a sender ends that reply's write, and a
    /// write that has ended has closed its sender.
    replies: RefCell<VecDeque<(usize, oneshot::Sender<()>)>>,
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
        let (sender, given_up) = oneshot::channel();
        self.add(bytes, sender);
        tokio::select! {
            written = write => written,
            _ = given_up => Err(io::Error::other("it has not read a reply, and others need the room")),
        }
    }

    fn add(&self, bytes: usize, sender: oneshot::Sender<()>) {
        let mut replies = self.replies.borrow_mut();
        replies.retain(|(_, sender)| !sender.is_closed());
        replies.push_back((bytes, sender));
        let mut total: usize = replies.iter().map(|(bytes, _)| bytes).sum();
        while let Some((freed, _)) = replies.pop_front_if(|_| total > MAX_BYTES) {
            total -= freed;
        }
    }
}
