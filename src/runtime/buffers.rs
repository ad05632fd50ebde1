//! Memory that O_DIRECT accepts: aligned to a block, and in huge pages where it is large.

use std::collections::VecDeque;

use bytes::BytesMut;

/// The unit of direct I/O. Devices with larger sectors are not supported.
pub const BLOCK: usize = 4096;

const HUGE_PAGE: usize = 2 << 20;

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

/// Hands out large aligned chunks, and reuses each once every view of it is gone.
///
/// A chunk in huge pages is contiguous to the device, so a large write from it pins a page or
/// two, not hundreds.
#[derive(Debug, Default)]
pub struct ChunkPool {
    /// The unused ends of earlier chunks, oldest first. Each keeps its allocation alive.
    retired: VecDeque<BytesMut>,
}

impl ChunkPool {
    const CHUNK: usize = 2 * HUGE_PAGE;

    /// An empty buffer with room for at least `capacity` bytes.
    pub fn take(&mut self, capacity: usize) -> BytesMut {
        if capacity > Self::CHUNK {
            return Self::carve(BytesMut::with_capacity(capacity + HUGE_PAGE), capacity);
        }
        let whole = Self::CHUNK + HUGE_PAGE;
        let free = self.retired.iter_mut().position(|end| end.try_reclaim(whole));
        let memory = free.and_then(|at| self.retired.remove(at));
        let mut chunk =
            Self::carve(memory.unwrap_or_else(|| BytesMut::with_capacity(whole)), Self::CHUNK);
        self.retired.push_back(chunk.split_off(Self::CHUNK));
        chunk
    }

    fn carve(memory: BytesMut, capacity: usize) -> BytesMut {
        let mut chunk = align(memory, HUGE_PAGE);
        // SAFETY: the range lies inside the chunk's allocation, and this advice changes how
        // the memory is backed, never what it holds. A kernel without huge pages refuses it.
        unsafe { libc::madvise(chunk.as_mut_ptr().cast(), capacity, libc::MADV_HUGEPAGE) };
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_reused_only_after_its_last_view() {
        let mut pool = ChunkPool::default();
        let mut first = pool.take(1);
        let address = first.as_ptr();
        assert_eq!(address.addr() % BLOCK, 0);
        first.extend_from_slice(b"kept");
        let view = first.split().freeze();
        drop(first);
        let second = pool.take(1);
        assert_ne!(second.as_ptr(), address);
        drop(view);
        assert_eq!(pool.take(1).as_ptr(), address);
    }
}
