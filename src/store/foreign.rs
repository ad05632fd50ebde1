//! Tells Apache RocketMQ's store from RingMQ's. Both have a `commitlog` and a `consumequeue`, so
//! a start or a repair in the wrong one would destroy it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Files that Apache's broker makes wherever its log is. RingMQ's `checkpoint` is a directory.
const MARKS: [&str; 6] = [
    "checkpoint",
    "abort",
    "timerwheel",
    "config/topics.json",
    "config/consumerOffset.json",
    "config/delayOffset.json",
];
/// What follows the length of a record, in its two versions.
const RECORD_MAGICS: [u32; 2] = [0xdaa3_20a7, 0xdaa3_20ab];

/// Fails if `root` holds Apache's store. Nothing is written.
pub fn refuse(root: &Path) -> io::Result<()> {
    let mark = MARKS.iter().map(|name| root.join(name)).find(|path| path.is_file());
    let mark = mark.or_else(|| segment_in(&root.join("commitlog"))).or_else(|| segment_in(root));
    let Some(mark) = mark else { return Ok(()) };
    Err(io::Error::other(format!(
        "the data directory {} holds Apache RocketMQ's store, as {} shows, and is left untouched; \
         RingMQ cannot read it, so choose another --data-dir, and move the traffic as \
         docs/moving.md says",
        root.display(),
        mark.display()
    )))
}

fn segment_in(directory: &Path) -> Option<PathBuf> {
    let entries = fs::read_dir(directory).ok()?.flatten();
    let numbered = entries.filter(|entry| entry.file_name().len() == 20).map(|entry| entry.path());
    let first = numbered.filter(|path| path.is_file()).min()?;
    let mut magic = [0; 4];
    File::open(&first).ok()?.read_exact_at(&mut magic, 4).ok()?;
    RECORD_MAGICS.contains(&u32::from_be_bytes(magic)).then_some(first)
}
