//! Which shard owns a queue. Nothing on disk depends on this.

use crate::message::QueueKey;
use crate::store::Descriptor;

#[derive(Clone, Copy)]
pub struct Owners {
    pub shards: u32,
}

impl Owners {
    #[inline]
    pub fn of(self, queue: QueueKey) -> usize {
        (queue.topic.0.wrapping_add(queue.queue) % self.shards) as usize
    }

    /// Whether each shard owns any of `queues`. It looks no further once all do.
    pub fn among(self, queues: impl Iterator<Item = QueueKey>) -> Vec<bool> {
        let (mut owns, mut left) = (vec![false; self.shards as usize], self.shards);
        for queue in queues {
            left -= u32::from(!std::mem::replace(&mut owns[self.of(queue)], true));
            if left == 0 {
                break;
            }
        }
        owns
    }

    /// Those of `all` that are in the queues of `shard`. They may be copied to `scratch`.
    #[inline]
    pub fn pick<'a>(
        self,
        shard: usize,
        all: &'a [Descriptor],
        scratch: &'a mut Vec<Descriptor>,
    ) -> &'a [Descriptor] {
        if self.shards == 1 {
            return all;
        }
        scratch.clear();
        scratch.extend(all.iter().filter(|it| self.of(it.queue) == shard));
        scratch
    }

    /// Deals `items` to the shards that own their queues, one vector for each shard.
    pub fn deal<T>(
        self,
        items: impl ExactSizeIterator<Item = T>,
        queue: impl Fn(&T) -> QueueKey,
    ) -> Vec<Vec<T>> {
        let share = items.len() / self.shards as usize;
        let mut lots = Vec::from_iter((0..self.shards).map(|_| Vec::with_capacity(share)));
        items.for_each(|item| lots[self.of(queue(&item))].push(item));
        lots
    }
}
