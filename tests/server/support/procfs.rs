//! What the kernel says about a running server.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq::runtime::cpus::CpuList;

use super::Process;

fn root(process: &Process) -> PathBuf {
    format!("/proc/{}", process.id()).into()
}

/// The value in a file of `name: value` lines, unless its thread or descriptor has gone.
fn value(file: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

fn entries(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path())
}

pub fn resident_bytes(process: &Process) -> usize {
    memory(process, "VmRSS")
}

pub fn peak_resident_bytes(process: &Process) -> usize {
    memory(process, "VmHWM")
}

/// Without the mapped code, of which a test build has several times as much as a release.
fn memory(process: &Process, name: &str) -> usize {
    let bytes = |name| {
        let size = value(&root(process).join("status"), name).unwrap();
        size.trim_end_matches(" kB").parse::<usize>().unwrap() << 10
    };
    bytes(name).saturating_sub(bytes("RssFile"))
}

/// The processor time that all its threads have used, in user and kernel mode.
pub fn cpu_time(process: &Process) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(root(process).join("stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    TICK * after_name.skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

/// The CPUs that each thread may run on, by thread name.
pub fn affinities(process: &Process) -> BTreeMap<String, Vec<usize>> {
    let describe = |task: PathBuf| {
        let status = task.join("status");
        let cpus: CpuList = value(&status, "Cpus_allowed_list")?.parse().unwrap();
        Some((value(&status, "Name")?, cpus.as_slice().to_vec()))
    };
    entries(root(process).join("task")).filter_map(describe).collect()
}

/// The open flags of each descriptor through which the process can write to `file`.
pub fn writers_flags(process: &Process, file: &Path) -> Vec<i32> {
    let file = file.canonicalize().unwrap();
    let flags = |link: PathBuf| {
        let octal = value(&root(process).join("fdinfo").join(link.file_name()?), "flags")?;
        i32::from_str_radix(&octal, 8).ok()
    };
    entries(root(process).join("fd"))
        .filter(|link| fs::read_link(link).is_ok_and(|target| target == file))
        .filter_map(flags)
        .filter(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
        .collect()
}
