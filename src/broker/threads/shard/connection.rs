//! One client connection, and the operations that fill and drain its buffers.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::net::SendFlags;

use super::Token;
use super::input::{Input, NoMemory};
use super::output::Output;
use crate::broker::api::{Error, Peer};
use crate::message::record::Host;
use crate::net::listener::Permit;
use crate::net::tls_session::TlsSession;
use crate::protocol::{Command, Refusal};
use crate::runtime::driver::{Driver, OperationId};
use crate::runtime::host;

/// After this long without traffic, a connection gives back its spare memory.
const QUIET: Duration = Duration::from_millis(500);
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

/// How far a connection is with a request that needs a topic or a group created first.
/// The connection reads nothing else meanwhile, so that its requests stay in order.
#[derive(Default)]
pub enum Creation {
    #[default]
    None,
    Awaited,
    Failed(Error),
}

/// Why the broker ends a connection.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("it was idle")]
    Idle,
    #[error("it has not finished its TLS handshake in 10 s")]
    SlowHandshake,
    #[error("memory is short, and it does not send the rest of its frame")]
    SlowToSend,
    #[error("memory is short, and it does not read its replies")]
    SlowToRead,
}

pub struct Connection {
    pub peer: Arc<Peer>,
    pub host: Host,
    socket: Arc<TcpStream>,
    /// With it, `input` and `output` still hold frames as they are.
    tls: Option<Box<TlsSession>>,
    _permit: Permit,
    /// When its first bytes came, if it has a TLS session.
    first_bytes_at: Option<Instant>,
    pub active_at: Instant,
    pub input: Input,
    receiving: Option<OperationId>,
    pub creation: Creation,
    /// Some of its sends may still be on their way to the master.
    pub has_forwarded: bool,
    pub output: Output,
    /// Whether the connection is on a list of those to serve, and on the list of those to flush.
    pub to_serve: bool,
    pub to_flush: bool,
}

impl Connection {
    pub fn new(
        socket: TcpStream,
        tls: Option<Box<TlsSession>>,
        permit: Permit,
        peer: Arc<Peer>,
        now: Instant,
    ) -> Self {
        Self {
            host: peer.address.into(),
            socket: Arc::new(socket),
            tls,
            _permit: permit,
            first_bytes_at: None,
            active_at: now,
            input: Input::new(&peer.budget.input),
            receiving: None,
            creation: Creation::None,
            has_forwarded: false,
            output: Output::new(&peer.budget.output),
            to_serve: false,
            to_flush: false,
            peer,
        }
    }

    /// Makes a replica's new connection pass for that of the client whose requests it will carry.
    /// Each of those has the client's own signature.
    #[cold]
    pub fn stand_for(&mut self, request: &Command) -> Result<(), Refusal> {
        let address = request.text("client")?.parse().map_err(Refusal::invalid)?;
        let hops = request.int("hops")?;
        let peer = Arc::get_mut(&mut self.peer);
        let peer =
            peer.ok_or_else(|| Refusal::invalid("this must be a connection's first request"))?;
        (peer.address, peer.hops, peer.account) = (address, hops, Default::default());
        self.host = address.into();
        Ok(())
    }

    /// Whether there is input to serve, and room for what serving it may bring.
    #[inline]
    pub fn may_serve(&self) -> bool {
        self.receiving.is_none()
            && !matches!(self.creation, Creation::Awaited)
            && self.peer.may_be_read()
    }

    pub fn receive(&mut self, driver: &mut Driver<Token>, now: Instant) -> Result<(), NoMemory> {
        let (buffer, token) = (
            self.input.take_buffer(&self.peer, now, self.tls.is_some())?,
            Token::Received(self.peer.slot, self.peer.id),
        );
        self.receiving =
            Some(driver.receive(self.socket.clone(), buffer, self.input.drained, token));
        self.active_at = now;
        Ok(())
    }

    pub fn received(&mut self, buffer: Vec<u8>, length: usize) {
        self.receiving = None;
        self.input.received(buffer, length);
    }

    /// Decrypts the last `length` bytes of the input, if it has a TLS session.
    #[inline]
    pub fn decrypt(&mut self, length: usize) -> io::Result<()> {
        if self.tls.is_none() {
            return Ok(());
        }
        self.first_bytes_at.get_or_insert(self.active_at);
        let from = self.input.bytes.len() - length;
        TlsSession::open(&mut self.tls, &mut self.input.bytes, from).inspect_err(|_| self.alert())
    }

    /// Tells the peer why TLS has failed, if the socket takes that at once.
    #[cold]
    fn alert(&mut self) {
        if let Some(tls) = self.tls.as_mut().filter(|_| self.output.is_empty()) {
            let mut alert = Vec::new();
            _ = tls.seal(&[], &mut alert);
            _ = rustix::net::send(&*self.socket, &alert, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    pub fn flush(&mut self, driver: &mut Driver<Token>, now: Instant) {
        if let Some(tls) = &mut self.tls
            && let Err(error) = self.output.seal(tls)
        {
            tracing::warn!("closing the connection from {}: {error}", self.peer.address);
            // The socket's next operation fails, and the table drops the connection.
            _ = self.socket.shutdown(std::net::Shutdown::Both);
        }
        let next = self.output.start(now).map(|buffer| (buffer, 0));
        self.send(next, driver);
    }

    pub fn sent(
        &mut self,
        buffer: Vec<u8>,
        length: usize,
        driver: &mut Driver<Token>,
        now: Instant,
    ) {
        let rest = self.output.sent(buffer, length, now);
        self.send(rest, driver);
    }

    fn send(&mut self, next: Option<(Vec<u8>, usize)>, driver: &mut Driver<Token>) {
        if let Some((buffer, from)) = next {
            driver.send(
                self.socket.clone(),
                buffer,
                from,
                Token::Sent(self.peer.slot, self.peer.id),
            );
        }
        self.publish_unsent();
    }

    pub fn publish_unsent(&mut self) {
        self.peer.unsent.store(self.output.account(), Relaxed);
    }

    pub fn has_delivered_all(&self) -> bool {
        self.output.is_empty() && !host::has_undelivered(&self.socket)
    }

    /// Takes back what memory it can, and says whether the connection must go.
    pub fn inspect(&mut self, driver: &mut Driver<Token>, now: Instant) -> Result<(), CloseReason> {
        let (quiet, line) = (now - self.active_at >= QUIET, &self.peer.budget.input_line);
        if now - self.active_at >= IDLE_LIMIT {
            return Err(CloseReason::Idle);
        }
        if self.tls.as_ref().is_some_and(|tls| tls.is_in_handshake())
            && self.first_bytes_at.is_some_and(|at| now - at >= HANDSHAKE_WITHIN)
        {
            return Err(CloseReason::SlowHandshake);
        }
        // A peer that does not read is not read either, so it keeps its receive buffer too.
        if self.output.is_stuck(now)
            && (self.peer.budget.output.is_short() || self.input.has_what_others_lack(line))
        {
            return Err(CloseReason::SlowToRead);
        }
        if quiet && self.output.has_memory() {
            self.output.shrink();
        }
        match self.receiving {
            Some(_) if self.input.is_hoarding(line, quiet, now) => {
                return Err(CloseReason::SlowToSend);
            }
            Some(receive) if quiet && self.input.is_oversized() => driver.cancel(receive),
            _ => {}
        }
        Ok(())
    }

    /// Ends the operations in flight. The socket closes with the last of them.
    pub fn close(self) -> io::Result<()> {
        self.peer.closed.store(true, Relaxed);
        self.socket.shutdown(std::net::Shutdown::Both)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use tokio::sync::Semaphore;

    use super::*;
    use crate::broker::Budget;
    use crate::broker::api::PeerId;
    use crate::runtime::driver::Engine;
    use crate::runtime::inbox::Doorbell;

    const POOL: usize = 8 << 20;
    const SECOND: Duration = Duration::from_secs(1);

    /// A connection that holds the first 100,000 bytes of a long frame.
    fn in_mid_frame(now: Instant) -> (Connection, Driver<Token>, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let peer = Peer::new(PeerId(0), address, 0, 0, Budget::new(8 * POOL));
        let mut connection =
            Connection::new(TcpStream::connect(address).unwrap(), None, permit, peer, now);
        connection.input.bytes = 1_000_000_u32.to_be_bytes().repeat(25_000);
        let mut driver = Driver::new(Engine::epoll().unwrap(), Doorbell::new().unwrap()).unwrap();
        assert!(connection.receive(&mut driver, now).is_ok());
        (connection, driver, listener)
    }

    #[test]
    fn a_pause_in_a_frame_is_borne_for_longer_while_nobody_lacks_memory() {
        let start = Instant::now();
        let (mut connection, mut driver, _listener) = in_mid_frame(start);
        // What others hold, the pause in seconds, and whether it may stay.
        let table = [(0, 60, true), (POOL / 2, 1, true), (POOL / 2, 2, false), (POOL, 1, false)];
        for (arrived, pause, stays) in table {
            let _others = connection.peer.budget.input.charge(arrived);
            let verdict = connection.inspect(&mut driver, start + pause * SECOND);
            assert_eq!(verdict.is_ok(), stays, "{arrived} bytes, {pause} s");
        }
    }

    #[test]
    fn a_handshake_has_ten_seconds_however_it_trickles() {
        let start = Instant::now();
        let (mut connection, mut driver, _listener) = in_mid_frame(start);
        let config = rustls::ServerConfig::builder_with_provider(crate::protocol::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(rustls::server::ResolvesServerCertUsingSni::new()));
        connection.tls = Some(TlsSession::accept(config.into(), false).unwrap());
        for (second, byte, stays) in [(0, 0x16, true), (9, 3, true), (10, 1, false)] {
            connection.active_at = start + second * SECOND;
            connection.received(vec![byte], 1);
            connection.decrypt(1).unwrap();
            assert_eq!(connection.inspect(&mut driver, connection.active_at).is_ok(), stays);
        }
    }

    #[test]
    fn a_slow_reader_stays_and_one_that_has_stopped_frees_what_is_short() {
        let start = Instant::now();
        let (mut connection, mut driver, _listener) = in_mid_frame(start);
        connection.received(Vec::new(), 1);
        connection.output.bytes = vec![0; 1000];
        let sending = connection.output.start(start).unwrap();
        connection.output.sent(sending, 500, start + 2 * SECOND).unwrap();
        let budget = connection.peer.budget;
        assert!(connection.inspect(&mut driver, start + 60 * SECOND).is_ok());
        for pool in [&budget.input, &budget.output] {
            let _others = pool.charge(POOL);
            assert!(connection.inspect(&mut driver, start + 3 * SECOND).is_ok());
            let verdict = connection.inspect(&mut driver, start + 4 * SECOND);
            assert!(matches!(verdict, Err(CloseReason::SlowToRead)));
        }
    }
}
