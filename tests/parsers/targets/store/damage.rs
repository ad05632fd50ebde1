//! Reads an input as a list of edits to a store's files.
//!
//! An edit is its kind, a file, a position (2 bytes), the length of its data, and that data. Each
//! number wraps around, so that any bytes are a list of edits.

use super::disk::{Files, write};

const SECTOR: usize = 512;
/// A segment's header has its CRC-32 here.
const SEGMENT_CRC_AT: usize = 44;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Overwrite,
    FlipBits,
    /// Replaces one byte, so that a checkpoint's numbers can change their length.
    Splice,
    ZeroSector,
    /// Copies in a sector of a file that the data names, as a misdirected write does.
    ForeignSector,
    Truncate,
    Remove,
    /// Gives the file the number in the data.
    Renumber,
}

pub const KINDS: [Kind; 8] = {
    use Kind::*;
    [Overwrite, FlipBits, Splice, ZeroSector, ForeignSector, Truncate, Remove, Renumber]
};

pub fn edit(kind: Kind, file: usize, position: usize, data: &[u8]) -> Vec<u8> {
    let [high, low] = (position as u16).to_be_bytes();
    [&[kind as u8, file as u8, high, low, data.len() as u8], data].concat()
}

pub fn apply(files: &mut Files, mut edits: &[u8]) {
    while let Some(&[kind, file, high, low, length]) = edits.split_off(..5) {
        let data = edits.split_off(..usize::from(length).min(edits.len())).unwrap_or_default();
        let Some(path) = nth(files, file).map(|(path, _)| path.clone()) else { return };
        let at = usize::from(u16::from_be_bytes([high, low])) % (files[&path].len() + 1);
        apply_one(files, KINDS[usize::from(kind) % KINDS.len()], path, at, data);
    }
}

fn nth(files: &Files, number: u8) -> Option<(&String, &Vec<u8>)> {
    files.iter().cycle().nth(number.into())
}

fn apply_one(files: &mut Files, kind: Kind, mut path: String, at: usize, data: &[u8]) {
    let number = data.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
    let mut bytes = files.remove(&path).unwrap_or_default();
    match kind {
        Kind::Overwrite => write(&mut bytes, at, data),
        Kind::FlipBits => bytes[at..].iter_mut().zip(data).for_each(|(byte, bits)| *byte ^= bits),
        Kind::Splice => drop(bytes.splice(at..bytes.len().min(at + 1), data.iter().copied())),
        Kind::ZeroSector => write(&mut bytes, at - at % SECTOR, &[0; SECTOR]),
        Kind::ForeignSector => {
            let sectors = nth(files, number as u8).map(|(_, other)| other.chunks(SECTOR));
            let sector = sectors.and_then(|mut sectors| sectors.nth(at / SECTOR));
            write(&mut bytes, at - at % SECTOR, sector.unwrap_or_default());
        }
        Kind::Truncate => bytes.truncate(at),
        Kind::Remove => return,
        Kind::Renumber => path.replace_range(path.len() - 20.., &format!("{number:020}")),
    }
    files.insert(path, bytes);
}

/// Makes the CRCs of checkpoints and segment headers right again, so that their fields are read.
pub fn forge_checksums(files: &mut Files) {
    for (path, bytes) in files {
        let at = match path.split('/').next() {
            Some("checkpoint") => bytes.len().saturating_sub(4),
            Some("commitlog") => bytes.len().min(SEGMENT_CRC_AT),
            _ => continue,
        };
        let checksum = crc32fast::hash(&bytes[..at]);
        write(bytes, at, &checksum.to_be_bytes());
    }
}
