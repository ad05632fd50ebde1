//! What `/proc` says about this machine and its processes.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::result::Hardware;

/// The value after `name` and a colon.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().into())
}

fn kibibytes(path: &str, name: &str) -> Option<u64> {
    Some(field(path, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

pub fn hardware() -> Hardware {
    let uname = rustix::system::uname();
    Hardware {
        cpu: field("/proc/cpuinfo", "model name")
            .unwrap_or(uname.machine().to_string_lossy().into()),
        cpus: std::thread::available_parallelism().map_or(0, usize::from),
        memory_bytes: kibibytes("/proc/meminfo", "MemTotal").unwrap_or(0),
        kernel: uname.release().to_string_lossy().into(),
    }
}

/// The type of the file system that holds `path`, such as `ext4`.
pub fn file_system(path: &Path) -> Option<String> {
    let (path, mounts) = (path.canonicalize().ok()?, fs::read_to_string("/proc/self/mounts").ok()?);
    let mounts = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        Some((words.next()?.replace("\\040", " "), words.next()?))
    });
    let holding = mounts.filter(|(point, _)| path.starts_with(point));
    holding.max_by_key(|(point, _)| point.len()).map(|(_, kind)| kind.into())
}

/// User and system time of a process, `<pid>`, or of a thread, `<pid>/task/<tid>`.
pub fn cpu_time(task: &str) -> io::Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{task}/stat"))
        .map_err(|error| io::Error::other(format!("cannot watch process {task}: {error}")))?;
    // The name, in parentheses, may hold anything. The two times are the 12th and 13th after it.
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 =
        after_name.skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    kibibytes(&format!("/proc/{pid}/status"), "VmRSS")
}

/// The time of all CPUs since the machine started, and how much of it a hypervisor withheld.
#[derive(Clone, Copy)]
pub struct Ticks {
    all: u64,
    stolen: u64,
}

impl Ticks {
    pub fn read() -> Self {
        // After the line's name come seven kinds of time, and then the stolen.
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let kinds = stat.split_whitespace().skip(1).take(8).filter_map(|it| it.parse().ok());
        let kinds: Vec<u64> = kinds.collect();
        Self { all: kinds.iter().sum(), stolen: kinds.get(7).copied().unwrap_or(0) }
    }

    pub fn stolen_since(self, earlier: Self) -> f64 {
        let all = self.all.saturating_sub(earlier.all).max(1);
        self.stolen.saturating_sub(earlier.stolen) as f64 / all as f64
    }
}
