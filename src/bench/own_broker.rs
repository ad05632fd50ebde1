//! The broker that a benchmark starts for itself when it is given none.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::host;
use super::result::BrokerFacts;
use crate::runtime::cpus::CpuList;
use crate::runtime::host::OwnedChild;
use crate::store::FlushMode;

pub struct OwnBrokerOptions {
    /// Where the broker's temporary directory goes.
    pub parent_dir: Option<PathBuf>,
    pub flush: FlushMode,
    pub cores: CpuList,
    pub busy_poll: Duration,
    pub retention_bytes: u64,
}

/// Dropping this kills the broker, and removes its directory.
pub struct OwnBroker {
    pub name_server: String,
    pub facts: BrokerFacts,
    child: OwnedChild,
    _dir: TempDir,
}

fn is_in_memory(dir: &Path) -> bool {
    host::file_system(dir).is_some_and(|kind| kind == "tmpfs" || kind == "ramfs")
}

impl OwnBroker {
    pub fn start(options: &OwnBrokerOptions) -> io::Result<Self> {
        let dir = temporary_dir(options.parent_dir.as_deref())?;
        let (flush, cores) = (options.flush.to_string(), options.cores.to_string());
        let mut command = Command::new(std::env::current_exe()?);
        command
            // Settings that are meant for a real broker must not make this one join its cluster.
            .env_clear()
            .args(["standalone", "--listen", "127.0.0.1:0", "--namesrv-listen", "127.0.0.1:0"])
            .args(["--flush", &flush, "--cores", &cores])
            .args(["--busy-poll", &humantime::format_duration(options.busy_poll).to_string()])
            .args(["--retention-size", &options.retention_bytes.to_string(), "--data-dir"])
            .arg(dir.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = OwnedChild::spawn(&mut command)?;
        let mut log = BufReader::new(child.0.stderr.take().expect("it is piped")).lines();
        let facts = BrokerFacts {
            flush: Some(flush),
            cores: Some(cores),
            busy_poll_us: Some(options.busy_poll.as_micros() as u64),
            retention_bytes: Some(options.retention_bytes),
            file_system: host::file_system(dir.path()),
            durable: Some(options.flush == FlushMode::Sync && !is_in_memory(dir.path())),
            ..BrokerFacts::default()
        };
        let mut broker = Self { name_server: String::new(), facts, child, _dir: dir };
        while broker.name_server.is_empty() {
            let line =
                log.next().ok_or(io::Error::other("the benchmark's broker did not start"))??;
            pass_on(&line);
            if let Some((_, address)) = line.split_once("name server listening on ") {
                broker.name_server = address.into();
            }
        }
        std::thread::spawn(move || log.map_while(Result::ok).for_each(|line| pass_on(&line)));
        Ok(broker)
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }
}

/// Without a `parent`, a real disk is preferred to a temporary directory in memory.
fn temporary_dir(parent: Option<&Path>) -> io::Result<TempDir> {
    let create = |parent: &Path| {
        TempDir::with_prefix_in("ringmq-bench-", parent).map_err(|error| {
            io::Error::other(format!("cannot make a directory in {}: {error}", parent.display()))
        })
    };
    let usual = std::env::temp_dir();
    let on_disk = [&usual, Path::new("/var/tmp"), Path::new(".")]
        .into_iter()
        .filter(|dir| !is_in_memory(dir));
    match parent {
        Some(parent) => create(parent),
        None => on_disk.map(create).find(Result::is_ok).unwrap_or_else(|| create(&usual)),
    }
}

fn pass_on(line: &str) {
    if !line.contains(" INFO ") {
        eprintln!("broker: {line}");
    }
}
