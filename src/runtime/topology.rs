//! How the host's CPUs are laid out, and which of them a broker takes unless it is told.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cpus::CpuList;
use super::device::{Device, WriteCache};

/// With more cores than this, the first is left to the kernel and the unpinned threads.
const LARGE_MACHINE_CORES: usize = 8;

/// What `sys/` and `proc/` under a root say. What they hide counts as the simplest layout.
pub struct Topology {
    root: PathBuf,
}

impl Topology {
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn read(&self, path: &str) -> Option<String> {
        Some(fs::read_to_string(self.root.join(path)).ok()?.trim().into())
    }

    /// The CPUs that a file lists.
    pub fn list(&self, path: &str) -> Vec<usize> {
        let list = self.read(path).and_then(|text| text.parse::<CpuList>().ok());
        list.map_or(Vec::new(), |list| list.as_slice().into())
    }

    pub fn isolated(&self) -> Vec<usize> {
        self.list("sys/devices/system/cpu/isolated")
    }

    /// The lowest CPU among the threads of its physical core.
    pub fn core_of(&self, cpu: usize) -> usize {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        self.list(&path).into_iter().min().unwrap_or(cpu)
    }

    pub fn node_of(&self, cpu: usize) -> usize {
        let entries = fs::read_dir(self.root.join(format!("sys/devices/system/cpu/cpu{cpu}")));
        let mut names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok()).unwrap_or(0)
    }

    /// The disk that has `directory`, or that would have it.
    pub fn disk_of(&self, directory: &Path) -> Option<Device> {
        let device = nearest_existing(directory).metadata().ok()?.dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        Device::at(&self.root.join(format!("sys/dev/block/{major}:{minor}")))
    }

    pub fn node_of_disk(&self, directory: &Path) -> Option<usize> {
        self.disk_of(directory)?.numa_node()
    }

    pub fn write_cache_of(&self, directory: &Path) -> WriteCache {
        self.disk_of(directory).map_or(WriteCache::Unknown, |disk| disk.write_cache())
    }

    /// One thread of each core of one NUMA node, since every message passes through the one log.
    /// Isolated CPUs may be another program's, so they are taken only if no other is allowed.
    pub fn choose(&self, allowed: &[usize], disk_node: Option<usize>) -> Vec<usize> {
        let (isolated, mut cpus) = (self.isolated(), allowed.to_vec());
        if !cpus.iter().all(|cpu| isolated.contains(cpu)) {
            cpus.retain(|cpu| !isolated.contains(cpu));
        }
        cpus.sort_by_cached_key(|&cpu| (self.node_of(cpu), self.core_of(cpu), cpu));
        cpus.dedup_by_key(|cpu| self.core_of(*cpu));
        let nodes = cpus.chunk_by(|&a, &b| self.node_of(a) == self.node_of(b));
        let best = nodes.max_by_key(|cores| {
            let node = self.node_of(cores[0]);
            (cores.len() * if Some(node) == disk_node { 2 } else { 1 }, Reverse(node))
        });
        let cores = best.unwrap_or_default();
        cores[usize::from(cores.len() > LARGE_MACHINE_CORES)..].to_vec()
    }
}

/// `path`, or the last of its parents that exists.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(".".as_ref())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn write(root: &Path, path: &str, text: &str) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// Two nodes with `cores` each. The second threads are numbered after all the first.
    pub fn two_sockets(cores: usize) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for cpu in 0..4 * cores {
            let (path, core) = (format!("sys/devices/system/cpu/cpu{cpu}"), cpu % (2 * cores));
            let siblings = format!("{core},{}", core + 2 * cores);
            write(root.path(), &format!("{path}/topology/thread_siblings_list"), &siblings);
            write(root.path(), &format!("{path}/node{}", core / cores), "");
        }
        root
    }

    fn chosen(root: &Path, allowed: &str, disk_node: Option<usize>) -> Vec<usize> {
        Topology::under(root).choose(allowed.parse::<CpuList>().unwrap().as_slice(), disk_node)
    }

    #[test]
    fn the_default_is_one_thread_of_each_core_of_one_node() {
        let host = two_sockets(4);
        assert_eq!(chosen(host.path(), "0-15", None), [0, 1, 2, 3]);
        assert_eq!(chosen(host.path(), "0-15", Some(1)), [4, 5, 6, 7]);
        assert_eq!(chosen(host.path(), "0,5,6,14,15", None), [5, 6, 15]);
        assert_eq!(chosen(host.path(), "0-4", Some(1)), [0, 1, 2, 3]);
        assert_eq!(chosen(two_sockets(9).path(), "0-35", None), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(chosen(&host.path().join("hidden"), "0-2", None), [0, 1, 2]);
    }

    #[test]
    fn isolated_cpus_are_taken_only_if_no_other_is_allowed() {
        let host = two_sockets(4);
        write(host.path(), "sys/devices/system/cpu/isolated", "2-3,10-11");
        assert_eq!(chosen(host.path(), "0-3,8-11", None), [0, 1]);
        assert_eq!(chosen(host.path(), "2-3,10-11", None), [2, 3]);
    }

    /// Puts the directory `root` on the first partition of `sys/devices/pci/nvme0/nvme0n1`.
    pub fn add_disk(root: &Path) {
        let device = root.metadata().unwrap().dev();
        let name = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        write(root, "sys/devices/pci/nvme0/nvme0n1/nvme0n1p1/partition", "1");
        fs::create_dir_all(root.join("sys/dev/block")).unwrap();
        let link = root.join("sys/dev/block").join(name);
        std::os::unix::fs::symlink("../../devices/pci/nvme0/nvme0n1/nvme0n1p1", link).unwrap();
    }

    #[test]
    fn a_partition_has_the_node_of_its_controller() {
        let host = two_sockets(1);
        let root = host.path();
        add_disk(root);
        for (text, node) in [("1", Some(1)), ("-1", None)] {
            write(root, "sys/devices/pci/numa_node", text);
            assert_eq!(Topology::under(root).node_of_disk(&root.join("not/yet")), node);
        }
    }

    #[test]
    fn only_a_disk_that_is_known_to_need_no_flush_gets_dsync_writes() {
        use crate::runtime::device::SyncMethod::{Dsync, Fdatasync};
        let host = two_sockets(1);
        let root = host.path();
        let method = || Topology::under(root).write_cache_of(root).sync_method();
        assert_eq!(method(), Fdatasync);
        add_disk(root);
        assert_eq!(method(), Fdatasync);
        for (cache, fua, expected) in [
            ("write back", "0", Fdatasync),
            ("write back", "1", Dsync),
            ("write through", "0", Dsync),
        ] {
            write(root, "sys/devices/pci/nvme0/nvme0n1/queue/write_cache", cache);
            write(root, "sys/devices/pci/nvme0/nvme0n1/queue/fua", fua);
            assert_eq!(method(), expected, "{cache}, {fua}");
        }
    }
}
