//! Message properties: pairs written as `name 0x01 value 0x02`, with no escaping.

use std::ops::Range;

use super::search;

/// Clients read the length of the properties as a signed 16-bit number.
pub const MAX_BYTES: usize = i16::MAX as usize;

const NAME_END: u8 = 1;
pub const PAIR_END: u8 = 2;

/// One property, borrowed from the text that holds it.
#[derive(Debug, PartialEq, Eq)]
pub struct Pair<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// Where `value` lies in that text.
    pub value_at: Range<usize>,
}

/// The well-formed pairs of `text`. The last may lack its terminator.
#[inline]
pub fn pairs(text: &[u8]) -> impl Iterator<Item = Pair<'_>> {
    let mut start = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while start < text.len() {
                let split = search::either(text, start, NAME_END, PAIR_END)?;
                let name = &text[std::mem::replace(&mut start, split + 1)..split];
                if text[split] == NAME_END {
                    let end = search::either(text, start, PAIR_END, PAIR_END).unwrap_or(text.len());
                    let value_at = std::mem::replace(&mut start, end + 1)..end;
                    return Some(Pair { name, value: &text[value_at.clone()], value_at });
                }
            }
            None
        },
    )
}

/// The value of a property. As in Java's map, the last of several wins.
pub fn get<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pairs(text).filter(|pair| pair.name == name.as_bytes()).last().map(|pair| pair.value)
}

pub fn push(text: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    text.extend_from_slice(name);
    text.push(NAME_END);
    text.extend_from_slice(value);
    text.push(PAIR_END);
}

/// `text` with these properties set, or removed where the value is empty.
pub fn amended(text: &[u8], changes: &[(&str, &str)]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 128);
    let is_kept = |pair: &Pair| changes.iter().all(|(name, _)| name.as_bytes() != pair.name);
    pairs(text).filter(is_kept).for_each(|pair| push(&mut out, pair.name, pair.value));
    for (name, value) in changes.iter().filter(|(_, value)| !value.is_empty()) {
        push(&mut out, name.as_bytes(), value.as_bytes());
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_terminator_is_optional_and_broken_pairs_are_skipped() {
        for text in [&b"a\x011\x02junk\x02b\x012\x02"[..], b"a\x011\x02\x02b\x012"] {
            let found: Vec<_> = pairs(text).map(|pair| (pair.name, &text[pair.value_at])).collect();
            assert_eq!(found, [(&b"a"[..], &b"1"[..]), (b"b", b"2")]);
        }
        assert_eq!(get(b"a\x011\x02a\x012", "a"), Some(&b"2"[..]));
    }
}
