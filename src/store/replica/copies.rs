//! A small value in a file of two blocks, each a whole copy with a checksum. The copies are
//! overwritten one after the other, so a change takes no new space and a crash tears at most one.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::replace;
use crate::runtime::buffers::BLOCK;
use crate::store::disk::{Access, Disk};
use crate::store::error::damaged;

/// A copy is one line: eight hex digits of a CRC-32, and then the JSON that it covers, padded.
const CHECKSUM_BYTES: usize = 8;

fn exists(disk: &dyn Disk, name: &str) -> io::Result<bool> {
    Ok(disk.list("")?.iter().any(|other| other == name)
        && disk.open(name, Access::Read)?.size()? == 2 * BLOCK as u64)
}

fn checksum(json: &[u8]) -> Vec<u8> {
    format!("{:08x}", crc32fast::hash(json)).into_bytes()
}

/// `None` if there is no file of this form.
pub fn load<T: DeserializeOwned>(disk: &dyn Disk, name: &str) -> io::Result<Option<T>> {
    if !exists(disk, name)? {
        return Ok(None);
    }
    let (file, mut bytes) = (disk.open(name, Access::Read)?, vec![0; 2 * BLOCK]);
    // A killed process may have left a copy that only memory holds, and it is about to be trusted.
    file.sync()?;
    file.read_at(&mut bytes, 0)?;
    let mut copies = bytes.chunks(BLOCK).map(|copy| copy.split_at(CHECKSUM_BYTES));
    let intact = copies.find(|(stored, json)| *stored == checksum(json));
    let (_, json) = intact.ok_or_else(|| damaged(name, "fails its checksum, in both copies"))?;
    serde_json::from_slice(json).map(Some).map_err(|error| damaged(name, error))
}

pub fn save(disk: &dyn Disk, name: &str, value: &impl Serialize) -> io::Result<()> {
    let mut json = serde_json::to_vec(value)?;
    assert!(json.len() < BLOCK - CHECKSUM_BYTES, "the value has a fixed number of short fields");
    json.resize(BLOCK - CHECKSUM_BYTES - 1, b' ');
    json.push(b'\n');
    let copy = [checksum(&json), json].concat();
    if !exists(disk, name)? {
        return replace(disk, name, &copy.repeat(2));
    }
    let file = disk.open(name, Access::Write)?;
    // A crash may have left one copy torn or stale. The one that a load would take goes last.
    let mut first = vec![0; BLOCK];
    file.read_at(&mut first, 0)?;
    let is_first_intact = first[..CHECKSUM_BYTES] == checksum(&first[CHECKSUM_BYTES..]);
    let order = if is_first_intact { [BLOCK, 0] } else { [0, BLOCK] };
    order.into_iter().try_for_each(|at| file.write_at(&copy, at as u64).and_then(|()| file.sync()))
}
