//! A copy of a data directory, made and restored as docs/backup.md says.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

use super::{Launch, Server, ringmq};

const LEFT_OUT: [&str; 2] = ["spare-segment", "reserve"];

pub struct Backup(TempDir);

impl Backup {
    pub fn of(stopped: &Launch) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        copy(stopped.dir(), dir.path());
        Self(dir)
    }

    /// All files as of one instant, which a file system's snapshot gives without the pause.
    pub fn snapshot(running: &Server) -> Self {
        let pid = Pid::from_raw(running.process.id() as i32).unwrap();
        running.process.signal(Signal::STOP);
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
        let backup = Self::of(&running.launch);
        running.process.signal(Signal::CONT);
        backup
    }

    /// Replaces all that the server's directory holds, and verifies the result.
    #[track_caller]
    pub fn restore(&self, stopped: &Launch) {
        fs::remove_dir_all(stopped.dir()).unwrap();
        copy(self.0.path(), stopped.dir());
        ringmq(&format!("store verify --data-dir {}", stopped.dir().display())).expect(0);
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if entry.file_type().unwrap().is_dir() {
            copy(&entry.path(), &to.join(name));
        } else if !LEFT_OUT.iter().any(|it| name == *it) {
            fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}
