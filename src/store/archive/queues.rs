//! Reads one queue across a topic's objects.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::objects::Objects;
use super::pieces::{Block, stored_at};
use crate::bucket::Fault;
use crate::message::{QueueKey, QueueOffset, Timestamp};
use crate::store::catalog::ArchivedTopic;
use crate::store::format::Entry;
use crate::store::format::archive::{BlockEntry, Slot};

/// The entries of one call cover no more records than this, unless the first block has more.
const MAX_ENTRIES_BYTES: u64 = 256 << 10;
/// Reading ahead asks one object at a time for each so much of its window.
const BYTES_PER_OBJECT_AHEAD: u64 = 128 << 10;
/// A search gives up at so many unreadable objects in a row.
const MAX_UNREADABLE: usize = 16;

#[derive(Clone)]
pub struct ArchivedQueue {
    pub objects: Arc<Objects>,
    pub topic: ArchivedTopic,
    pub key: QueueKey,
}

impl ArchivedQueue {
    async fn slot(&self, object: usize) -> Result<Slot, Fault> {
        self.objects.slot(&self.topic.objects[object], self.key.queue).await
    }

    /// The number of the first object in which the queue gets beyond `offset`, with its slot.
    ///
    /// An object that is missing or corrupt fails only the searches whose answer it may be.
    async fn locate(&self, offset: QueueOffset) -> Result<Option<(usize, Slot)>, Fault> {
        let (mut low, mut high) = (0, self.topic.objects.len());
        let (mut found, mut unreadable) = (None::<(usize, Slot)>, None);
        // A replay is in the object of its last read or in the next, and most begin in the first.
        let last = self.objects.streams.last_object(self.key, offset);
        let last = last.map(|from| self.topic.partition_point(|it| it.name.from < from));
        let is_start = offset == self.topic.first_offset(self.key.queue, offset + 1);
        let last = last.or(is_start.then_some(0));
        let mut guesses = last.into_iter().flat_map(|at| [at, at + 1]);
        while low < high && found.is_none_or(|(_, slot)| slot.first > offset.0) {
            let middle =
                guesses.next().filter(|it| (low..high).contains(it)).unwrap_or(low.midpoint(high));
            let (mut probe, mut fault) = (middle, None);
            let slot = loop {
                match self.slot(probe).await {
                    Ok(slot) => break Some(slot),
                    Err(it) if !it.cause.is_of_one_object() || probe >= middle + MAX_UNREADABLE => {
                        return Err(it);
                    }
                    Err(it) => _ = fault.get_or_insert(it),
                }
                probe += 1;
                if probe == high {
                    break None;
                }
            };
            if slot.is_some_and(|slot| slot.end <= offset.0) {
                low = probe + 1;
            } else {
                (found, unreadable, high) =
                    (slot.map(|it| (probe, it)).or(found), fault.or(unreadable), middle);
            }
        }
        match unreadable {
            Some(fault) if found.is_none_or(|(_, slot)| slot.first > offset.0) => Err(fault),
            _ => Ok(found),
        }
    }

    /// The block of the first message at or after `offset`, and the number of its object. Those of the
    /// messages before `until` come in the same request.
    async fn block_from(
        &self,
        Range { start: mut offset, end: until }: Range<QueueOffset>,
    ) -> Result<Option<(usize, Arc<Block>)>, Fault> {
        while let Some((at, slot)) = self.locate(offset).await? {
            let object = &self.topic.objects[at];
            let table = self.objects.table(object, slot).await?;
            let rest = &table[table.partition_point(|it| it.end <= offset)..];
            let wanted = fitting(&rest[..rest.partition_point(|it| it.first < until)], &mut {
                MAX_ENTRIES_BYTES
            });
            self.objects.request_blocks(object, wanted);
            match rest.first() {
                Some(entry) => {
                    return Ok(Some((at, self.objects.block_of(object, entry).await?)));
                }
                None => offset = QueueOffset(slot.end),
            }
        }
        Ok(None)
    }

    /// The first offset at or after this one that has a message, if any does.
    pub async fn next_message(&self, offset: QueueOffset) -> Result<Option<QueueOffset>, Fault> {
        Ok(self.block_from(offset..offset).await?.map(|(_, block)| block.first.max(offset)))
    }

    /// Up to `count` entries from `from` on. None if the archive has no message there.
    pub async fn entries(&self, from: QueueOffset, count: u64) -> Result<Vec<Entry>, Fault> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while (entries.len() as u64) < count && bytes < MAX_ENTRIES_BYTES {
            let next = from + entries.len() as u64;
            let (object, block) = match self.block_from(next..from + count).await {
                Ok(Some((object, block))) if block.first <= next => (object, block),
                Err(fault) if entries.is_empty() => return Err(fault),
                _ => break,
            };
            let taken = block.from(next).iter().take(count as usize - entries.len());
            entries.extend(taken.map(|it| it.0).inspect(|it| bytes += u64::from(it.size)));
            if next == from {
                self.note_read(from, object, bytes / entries.len().max(1) as u64);
            }
            let is_last = object + 1 == self.topic.objects.len();
            if is_last && self.slot(object).await?.end == from.0 + entries.len() as u64 {
                self.objects.streams.end((self.key, from));
            }
        }
        Ok(entries)
    }

    /// Passes on the records of `messages`, and returns how many of the first ones it has.
    pub async fn records(
        &self,
        messages: &[(QueueOffset, Entry)],
        visit: &mut dyn FnMut(Bytes),
    ) -> Result<usize, Fault> {
        let mut block = None::<Arc<Block>>;
        for (done, &(offset, entry)) in messages.iter().enumerate() {
            if block.as_ref().is_none_or(|it| it.end() <= offset) {
                block = self.block_from(offset..offset).await?.map(|it| it.1);
            }
            match block.as_ref().and_then(|it| it.from(offset).first()) {
                Some((found, record)) if *found == entry => visit(record.clone()),
                _ => return Ok(done),
            }
        }
        Ok(messages.len())
    }

    /// When the first message at or after `offset` was stored, if there is one.
    pub async fn stored_at(&self, offset: QueueOffset) -> Result<Option<Timestamp>, Fault> {
        Ok(match self.locate(offset).await? {
            Some((_, slot)) if slot.first == offset.0 => Some(Timestamp(slot.first_at)),
            Some((_, slot)) if slot.end == offset.0 + 1 => Some(Timestamp(slot.last_at)),
            _ => self
                .block_from(offset..offset)
                .await?
                .and_then(|(_, it)| Some(stored_at(&it.from(offset).first()?.1))),
        })
    }

    /// The first offset that was stored at or after `time`, unless all objects are older.
    pub async fn search(&self, time: Timestamp) -> Result<Option<QueueOffset>, Fault> {
        let at = self.topic.partition_point(|it| it.newest < time);
        let Some(object) = self.topic.objects.get(at) else { return Ok(None) };
        let slot = self.slot(at).await?;
        if time.0 <= slot.first_at {
            return Ok(Some(QueueOffset(slot.first)));
        }
        let table = self.objects.table(object, slot).await?;
        let Some(entry) = table.get(table.partition_point(|it| it.last_at < time)) else {
            return Ok(Some(QueueOffset(slot.end)));
        };
        let block = self.objects.block_of(object, entry).await?;
        Ok(Some(block.first + block.messages.partition_point(|it| stored_at(&it.1) < time) as u64))
    }

    fn note_read(&self, offset: QueueOffset, object: usize, record_bytes: u64) {
        let from = self.topic.objects[object].name.from;
        if let Some(window) = self.objects.streams.advance((self.key, offset), from, record_bytes) {
            drop(self.objects.bucket.spawn(self.clone().read_ahead(offset, object, window)));
        }
    }

    /// Sees to it that `window` bytes after `offset`, which is in the object `first`, are on their way.
    /// The tables of a few more objects come too, for the next time.
    async fn read_ahead(self, offset: QueueOffset, first: usize, mut window: u64) {
        let at_once = (window / BYTES_PER_OBJECT_AHEAD) as usize + 1;
        let tables = (first..self.topic.objects.len()).take(2 * at_once).map(|at| {
            let queue = self.clone();
            self.objects.bucket.spawn(async move {
                let slot = queue.slot(at).await.ok()?;
                Some((at, queue.objects.table(&queue.topic.objects[at], slot).await.ok()?))
            })
        });
        let mut tables = stream::iter(tables).buffered(at_once);
        while window > 0
            && let Some(Some((at, table))) = tables.next().await
        {
            let ahead = &table[table.partition_point(|it| it.first <= offset)..];
            self.objects.request_blocks(&self.topic.objects[at], fitting(ahead, &mut window));
        }
    }
}

/// The first of these blocks, as far as `room` goes. What is left of that is 0 if any is left out.
fn fitting<'a>(blocks: &'a [BlockEntry], room: &mut u64) -> &'a [BlockEntry] {
    let fit = blocks.iter().take_while(|it| {
        let rest = room.checked_sub(it.place.record_bytes.into());
        *room = rest.unwrap_or(0);
        rest.is_some()
    });
    &blocks[..fit.count()]
}
