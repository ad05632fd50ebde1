//! Tells a service manager, such as systemd, how the server is doing.

use libsystemd::daemon::NotifyState::{self, Ready, Status, Stopping};

pub fn ready() {
    send(&[Ready, Status("serving".into())]);
}

pub fn stopping() {
    send(&[Stopping, Status("stopping".into())]);
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    // The text may quote a peer, and a new line would begin another notice.
    send(&[Status(text.replace(char::is_control, " "))]);
}

fn send(notice: &[NotifyState]) {
    if let Err(error) = libsystemd::daemon::notify(false, notice) {
        let socket = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
        tracing::warn!("cannot notify the service manager at NOTIFY_SOCKET={socket:?}: {error}");
    }
}
