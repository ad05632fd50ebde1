//! Reads the files that users write. An error names the file and the cause, and quotes nothing.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub fn bytes(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, max_bytes) = (Vec::new(), max_mib << 20);
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(path, format_args!("cannot be read: {cause}")))?;
    if bytes.len() as u64 > max_bytes {
        return Err(error(path, format_args!("it has more than {max_mib} MiB")));
    }
    Ok(bytes)
}

/// What becomes of bytes that are not valid in the file's encoding.
#[derive(PartialEq)]
pub enum Malformed {
    Refuse,
    /// Such bytes become U+FFFD, so a comment may be in GBK. The caller refuses a value that has
    /// one.
    Replace,
}

/// The file is UTF-8, unless its byte-order mark says UTF-16.
pub fn text(path: &Path, max_mib: u64, malformed: Malformed) -> io::Result<String> {
    let bytes = bytes(path, max_mib)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(error(path, "it has zero bytes, so it is not UTF-8 text; save it as UTF-8"));
    }
    if is_malformed && malformed == Malformed::Refuse {
        return Err(error(path, format_args!("it is not {}; save it as UTF-8", encoding.name())));
    }
    Ok(text.into_owned())
}

pub fn error(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("{}: {cause}", path.display()))
}
