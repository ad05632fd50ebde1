//! Lays out one object as it is given its records, and passes it on in order.
//!
//! Each queue's blocks are followed by their table. Pages of keys go out whenever enough have
//! gathered, so an object of any size takes the same memory. The directory and the footer come last.

use super::pieces::{BLOCK_BYTES, SLOTS_PER_PAGE, checksum};
use crate::bucket::{Fault, Upload};
use crate::message::record::Record;
use crate::message::{Labels, LogOffset, QueueOffset, Timestamp, TopicId};
use crate::store::applied::KeyHash;
use crate::store::format::archive::{
    BlockEntry, BlockPlace, Footer, KeyPage, Object, ObjectName, Piece, Slot,
};
use crate::store::format::encode;

/// The keys that are sorted together. A look-up reads one page for each such run.
const KEYS_PER_RUN: usize = 256 << 10;
const KEYS_PER_PAGE: usize = 1024;

/// A log offset is indexed as one more key of its message.
pub fn hash_of_offset(topic: TopicId, offset: LogOffset) -> KeyHash {
    KeyHash::of(topic, &offset.0.to_be_bytes())
}

pub struct ObjectWriter {
    upload: Upload,
    object: Object,
    position: u64,
    /// The open block: its records, their queue offsets, and the last one's store time.
    records: Vec<u8>,
    offsets: std::ops::Range<QueueOffset>,
    last_at: Timestamp,
    /// The open queue.
    table: Vec<BlockEntry>,
    first_at: Option<Timestamp>,
    slots: Vec<Slot>,
    /// A hash in the upper half, and a block's number in the lower.
    keys: Vec<u64>,
    footer: Footer,
    compressed: Vec<u8>,
}

impl ObjectWriter {
    pub fn new(upload: Upload, name: ObjectName, until: LogOffset, now: Timestamp) -> Self {
        let (newest, messages, queues, directory_at, footer) = Default::default();
        let (oldest, copied_at) = (Timestamp(u64::MAX), now);
        let object = Object {
            name,
            until,
            oldest,
            newest,
            copied_at,
            messages,
            queues,
            directory_at,
            footer,
        };
        let (position, records, offsets, last_at, table, first_at, slots, keys, footer, compressed) =
            Default::default();
        Self {
            upload,
            object,
            position,
            records,
            offsets,
            last_at,
            table,
            first_at,
            slots,
            keys,
            footer,
            compressed,
        }
    }

    /// Adds the open queue's next record. Offsets that a repair has given up may lie between.
    pub fn push(&mut self, record: &Record) -> Result<(), Fault> {
        let (stamps, topic) = (record.stamps(), self.object.name.topic);
        if stamps.queue_offset != self.offsets.end || self.records.len() >= BLOCK_BYTES {
            self.end_block()?;
            self.offsets.start = stamps.queue_offset;
        }
        self.records.extend_from_slice(record.as_bytes());
        (self.offsets.end, self.last_at) = (stamps.queue_offset + 1, stamps.stored_at);
        self.first_at.get_or_insert(stamps.stored_at);
        let Object { oldest, newest, messages, .. } = &mut self.object;
        (*oldest, *newest) = (stamps.stored_at.min(*oldest), stamps.stored_at.max(*newest));
        *messages += 1;

        let (labels, block) = (Labels::of(record.properties()), self.footer.blocks.len() as u64);
        let keys = labels.words().chain([labels.unique_key]).map(|key| KeyHash::of(topic, key));
        let hashes = keys.chain([hash_of_offset(topic, stamps.log_offset)]);
        self.keys.extend(hashes.map(|hash| u64::from(hash.0) << 32 | block));
        Ok(())
    }

    /// Queues are numbered by these calls. `end` is where the queue stands after this object.
    pub fn end_queue(&mut self, end: QueueOffset) -> Result<(), Fault> {
        self.end_block()?;
        let (table, first_at) = (std::mem::take(&mut self.table), self.first_at.take());
        let slot = match (table.first(), table.last(), first_at) {
            (Some(first), Some(last), Some(first_at)) => Slot {
                first: first.first.0,
                end: last.end.0,
                first_at: first_at.0,
                last_at: last.last_at.0,
                table: self.write(&encode(&table))?,
            },
            _ => Slot { first: end.0, end: end.0, ..Slot::default() },
        };
        self.slots.push(slot);
        Ok(())
    }

    fn end_block(&mut self) -> Result<(), Fault> {
        if !self.records.is_empty() {
            let mut compressed = std::mem::take(&mut self.compressed);
            compressed.resize(lz4_flex::block::get_maximum_output_size(self.records.len()), 0);
            let length = lz4_flex::block::compress_into(&self.records, &mut compressed);
            let piece = self.write(&compressed[..length.expect("the output has the most room")])?;
            let place = BlockPlace { piece, record_bytes: self.records.len() as u32 };
            let (first, end) = (self.offsets.start, self.offsets.end);
            self.table.push(BlockEntry { place, first, end, last_at: self.last_at });
            self.footer.blocks.push(place);
            self.records.clear();
            (self.compressed, self.offsets) = (compressed, end..end);
        }
        if self.keys.len() >= KEYS_PER_RUN { self.write_keys() } else { Ok(()) }
    }

    fn write_keys(&mut self) -> Result<(), Fault> {
        let mut keys = std::mem::take(&mut self.keys);
        keys.sort_unstable();
        keys.dedup();
        for page in keys.chunks(KEYS_PER_PAGE) {
            let piece = self.write(&Vec::from_iter(page.iter().flat_map(|it| it.to_be_bytes())))?;
            let [lowest, highest] = [page[0], page[page.len() - 1]].map(|it| (it >> 32) as u32);
            self.footer.pages.push(KeyPage { piece, lowest, highest });
        }
        keys.clear();
        self.keys = keys;
        Ok(())
    }

    fn write(&mut self, content: &[u8]) -> Result<Piece, Fault> {
        let (position, checksum) =
            (self.position, checksum(&self.object.name, self.position, content));
        self.upload.write(content)?;
        self.upload.write(&checksum)?;
        self.position += (content.len() + checksum.len()) as u64;
        Ok(Piece { position, length: (self.position - position) as u32 })
    }

    /// Returns once the object is durable.
    pub fn finish(mut self) -> Result<Object, Fault> {
        self.write_keys()?;
        (self.object.queues, self.object.directory_at) = (self.slots.len() as u32, self.position);
        for page in std::mem::take(&mut self.slots).chunks(SLOTS_PER_PAGE as usize) {
            self.write(&Vec::from_iter(page.iter().flat_map(encode)))?;
        }
        self.object.footer = self.write(&encode(&self.footer))?;
        self.upload.finish().map(|()| self.object)
    }
}
