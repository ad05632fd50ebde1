//! The data directory and the log's disk. The probes write to a file that has no name.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::fs::{AtFlags, StatxFlags, fstatfs, fstatvfs, statx};

use super::Finding;
use crate::broker::Config;
use crate::cli::log_dir;
use crate::runtime::buffers::{self, BLOCK};
use crate::runtime::topology::nearest_existing;
use crate::store::{FlushMode, foreign};

const PROBE_BLOCKS: usize = 200;
const PROBE_TIME: Duration = Duration::from_secs(1);
const SLOW_SYNC: Duration = Duration::from_millis(2);

pub fn is_in_use(directory: &Path) -> bool {
    let lock = File::open(directory).map(|it| it.try_lock_shared());
    matches!(lock, Ok(Err(TryLockError::WouldBlock)))
}

pub fn examine(config: &Config, is_running: bool) -> Vec<Finding> {
    if let Err(error) = foreign::refuse(&config.data_dir) {
        return vec![Finding::refusal("data_dir", &error)];
    }
    let (place, mut file) = try_directory("data_dir", &config.data_dir, is_running);
    let mut places = vec![place];
    // The log's directory may be a link, a mount point, or one that the first start will link to.
    if file.is_some() && nearest_existing(&config.log_dir) != nearest_existing(&config.data_dir) {
        let (place, of_log) = try_directory("commitlog_dir", &config.log_dir, is_running);
        places.push(place);
        file = of_log;
    }
    let Some(file) = file else { return places };
    let reopened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let direct = OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(reopened).ok();
    let probes = [
        ("file_system", file_system(&file)),
        ("direct_io", direct_io(direct.as_ref())),
        ("free_space", free_space(&file, config)),
        ("sync_method", Ok(sync_method(config))),
        ("sync_latency", sync_latency(direct.as_ref().unwrap_or(&file), config.store.flush)),
    ];
    let findings = probes.into_iter().map(|(check, probe)| {
        probe.unwrap_or_else(|error| {
            let is_full = error.kind() == ErrorKind::StorageFull;
            let cure = if is_full { "free some space" } else { "look for disk errors in `dmesg`" };
            Finding::new(check, format!("the probe failed: {error}")).warn(cure)
        })
    });
    places.into_iter().chain(findings).collect()
}

/// What the broker will find at `directory`, and a file there, if one can be made.
fn try_directory(
    check: &'static str,
    directory: &Path,
    is_running: bool,
) -> (Finding, Option<File>) {
    let existing = nearest_existing(directory);
    let state = match (is_running, existing == directory) {
        (true, _) => "is in use by a running server",
        (false, true) => "is writable",
        (false, false) => "will be created",
    };
    match tempfile::tempfile_in(existing) {
        Ok(file) => (Finding::new(check, format!("{} {state}", directory.display())), Some(file)),
        Err(error) => {
            let found = format!("cannot write in {}: {}", existing.display(), error.kind());
            let (finding, flag) = (Finding::new(check, found), check.replace('_', "-"));
            let cure = format!(
                "run this as the broker's user, who must own the directory, or choose another \
                 --{flag}"
            );
            (if is_running { finding.warn(cure) } else { finding.fail(cure) }, None)
        }
    }
}

fn file_system(file: &File) -> io::Result<Finding> {
    let magic = fstatfs(file)?.f_type as u32;
    let name = match magic {
        0xef53 => "ext4",
        0x5846_5342 => "XFS",
        0x9123_683e => "Btrfs, which copies on every write",
        0x2fc1_2fc1 => "ZFS, which copies on every write",
        0x0102_1994 => "tmpfs, which loses everything with the power",
        0x794c_7630 => "overlayfs, which goes with its container",
        0x6969 => "NFS",
        _ => &format!("of type {magic:#x}"),
    };
    let is_untested = !["ext4", "XFS"].contains(&name);
    Ok(Finding::new("file_system", name).warn_if(is_untested, "put the log on ext4 or XFS"))
}

fn direct_io(file: Option<&File>) -> io::Result<Finding> {
    let Some(file) = file else {
        return Ok(Finding::new("direct_io", "there is no O_DIRECT, so the log is buffered")
            .warn("put the log on ext4 or XFS for steady latency"));
    };
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)?;
    Ok(match status.stx_dio_offset_align.max(status.stx_dio_mem_align) as usize {
        0 => Finding::new("direct_io", "O_DIRECT is accepted, and its alignment is not reported"),
        bytes @ ..=BLOCK => {
            Finding::new("direct_io", format!("aligned to {bytes} bytes, and the log to {BLOCK}"))
        }
        bytes => Finding::new("direct_io", format!("O_DIRECT needs blocks of {bytes} bytes"))
            .fail(format!("use a disk and a file system whose sectors have {BLOCK} at most")),
    })
}

fn free_space(file: &File, config: &Config) -> io::Result<Finding> {
    let (volume, store) = (fstatvfs(file)?, &config.store);
    let is_root = rustix::process::geteuid().is_root();
    let free = if is_root { volume.f_bfree } else { volume.f_bavail } * volume.f_frsize;
    let size = volume.f_blocks * volume.f_frsize;
    let finding = Finding::new("free_space", format!("{} of {}", ByteSize(free), ByteSize(size)));
    let needed = 2 * store.segment_bytes + store.reserve_bytes;
    let cure = format!("keep {} free, or lower --segment-size", ByteSize(needed));
    // With a log, the broker starts on a full disk, and refuses sends until there is room.
    let is_new = !log_dir::has_store(&config.data_dir);
    Ok(if size == 0 {
        Finding::new("free_space", "it is not reported")
    } else if is_new && free < store.segment_bytes {
        finding.fail(cure)
    } else if free < needed {
        finding.warn(cure)
    } else {
        let is_too_large = store.retention_bytes.is_some_and(|it| it.saturating_add(needed) > size);
        finding.warn_if(is_too_large, "lower --retention-size, which this disk cannot hold")
    })
}

fn sync_method(config: &Config) -> Finding {
    match config.store.flush {
        FlushMode::Sync => Finding::new("sync_method", config.write_cache),
        FlushMode::Async => {
            Finding::new("sync_method", "an fdatasync in the background, under --flush async")
        }
    }
}

/// As the log does it: a block at a time, over blocks that have been written before.
fn sync_latency(file: &File, flush: FlushMode) -> io::Result<Finding> {
    let mut data = buffers::zeroed(PROBE_BLOCKS * BLOCK);
    file.write_all_at(&data, 0)?;
    file.sync_data()?;
    fastrand::fill(&mut data);
    let (deadline, mut times) = (Instant::now() + PROBE_TIME, Vec::new());
    for (index, block) in data.chunks(BLOCK).enumerate() {
        let start = Instant::now();
        file.write_all_at(block, (index * BLOCK) as u64)?;
        file.sync_data()?;
        times.push(start.elapsed());
        if Instant::now() > deadline {
            break;
        }
    }
    times.sort_unstable();
    let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    let found = format!("median {median:.1?} and worst {worst:.1?} in {count} writes of 4 KiB");
    Ok(Finding::new("sync_latency", found).warn_if(
        flush == FlushMode::Sync && median > SLOW_SYNC,
        "every send waits this long: use an SSD with power-loss protection, or --flush async",
    ))
}
