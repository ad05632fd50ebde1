//! The broker that a benchmark starts for itself when it is given none.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::Args;
use tempfile::TempDir;

use crate::bench::host;
use crate::bench::result::BrokerFacts;
use crate::cli::serve::IoChoice;
use crate::cli::session::note;
use crate::cli::values;
use crate::runtime::cpus::CpuList;
use crate::runtime::host::OwnedChild;
use crate::store::FlushMode;

#[derive(Debug, Args)]
#[command(next_help_heading = "Its own broker")]
pub struct OwnBrokerFlags {
    /// Its flush mode
    #[arg(long, value_name = "MODE", default_value = "sync", conflicts_with = "namesrv")]
    pub flush: FlushMode,

    /// How it reads its sockets and writes its log
    #[arg(long, value_name = "BACKEND", default_value = "auto", conflicts_with = "namesrv")]
    pub io: IoChoice,

    /// Its CPUs [default: the second half]
    #[arg(long, value_name = "LIST", conflicts_with = "namesrv")]
    pub broker_cores: Option<CpuList>,

    /// How long it spins before it sleeps
    #[arg(long, value_name = "TIME", default_value = "0s", conflicts_with = "namesrv", value_parser = values::duration)]
    busy_poll: Duration,

    /// Where its temporary directory goes [default: the usual place, unless that is in memory]
    #[arg(long, value_name = "DIR", conflicts_with = "namesrv")]
    data_dir: Option<PathBuf>,

    /// Its log takes this much disk at most, and two segments of 1 GiB
    #[arg(long, value_name = "SIZE", default_value = "2GiB", conflicts_with = "namesrv", value_parser = values::retention_size)]
    retention_size: u64,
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
    pub fn start(flags: &OwnBrokerFlags, cores: CpuList, serves_grpc: bool) -> io::Result<Self> {
        let dir = temporary_dir(flags.data_dir.as_deref())?;
        let (flush, cores) = (flags.flush.to_string(), cores.to_string());
        let mut command = Command::new(std::env::current_exe()?);
        command
            // Settings that are meant for a real broker must not make this one join its cluster.
            .env_clear()
            .args(["standalone", "--listen", "127.0.0.1:0", "--namesrv-listen", "127.0.0.1:0"])
            .args(["--console", "off", "--flush", &flush, "--cores", &cores])
            .args(["--grpc-listen", if serves_grpc { "127.0.0.1:0" } else { "off" }])
            .args(flags.io.backend().map(|backend| format!("--io={backend}")))
            .args(["--busy-poll", &humantime::format_duration(flags.busy_poll).to_string()])
            .args(["--retention-size", &flags.retention_size.to_string(), "--data-dir"])
            .arg(dir.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = OwnedChild::spawn(&mut command)?;
        let mut log = BufReader::new(child.0.stderr.take().expect("it is piped")).lines();
        let facts = BrokerFacts {
            flush: Some(flush),
            cores: Some(cores),
            busy_poll_us: Some(flags.busy_poll.as_micros() as u64),
            retention_bytes: Some(flags.retention_size),
            file_system: host::file_system(dir.path()),
            durable: Some(flags.flush == FlushMode::Sync && !is_in_memory(dir.path())),
            ..BrokerFacts::default()
        };
        while let Some(line) = log.next().transpose()? {
            pass_on(&line);
            if let Some((_, address)) = line.split_once("name server listening on ") {
                std::thread::spawn(|| log.map_while(Result::ok).for_each(|line| pass_on(&line)));
                return Ok(Self { name_server: address.into(), facts, child, _dir: dir });
            }
        }
        Err(io::Error::other("the benchmark's broker did not start"))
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
    if let Some(parent) = parent {
        return create(parent);
    }
    let usual = std::env::temp_dir();
    let places = [&usual, Path::new("/var/tmp"), Path::new(".")];
    let on_disk = places.into_iter().filter(|dir| !is_in_memory(dir));
    on_disk.map(create).find(Result::is_ok).unwrap_or_else(|| create(&usual))
}

fn pass_on(line: &str) {
    if !line.contains(" INFO ") {
        note(&format!("broker: {line}"));
    }
}
