//! The requests of one call, in gRPC's framing, and the memory that they take.

use std::cell::Cell;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use tokio::time::timeout;

use super::errors::{Outcome, ensure};
use crate::broker::api::{Error, Peer};
use crate::protocol::grpc::{Code, Status, framing};
use crate::runtime::memory::Charge;

/// A request up to this size is read however short memory is.
const SMALL_BYTES: usize = 16 << 10;
/// How long a client may pause in the middle of a request.
const PATIENCE: Duration = Duration::from_secs(10);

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

