//! Turns valid inputs into ones that are nearly valid.

use fastrand::Rng;

/// Pieces that mean something to a parser, and that chance would seldom put together.
#[rustfmt::skip]
pub const TOKENS: &[&[u8]] = &[
    b"\"", b"\\", b"{", b"}", b"[", b"]", b":", b",", b" ", b"-", b"0", b"null", b"true",
    b"\"code\":", b"\"flag\":", b"\"remark\":\"", b"\"extFields\":{", b"\"a\":\"\",", b"0:",
    b"[[[[[[[[[[[[[[[[", b"\\u0001", b"\\u000a", b"\\ud83d", b"\\ude00", b"\xF0\x9F\x98\x80",
    b"2147483648", b"9223372036854775808", b"1e999", b"\x01", b"\x02", b"TAGS\x01",
    b"\0\0\0\0", b"\x7F\xFF\xFF\xFF", b"\xFF\xFF\xFF\xFF", b"\xFF\xFF\xFF\xFF\xFF\xFF\xF0\x01",
    // The largest numbers of 32 and 64 bits, as postcard writes them.
    b"\xFF\xFF\xFF\xFF\x0F", b"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01",
];

/// One of the seeds, with up to four changes.
pub fn mutant(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..=4) {
        let start = random.usize(..=input.len());
        let token = *random.choice(TOKENS).unwrap();
        let other = random.choice(seeds).unwrap();
        let (removed, inserted) = match random.u8(..8) {
            0 => (1, vec![random.u8(..)]),
            1 => (1, vec![input.get(start).unwrap_or(&0) ^ 1 << random.u8(..8)]),
            2 => (0, token.to_vec()),
            3 => (token.len(), token.to_vec()),
            4 => (random.usize(1..8), Vec::new()),
            5 => (0, other[random.usize(..other.len())..].to_vec()),
            6 => (input.len(), other[random.usize(..other.len())..].to_vec()),
            _ => {
                input.extend(&other[1..]);
                continue;
            }
        };
        input.splice(start..input.len().min(start + removed), inserted);
    }
    input
}
