//! Accounts of memory that several threads draw on, and the limit that the host sets.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::utils::CachePadded;

/// Counts what is in use. A pool refuses nothing: its users check for room before they take memory.
#[derive(Debug)]
pub struct Pool {
    limit: usize,
    used: CachePadded<AtomicUsize>,
}

impl Pool {
    pub const fn new(limit: usize) -> Self {
        Self { limit, used: CachePadded::new(AtomicUsize::new(0)) }
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    /// There is room for what merely makes things faster.
    pub fn is_ample(&self) -> bool {
        self.stays_ample(0)
    }

    /// Whether the pool would still be ample with `bytes` more in use.
    pub fn stays_ample(&self, bytes: usize) -> bool {
        self.free() > self.limit / 2 + bytes
    }

    /// What is left is for small needs, and users that keep memory idle must release it.
    pub fn is_short(&self) -> bool {
        self.free() < self.limit / 4
    }

    /// Whether the users beside `charge` have more than a trifle.
    pub fn is_shared_with(&self, charge: &Charge) -> bool {
        self.used.load(Relaxed) > charge.bytes + self.limit / 8
    }

    pub fn charge(&'static self, bytes: usize) -> Charge {
        let mut charge = Charge { pool: self, bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Bytes that count against a pool until this is dropped.
#[derive(Debug)]
pub struct Charge {
    pool: &'static Pool,
    bytes: usize,
}

impl Charge {
    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.pool.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The least of the machine's memory and the limits of this process's cgroups.
pub fn host_limit() -> u64 {
    let system = rustix::system::sysinfo();
    let physical = (system.totalram as u64).saturating_mul(system.mem_unit.into());
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, "/sys/fs/cgroup".as_ref()).map_or(physical, |it| it.min(physical))
}

/// A limit may be on any ancestor, and a container sees its own cgroup as the root.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let mut files = Vec::new();
    for line in membership.lines() {
        let (mount, names, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            ["0", "", path] => ("", &["memory.max", "memory.high"][..], path),
            [_, "memory", path] => ("memory", &["memory.limit_in_bytes"][..], path),
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            files.extend(names.iter().map(|name| root.join(mount).join(group).join(name)));
        }
    }
    files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "300\n"),
            ("c/memory.high", "200\n"),
            ("memory/memory.limit_in_bytes", "100\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limits = ["0::/a/b", "0::/c", "4:memory:/hidden/by/docker\n0::/", "0::/d", "1:cpu:/a"];
        let limits = limits.map(|membership| cgroup_limit(membership, root.path()));
        assert_eq!(limits, [Some(300), Some(200), Some(100), None, None]);
    }
}
