//! Finds delimiters that are only a few bytes away, where a call to `memchr` would cost more
//! than the search.

use wide::u8x16;

/// A bit for each byte of `chunk` that is `one` or `other`.
#[inline(always)]
fn marks(chunk: &[u8; 16], one: u8, other: u8) -> u32 {
    let chunk = u8x16::from(*chunk);
    (chunk.simd_eq(u8x16::splat(one)) | chunk.simd_eq(u8x16::splat(other))).to_bitmask()
}

/// The position of the first `one` or `other` in `chunk`, or its length.
#[inline(always)]
pub fn first_of(chunk: &[u8; 16], one: u8, other: u8) -> usize {
    (marks(chunk, one, other) | 1 << 16).trailing_zeros() as usize
}

/// The position of the first `one` or `other` in `text`, from `at` on.
#[inline(always)]
pub fn either(text: &[u8], mut at: usize, one: u8, other: u8) -> Option<usize> {
    while let Some(chunk) = text.get(at..)?.first_chunk() {
        match marks(chunk, one, other) {
            0 => at += 16,
            found => return Some(at + found.trailing_zeros() as usize),
        }
    }
    match text.last_chunk() {
        Some(chunk) => {
            let found = marks(chunk, one, other) >> (at + 16 - text.len());
            (found != 0).then(|| at + found.trailing_zeros() as usize)
        }
        None => (at..text.len()).find(|&at| text[at] == one || text[at] == other),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_a_plain_search_at_every_length_and_start() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..50).cycle().take(1000) {
            let text = Vec::from_iter((0..length).map(|_| random.u8(..30)));
            for at in 0..length + 2 {
                let expected = (at..length).find(|&at| text[at] == 1 || text[at] == 2);
                assert_eq!(super::either(&text, at, 1, 2), expected);
            }
        }
    }
}
