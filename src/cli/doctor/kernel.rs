//! The kernel, its io_uring, and the limits of the process.

use std::io::{self, ErrorKind};

use bytesize::ByteSize;
use io_uring::{IoUring, Probe, opcode};
use rustix::process::{Resource, getrlimit};

use super::Finding;
use crate::broker::Config;
use crate::runtime::driver::Driver;
use crate::runtime::host;
use crate::runtime::inbox::Doorbell;

const OLDEST_KERNEL: [u32; 2] = [6, 1];
const USUAL_MEMLOCK: u64 = 8 << 20;
const OPERATIONS: [(&str, u8); 6] = [
    ("recv", opcode::Recv::CODE),
    ("send", opcode::Send::CODE),
    ("read", opcode::Read::CODE),
    ("write", opcode::Write::CODE),
    ("fsync", opcode::Fsync::CODE),
    ("cancel", opcode::AsyncCancel::CODE),
];

pub fn examine(config: &Config, is_running: bool) -> Vec<Finding> {
    let count = config.placement.shards.len() + usize::from(config.placement.log.is_some());
    let rings = match missing_operations(count) {
        Ok(missing) if missing.is_empty() => Finding::new(
            "io_uring",
            format!("{count} ring(s) set up, with deferred task work and every operation needed"),
        ),
        Ok(missing) => Finding::new("io_uring", format!("it lacks {}", missing.join(", ")))
            .fail("upgrade to Linux 6.1 or later"),
        // The running broker's rings count against the same user's limit.
        Err(error) if is_running && error.kind() == ErrorKind::OutOfMemory => {
            Finding::new("io_uring", "the memlock limit leaves no room for a second broker's rings")
                .warn("raise it with `ulimit -l` or systemd's LimitMEMLOCK")
        }
        Err(error) => Finding::refusal("io_uring", &error),
    };
    let connections = config.budget.max_connections(config.security.takes_tls());
    vec![version(), rings, memlock(), open_files(connections)]
}

/// Only a warning, as vendors add features to old versions. The rings decide.
fn version() -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    let is_old = numbers.lt(OLDEST_KERNEL);
    Finding::new("kernel", format!("Linux {release}")).warn_if(is_old, "upgrade to 6.1 or later")
}

/// Holds as many rings at once as the broker would.
fn missing_operations(rings: usize) -> io::Result<Vec<&'static str>> {
    let mut probe = Probe::new();
    let ring = IoUring::new(64).map_err(host::explain_ring_error)?;
    ring.submitter().register_probe(&mut probe).map_err(host::explain_ring_error)?;
    let drivers = (0..rings).map(|_| Driver::<()>::new(Doorbell::new()?));
    drivers.collect::<io::Result<Vec<_>>>()?;
    Ok(OPERATIONS.iter().filter(|(_, code)| !probe.is_supported(*code)).map(|it| it.0).collect())
}

fn memlock() -> Finding {
    let limit = getrlimit(Resource::Memlock).current;
    let found = limit.map_or("unlimited".into(), |bytes| ByteSize(bytes).to_string());
    Finding::new("memlock", found).warn_if(
        limit.is_some_and(|bytes| bytes < USUAL_MEMLOCK),
        "raise it to 8 MiB with `ulimit -l 8192` or systemd's LimitMEMLOCK",
    )
}

fn open_files(connections: usize) -> Finding {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let wanted = (connections as u64 + 1024).next_power_of_two();
    let found = format!("a limit of {limit}, and --memory allows {connections} connections");
    Finding::new("open_files", found).warn_if(
        limit < connections as u64,
        format!("raise the hard limit to {wanted} with `ulimit -n` or systemd's LimitNOFILE"),
    )
}
