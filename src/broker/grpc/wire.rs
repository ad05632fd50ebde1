//! The HTTP/2 side of a connection, which its calls write their replies to.

use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::call::Stage;
use crate::broker::api::Peer;
use crate::protocol::grpc::{GrpcStatus, HEADER_COUNT, HEADER_NAMES, RESPONSE_HEADERS, framing};
use crate::protocol::http2::frame::Violation;
use crate::protocol::http2::{Server, StreamId};
use crate::runtime::memory::Charge;

pub type Http2 = Server<Stage, HEADER_COUNT>;

/// A reply up to this size is charged with the others of its turn.
const SMALL_BYTES: usize = 1 << 10;

/// Writing to a stream that has closed does nothing.
pub struct Wire {
    http2: RefCell<Http2>,
    peer: Arc<Peer>,
    unsent: RefCell<Charge>,
    /// The task that has the socket, unless it has been woken already.
    pub waker: Cell<Option<Waker>>,
    /// Why the connection is to be closed.
    pub farewell: Cell<Option<Violation>>,
}

impl Wire {
    pub fn new(peer: Arc<Peer>) -> Self {
        let (http2, unsent) =
            (Server::new(&HEADER_NAMES).into(), peer.budget.output.charge(0).into());
        Self { http2, peer, unsent, waker: None.into(), farewell: None.into() }
    }

    pub fn http2(&self) -> RefMut<'_, Http2> {
        self.http2.borrow_mut()
    }

    pub fn wake(&self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Brings the charge for the unsent replies up to date.
    pub fn account(&self) {
        let bytes = self.http2().unsent_bytes();
        self.unsent.borrow_mut().set(bytes);
        self.peer.unsent.store(bytes, Relaxed);
    }

    pub fn close(&self, why: Violation) {
        self.farewell.set(Some(why));
        self.wake();
    }

    /// The whole response to a call that has one reply.
    pub fn reply(&self, stream: StreamId, reply: &impl prost::Message) {
        self.respond(stream, framing::framed(reply), Stage::Serving(None), (GrpcStatus::Ok, ""));
    }

    /// The whole response to a call. Its stream has `stage` until that has left.
    pub fn respond(
        &self,
        stream: StreamId,
        frames: Vec<u8>,
        stage: Stage,
        (status, cause): (GrpcStatus, &str),
    ) {
        let mut http2 = self.http2();
        let Some(current) = http2.user(stream) else { return };
        *current = stage;
        http2.begin(stream, RESPONSE_HEADERS);
        drop(http2);
        self.write(stream, frames, Some((status, cause)));
    }

    /// Adds to a response that has begun, and with a `status` ends it.
    pub fn write(&self, stream: StreamId, frames: Vec<u8>, status: Option<(GrpcStatus, &str)>) {
        let is_small = frames.len() <= SMALL_BYTES;
        self.http2().write(stream, frames, status.map(|(status, cause)| status.trailers(cause)));
        if !is_small {
            self.account();
        }
        self.wake();
    }
}
