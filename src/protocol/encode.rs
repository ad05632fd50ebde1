//! Writes frames straight into an output buffer.

use super::head::{Encoding, Head};

/// One frame being appended to a buffer: the head, then any fields, then [`finish`](Self::finish).
#[must_use = "the frame is incomplete until `finish` is called"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    start: usize,
    fields_at: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>, head: Head) -> Self {
        Self::with_remark(out, head, "")
    }

    #[inline(always)]
    pub fn with_remark(out: &'a mut Vec<u8>, head: Head, remark: &str) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; 8]);
        match head.encoding {
            Encoding::Json => json_head(out, head, remark),
            Encoding::Binary => binary_head(out, head, remark),
        }
        Self { encoding: head.encoding, start, fields_at: out.len(), out }
    }

    /// A field with any text as its value.
    pub fn text(self, name: &str, value: &str) -> Self {
        let encoding = self.encoding;
        self.plain_with(name, |out| match encoding {
            Encoding::Json => escape(out, value),
            Encoding::Binary => out.extend_from_slice(value.as_bytes()),
        })
    }

    #[inline(always)]
    pub fn int(self, name: &str, value: impl itoa::Integer) -> Self {
        self.plain_with(name, |out| decimal(out, value))
    }

    /// A field whose value has no byte that JSON would escape.
    #[inline(always)]
    pub fn plain(self, name: &str, value: &[u8]) -> Self {
        self.plain_with(name, |out| out.extend_from_slice(value))
    }

    /// As [`plain`](Self::plain), for a value that is written in pieces.
    #[inline(always)]
    pub fn plain_with(self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) -> Self {
        let out = &mut *self.out;
        match self.encoding {
            Encoding::Json => {
                out.push(b'"');
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(b"\":\"");
                write_value(out);
                out.extend_from_slice(b"\",");
            }
            Encoding::Binary => {
                out.extend_from_slice(&(name.len() as u16).to_be_bytes());
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(&[0; 4]);
                let value_at = out.len();
                write_value(out);
                set_length_before(out, value_at);
            }
        }
        self
    }

    #[inline(always)]
    pub fn finish(self, body: &[u8]) {
        self.finish_with(|out| out.extend_from_slice(body));
    }

    /// As [`finish`](Self::finish), for a body that is written in pieces.
    #[inline(always)]
    pub fn finish_with(self, write_body: impl FnOnce(&mut Vec<u8>)) {
        let out = self.out;
        match self.encoding {
            Encoding::Json => {
                out.pop_if(|last| *last == b',');
                out.extend_from_slice(b"}}");
            }
            Encoding::Binary => set_length_before(out, self.fields_at),
        }
        set_length_before(out, self.start + 8);
        out[self.start + 4] = self.encoding as u8;
        write_body(out);
        set_length_before(out, self.start + 4);
    }
}

/// Fills the four bytes before `at` with the number of bytes from `at` on.
#[inline(always)]
fn set_length_before(out: &mut [u8], at: usize) {
    let length = (out.len() - at) as u32;
    out[at - 4..at].copy_from_slice(&length.to_be_bytes());
}

#[inline(always)]
fn json_head(out: &mut Vec<u8>, head: Head, remark: &str) {
    out.extend_from_slice(b"{\"code\":");
    decimal(out, head.code);
    out.extend_from_slice(b",\"flag\":");
    decimal(out, head.flag);
    // Older Java clients fail on a language that they do not know, and RUST is one.
    out.extend_from_slice(b",\"language\":\"JAVA\",\"opaque\":");
    decimal(out, head.opaque);
    out.extend_from_slice(b",\"version\":");
    decimal(out, head.version);
    if !remark.is_empty() {
        out.extend_from_slice(b",\"remark\":\"");
        escape(out, remark);
        out.push(b'"');
    }
    out.extend_from_slice(b",\"extFields\":{");
}

fn binary_head(out: &mut Vec<u8>, head: Head, remark: &str) {
    const JAVA: u8 = 0;
    out.extend_from_slice(&(head.code as i16).to_be_bytes());
    out.push(JAVA);
    out.extend_from_slice(&(head.version as i16).to_be_bytes());
    out.extend_from_slice(&head.opaque.to_be_bytes());
    out.extend_from_slice(&head.flag.to_be_bytes());
    out.extend_from_slice(&(remark.len() as u32).to_be_bytes());
    out.extend_from_slice(remark.as_bytes());
    out.extend_from_slice(&[0; 4]);
}

#[inline(always)]
fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer) {
    match itoa::Buffer::new().format(value).as_bytes() {
        &[digit] => out.push(digit),
        digits => out.extend_from_slice(digits),
    }
}

fn escape(out: &mut Vec<u8>, text: &str) {
    for byte in text.bytes() {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            0..b' ' => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            _ => out.push(byte),
        }
    }
}
