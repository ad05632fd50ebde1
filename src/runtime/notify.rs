//! Tells a service manager, such as systemd, how the server is doing: the protocol of sd_notify(3).

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// How long a manager whose socket is full may hold up the caller.
const PATIENCE: Duration = Duration::from_secs(2);

/// The manager's socket, if this process has one.
fn manager() -> Option<OsString> {
    std::env::var_os("NOTIFY_SOCKET").filter(|it| !it.is_empty())
}

pub fn ready() {
    send("READY=1\nSTATUS=serving");
}

/// The process keeps its id, and will be [`ready`] again. After [`stopping`] it would be killed.
pub fn restarting() {
    send("RELOADING=1\nSTATUS=restarting");
}

pub fn stopping() {
    send("STOPPING=1\nSTATUS=stopping");
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    // It may quote a peer, and a new line would begin another notice.
    send(&format!("STATUS={}", text.replace(char::is_control, " ")));
}

fn send(notice: &str) {
    let Some(socket) = manager() else { return };
    if let Err(error) = send_to(&socket, notice) {
        tracing::warn!("cannot notify the service manager at NOTIFY_SOCKET={socket:?}: {error}");
    }
}

fn send_to(socket: &OsStr, notice: &str) -> io::Result<()> {
    let address = match socket.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(PATIENCE))?;
    sender.send_to_addr(notice.as_bytes(), &address).map(drop)
}
