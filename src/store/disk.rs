//! The one seam that all store I/O crosses. Tests put a simulated disk behind it.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstatvfs, syncfs};
use rustix::io::Errno;

use super::folders::{self, Locked};
use super::pace::{PIECE_BYTES, Pace};
use super::shortage::{failure, sync_failure};
use crate::runtime::driver::Handle;

/// The unit of `st_blocks`.
const STAT_BLOCK_BYTES: u64 = 512;
/// ext4 keeps this at the top of a file system, and so in a folder that is a mount.
const LOST_AND_FOUND: &str = "lost+found";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Creates the file if it is missing.
    Write,
    /// Direct I/O: positions, lengths and memory are multiples of a block.
    ReadLog,
    /// Direct I/O. Creates the file if it is missing, and waits until no write of an earlier
    /// process can still reach it.
    WriteLog,
}

/// A data directory. Paths are relative to it, and errors name them. Errors come from
/// [`failure`] or [`sync_failure`], which mark the shortages.
pub trait Disk: Send + Sync {
    fn open(&self, path: &str, access: Access) -> io::Result<Arc<dyn File>>;
    /// The names in a directory; none if it does not exist.
    fn list(&self, directory: &str) -> io::Result<Vec<String>>;
    /// Creates a directory and its parents.
    fn create_dir(&self, directory: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file or a whole directory, if it exists.
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Makes the names in a directory durable. `""` is the data directory itself.
    fn sync_dir(&self, directory: &str) -> io::Result<()>;
    /// Makes every file and name durable, which beats syncing many files one by one.
    fn sync_everything(&self) -> io::Result<()>;
    /// The store's folders that lie on another file system than the data directory.
    fn folders_elsewhere(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

pub trait File: Any + Send + Sync {
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Sets the size, and reserves the space so that writes within it cannot run out.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Starts to read these bytes into the page cache. Like the next, this is only advice.
    fn will_need(&self, _position: u64, _length: u64) {}
    /// Takes the file's first bytes out of the page cache, where they would slow direct writes.
    fn forget_cached(&self, _length: u64) {}
    /// The descriptor for the driver. A simulated file has none.
    fn handle(&self) -> Option<Handle>;
}

/// A directory on a real file system, locked against other processes.
pub struct Directory {
    root: PathBuf,
    /// The data directory, and then the folders that it had when it was opened.
    locked: Vec<Locked>,
    direct: AtomicBool,
    /// The pace of the writes to files other than the log.
    pub pace: Arc<Pace>,
}

impl Directory {
    /// Opens `root`, and creates it if it is missing. Apache's store is refused.
    pub fn lock(root: &Path) -> io::Result<Self> {
        super::foreign::refuse(root)?;
        if !root.is_dir() {
            fs::create_dir_all(root).map_err(failed("create the data directory", root))?;
            syncfs(fs::File::open(root)?)?;
        }
        let locked = folders::lock(root)?;
        Ok(Self { root: root.into(), locked, direct: AtomicBool::new(true), pace: Arc::default() })
    }

    fn open_direct(&self, options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
        if self.direct.load(Ordering::Relaxed) {
            match options.clone().custom_flags(libc::O_DIRECT).open(path) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    self.direct.store(false, Ordering::Relaxed);
                    tracing::warn!(
                        "the file system of {} has no O_DIRECT, so the log is buffered; \
                         use ext4 or XFS for steady latency",
                        path.display()
                    );
                }
                result => return result,
            }
        }
        options.open(path)
    }
}

impl Disk for Directory {
    fn open(&self, path: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let path = self.root.join(path);
        let write = matches!(access, Access::Write | Access::WriteLog);
        let mut options = OpenOptions::new();
        options.read(true).write(write).create(write);
        let file = match access {
            Access::Read | Access::Write => options.open(&path),
            Access::ReadLog | Access::WriteLog => self.open_direct(&options, &path),
        };
        let file = file.map_err(failed("open", &path))?;
        if access == Access::WriteLog {
            // A killed process's ring keeps the file, and so this lock, until its writes end.
            file.lock().map_err(failed("lock", &path))?;
        }
        let pace = (access == Access::Write).then(|| self.pace.clone());
        Ok(Arc::new(OpenFile { file: Arc::new(file), path, pace }))
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let path = self.root.join(directory);
        let names = fs::read_dir(&path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        let mut names: Vec<_> = or_default_if_missing(names).map_err(failed("list", &path))?;
        names.retain(|name| name != LOST_AND_FOUND);
        Ok(names)
    }

    fn create_dir(&self, directory: &str) -> io::Result<()> {
        let path = self.root.join(directory);
        fs::create_dir_all(&path).map_err(failed("create", &path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.root.join(from);
        fs::rename(&from, self.root.join(to)).map_err(failed("rename", &from))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let path = self.root.join(path);
        let removed =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        or_default_if_missing(removed).map_err(failed("remove", &path))
    }

    fn sync_dir(&self, directory: &str) -> io::Result<()> {
        let path = self.root.join(directory);
        let file = fs::File::open(&path).map_err(failed("open", &path))?;
        file.sync_all().map_err(|error| sync_failure(path.display(), error))
    }

    fn sync_everything(&self) -> io::Result<()> {
        let file_systems = BTreeMap::from_iter(self.locked.iter().map(|it| (it.device, it)));
        file_systems.into_values().try_for_each(|Locked { name, file, .. }| {
            syncfs(file).map_err(|error| sync_failure(self.root.join(name).display(), error.into()))
        })
    }

    fn folders_elsewhere(&self) -> Vec<&'static str> {
        let elsewhere = self.locked.iter().filter(|it| it.device != self.locked[0].device);
        elsewhere.map(|it| it.name).collect()
    }
}

struct OpenFile {
    file: Arc<fs::File>,
    path: PathBuf,
    pace: Option<Arc<Pace>>,
}

impl OpenFile {
    /// Asks only for what the file lacks: XFS wants free space even for a range that it has.
    fn reserve(&self, size: u64) -> io::Result<()> {
        let file = self.file.metadata()?;
        let is_sparse = file.blocks() * STAT_BLOCK_BYTES < file.len();
        let from = if is_sparse && size >= file.len() { 0 } else { file.len() };
        if from >= size {
            return Ok(());
        }
        // An attempt that cannot succeed would first take all the space that is left.
        let volume = fstatvfs(&self.file)?;
        let is_root = rustix::process::geteuid().is_root();
        let free = if is_root { volume.f_bfree } else { volume.f_bavail } * volume.f_frsize;
        if volume.f_blocks > 0 && free + file.blocks() * STAT_BLOCK_BYTES < size {
            return Err(Errno::NOSPC.into());
        }
        match fallocate(&self.file, FallocateFlags::empty(), from, size - from) {
            // A file system that cannot reserve space gets a sparse file.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl File for OpenFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, position).map_err(failed("read", &self.path))
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        let write =
            |data, at| self.file.write_all_at(data, at).map_err(failed("write", &self.path));
        let Some(pace) = self.pace.as_ref().filter(|_| data.len() >= PIECE_BYTES) else {
            return write(data, position);
        };
        for (piece, at) in data.chunks(PIECE_BYTES).zip((position..).step_by(PIECE_BYTES)) {
            write(piece, at)?;
            // Left to the next checkpoint's sync, all the pieces would go to the disk together.
            // This advice starts the write-back without waiting, and may well be ignored.
            let _ = fadvise(&self.file, at, NonZeroU64::new(piece.len() as u64), Advice::DontNeed);
            pace.pause_after_piece();
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(|error| sync_failure(self.path.display(), error))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let resized = self.reserve(size).and_then(|()| self.file.set_len(size));
        resized.map_err(failed("reserve space for", &self.path))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(failed("examine", &self.path))?.len())
    }

    fn will_need(&self, position: u64, length: u64) {
        _ = fadvise(&self.file, position, NonZeroU64::new(length), Advice::WillNeed);
    }

    fn forget_cached(&self, length: u64) {
        _ = fadvise(&self.file, 0, NonZeroU64::new(length), Advice::DontNeed);
    }

    fn handle(&self) -> Option<Handle> {
        Some(self.file.clone())
    }
}

fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| failure(action, path.display(), error)
}

fn or_default_if_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}
