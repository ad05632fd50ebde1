//! A disk in memory that keeps only the promises a real one makes.

mod content;
mod faults;
mod file;
mod ring;
mod tree;
mod versions;

use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use ringmq::store::disk::{Access, Disk, File};

use faults::Operation;
pub use faults::{Faults, Ignored};
use file::SimulatedFile;
use ring::InFlight;
use tree::{Node, Tree, missing};
use versions::Luck;

/// What another thread does while one waits for the disk.
type Interlude = Box<dyn FnMut() + Send>;

struct Device {
    tree: Tree,
    in_flight: Vec<InFlight>,
    faults: Faults,
    /// What other programs leave for the store's files.
    capacity: Option<usize>,
    ignored: Option<Ignored>,
    trace: Vec<String>,
    interlude: Option<Interlude>,
}

impl Device {
    /// What a failed sync does to a segment, which is read past the kernel's cache.
    fn forget_log(&mut self, file: usize) {
        self.faults.log_forgotten = true;
        self.tree.files[file].cut_power(&mut Luck::new(&mut self.faults.random));
    }
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Device>>);

impl SimulatedDisk {
    pub fn new(ignored: Option<Ignored>) -> Self {
        let (tree, in_flight, trace, interlude) = (Tree::new(), Vec::new(), Vec::new(), None);
        let device = Device {
            tree,
            in_flight,
            faults: Faults::none(),
            capacity: None,
            ignored,
            trace,
            interlude,
        };
        Self(Arc::new(Mutex::new(device)))
    }

    /// The trace is wanted most after a panic.
    fn device(&self) -> MutexGuard<'_, Device> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn between_operations(&self, interlude: Option<Interlude>) {
        self.device().interlude = interlude;
    }

    /// The device, for an operation before which another thread may get a turn.
    fn after_interlude(&self) -> MutexGuard<'_, Device> {
        let mut interlude = self.device().interlude.take();
        interlude.iter_mut().for_each(|run| run());
        self.between_operations(interlude);
        self.device()
    }

    pub fn faults<T>(&self, visit: impl FnOnce(&mut Faults) -> T) -> T {
        visit(&mut self.device().faults)
    }

    /// Another program takes all the space but this much.
    pub fn fill(&self, free_bytes: usize) {
        self.note(format_args!("the disk fills but for {free_bytes}"));
        self.device().capacity = Some(self.bytes("") + free_bytes);
    }

    pub fn free(&self) {
        self.note("the disk is freed");
        self.device().capacity = None;
    }

    /// The size of a file, or of all those under a directory.
    pub fn bytes(&self, path: &str) -> usize {
        self.device().tree.bytes(path)
    }

    /// The cache outlives the process, and is no more durable than it was.
    pub fn end_process(&self, random: &mut Rng) {
        self.device().faults = Faults::none();
        self.device().abandon_in_flight(random);
    }

    pub fn cut_power(&self, random: &mut Rng) {
        self.device().tree.cut_power(&mut Luck::new(random));
    }

    /// Adds an event to the trace of operations.
    pub fn note(&self, event: impl Display) {
        self.device().trace.push(event.to_string());
    }

    pub fn take_trace(&self) -> Vec<String> {
        std::mem::take(&mut self.device().trace)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let mut device = self.after_interlude();
        device.take_descriptor(path)?;
        let number = match (device.tree.find(path), access) {
            (Some(Node::File(number)), _) => number,
            (None, Access::Write | Access::WriteLog) => {
                device.admit(Operation::Create, path)?;
                device.take_name(path)?;
                device.tree.create_file(path)?
            }
            _ => return Err(missing(path)),
        };
        Ok(Arc::new(SimulatedFile { disk: self.clone(), number, path: path.into(), access }))
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let mut device = self.after_interlude();
        device.take_descriptor(directory)?;
        Ok(device.tree.list(directory))
    }

    fn create_dir(&self, directory: &str) -> io::Result<()> {
        let mut device = self.after_interlude();
        let parents = directory.match_indices('/').map(|(slash, _)| &directory[..slash]);
        for path in parents.chain([directory]) {
            if device.tree.find(path).is_none() {
                device.admit(Operation::Create, path)?;
                device.take_name(path)?;
                device.tree.create_directory(path)?;
            }
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut device = self.after_interlude();
        let node = device.tree.find(from).ok_or_else(|| missing(from))?;
        device.admit(Operation::Rename, format_args!("{from} to {to}"))?;
        device.take_name(to)?;
        device.tree.link(to, Some(node))?;
        device.tree.link(from, None)
    }

    /// A directory goes name by name, so that a crash can leave part of it.
    fn remove(&self, path: &str) -> io::Result<()> {
        let Some(node) = self.device().tree.find(path) else { return Ok(()) };
        if let Node::Directory(_) = node {
            self.list(path)?.iter().try_for_each(|name| self.remove(&format!("{path}/{name}")))?;
        }
        let mut device = self.after_interlude();
        device.admit(Operation::Remove, path)?;
        device.tree.link(path, None)
    }

    fn sync_dir(&self, directory: &str) -> io::Result<()> {
        let mut device = self.after_interlude();
        device.take_descriptor(directory)?;
        device.admit(Operation::Sync, format_args!("{directory}/"))?;
        device.try_sync(format_args!("{directory}/"))?;
        if device.ignored == Some(Ignored::DirectorySyncs) {
            return Ok(());
        }
        device.tree.sync_directory(directory)
    }

    fn sync_everything(&self) -> io::Result<()> {
        let mut device = self.after_interlude();
        device.admit(Operation::Sync, "everything")?;
        device.try_sync("everything")?;
        device.tree.sync_everything();
        Ok(())
    }
}
