//! The key-value table and the one setting that can change, which are all that is kept on disk.
//! Each change replaces one small file by a rename, so a crash leaves the old table or the new.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::protocol::Refusal;
use crate::store::disk::{Access, Directory, Disk};

/// This folder has a lock of its own, so a broker can use the data directory that contains it.
const DIRECTORY: &str = "namesrv";
const FILE: &str = "values.json";
const TEMPORARY: &str = "values.tmp";
const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// No namespace is empty.
    pub namespaces: BTreeMap<String, BTreeMap<String, String>>,
    pub order_message_enable: bool,
}

impl Contents {
    pub fn get(&self, namespace: &str, key: &str) -> Option<&str> {
        self.namespaces.get(namespace)?.get(key).map(String::as_str)
    }

    pub fn put(&mut self, namespace: &str, key: &str, value: &str) {
        self.namespaces.entry(namespace.into()).or_default().insert(key.into(), value.into());
    }

    pub fn delete(&mut self, namespace: &str, key: &str) {
        self.namespaces.get_mut(namespace).map(|table| table.remove(key));
        self.namespaces.retain(|_, table| !table.is_empty());
    }
}

/// The directory is made and locked only when it is needed, so name servers that store nothing
/// may share a data directory, or have one that they cannot write to.
struct Storage {
    path: PathBuf,
    locked: Option<Directory>,
}

pub struct Values {
    current: RefCell<Contents>,
    storage: Arc<Mutex<Storage>>,
}

impl Values {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        crate::store::foreign::refuse(data_dir)?;
        let mut storage = Storage { path: data_dir.join(DIRECTORY), locked: None };
        let contents = if storage.path.exists() { storage.load()?.1 } else { Contents::default() };
        Ok(Self { current: contents.into(), storage: Arc::new(Mutex::new(storage)) })
    }

    pub fn current(&self) -> Ref<'_, Contents> {
        self.current.borrow()
    }

    /// The change is durable before anyone sees it. Other requests are served meanwhile.
    pub async fn edit(
        &self,
        change: impl Fn(&mut Contents) + Send + 'static,
    ) -> Result<(), Refusal> {
        let mut storage = self.storage.clone().lock_owned().await;
        let mut next = self.current().clone();
        change(&mut next);
        if next == *self.current() {
            return Ok(());
        }
        let write = move || -> io::Result<(Contents, OwnedMutexGuard<Storage>)> {
            Ok((storage.rewrite(change)?, storage))
        };
        let written = tokio::task::spawn_blocking(write).await.expect("a panic ends the process");
        let (contents, _turn) = written.map_err(Refusal::failed)?;
        self.current.replace(contents);
        Ok(())
    }
}

impl Storage {
    fn load(&mut self) -> io::Result<(&Directory, Contents)> {
        let directory = self.locked.take().map_or_else(|| Directory::lock(&self.path), Ok)?;
        let (directory, path) = (self.locked.insert(directory), self.path.join(FILE));
        let contents = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Contents::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let contents = contents.map_err(|error| {
            let cure = "mend it, or delete it to start with an empty key-value table";
            io::Error::other(format!("cannot read {}: {error}; {cure}", path.display()))
        })?;
        Ok((directory, contents))
    }

    fn rewrite(&mut self, change: impl Fn(&mut Contents)) -> io::Result<Contents> {
        let (directory, mut contents) = self.load()?;
        change(&mut contents);
        let bytes = serde_json::to_vec(&contents)?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(io::Error::other("the key-value table has a limit of 1 MiB"));
        }
        directory.remove(TEMPORARY)?;
        let file = directory.open(TEMPORARY, Access::Write)?;
        file.write_at(&bytes, 0)?;
        file.sync()?;
        directory.rename(TEMPORARY, FILE)?;
        directory.sync_dir("")?;
        Ok(contents)
    }
}
