//! Memory that O_DIRECT accepts: aligned to a block, and in huge pages where it is large.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use crossbeam::queue::ArrayQueue;

/// The unit of direct I/O. Devices with larger sectors are not supported.
pub const BLOCK: usize = 4096;

pub const HUGE_PAGE: usize = 2 << 20;

/// `len` zeros that start on a block boundary.
pub fn zeroed(len: usize) -> BytesMut {
    let mut buffer = align(BytesMut::zeroed(len + BLOCK), BLOCK);
    buffer.truncate(len);
    buffer
}

/// Drops the front of `buffer`'s capacity, up to the next multiple of `boundary`.
fn align(mut buffer: BytesMut, boundary: usize) -> BytesMut {
    let skip = buffer.as_ptr().addr().wrapping_neg() % boundary;
    buffer.split_off(skip)
}

/// A huge page is contiguous to the device, so large I/O pins a page or two, not hundreds. But its
/// first touch stalls the thread, in a virtual machine for several milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pages {
    Small,
    Huge,
}

/// Lets these buffers have huge pages, and no other memory, of which huge pages would waste 3 MiB
/// for each thread. Call it first in `main`.
///
/// mimalloc is built with `no_thp`, and so has forbidden huge pages to the whole process. This lifts
/// the ban, and marks mimalloc's first arena instead, for hosts that give huge pages unasked.
pub fn confine_huge_pages() {
    const ARENA_BYTES: usize = 1 << 30;
    let first = std::hint::black_box(Box::new(0u8));
    let start = (&raw const *first).map_addr(|it| it - it % HUGE_PAGE).cast_mut();
    // SAFETY: this advice changes how memory is backed, never what it holds. The kernel passes over
    // any part of the range that is not mapped.
    unsafe { libc::madvise(start.cast(), ARENA_BYTES, libc::MADV_NOHUGEPAGE) };
    _ = rustix::thread::disable_transparent_huge_pages(false);
}

/// Aligns `memory`, which has a huge page to spare beyond `capacity`.
fn carve(memory: BytesMut, capacity: usize, pages: Pages) -> BytesMut {
    let mut chunk = align(memory, HUGE_PAGE);
    if pages == Pages::Huge {
        // SAFETY: the range lies inside the chunk's allocation, and this advice changes how
        // the memory is backed, never what it holds. A kernel without huge pages refuses it.
        unsafe { libc::madvise(chunk.as_mut_ptr().cast(), capacity, libc::MADV_HUGEPAGE) };
    }
    chunk
}

/// Hands out large aligned chunks, and reuses each once every view of it is gone.
#[derive(Debug, Default)]
pub struct ChunkPool {
    /// The unused ends of earlier chunks, oldest first. Each keeps its allocation alive.
    retired: VecDeque<(BytesMut, Pages)>,
}

impl ChunkPool {
    const CHUNK: usize = 2 * HUGE_PAGE;

    /// An empty buffer with room for at least `capacity` bytes, in `pages` or better.
    pub fn take(&mut self, capacity: usize, pages: Pages) -> BytesMut {
        if capacity > Self::CHUNK {
            return carve(BytesMut::with_capacity(capacity + HUGE_PAGE), capacity, Pages::Huge);
        }
        let whole = Self::CHUNK + HUGE_PAGE;
        let free = self.retired.iter_mut().position(|(end, _)| end.try_reclaim(whole));
        let reused = free.and_then(|at| self.retired.remove(at)).filter(|(_, has)| *has >= pages);
        let (memory, pages) = reused.unwrap_or_else(|| (BytesMut::with_capacity(whole), pages));
        let mut chunk = carve(memory, Self::CHUNK, pages);
        self.retired.push_back((chunk.split_off(Self::CHUNK), pages));
        chunk
    }
}

/// Buffers of one huge page, to read into. The buffers are reused as they are, and never cleared.
#[derive(Clone)]
pub struct PagePool(Arc<ArrayQueue<BytesMut>>);

impl PagePool {
    pub fn new(most_kept: usize) -> Self {
        Self(Arc::new(ArrayQueue::new(most_kept)))
    }

    /// How many buffers have views. Each holds a clone of the pool, as nothing else should.
    pub fn lent(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// What `fill` puts into a buffer, which returns to the pool with its last view.
    pub fn filled(
        &self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<Bytes> {
        let mut buffer = self.0.pop().unwrap_or_else(|| {
            let mut page = carve(BytesMut::with_capacity(2 * HUGE_PAGE), HUGE_PAGE, Pages::Huge);
            page.resize(HUGE_PAGE, 0);
            page
        });
        fill(&mut buffer[..len])?;
        Ok(Bytes::from_owner(Lease(buffer, self.clone())).slice(..len))
    }
}

struct Lease(BytesMut, PagePool);

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A full pool lets the buffer go.
        let _ = self.1.0.push(std::mem::take(&mut self.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_reused_only_after_its_last_view() {
        let mut pool = ChunkPool::default();
        let mut first = pool.take(1, Pages::Small);
        let address = first.as_ptr();
        assert_eq!(address.addr() % BLOCK, 0);
        first.extend_from_slice(b"kept");
        let view = first.split().freeze();
        drop(first);
        let second = pool.take(1, Pages::Small);
        assert_ne!(second.as_ptr(), address);
        drop(view);
        assert_eq!(pool.take(1, Pages::Small).as_ptr(), address);
    }
}
