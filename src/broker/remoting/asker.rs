//! Names whoever has sent a request, for the log.

use crate::broker::api::Peer;
use crate::protocol::Command;
use crate::protocol::signature::ACCESS_KEY;

/// For a request that has passed the gate. Without access rules nobody has checked its key, so only
/// its address counts.
pub fn asker(peer: &Peer, request: &Command) -> String {
    match request.text(ACCESS_KEY).ok().filter(|_| peer.account.get().is_some()) {
        Some(account) => format!("the account {account} at {}", peer.address),
        None => peer.address.to_string(),
    }
}
