//! The archive's storage: a directory or an S3 bucket, behind `object_store`.
//!
//! Requests run on a thread of their own, so callers need no runtime, and each has a time limit.

mod fault;
mod location;
mod upload;

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

pub use self::fault::{Cause, Fault};
pub use self::location::Location;
pub use self::upload::Upload;

/// Clients give a pull 10 s at the least.
const READ_LIMIT: Duration = Duration::from_secs(8);
const WRITE_LIMIT: Duration = Duration::from_secs(60);
/// The threads that a directory's blocking calls may take.
const FILE_THREADS: usize = 32;

pub struct Bucket {
    pub location: Location,
    store: Box<dyn ObjectStore>,
    /// Until the first request, whose thread's CPUs the runtime's threads inherit.
    unstarted: Mutex<Option<Runtime>>,
    runtime: OnceLock<Handle>,
    faults: [AtomicU64; Cause::ALL.len()],
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // A runtime's own drop panics within another.
        if let Some(runtime) = self.unstarted.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}

impl Bucket {
    /// A directory must exist. S3 is not called yet.
    pub fn open(location: Location) -> io::Result<Arc<Self>> {
        let store = location.connect()?;
        let mut runtime = Builder::new_current_thread();
        runtime.enable_all().thread_name("archive-file").max_blocking_threads(FILE_THREADS);
        let (unstarted, runtime) = (Some(runtime.build()?).into(), OnceLock::new());
        let (faults, read_bytes, written_bytes) = Default::default();
        Ok(Arc::new(Self {
            location,
            store,
            unstarted,
            runtime,
            faults,
            read_bytes,
            written_bytes,
        }))
    }

    fn runtime(&self) -> &Handle {
        self.runtime.get_or_init(|| {
            let runtime = self.unstarted.lock().take().expect("it is started once");
            let (handle, thread) = (runtime.handle().clone(), std::thread::Builder::new());
            let run = move || runtime.block_on(std::future::pending::<()>());
            thread.name("archive-io".into()).spawn(run).expect("the host allows another thread");
            handle
        })
    }

    /// Starts `work` at once. It goes on even if nobody awaits it.
    pub fn spawn<T: Send + 'static, W: Future<Output = T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let task = self.runtime().spawn(work);
        async { task.await.expect("a panic ends the process") }
    }

    /// Blocks the calling thread.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime().block_on(work)
    }

    /// The request starts at once. An object that ends within `range` is corrupt.
    pub fn get(
        self: &Arc<Self>,
        name: String,
        range: Range<u64>,
    ) -> impl Future<Output = Result<Bytes, Fault>> + use<> {
        let bucket = self.clone();
        self.spawn(async move {
            let (path, length) = (Path::from(&*name), range.end - range.start);
            let got =
                bucket.within(READ_LIMIT, &name, bucket.store.get_range(&path, range.clone()));
            // A range that starts beyond the object's end has no error of its own.
            let is_short = async || {
                let found = bucket.within(READ_LIMIT, &name, bucket.store.head(&path)).await;
                found.is_ok_and(|it| it.size < range.end)
            };
            match got.await {
                Ok(bytes) if bytes.len() as u64 == length => {
                    bucket.read_bytes.fetch_add(length, Relaxed);
                    Ok(bytes)
                }
                Err(fault) if fault.cause != Cause::Down || !is_short().await => {
                    Err(bucket.count(fault))
                }
                _ => Err(bucket.corrupt(&name, format_args!("it ends before byte {}", range.end))),
            }
        })
    }

    /// `buffer_bytes` bounds the memory of an upload, but S3 takes no part under 5 MiB.
    pub fn upload(self: &Arc<Self>, name: String, buffer_bytes: usize) -> Upload {
        Upload::new(self.clone(), name, buffer_bytes)
    }

    /// Removes an object, or what an upload of it has left. It succeeds if there is neither.
    pub fn delete(&self, name: &str) -> Result<(), Fault> {
        let mut staged = (1..).map_while(|attempt| self.location.staged_file(name, attempt));
        staged.find(|file| std::fs::remove_file(file).is_err());
        match self.wait(self.within(WRITE_LIMIT, name, self.store.delete(&Path::from(name)))) {
            Err(fault) if fault.cause != Cause::Missing => Err(self.count(fault)),
            _ => Ok(()),
        }
    }

    /// A directory that has lost a `folder` with objects is most likely not mounted. Uploads would then
    /// land under its mount point, and deletions would seem to succeed.
    pub fn check_has(&self, folder: &str) -> Result<(), Fault> {
        match &self.location {
            Location::Directory(root) if !root.join(folder).is_dir() => {
                let detail = format_args!(
                    "it lacks the folder {folder}; mount it, or create that folder if its objects are lost"
                );
                Err(self.count(Fault::new(Cause::Down, &self.location, folder, detail)))
            }
            _ => Ok(()),
        }
    }

    async fn within<T>(
        &self,
        limit: Duration,
        name: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Fault> {
        match tokio::time::timeout(limit, request).await {
            Ok(outcome) => outcome.map_err(|error| Fault::of(&self.location, name, &error)),
            Err(_) => {
                let detail = format_args!("no answer in {} s", limit.as_secs());
                Err(Fault::new(Cause::Slow, &self.location, name, detail))
            }
        }
    }

    /// For an object whose bytes are not those that were written.
    pub fn corrupt(&self, name: &str, detail: impl fmt::Display) -> Fault {
        self.count(Fault::new(Cause::Corrupt, &self.location, name, detail))
    }

    fn count(&self, fault: Fault) -> Fault {
        self.faults[fault.cause as usize].fetch_add(1, Relaxed);
        fault
    }

    pub fn faults(&self, cause: Cause) -> u64 {
        self.faults[cause as usize].load(Relaxed)
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Relaxed)
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }
}
