//! A child process that cannot outlive its test.

use std::process::{Child, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use super::{Sandbox, eventually};

pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Runs `ringmq` with these arguments.
    pub fn spawn(arguments: &[&str], sandbox: Sandbox) -> Self {
        Self::spawn_logging_to(arguments, sandbox, None)
    }

    /// With a `log`, standard error goes there instead.
    pub fn spawn_logging_to(arguments: &[&str], sandbox: Sandbox, log: Option<Stdio>) -> Self {
        let output = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let to_output = || output.as_file().try_clone().unwrap();
        let mut command = sandbox.command();
        // Settings and log filters in the developer's environment must not reach the server.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.args(arguments).stdin(Stdio::null()).stdout(to_output());
        command.stderr(log.unwrap_or_else(|| to_output().into()));
        Self { child: sandbox.spawn(&mut command), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that the process has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into()
    }

    /// Waits for one line that has all these parts.
    #[track_caller]
    pub fn await_line(&self, parts: &[&str]) {
        eventually(&format!("a line of the log has {parts:?}"), || {
            self.log().lines().any(|line| parts.iter().all(|part| line.contains(part)))
        });
    }

    /// Waits until the server is ready or has exited, and tells which.
    pub fn becomes_ready(&mut self) -> bool {
        let mut ready = false;
        eventually("the server is ready or gone", || {
            ready = self.log().split(|c: char| !c.is_alphabetic()).any(|word| word == "ready");
            ready || self.child.try_wait().unwrap().is_some()
        });
        ready
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        // The shards go on serving until the thread that takes the signal has had a CPU.
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT).unwrap();
        }
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Checks that the server gives up with exit code 1 and one message, and returns the message.
    #[track_caller]
    pub fn into_failure(mut self) -> String {
        assert!(!self.becomes_ready(), "the server started");
        assert_eq!(self.await_exit().code(), Some(1));
        let log = self.log();
        let complaints: Vec<_> = log.lines().filter(|line| !line.contains("INFO")).collect();
        assert_eq!(complaints.len(), 1, "one message is expected");
        complaints[0].into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child has been reaped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- output of process {} ---\n{}", self.id(), self.log());
        }
    }
}
