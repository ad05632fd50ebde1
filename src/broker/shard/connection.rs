//! One client connection: its buffers, and the operations that fill and drain them.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Token;
use crate::broker::caller::Peer;
use crate::message::record::Host;
use crate::protocol::{Refusal, frame_len};
use crate::runtime::driver::Driver;
use crate::runtime::host;

/// The receive buffer follows the traffic between these sizes, and passes them for a large frame.
const MIN_RECEIVE_BYTES: usize = 2 << 10;
const MAX_RECEIVE_BYTES: usize = 256 << 10;
/// It is halved after this many receives in a row that used little of it.
const SHRINK_AFTER: u8 = 16;
/// An empty send buffer larger than this is freed.
const KEPT_SEND_BYTES: usize = 2 << 20;
/// What a connection's requests may hold on other threads before it is no longer read.
const CREDIT_BYTES: usize = 32 << 20;

/// How far a connection is with a request that needs a topic or a group created first.
/// It reads nothing else meanwhile, so that its requests stay in order.
#[derive(Default)]
pub enum Creation {
    #[default]
    None,
    Awaited,
    Failed(Refusal),
}

pub struct Connection {
    pub peer: Arc<Peer>,
    pub host: Host,
    socket: Arc<TcpStream>,
    pub active_at: Instant,

    /// `input[taken..]` has arrived and has not been served. Empty while the kernel has it.
    pub input: Vec<u8>,
    pub taken: usize,
    receiving: bool,
    receive_bytes: usize,
    small_receives: u8,
    drained: bool,
    pub creation: Creation,
    pub credit_used: usize,

    /// Replies that no send has been started for. One send is in flight at a time.
    pub output: Vec<u8>,
    spare_output: Vec<u8>,
    /// What is left of the send in flight, which is the end of its buffer.
    sending_bytes: usize,

    /// It is on the table's list of those to serve, or of those to flush.
    pub to_serve: bool,
    pub to_flush: bool,
}

impl Connection {
    pub fn new(socket: TcpStream, peer: Arc<Peer>, now: Instant) -> Self {
        Self {
            host: peer.address.into(),
            peer,
            socket: Arc::new(socket),
            active_at: now,
            input: Vec::new(),
            taken: 0,
            receiving: false,
            receive_bytes: MIN_RECEIVE_BYTES,
            small_receives: 0,
            drained: false,
            creation: Creation::None,
            credit_used: 0,
            output: Vec::new(),
            spare_output: Vec::new(),
            sending_bytes: 0,
            to_serve: false,
            to_flush: false,
        }
    }

    /// Whether there is input to serve, and room for what serving it may bring.
    #[inline]
    pub fn may_serve(&self) -> bool {
        !self.receiving
            && !matches!(self.creation, Creation::Awaited)
            && self.credit_used < CREDIT_BYTES
            && !self.peer.is_congested()
    }

    /// Asks for more input, once all the whole frames have been served.
    pub fn receive(&mut self, driver: &mut Driver<Token>) {
        let mut buffer = std::mem::take(&mut self.input);
        buffer.drain(..std::mem::take(&mut self.taken));
        // The buffer grows with what has arrived, never with what was merely announced.
        let frame = frame_len(&buffer).ok().flatten().unwrap_or(0);
        let wanted = frame
            .min(2 * buffer.len())
            .max(buffer.len() + self.receive_bytes / 2)
            .max(self.receive_bytes);
        if buffer.capacity() > 2 * wanted {
            buffer.shrink_to(wanted);
        }
        buffer.reserve_exact(wanted - buffer.len());
        self.receiving = true;
        let token = Token::Received(self.peer.slot, self.peer.id);
        driver.receive(self.socket.clone(), buffer, self.drained, token);
    }

    pub fn received(&mut self, buffer: Vec<u8>, length: usize) {
        self.drained = buffer.len() < buffer.capacity();
        self.small_receives =
            if length < self.receive_bytes / 8 { self.small_receives + 1 } else { 0 };
        if !self.drained {
            self.receive_bytes = MAX_RECEIVE_BYTES.min(self.receive_bytes * 4);
        } else if self.small_receives == SHRINK_AFTER {
            (self.receive_bytes, self.small_receives) =
                (MIN_RECEIVE_BYTES.max(self.receive_bytes / 2), 0);
        }
        (self.input, self.receiving) = (buffer, false);
    }

    /// Starts to send the output, unless a send is in flight.
    pub fn flush(&mut self, driver: &mut Driver<Token>) {
        if self.sending_bytes == 0 && !self.output.is_empty() {
            let buffer =
                std::mem::replace(&mut self.output, std::mem::take(&mut self.spare_output));
            self.sending_bytes = buffer.len();
            self.send(buffer, driver);
        }
        self.publish_unsent();
    }

    fn send(&self, buffer: Vec<u8>, driver: &mut Driver<Token>) {
        let from = buffer.len() - self.sending_bytes;
        driver.send(self.socket.clone(), buffer, from, Token::Sent(self.peer.slot, self.peer.id));
    }

    pub fn sent(&mut self, mut buffer: Vec<u8>, length: usize, driver: &mut Driver<Token>) {
        self.sending_bytes -= length;
        if self.sending_bytes > 0 {
            self.send(buffer, driver);
        } else if buffer.capacity() <= KEPT_SEND_BYTES {
            buffer.clear();
            self.spare_output = buffer;
        }
        self.publish_unsent();
    }

    pub fn publish_unsent(&self) {
        self.peer.unsent.store(self.unsent_bytes(), Relaxed);
    }

    pub fn has_delivered_all(&self) -> bool {
        self.unsent_bytes() == 0 && !host::has_undelivered(&self.socket)
    }

    fn unsent_bytes(&self) -> usize {
        self.sending_bytes + self.output.len()
    }

    /// Frees the memory that a burst left behind.
    pub fn shrink(&mut self) {
        self.spare_output = Vec::new();
        self.output.shrink_to_fit();
    }

    /// Ends the operations in flight. The socket closes with the last of them.
    pub fn close(self) -> io::Result<()> {
        self.peer.closed.store(true, Relaxed);
        self.socket.shutdown(std::net::Shutdown::Both)
    }
}
