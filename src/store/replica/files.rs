//! A replica's small JSON files.

use std::io::{self, ErrorKind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::disk::{Access, Disk};
use crate::store::files::write_file;

/// The offsets that were committed on a slave, until a master has them.
pub const OFFSETS_FILE: &str = "replica-offsets";

/// Reads a small file that [`save`] has written, if it exists.
pub fn load<T: DeserializeOwned>(disk: &dyn Disk, name: &str) -> io::Result<Option<T>> {
    const MAX_BYTES: u64 = 256 << 20;
    if !disk.list("")?.iter().any(|other| other == name) {
        return Ok(None);
    }
    let file = disk.open(name, Access::Read)?;
    let mut bytes = vec![0; file.size()?.min(MAX_BYTES) as usize];
    file.read_at(&mut bytes, 0)?;
    serde_json::from_slice(&bytes).map(Some).map_err(|error| {
        io::Error::new(ErrorKind::InvalidData, format!("the file {name} is damaged: {error}"))
    })
}

/// Replaces a file in the data directory, durably and as a whole.
pub fn save(disk: &dyn Disk, name: &str, value: &impl Serialize) -> io::Result<()> {
    replace(disk, name, &serde_json::to_vec(value)?)
}

/// As [`save`], with the file's very bytes.
pub fn replace(disk: &dyn Disk, name: &str, bytes: &[u8]) -> io::Result<()> {
    let temporary = &format!("{name}.tmp");
    write_file(disk, temporary, |out| out.push(bytes).map(drop))?;
    disk.rename(temporary, name)?;
    disk.sync_dir("")
}
