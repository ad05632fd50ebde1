//! Fetches the pieces of objects, checks them, and keeps the latest in memory.

use std::sync::Arc;

use futures_util::FutureExt;

use super::cache::{Cache, Coming};
use super::pieces::{self, Block, SLOTS_PER_PAGE};
use super::streams::Streams;
use crate::bucket::{Bucket, Fault};
use crate::store::format::MAX_OFFSET;
use crate::store::format::archive::{
    BlockEntry, BlockPlace, Footer, Object, ObjectName, Piece, Slot,
};

/// The most that one request for neighbouring blocks brings.
const REQUEST_BYTES: u64 = 1 << 20;
/// A piece of numbers takes up to so many times its size once it is decoded.
const DECODED: usize = 2;

pub struct Objects {
    pub bucket: Arc<Bucket>,
    log_id: u64,
    pages: Cache<Vec<Slot>>,
    tables: Cache<Vec<BlockEntry>>,
    footers: Cache<Footer>,
    blocks: Cache<Block>,
    pub(super) streams: Streams,
}

impl Objects {
    pub fn new(bucket: Arc<Bucket>, log_id: u64, memory_bytes: usize) -> Self {
        let (small, blocks) = (memory_bytes / 12, Cache::new(memory_bytes / 4 * 3));
        let (pages, tables, footers) = (Cache::new(small), Cache::new(small), Cache::new(small));
        let streams = Streams::new(blocks.limit_bytes / 2);
        Self { bucket, log_id, pages, tables, footers, blocks, streams }
    }

    pub(super) fn corrupt(&self, object: &Object, detail: impl std::fmt::Display) -> Fault {
        self.bucket.corrupt(&pieces::path(self.log_id, &object.name), detail)
    }

    /// Starts one request for all of `span`, and returns a way to take each piece out of it.
    fn request<T: Send + Sync + 'static, D>(
        &self,
        name: ObjectName,
        span: std::ops::Range<u64>,
    ) -> impl Fn(Piece, D) -> Coming<T> + use<T, D>
    where
        D: FnOnce(&[u8]) -> Option<T> + Send + 'static,
    {
        let (bucket, log_id) = (self.bucket.clone(), self.log_id);
        let bytes = bucket.get(pieces::path(log_id, &name), span.clone()).shared();
        move |Piece { position, length }, decode| {
            let (bucket, at) = (bucket.clone(), (position - span.start) as usize);
            let take = move |bytes: Result<bytes::Bytes, Fault>| {
                let content = bytes?.slice(at..at + length as usize);
                pieces::open(&name, position, &content).and_then(decode).map(Arc::new).ok_or_else(
                    || {
                        let detail = format_args!("the piece at byte {position} fails its check");
                        bucket.corrupt(&pieces::path(log_id, &name), detail)
                    },
                )
            };
            bytes.clone().map(take).boxed().shared()
        }
    }

    /// One piece, past the caches.
    pub(super) fn fetch<T: Send + Sync + 'static>(
        &self,
        object: &Object,
        piece: Piece,
        decode: impl FnOnce(&[u8]) -> Option<T> + Send + 'static,
    ) -> Coming<T> {
        self.request(object.name, piece.range())(piece, decode)
    }

    async fn cached<T: Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        (object, piece): (&Object, Piece),
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Arc<T>, Fault> {
        let (key, bytes) = ((object.name.nonce, piece.position), DECODED * piece.length as usize);
        cache.receive(key, cache.get_or(key, bytes, || self.fetch(object, piece, decode))).await
    }

    /// A queue that is newer than the object has an empty slot at offset 0.
    pub async fn slot(&self, object: &Object, queue: u32) -> Result<Slot, Fault> {
        if queue >= object.queues {
            return Ok(Slot::default());
        }
        let page = self.cached(&self.pages, (object, object.page_of(queue)), |mut rest| {
            let mut slots = Vec::new();
            while !rest.is_empty() {
                let slot: Slot;
                (slot, rest) = postcard::take_from_bytes(rest).ok()?;
                slots.push(Some(slot).filter(|it| it.first <= it.end && it.end <= MAX_OFFSET)?);
            }
            Some(slots)
        });
        Ok(page.await?[(queue % SLOTS_PER_PAGE) as usize])
    }

    pub(super) async fn table(
        &self,
        object: &Object,
        slot: Slot,
    ) -> Result<Arc<Vec<BlockEntry>>, Fault> {
        if slot.first == slot.end {
            return Ok(Arc::default());
        }
        self.cached(&self.tables, (object, slot.table), |it| postcard::from_bytes(it).ok()).await
    }

    pub(super) async fn footer(&self, object: &Object) -> Result<Arc<Footer>, Fault> {
        self.cached(&self.footers, (object, object.footer), |it| postcard::from_bytes(it).ok())
            .await
    }

    pub(super) async fn block(
        &self,
        object: &Object,
        place: BlockPlace,
    ) -> Result<Arc<Block>, Fault> {
        let (key, name) = ((object.name.nonce, place.piece.position), object.name);
        let request = || self.fetch(object, place.piece, move |it| Block::decode(&name, place, it));
        self.blocks.receive(key, self.blocks.get_or(key, weight(place), request)).await
    }

    /// The block that an entry of a queue's table names.
    pub(super) async fn block_of(
        &self,
        object: &Object,
        entry: &BlockEntry,
    ) -> Result<Arc<Block>, Fault> {
        let block = self.block(object, entry.place).await?;
        if (block.first, block.end()) != (entry.first, entry.end) {
            let at = entry.place.piece.position;
            return Err(
                self.corrupt(object, format_args!("the block at byte {at} has other offsets"))
            );
        }
        Ok(block)
    }

    /// Starts the requests for those of a queue's `blocks` that memory lacks, and does not wait.
    pub(super) fn request_blocks(&self, object: &Object, blocks: &[BlockEntry]) {
        let (name, key) = (object.name, |it: &BlockPlace| (object.name.nonce, it.piece.position));
        let places = blocks.iter().map(|it| it.place);
        let lacking = Vec::from_iter(places.filter(|it| !self.blocks.has(key(it))));
        let are_neighbours = |a: &BlockPlace, b: &BlockPlace| {
            let lot = |it: &BlockPlace| {
                it.piece.position.abs_diff(lacking[0].piece.position) / REQUEST_BYTES
            };
            a.piece.range().end == b.piece.position && lot(a) == lot(b)
        };
        for lot in lacking.chunk_by(are_neighbours) {
            let take =
                self.request(name, lot[0].piece.position..lot[lot.len() - 1].piece.range().end);
            for &place in lot {
                let request =
                    || take(place.piece, move |it: &[u8]| Block::decode(&name, place, it));
                drop(self.blocks.get_or(key(&place), weight(place), request));
            }
        }
    }
}

/// A decoded block also has an entry for each record.
fn weight(place: BlockPlace) -> usize {
    let bytes = place.record_bytes as usize;
    bytes + bytes.min(pieces::BLOCK_BYTES) / 4
}
