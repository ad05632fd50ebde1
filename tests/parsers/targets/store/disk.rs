//! A data directory in memory. Directories exist only as parts of the names of files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use ringmq::runtime::driver::Handle;
use ringmq::store::disk::{Access, Disk, File};

/// Each file's bytes, by its path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct MemoryDisk(Mutex<BTreeMap<String, Arc<MemoryFile>>>);

#[derive(Default)]
struct MemoryFile(Mutex<Vec<u8>>);

impl MemoryDisk {
    pub fn containing(files: Files) -> Arc<Self> {
        let open = |(path, bytes)| (path, Arc::new(MemoryFile(Mutex::new(bytes))));
        Arc::new(Self(Mutex::new(files.into_iter().map(open).collect())))
    }

    pub fn files(&self) -> Files {
        let files = self.0.lock().unwrap();
        files.iter().map(|(path, file)| (path.clone(), file.0.lock().unwrap().clone())).collect()
    }
}

/// The rest of `path`, if it lies in `directory`.
fn inside<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    if directory.is_empty() { Some(path) } else { path.strip_prefix(directory)?.strip_prefix('/') }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let mut files = self.0.lock().unwrap();
        if matches!(access, Access::Write | Access::WriteLog) {
            files.entry(path.into()).or_default();
        }
        Ok(files.get(path).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let files = self.0.lock().unwrap();
        let names = files.keys().filter_map(|path| inside(path, directory)?.split('/').next());
        Ok(BTreeSet::from_iter(names).into_iter().map(String::from).collect())
    }

    fn create_dir(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.lock().unwrap();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.lock().unwrap().retain(|other, _| other != path && inside(other, path).is_none());
        Ok(())
    }

    fn sync_dir(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn sync_everything(&self) -> io::Result<()> {
        Ok(())
    }
}

impl File for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let bytes = self.0.lock().unwrap();
        let found = bytes.get(position as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        write(&mut self.0.lock().unwrap(), position as usize, data);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.lock().unwrap().resize(size as usize, 0);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn handle(&self) -> Option<Handle> {
        None
    }
}

/// Overwrites part of a file, which grows if it must.
pub fn write(bytes: &mut Vec<u8>, position: usize, data: &[u8]) {
    let end = position + data.len();
    bytes.resize(end.max(bytes.len()), 0);
    bytes[position..end].copy_from_slice(data);
}
