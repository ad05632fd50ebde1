//! The replies of one call, in gRPC's framing, and the memory that they take until they have left.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::broker::api::Peer;
use crate::protocol::grpc::{framing, header};
use crate::runtime::memory::Charge;

/// Messages are taken back if their client reads none of their bytes in one such time while memory
/// is short, or else in so many.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const STALLED_LOOKS: u32 = 40;

/// gRPC's own statuses, for a call that has no reply to carry one of RocketMQ's.
#[derive(Clone, Copy)]
pub enum GrpcStatus {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

/// Framed replies that wait in their connection. They count against the peer until they are dropped.
pub struct Unsent {
    bytes: Bytes,
    peer: Arc<Peer>,
    charge: Charge,
    progress: Option<Rc<Progress>>,
}

#[derive(Default)]
struct Progress {
    taken_bytes: Cell<usize>,
    /// The bytes have been dropped, taken or not.
    is_over: Notify,
}

/// What has become of replies that were watched.
#[derive(PartialEq, Eq)]
pub enum Delivered {
    Yes,
    No,
    /// The client reads nothing at all, so only closing its connection frees them.
    Stuck,
}

impl Buf for Unsent {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.progress.iter().for_each(|it| it.taken_bytes.update(|taken| taken + count));
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.peer.unsent.fetch_sub(self.charge.bytes(), Relaxed);
        self.progress.iter().for_each(|it| it.is_over.notify_one());
    }
}

/// A call that has not been answered.
pub struct Responder {
    pub respond: SendResponse<Unsent>,
    pub peer: Arc<Peer>,
}

/// The replies of a call. Writing fails only if the client has cancelled the call, or has gone.
pub struct Output {
    stream: SendStream<Unsent>,
    peer: Arc<Peer>,
}

fn head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(framing::CONTENT_TYPE));
    head
}

fn put_status(headers: &mut HeaderMap, status: GrpcStatus, why: &str) {
    headers.insert(
        &header::STATUS,
        match status {
            GrpcStatus::Ok => HeaderValue::from_static("0"),
            other => (other as u16).into(),
        },
    );
    if !why.is_empty() {
        let text =
            String::from_iter(form_urlencoded::byte_serialize(why.as_bytes())).replace('+', " ");
        headers.extend(HeaderValue::try_from(text).map(|it| (header::MESSAGE.clone(), it)));
    }
}

impl Responder {
    /// Ends when the client cancels the call, or its connection closes.
    pub async fn cancelled(&mut self) {
        _ = poll_fn(|context| self.respond.poll_reset(context)).await;
    }

    pub fn begin(mut self) -> Option<Output> {
        Some(Output { stream: self.respond.send_response(head(), false).ok()?, peer: self.peer })
    }

    pub fn reply(self, reply: &impl prost::Message) {
        if let Some(mut output) = self.begin() {
            output.write(framing::framed(reply));
            output.end(GrpcStatus::Ok, "");
        }
    }

    /// As [`reply`](Self::reply), with several, and waits until they have left for the client.
    pub async fn deliver(self, frames: Vec<u8>) -> Delivered {
        let (length, pool) = (frames.len(), &self.peer.budget.output);
        let (Some(mut output), progress) = (self.begin(), Rc::<Progress>::default()) else { return Delivered::No };
        output.write_watched(frames, Some(progress.clone()));
        output.end(GrpcStatus::Ok, "");
        let (mut taken, mut stalls) = (0, 0);
        while timeout(LOOK_EVERY, progress.is_over.notified()).await.is_err() {
            let before = std::mem::replace(&mut taken, progress.taken_bytes.get());
            stalls = if taken > before { 0 } else { stalls + 1 };
            if stalls >= if pool.is_short() { 1 } else { STALLED_LOOKS } {
                output.stream.send_reset(Reason::CANCEL);
                sleep(LOOK_EVERY).await;
                return if Rc::strong_count(&progress) > 1 { Delivered::Stuck } else { Delivered::No };
            }
        }
        if progress.taken_bytes.get() == length { Delivered::Yes } else { Delivered::No }
    }

    pub fn fail(mut self, status: GrpcStatus, why: &str) {
        let mut head = head();
        put_status(head.headers_mut(), status, why);
        _ = self.respond.send_response(head, true);
    }
}

impl Output {
    pub fn id(&self) -> h2::StreamId {
        self.stream.stream_id()
    }

    pub fn write(&mut self, frames: Vec<u8>) {
        self.write_watched(frames, None);
    }

    fn write_watched(&mut self, frames: Vec<u8>, progress: Option<Rc<Progress>>) {
        self.peer.unsent.fetch_add(frames.capacity(), Relaxed);
        let (peer, charge) = (self.peer.clone(), self.peer.budget.output.charge(frames.capacity()));
        _ = self.stream.send_data(Unsent { bytes: frames.into(), peer, charge, progress }, false);
    }

    pub fn end(&mut self, status: GrpcStatus, why: &str) {
        let mut trailers = HeaderMap::new();
        put_status(&mut trailers, status, why);
        _ = self.stream.send_trailers(trailers);
    }
}
