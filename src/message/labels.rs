//! The properties by which a message is filtered and looked up.

use super::{TagHash, properties};

#[derive(Clone, Copy, Debug, Default)]
pub struct Labels<'a> {
    pub tag: TagHash,
    /// The producer's id for the message, or empty.
    pub unique_key: &'a [u8],
    /// Words, separated by spaces.
    pub keys: &'a [u8],
}

impl<'a> Labels<'a> {
    #[inline]
    pub fn of(text: &'a [u8]) -> Self {
        let mut labels = Self::default();
        for pair in properties::pairs(text) {
            match pair.name {
                b"TAGS" => labels.tag = TagHash::of(pair.value),
                b"UNIQ_KEY" => labels.unique_key = pair.value,
                b"KEYS" => labels.keys = pair.value,
                _ => {}
            }
        }
        labels
    }

    #[inline]
    pub fn words(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
    }
}
