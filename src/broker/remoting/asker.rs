//! Names whoever has sent a request, for the log.

use crate::access;
use crate::broker::api::Peer;
use crate::protocol::Command;

pub fn asker(peer: &Peer, request: &Command) -> String {
    access::asker(request, peer.address, peer.account.get().is_some())
}
