//! The messages of one topic that are to become its next object. It is found from the index alone.

use std::ops::Range;

use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::consume_queue::Index;
use crate::store::error::ReadError;

const ENTRIES_PER_READ: u64 = 4096;

#[derive(Clone, Default)]
pub struct Share {
    pub offsets: Range<QueueOffset>,
    /// Where the queue's next message is, if that is known.
    next_at: Option<LogOffset>,
}

pub struct Stretch {
    pub topic: TopicId,
    pub log: Range<LogOffset>,
    /// By queue number. `None` for a queue that has never had a message.
    pub queues: Vec<Option<Share>>,
    /// Where the first of its messages is.
    pub first: Option<LogOffset>,
    pub bytes: u64,
}

impl Stretch {
    pub fn new(topic: TopicId, from: LogOffset) -> Self {
        Self { topic, log: from..from, queues: Vec::new(), first: None, bytes: 0 }
    }

    /// Takes in the messages before `until`, which are all indexed. Returns where the next one is, if
    /// there is one.
    pub fn extend(
        &mut self,
        index: &Index,
        until: LogOffset,
    ) -> Result<Option<LogOffset>, ReadError> {
        for key in index.queues_of(self.topic) {
            let number = key.queue as usize;
            self.queues.resize(self.queues.len().max(number + 1), None);
            let known = self.queues[number].take().map(Ok);
            let mut share = known.unwrap_or_else(|| {
                index
                    .first_from(key, self.log.start)
                    .map(|at| Share { offsets: at..at, next_at: None })
            })?;
            self.extend_queue(index, key, &mut share, until)?;
            self.queues[number] = Some(share);
        }
        self.log.end = until;
        Ok(self.queues.iter().flatten().filter_map(|it| it.next_at).min())
    }

    fn extend_queue(
        &mut self,
        index: &Index,
        key: QueueKey,
        share: &mut Share,
        until: LogOffset,
    ) -> Result<(), ReadError> {
        while share.next_at.is_none_or(|at| at < until) {
            let entries = index.read(key, share.offsets.end, ENTRIES_PER_READ)?;
            // A damaged entry must not end the share early. Reading its record heals it.
            let count = entries.iter().rposition(|it| it.log_offset < until).map_or(0, |at| at + 1);
            let taken = &entries[..count];
            self.first = self.first.into_iter().chain(taken.first().map(|it| it.log_offset)).min();
            self.bytes += taken.iter().map(|it| u64::from(it.size)).sum::<u64>();
            share.offsets.end += count as u64;
            share.next_at = entries.get(count).map(|it| it.log_offset);
            if entries.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Where each queue stands before the stretch.
    pub fn starts(&self) -> Vec<QueueOffset> {
        self.queues
            .iter()
            .map(|it| it.as_ref().map(|it| it.offsets.start).unwrap_or_default())
            .collect()
    }
}
