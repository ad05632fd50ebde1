//! The gRPC front end, by raw calls. scripts/compat runs Apache's own clients.

mod clients;
mod clusters;
mod deferred;
mod fifo;
mod limits;
mod push;
mod receiving;
mod sending;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::grpc::{GRPC, Grpc};
use crate::support::{Finished, Launch, PATIENCE, Server, ringmq};

/// A standalone server with the topic `T`, and a client.
async fn start(flags: &str, queues: u32) -> (Server, Grpc) {
    let server = Launch::standalone().watched().with(GRPC).with(flags).start();
    server.create_topic(queues);
    let client = server.grpc().await;
    (server, client)
}

/// `at` has the name server.
fn run(at: &Server, line: &str) -> Finished {
    ringmq(&format!("{line} -n {}", at.launch.name_server_address()))
}

fn describe(server: &Server, group: &str) -> Value {
    run(server, &format!("group describe {group} --json")).expect(0).json()
}

/// As `eventually`, while the test's connections go on.
async fn soon(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn await_gauge(server: &Server, name: &str, value: usize) {
    soon(name, async || server.launch.http().scrape().one(name, "") == value as f64).await;
}
