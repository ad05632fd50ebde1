//! A message in the application's hands, and the way back to its queue's worker.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::client::Received;
use crate::client::mutex::lock;

/// A [`Received`] message that waits to be settled, which any task may do.
///
/// The group's offset does not pass a message that is unsettled. A delivery that is dropped comes
/// again after a second, and that counts as a retry.
#[derive(Debug)]
#[must_use = "a message that is not acknowledged comes again"]
pub struct Delivery {
    message: Received,
    lease: Arc<Lease>,
    outcome: Outcome,
}

impl Delivery {
    /// The group is done with the message. The group's offset is committed within about a second,
    /// and at a shutdown.
    pub fn ack(mut self) {
        self.outcome = Outcome::Done;
    }

    /// The message has failed, and is to come again as the [`Mode`](super::Mode) says.
    pub fn retry(mut self) {
        self.outcome = Outcome::Failed;
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        // If the worker is gone, the queue's next owner gets the message.
        _ = self.lease.settled.send((self.message.offset(), self.outcome));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    Failed,
    Dropped,
}

/// A message that waits for the application to ask for one.
#[derive(Debug)]
pub(super) struct Offer {
    pub message: Received,
    pub lease: Arc<Lease>,
}

impl Offer {
    /// `None` if its queue has been given up since it was pulled.
    pub(super) fn take(self) -> Option<Delivery> {
        let Self { message, lease } = self;
        {
            let mut terms = lock(&lease.terms);
            if !terms.is_valid() {
                return None;
            }
            terms.taken += 1;
        }
        Some(Delivery { message, lease, outcome: Outcome::Dropped })
    }
}

/// The right to hand out one queue's messages. A lease that has ended is never valid again.
#[derive(Debug)]
pub(super) struct Lease {
    terms: Mutex<Terms>,
    settled: mpsc::UnboundedSender<(u64, Outcome)>,
}

#[derive(Debug, Default)]
struct Terms {
    has_ended: bool,
    /// When the queue's lock can no longer be trusted.
    expiry: Option<Instant>,
    taken: u64,
}

impl Terms {
    fn is_valid(&mut self) -> bool {
        self.has_ended |= self.expiry.is_some_and(|expiry| expiry <= Instant::now());
        !self.has_ended
    }
}

impl Lease {
    pub(super) fn new(
        settled: mpsc::UnboundedSender<(u64, Outcome)>,
        expiry: Option<Instant>,
    ) -> Self {
        Self { terms: Mutex::new(Terms { expiry, ..Terms::default() }), settled }
    }

    pub(super) fn is_valid(&self) -> bool {
        lock(&self.terms).is_valid()
    }

    pub(super) fn extend(&self, expiry: Instant) {
        let mut terms = lock(&self.terms);
        if terms.is_valid() {
            terms.expiry = Some(expiry);
        }
    }

    /// Ends the lease, and makes one that lasts as long as this one would have.
    pub(super) fn replace(&self, settled: mpsc::UnboundedSender<(u64, Outcome)>) -> Self {
        let mut terms = lock(&self.terms);
        terms.has_ended = true;
        Self::new(settled, terms.expiry)
    }

    /// Returns how many deliveries were made under the lease.
    pub(super) fn end(&self) -> u64 {
        let mut terms = lock(&self.terms);
        terms.has_ended = true;
        terms.taken
    }
}
