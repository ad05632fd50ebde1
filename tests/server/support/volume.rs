//! A scratch file system on a loop device, which can lose power or fill up. It needs root.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, major, minor};
use rustix::io::Errno;
use tempfile::TempDir;

use super::{MIB, eventually};

const LOOP_DEVICE_MAJOR: u32 = 7;
const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub enum FileSystem {
    Ext4,
    Xfs,
}

/// Dropping it removes the mount, the loop device and the image.
pub struct Volume {
    image: PathBuf,
    mount_point: PathBuf,
    _dir: TempDir,
}

impl Volume {
    /// The image is sparse. XFS needs 300 MiB.
    pub fn new(file_system: FileSystem, mebibytes: usize) -> Self {
        let parent = std::env::var_os("RINGMQ_VOLUMES").expect("a start by scripts/faults");
        let dir = TempDir::new_in(parent).unwrap();
        let (image, mount_point) = (dir.path().join("image"), dir.path().join("mount"));
        File::create(&image).unwrap().set_len((mebibytes * MIB) as u64).unwrap();
        fs::create_dir(&mount_point).unwrap();
        let mkfs = match file_system {
            // The blocks that ext4 keeps for root would be this broker's to use.
            FileSystem::Ext4 => "mkfs.ext4 -q -b 4096 -m 0",
            FileSystem::Xfs => "mkfs.xfs -q",
        };
        run(mkfs, &[&image]).unwrap();
        let volume = Self { image, mount_point, _dir: dir };
        volume.mount();
        volume
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.mount_point.join(name)
    }

    fn mount(&self) {
        run("mount -o loop", &[&self.image, &self.mount_point]).unwrap();
    }

    /// Without the mount, a cut or a fill would hit the file system that holds the image.
    fn assert_mounted(&self) {
        let device = |path| fs::metadata(path).unwrap().dev();
        let (own, outer) = (device(&self.mount_point), device(&self.image));
        assert!(own != outer && major(own) == LOOP_DEVICE_MAJOR, "the volume is not mounted");
    }

    /// Makes the device say `write back` or `write through`, by which a broker chooses how to sync.
    /// A file is mounted over the kernel's, so the host's device is not changed.
    pub fn claim_cache(&self, kind: &str) -> Claim {
        self.assert_mounted();
        let number = minor(fs::metadata(&self.mount_point).unwrap().dev());
        let claim = format!("/sys/dev/block/{LOOP_DEVICE_MAJOR}:{number}/queue/write_cache");
        let text = self.image.with_extension("cache");
        fs::write(&text, kind).unwrap();
        run("mount --bind", &[&text, claim.as_ref()]).unwrap();
        Claim(claim.into())
    }

    /// Drops cached data and the unwritten journal, and fails all I/O from then on.
    pub fn cut_power(&self) {
        self.assert_mounted();
        run("xfs_io -x -c shutdown", &[&self.mount_point]).unwrap();
    }

    pub fn restore_power(&self) {
        // The rings of a process that has exited hold its files for a moment longer.
        eventually("the volume is unmounted", || run("umount", &[&self.mount_point]).is_ok());
        self.mount();
    }

    /// Gives every free block to a ballast file.
    pub fn fill(&self) {
        self.assert_mounted();
        let mut ballast =
            File::options().append(true).create(true).open(self.path("ballast")).unwrap();
        let mut step = 64 * MIB as u64;
        while step >= BLOCK {
            let end = ballast.metadata().unwrap().len();
            match fallocate(&ballast, FallocateFlags::empty(), end, step) {
                Err(Errno::NOSPC) => step /= 2,
                result => result.unwrap(),
            }
        }
        // A write may still get blocks that `fallocate` is denied.
        let error = std::iter::repeat_with(|| ballast.write_all(&[0; BLOCK as usize]))
            .find_map(Result::err);
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::StorageFull));
    }

    pub fn remove_ballast(&self) {
        fs::remove_file(self.path("ballast")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // It fails only if nothing is mounted. The loop device goes with the mount.
        let _ = run("umount --lazy", &[&self.mount_point]);
    }
}

/// Dropping it lets the device speak for itself again.
pub struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        run("umount --lazy", &[&self.0]).unwrap();
    }
}

/// Runs the words of `line` and then `paths` as a command, which must complain of nothing:
/// `xfs_io` can fail and still exit with 0.
fn run(line: &str, paths: &[&Path]) -> Result<(), String> {
    let words = Vec::from_iter(line.split(' '));
    match Command::new(words[0]).args(&words[1..]).args(paths).output() {
        Ok(output) if output.status.success() && output.stderr.is_empty() => Ok(()),
        Ok(output) => Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("{line}: {error}")),
    }
}
