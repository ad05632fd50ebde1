//! The messages of paused queues. Their workers stop pulling once their windows are full.

use std::collections::{BTreeMap, VecDeque};

use super::delivery::Offer;
use super::member::TopicQueue;

#[derive(Debug, Default)]
pub(super) struct Paused {
    queues: BTreeMap<TopicQueue, VecDeque<Offer>>,
    /// These go before any that have not been looked at.
    resumed: VecDeque<Offer>,
}

impl Paused {
    pub(super) fn pause(&mut self, queue: TopicQueue) {
        self.queues.entry(queue).or_default();
    }

    pub(super) fn resume(&mut self, queue: &TopicQueue) {
        // What was kept is older than anything of that queue which an earlier call has let go.
        for offer in self.queues.remove(queue).into_iter().flatten().rev() {
            self.resumed.push_front(offer);
        }
    }

    pub(super) fn next_resumed(&mut self) -> Option<Offer> {
        self.resumed.pop_front()
    }

    /// Keeps the offer if its queue is paused.
    pub(super) fn let_through(&mut self, offer: Offer) -> Option<Offer> {
        if self.queues.is_empty() {
            return Some(offer);
        }
        let queue = (offer.message.stored_topic().to_owned(), offer.message.queue().clone());
        let Some(kept) = self.queues.get_mut(&queue) else { return Some(offer) };
        // A queue that is taken up anew offers its messages again.
        while kept.pop_front_if(|it| !it.lease.is_valid()).is_some() {}
        kept.push_back(offer);
        None
    }
}
