//! One call, from its headers to its last reply, and the memory that it takes meanwhile.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::AbortHandle;

use super::engine::UnsentMessages;
use super::errors::{Outcome, ensure};
use crate::access::Account;
use crate::broker::api::{Error, Peer};
use crate::protocol::grpc::{Code, Headers, Method, framing};
use crate::protocol::http2::StreamId;
use crate::runtime::memory::Charge;
use crate::store::pop::AttemptId;

/// What a call's stream and task are taken to use, beside its headers.
const CALL_BYTES: usize = 1024;
/// So much of a connection's calls, and of its requests, is taken however short memory is.
const LEAST_BYTES: usize = 16 << 10;

/// A call counts against its connection's share of the budget.
pub struct Call {
    pub stream: StreamId,
    pub method: Method,
    pub headers: Headers,
    /// Who has signed the call, once it has been [admitted](super::context::admit).
    pub account: Option<Arc<Account>>,
    peer: Arc<Peer>,
    charge: Charge,
    input: Charge,
    /// The bytes of the requests of all the connection's calls.
    all_input: Rc<Cell<usize>>,
}

/// How far a call has got.
pub enum Stage {
    Reading(Box<Reading>),
    /// A task has the call. That of a receive is ended if the client cancels it.
    Serving(Option<AbortHandle>),
    /// The reply has these messages.
    Delivering(Box<Delivering>),
}

pub struct Reading {
    pub call: Call,
    /// What has come of the next request, with its prefix.
    pub bytes: Vec<u8>,
    /// The sweeps since those bytes last doubled.
    pub sweeps: u32,
}

pub struct Delivering {
    pub unsent: UnsentMessages,
    /// The push consumer that is to have a lease on the messages, and the id of its receive.
    pub lessee: Option<(Rc<str>, Option<AttemptId>)>,
}

impl Call {
    pub fn new(
        stream: StreamId,
        method: Method,
        headers: Headers,
        peer: &Arc<Peer>,
        all_input: &Rc<Cell<usize>>,
    ) -> Result<Self, Error> {
        let (budget, used, bytes) =
            (peer.budget, peer.request_bytes.load(Relaxed), CALL_BYTES + headers.bytes());
        if used > LEAST_BYTES && used / 2 > budget.requests.free() {
            return Err(Error::NoMemory("calls"));
        }
        peer.request_bytes.fetch_add(bytes, Relaxed);
        let (charge, input) = (budget.requests.charge(bytes), budget.input.charge(0));
        Ok(Self {
            stream,
            method,
            headers,
            account: None,
            peer: peer.clone(),
            charge,
            input,
            all_input: all_input.clone(),
        })
    }

    /// Another call on the same stream, for one of its requests.
    pub fn again(&self) -> Result<Self, Error> {
        Self::new(self.stream, self.method, self.headers.clone(), &self.peer, &self.all_input)
    }

    /// Makes the call's request so many `bytes`, if there is room. A connection may use as much of
    /// the pool as is left to the others. Large requests leave the last quarter to small ones, unless
    /// one needs it by itself.
    pub fn charge_input(&mut self, bytes: usize) -> Result<(), Error> {
        let (pool, others) = (self.input.pool(), self.all_input.get() - self.input.bytes());
        let is_crowded = || pool.is_short() && pool.is_shared_with(&self.input);
        let is_short =
            others > pool.free().max(LEAST_BYTES) || (bytes > LEAST_BYTES && is_crowded());
        if is_short && bytes > self.input.bytes() {
            return Err(Error::NoMemory("requests"));
        }
        self.all_input.set(others + bytes);
        self.input.set(bytes);
        Ok(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.all_input.update(|all| all - self.input.bytes());
        self.peer.request_bytes.fetch_sub(self.charge.bytes(), Relaxed);
    }
}

impl Reading {
    /// Adds to the request. One that says it is longer than `limit` is refused with `too_large`.
    pub fn add(&mut self, data: &[u8], (limit, too_large): (usize, Code)) -> Outcome<()> {
        self.call.charge_input(self.bytes.len() + data.len())?;
        let doublings = self.bytes.len().checked_ilog2();
        self.bytes.extend_from_slice(data);
        if self.bytes.len().checked_ilog2() > doublings {
            self.sweeps = 0;
        }
        let Some(length) = framing::length(&self.bytes) else { return Ok(()) };
        ensure(
            self.bytes[0] == 0,
            Code::Unsupported,
            "the request is compressed, which is not supported",
        )?;
        ensure(
            length <= limit,
            too_large,
            format_args!("the request is {length} bytes long, and the limit is {limit}"),
        )
    }
}
