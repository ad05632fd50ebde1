//! Cuts the input into bodies. Bodies are bytes, not text, so nothing is decoded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use memchr::memmem;

use crate::cli::session::{Failure, Outcome, fail, note};
use crate::protocol::MAX_FRAME_BYTES;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// JSON may take six characters for a byte.
const MAX_JSON_BYTES: usize = 6 * MAX_FRAME_BYTES;
const BUFFER_BYTES: usize = 256 << 10;

/// A body, and the key that came with it.
#[derive(Debug)]
pub struct Item {
    /// Such as `line 3`.
    pub source: String,
    pub key: Option<String>,
    pub body: Vec<u8>,
}

impl Item {
    pub fn whole(source: String, body: Vec<u8>) -> Outcome<Self> {
        match body.len() {
            0 => Err(fail(format!("{source} is empty, and a message needs at least one byte"))),
            MAX_FRAME_BYTES.. => Err(too_long(&source)),
            _ => Ok(Self { source, key: None, body }),
        }
    }

    /// `-` is standard input.
    pub fn file(path: &Path) -> Outcome<Self> {
        let (limit, mut body) = (MAX_FRAME_BYTES as u64, Vec::new());
        let (source, read) = if path == "-" {
            ("standard input".into(), io::stdin().take(limit).read_to_end(&mut body))
        } else {
            let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut body));
            (format!("the file {}", path.display()), read)
        };
        read.map_err(|error| fail(format!("cannot read {source}: {error}")))?;
        Self::whole(source, body)
    }

    /// Takes what comes before the first `separator` as the key.
    pub fn split_key(mut self, separator: &[u8]) -> Outcome<Self> {
        let (source, shown) = (&self.source, separator.escape_ascii());
        let parts = memmem::find(&self.body, separator)
            .filter(|&at| at > 0 && at + separator.len() < self.body.len());
        let at = parts.ok_or_else(|| {
            fail(format!("{source} is not KEY{shown}BODY; mend it, or change --key-separator"))
        })?;
        let key = word(&self.body[..at]).map_err(|why| fail(format!("the key of {source}: {why}")));
        self.key = Some(key?);
        self.body.drain(..at + separator.len());
        Ok(self)
    }
}

/// The broker would take a key with a space for two.
pub fn word(key: &[u8]) -> Result<String, &'static str> {
    let is_word = |key: &&str| !key.is_empty() && !key.contains(|c: char| c <= ' ');
    let word = str::from_utf8(key).ok().filter(is_word).map(String::from);
    word.ok_or("write one word of UTF-8, without spaces or control characters")
}

fn too_long(source: &str) -> Failure {
    fail(format!("{source} has 16 MiB or more, which no message can; cut it into parts"))
}

pub struct Lines<R> {
    reader: BufReader<R>,
    delimiter: Vec<u8>,
    /// The user has named no delimiter, and may not know how the lines end.
    may_warn: bool,
    is_json: bool,
    number: u64,
    pub empty: u64,
}

impl<R: Read> Lines<R> {
    /// The delimiter is not empty.
    pub fn new(input: R, delimiter: Option<Vec<u8>>) -> Self {
        let (reader, may_warn) =
            (BufReader::with_capacity(BUFFER_BYTES, input), delimiter.is_none());
        let delimiter = delimiter.unwrap_or(b"\n".into());
        Self { reader, delimiter, may_warn, is_json: false, number: 0, empty: 0 }
    }

    /// Each item is then a whole line, which may have spaces and a carriage return around it.
    pub fn of_json(input: R) -> Self {
        Self { may_warn: false, is_json: true, ..Self::new(input, None) }
    }

    /// The next line that is not empty.
    pub fn next_item(&mut self) -> Outcome<Option<Item>> {
        while let Some(mut line) = self.read()? {
            self.number += 1;
            if self.number == 1 {
                refuse_utf16(&line)?;
                // The mark belongs to the file, and not to the first line.
                if line.starts_with(BYTE_ORDER_MARK) {
                    line.drain(..BYTE_ORDER_MARK.len());
                }
            }
            if self.may_warn && line.ends_with(b"\r") {
                self.may_warn = false;
                note(&format!(
                    "warning: line {} ends with a carriage return, which stays in its body. For \
                     text from Windows, use --delimiter '\\r\\n'; from an old Mac, '\\r'",
                    self.number
                ));
            }
            let source = format!("line {}", self.number);
            match self.is_json {
                true if line.len() >= MAX_JSON_BYTES => return Err(too_long(&source)),
                true if line.trim_ascii().is_empty() => {}
                true => return Ok(Some(Item { source, key: None, body: line })),
                false if line.is_empty() => {}
                false => return Item::whole(source, line).map(Some),
            }
            self.empty += 1;
        }
        Ok(None)
    }

    /// Whether the next item may take its time, as one that a person types does.
    pub fn may_wait(&self) -> bool {
        let mut rest = self.reader.buffer();
        while let Some(after) = rest.strip_prefix(&self.delimiter[..]) {
            rest = after;
        }
        memmem::find(rest, &self.delimiter).is_none()
    }

    /// Reads one line, and stops at the length that no message can have.
    fn read(&mut self) -> Outcome<Option<Vec<u8>>> {
        let (mut line, last) = (Vec::new(), self.delimiter.last().copied().unwrap_or(b'\n'));
        let limit = if self.is_json { MAX_JSON_BYTES } else { MAX_FRAME_BYTES };
        let mut limited = (&mut self.reader).take(limit as u64);
        let unreadable = |error| fail(format!("cannot read standard input: {error}"));
        while limited.read_until(last, &mut line).map_err(unreadable)? > 0 {
            if line.ends_with(&self.delimiter) {
                line.truncate(line.len() - self.delimiter.len());
                return Ok(Some(line));
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}

/// Windows PowerShell writes UTF-16, and cutting it at single bytes would garble every line.
fn refuse_utf16(first_line: &[u8]) -> Outcome {
    if let [0xFF, 0xFE, b' '..=b'~', 0, ..] | [0xFE, 0xFF, 0, b' '..=b'~', ..] = first_line {
        return Err(fail(
            "the input is UTF-16; pipe it through `iconv -f utf-16 -t utf-8`, or send all of it \
             as one message with `--file -`",
        ));
    }
    Ok(())
}
