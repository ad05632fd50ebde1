//! Where the parsers of a header put its fields, and how they fail.

/// Real requests have under 30 fields.
const MAX_FIELDS: usize = 256;
/// The names of a compact send's fields. Each has a place of its own, and needs no search.
pub(super) const LETTERS: &[u8; 14] = b"abcdefghijklmn";
/// Room for unescaped text that a decoder keeps between frames.
const KEPT_BYTES: usize = 64 << 10;

/// A stream that cannot be read any further. The connection is closed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is outside the limits of 8 bytes to 16 MiB")]
    Length(u64),
    #[error("the header is longer than its frame")]
    HeaderLength,
    #[error("header encoding {0} is neither JSON (0) nor binary (1)")]
    Encoding(u8),
    #[error("the binary header is cut short")]
    Binary,
    #[error("the JSON header is malformed at byte {0}")]
    Json(usize),
    #[error("the header has more than {MAX_FIELDS} fields")]
    TooManyFields,
}

/// A piece of text: in the header itself or, if it had escapes, in the decoder. A span is one
/// word, so that it travels in a register.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span(u64);

impl Span {
    const UNESCAPED: u64 = 1 << 63;

    #[inline]
    pub fn of(start: usize, end: usize) -> Self {
        Self((start as u64) << 32 | (end - start) as u64)
    }

    #[inline]
    pub fn of_unescaped(start: usize, end: usize) -> Self {
        Self(Self::of(start, end).0 | Self::UNESCAPED)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub fn is_unescaped(self) -> bool {
        self.0 & Self::UNESCAPED != 0
    }

    /// The same text in the header, `shift` bytes further on. The shift wraps to go back, and an
    /// empty span must not be resolved afterwards.
    #[inline]
    pub fn moved(self, shift: usize) -> Self {
        Self(self.0.wrapping_add((shift as u64) << 32))
    }

    #[inline]
    pub fn start(self) -> usize {
        ((self.0 & !Self::UNESCAPED) >> 32) as usize
    }

    #[inline]
    pub fn end(self) -> usize {
        self.start() + self.len()
    }

    #[inline]
    pub fn resolve<'a>(self, header: &'a [u8], unescaped: &'a [u8]) -> &'a [u8] {
        &(if self.is_unescaped() { unescaped } else { header })[self.start()..self.end()]
    }
}

/// The fields and the remark of the last header.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub letters: [Span; LETTERS.len()],
    pub named: Vec<(Span, Span)>,
    pub unescaped: Vec<u8>,
    pub remark: Span,
}

impl Fields {
    #[inline]
    pub fn clear(&mut self) {
        self.letters = Default::default();
        self.named.clear();
        self.unescaped.clear();
        self.unescaped.shrink_to(KEPT_BYTES);
        self.remark = Span::default();
    }

    #[inline]
    pub fn push(&mut self, header: &[u8], name: Span, value: Span) -> Result<(), FrameError> {
        if let &[letter @ b'a'..=b'n'] = name.resolve(header, &self.unescaped) {
            self.letters[usize::from(letter - b'a')] = value;
        } else if self.named.len() == MAX_FIELDS {
            return Err(FrameError::TooManyFields);
        } else if value.len() > 0 {
            self.named.push((name, value));
        }
        Ok(())
    }
}
