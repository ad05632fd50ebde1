//! The endpoints of `--http`, and the log.

mod logs;
mod metrics;
mod probes;

use crate::support::{Launch, Server};

/// A name server, and a master and a slave that have not been started.
fn site() -> (Server, [Launch; 2]) {
    let name_server = Launch::name_server().watched().start();
    let address = name_server.launch.name_server_address();
    (name_server, [0, 1].map(|id| Launch::broker(&[address]).watched().set("--id", id)))
}
