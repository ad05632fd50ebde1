//! The two directions of one call, in gRPC's framing, and the memory that they take.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::errors::{Outcome, ensure};
use crate::broker::api::{Error, Peer};
use crate::protocol::grpc::{Code, Status, framing, header};
use crate::runtime::memory::Charge;

/// A request up to this size is read however short memory is.
const SMALL_BYTES: usize = 16 << 10;
/// How long a client may pause in the middle of a request, or keep messages from being written.
const PATIENCE: Duration = Duration::from_secs(10);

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

/// The requests of a call. What has been read counts against the budget until the next is read.
pub struct Input<'a> {
    stream: RecvStream,
    buffer: BytesMut,
    charge: Charge,
    /// What all calls of the connection have read.
    of_connection: &'a Cell<usize>,
}

impl<'a> Input<'a> {
    pub fn new(stream: RecvStream, peer: &Peer, of_connection: &'a Cell<usize>) -> Self {
        Self { stream, buffer: BytesMut::new(), charge: peer.budget.input.charge(0), of_connection }
    }

    /// The next request, or `None` after the last. One above `limit` is refused with `too_large`.
    pub async fn next(&mut self, limit: usize, too_large: Code) -> Outcome<Option<Bytes>> {
        self.set_charge(self.buffer.len());
        loop {
            if let Some(length) = framing::length(&self.buffer) {
                let why = "the request is compressed, which is not supported";
                ensure(self.buffer[0] == 0, Code::Unsupported, why)?;
                let why =
                    format_args!("the request is {length} bytes long, and the limit is {limit}");
                ensure(length <= limit, too_large, why)?;
                if length <= self.buffer.len() {
                    let mut request = self.buffer.split_to(length).freeze();
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    return Ok(Some(request.split_off(framing::PREFIX_BYTES)));
                }
            }
            let chunk = match self.buffer.is_empty() {
                true => self.stream.data().await,
                false => Box::pin(timeout(PATIENCE, self.stream.data())).await.map_err(|_| {
                    Status::new(Code::RequestTimeout, "the rest of the request has not come")
                })?,
            };
            let Some(Ok(chunk)) = chunk else { return Ok(None) };
            _ = self.stream.flow_control().release_capacity(chunk.len());
            self.charge_for(self.buffer.len() + chunk.len())?;
            self.buffer.extend_from_slice(&chunk);
        }
    }

    /// Makes the call's input so many `bytes`, if there is room. A connection may use as much of the
    /// pool as is left to the others, and large requests leave the last quarter to small ones.
    pub fn charge_for(&mut self, bytes: usize) -> Result<(), Error> {
        let (pool, others) = (self.charge.pool(), self.of_connection.get() - self.charge.bytes());
        if others > pool.free().max(SMALL_BYTES) || (bytes > SMALL_BYTES && pool.is_short()) {
            return Err(Error::NoMemory("requests"));
        }
        self.set_charge(bytes);
        Ok(())
    }

    fn set_charge(&mut self, bytes: usize) {
        self.of_connection.set(self.of_connection.get() - self.charge.bytes() + bytes);
        self.charge.set(bytes);
    }
}

impl Drop for Input<'_> {
    fn drop(&mut self) {
        self.set_charge(0);
    }
}

/// Framed replies that wait in their connection. They count against the peer until they are dropped.
pub struct Unsent {
    bytes: Bytes,
    peer: Arc<Peer>,
    charge: Charge,
    /// Hears once all bytes have been taken.
    watcher: Option<oneshot::Sender<()>>,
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
        _ = self.watcher.take_if(|_| self.bytes.is_empty()).map(|it| it.send(()));
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.peer.unsent.fetch_sub(self.charge.bytes(), Relaxed);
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

    /// As [`reply`](Self::reply), with several. False unless they all have left for the client.
    pub async fn deliver(self, frames: Vec<u8>) -> bool {
        let (Some(mut output), (watcher, taken)) = (self.begin(), oneshot::channel()) else {
            return false;
        };
        output.write_watched(frames, Some(watcher));
        output.end(GrpcStatus::Ok, "");
        let has_left = matches!(timeout(PATIENCE, taken).await, Ok(Ok(())));
        if !has_left {
            output.abort();
        }
        has_left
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

    fn write_watched(&mut self, frames: Vec<u8>, watcher: Option<oneshot::Sender<()>>) {
        self.peer.unsent.fetch_add(frames.capacity(), Relaxed);
        let (peer, charge) = (self.peer.clone(), self.peer.budget.output.charge(frames.capacity()));
        _ = self.stream.send_data(Unsent { bytes: frames.into(), peer, charge, watcher }, false);
    }

    pub fn end(&mut self, status: GrpcStatus, why: &str) {
        let mut trailers = HeaderMap::new();
        put_status(&mut trailers, status, why);
        _ = self.stream.send_trailers(trailers);
    }

    /// Drops what has not been written.
    pub fn abort(&mut self) {
        self.stream.send_reset(Reason::CANCEL);
    }
}
