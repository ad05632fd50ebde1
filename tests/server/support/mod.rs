//! Starts servers and talks to them.

mod backup;
mod client;
pub mod grpc;
mod hlog;
mod http;
mod launch;
pub mod ledger;
pub mod pop;
mod ports;
mod process;
pub mod procfs;
mod producer;
mod record;
mod reply;
pub mod request;
mod sandbox;
mod tool;
mod volume;

use std::time::{Duration, Instant};

pub use backup::Backup;
pub use client::Client;
pub use hlog::logged;
pub use http::Http;
pub use launch::{Launch, Server};
pub use process::Process;
pub use producer::Producer;
pub use record::Record;
pub use reply::Reply;
pub use request::Request;
pub use sandbox::{Sandbox, chosen_io, host_has_rings};
pub use tool::{Finished, ringmq, ringmq_with};
pub use volume::{FileSystem, Volume};

/// How long anything may take before a test fails. It detects hangs, and is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub const MIB: usize = 1 << 20;

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Bytes that differ from seed to seed and from place to place, so that a mix-up shows.
pub fn payload(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Makes a new message in `T` a dead letter of `G`. Its id is its body.
pub fn bury(client: &mut Client, body: &str, key: &str) {
    let sent =
        client.ok(request::send("T", 0, body).properties(&[("KEYS", key), ("UNIQ_KEY", body)]));
    let back = Request::new(36).with("group", "G").with("delayLevel", -1);
    client.ok(back.with("offset", sent.log_offsets()[0]));
}

/// The wall clock, in milliseconds since the Unix epoch.
pub fn wall_clock() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[track_caller]
pub fn assert_mentions(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
