//! The folders of a data directory. Each may be a link to another file system, or a mount, so no
//! file is renamed from one to another, and the store never removes a folder itself.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::shortage::failure;
use crate::runtime::host;

pub const CHECKPOINTS: &str = "checkpoint";
pub const LOG: &str = "commitlog";
pub const DEFERRED: &str = "held";
pub const QUEUES: &str = "consumequeue";
pub const KEYS: &str = "keyindex";
/// The folders that every store has.
pub const ALL: [&str; 5] = [CHECKPOINTS, LOG, DEFERRED, QUEUES, KEYS];

/// The data directory or one of its folders, locked against other processes.
pub(super) struct Locked {
    /// `""` for the data directory.
    pub name: &'static str,
    pub file: File,
    pub device: u64,
    inode: u64,
}

/// Locks `root` and then the folders that it has. Two data directories may link to one folder, as
/// a copy of a link does, so the lock on `root` is not enough.
pub(super) fn lock(root: &Path) -> io::Result<Vec<Locked>> {
    let mut locked: Vec<Locked> = Vec::new();
    for name in [""].into_iter().chain(ALL) {
        let path = &if name.is_empty() { root.into() } else { root.join(name) };
        let file = match (File::open(path), fs::read_link(path)) {
            (Err(error), Ok(target)) if error.kind() == ErrorKind::NotFound => {
                return Err(io::Error::other(format!(
                    "{} is a link to {}, which does not exist; mount its disk, or create it",
                    path.display(),
                    target.display()
                )));
            }
            (Err(error), _) if error.kind() == ErrorKind::NotFound && !name.is_empty() => continue,
            (opened, _) => opened.map_err(|error| failure("open", path.display(), error))?,
        };
        let (device, inode) = file.metadata().map(|it| (it.dev(), it.ino()))?;
        if let Some(same) = locked.iter().find(|it| (it.device, it.inode) == (device, inode)) {
            return Err(io::Error::other(format!(
                "{} and {} are the same directory; give each its own",
                root.join(same.name).display(),
                path.display()
            )));
        }
        host::outwait_predecessor(ErrorKind::WouldBlock, || Ok(file.try_lock()?)).map_err(
            |error| match error.kind() {
                ErrorKind::WouldBlock => in_use(name, path),
                _ => failure("lock", path.display(), error),
            },
        )?;
        locked.push(Locked { name, file, device, inode });
    }
    Ok(locked)
}

fn in_use(name: &str, path: &Path) -> io::Error {
    let (what, other) = match name {
        "" => ("the data directory", "choose another --data-dir"),
        _ => ("the folder", "link it to a directory of its own"),
    };
    let path = path.display();
    io::Error::other(format!(
        "{what} {path} is in use by another process; stop that one, or {other}"
    ))
}
