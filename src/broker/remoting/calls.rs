//! Requests from the broker to a client that wait for the client's reply.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::broker::api::{Notice, Peer, PeerId};
use crate::broker::inboxes::Shards;
use crate::protocol::{Command, FrameWriter, Head, Refusal, RequestCode, Status};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The body of a client's reply, or its refusal.
type Outcome = Result<Vec<u8>, Refusal>;

pub struct Calls {
    shards: Shards,
    last_opaque: Cell<i32>,
    waiting: RefCell<HashMap<PeerId, HashMap<i32, oneshot::Sender<Outcome>>>>,
}

impl Calls {
    pub fn new(shards: Shards) -> Rc<Self> {
        Rc::new(Self { shards, last_opaque: Cell::new(0), waiting: RefCell::default() })
    }

    /// `write` adds the fields and finishes the frame.
    pub async fn call(
        &self,
        peer: Arc<Peer>,
        code: RequestCode,
        write: impl FnOnce(FrameWriter),
    ) -> Outcome {
        let (id, address) = (peer.id, peer.address);
        let failed =
            |status, why| Refusal::new(status, format_args!("the client at {address} {why}"));
        if peer.grpc_thread.is_some() {
            return Err(failed(Status::SYSTEM_ERROR, "uses gRPC, which has no such request"));
        } else if peer.is_closed() || !peer.may_be_given_messages() {
            return Err(failed(Status::SYSTEM_ERROR, "does not read what it is sent"));
        }
        // One-way requests have 0, and Go answers them too.
        let opaque = self.last_opaque.get().checked_add(1).unwrap_or(1);
        self.last_opaque.set(opaque);
        let (mut frame, (sender, response)) = (Vec::new(), oneshot::channel());
        write(FrameWriter::new(&mut frame, Head::request(code, opaque)));
        self.waiting.borrow_mut().entry(id).or_default().insert(opaque, sender);
        self.shards.notify(peer, Notice::Encoded(frame));
        let outcome = tokio::time::timeout(TIMEOUT, response).await;
        self.take(id, opaque);
        match outcome {
            Ok(response) => response.map_err(|_| failed(Status::SYSTEM_ERROR, "has gone"))?,
            Err(_) => Err(failed(Status::CLIENT_TIMEOUT, "has not answered in 10 s")),
        }
    }

    fn take(&self, peer: PeerId, opaque: i32) -> Option<oneshot::Sender<Outcome>> {
        self.waiting.borrow_mut().get_mut(&peer)?.remove(&opaque)
    }

    pub fn answered(&self, peer: PeerId, reply: &Command) {
        let Some(caller) = self.take(peer, reply.head.opaque) else { return };
        // Sending fails only if the call has just timed out.
        let _ = caller.send(match reply.status() {
            Status::SUCCESS => Ok(reply.body.to_vec()),
            status => Err(Refusal::new(status, reply.remark())),
        });
    }

    pub fn disconnected(&self, peer: PeerId) {
        self.waiting.borrow_mut().remove(&peer);
    }
}
