//! The properties by which a message is filtered and looked up.

use super::{TagHash, properties, search};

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
        for piece in properties::pieces(text) {
            if let Some(tag) = piece.named("TAGS") {
                labels.tag = TagHash::of(tag);
            }
            labels.unique_key = piece.named("UNIQ_KEY").unwrap_or(labels.unique_key);
            labels.keys = piece.named("KEYS").unwrap_or(labels.keys);
        }
        labels
    }

    #[inline]
    pub fn words(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.keys;
        let all = std::iter::from_fn(move || {
            let length = search::either(rest, 0, b' ', b' ').map_or(rest.len(), |at| at + 1);
            let word = rest.split_off(..length).filter(|word| !word.is_empty())?;
            Some(word.strip_suffix(b" ").unwrap_or(word))
        });
        all.filter(|word| !word.is_empty())
    }
}

/// The tags in a subscription such as `a || b`.
pub fn tags_in(expression: &str) -> impl Iterator<Item = &str> {
    expression.split("||").map(str::trim).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_what_lies_between_spaces() {
        for keys in ["", " ", "a", " a  b ", "one-longer-than-a-chunk and-then-another-such"] {
            let labels = Labels { keys: keys.as_bytes(), ..Labels::default() };
            assert!(labels.words().eq(keys.split_whitespace().map(str::as_bytes)), "{keys:?}");
        }
    }
}
