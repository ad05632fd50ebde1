//! The web console: a client like the command line, with pages in place of tables.
//!
//! A [`watcher`] polls the cluster once for all the viewers of an account, and keeps the history.
//! [`pages`] show what it has, or ask `client::admin`. The [`door`] is what every request passes.

mod accounts;
mod address;
mod door;
mod failure;
mod html;
mod notices;
mod outages;
mod pacer;
mod pages;
mod routes;
mod typed;
mod visit;
mod watcher;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use self::accounts::Accounts;
pub use self::accounts::Anonymous;
use self::visit::Console;
use crate::protocol::dialer::Dialer;
use crate::watch::http::{self, Limits};

/// Browsers send the cookies of every other program on this host too.
const LIMITS: Limits =
    Limits { connections: 64, header_bytes: 64 << 10, time: Duration::from_secs(600) };
/// The descriptors that a console of one broker may take.
pub const FILES: usize = LIMITS.connections + 16;

pub struct Config {
    pub name_servers: String,
    /// Its credentials are never used: each viewer has their own, or none.
    pub dialer: Dialer,
    pub anonymous: Anonymous,
    pub is_read_only: bool,
    /// The names that browsers may use, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
    /// A group needs attention once a message has waited for it this long.
    pub max_lag: Duration,
}

/// Serves for as long as it is awaited.
pub async fn serve(socket: std::net::TcpListener, config: Config) -> io::Result<()> {
    let Config { name_servers, dialer, anonymous, is_read_only, hosts, max_lag } = config;
    let port = socket.local_addr()?.port();
    let accounts = Accounts::new(name_servers, dialer, anonymous, max_lag, port);
    let console = Arc::new(Console { accounts, notices: Default::default(), is_read_only, hosts });
    socket.set_nonblocking(true)?;
    let serving = http::serve(TcpListener::from_std(socket)?, routes::all(console.clone()), LIMITS);
    tokio::join!(serving, console.accounts.keep_tidy());
    Ok(())
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
