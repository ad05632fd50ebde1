//! Connections on which many requests are under way at once.
//!
//! Callers encode into a shared buffer, so requests leave in the order of the calls. One task
//! writes out all that has gathered, and another hands each reply to whatever waits for it.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsConnector;

use super::mutex::lock;
use super::request::{Reply, Request};
use super::{Error, ErrorKind};
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::Signer;
use crate::protocol::{
    Command, Decoder, FrameError, FrameWriter, Head, Refusal, RequestCode, Status, frame_len,
};

const READ_BYTES: usize = 64 << 10;
/// Room for requests that is kept between writes.
const KEPT_BYTES: usize = 1 << 20;

/// A request, and what becomes of its reply.
pub(super) trait Call: Send {
    fn write(&self, opaque: i32, out: &mut Vec<u8>);
    /// Called once, with no lock held.
    fn finish(self: Box<Self>, server: &Arc<str>, reply: Result<&Command, Error>);
}

/// What happens on a connection without being asked for.
pub(crate) enum Notice<'a> {
    /// A request that needs no answer, or has had a plain success for one.
    Call {
        server: &'a Arc<str>,
        command: &'a Command<'a>,
    },
    Closed,
}

pub(crate) type Listener = Arc<dyn Fn(Notice) + Send + Sync>;

/// At most one connection to each server, which is replaced once it has failed. A broker knows a
/// group's member by its connection, so each member has a pool of its own.
pub(super) struct Pool {
    connections: Mutex<FxHashMap<Arc<str>, Arc<Connection>>>,
    timeout: Duration,
    dialer: Dialer,
    listener: Option<Listener>,
}

impl Pool {
    pub(super) fn new(timeout: Duration, dialer: Dialer, listener: Option<Listener>) -> Self {
        Self { connections: Mutex::default(), timeout, dialer, listener }
    }

    /// The connection to `address`, which may still be connecting.
    pub(super) fn get(&self, address: &str) -> Arc<Connection> {
        let mut connections = lock(&self.connections);
        if let Some(connection) = connections.get(address).filter(|it| it.0.is_open()) {
            return connection.clone();
        }
        connections.retain(|_, connection| connection.0.is_open());
        let connection =
            Arc::new(Connection::open(address, self.timeout, &self.dialer, self.listener.clone()));
        connections.insert(address.into(), connection.clone());
        connection
    }

    /// Sends at once, so that several calls can be made first and awaited afterwards.
    pub(super) fn call(
        &self,
        address: &str,
        request: &Request,
    ) -> impl Future<Output = Result<Reply, Error>> + Send + use<> {
        self.get(address).call(request.clone())
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(lock(&self.connections).keys()).finish()
    }
}

pub(super) fn runtime_gone() -> Error {
    Error::new(ErrorKind::Connection, "the Tokio runtime has shut down").stored_if(true)
}

struct PendingCall {
    request: Request,
    done: oneshot::Sender<Result<Reply, Error>>,
}

impl Call for PendingCall {
    fn write(&self, opaque: i32, out: &mut Vec<u8>) {
        self.request.write(Head::request(self.request.code, opaque), out);
    }

    fn finish(self: Box<Self>, server: &Arc<str>, reply: Result<&Command, Error>) {
        _ = self.done.send(reply.map(|command| Reply::of(server.clone(), command)));
    }
}

/// One connection to a server. Once it has failed, so does every call. Dropping it closes it.
pub(crate) struct Connection(Arc<Shared>);

impl Connection {
    /// Connects in the background. Calls can be made at once.
    pub(crate) fn open(
        address: &str,
        timeout: Duration,
        dialer: &Dialer,
        listener: Option<Listener>,
    ) -> Self {
        let shared = Arc::new(Shared {
            server: address.into(),
            timeout,
            dialer: dialer.clone(),
            listener,
            state: Mutex::default(),
            has_output: Notify::new(),
            has_closed: Notify::new(),
        });
        tokio::spawn(Driver(shared.clone()).run());
        Self(shared)
    }

    pub(super) fn submit(&self, call: Box<dyn Call>) {
        self.0.submit(call, Duration::ZERO);
    }

    /// Sends at once. Any status counts as an answer.
    pub(crate) fn call(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Reply, Error>> + Send + use<> {
        let (done, reply) = oneshot::channel();
        let long_poll = request.long_poll;
        self.0.submit(Box::new(PendingCall { request, done }), long_poll);
        async { reply.await.unwrap_or_else(|_| Err(runtime_gone())) }
    }

    /// Only the reply to a later call shows that `request` has arrived.
    pub(super) fn send_one_way(&self, request: &Request) {
        request.write(Head::one_way(request.code), &mut lock(&self.0.state).output);
        self.0.has_output.notify_one();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close(self.0.lost("the client has closed it"));
    }
}

/// What a connection's callers and its two tasks share.
struct Shared {
    server: Arc<str>,
    timeout: Duration,
    dialer: Dialer,
    listener: Option<Listener>,
    state: Mutex<State>,
    has_output: Notify,
    has_closed: Notify,
}

#[derive(Default)]
struct State {
    output: Vec<u8>,
    /// How often the writer has taken the output.
    writes: u64,
    last_opaque: i32,
    waiting: FxHashMap<i32, Waiting>,
    failure: Option<Error>,
}

struct Waiting {
    call: Box<dyn Call>,
    deadline: Instant,
    /// The number of the write that carries the request. Until that write begins, the server cannot
    /// have seen the request.
    write: u64,
}

impl Shared {
    fn is_open(&self) -> bool {
        lock(&self.state).failure.is_none()
    }

    fn submit(&self, call: Box<dyn Call>, long_poll: Duration) {
        let deadline = Instant::now() + long_poll + self.timeout;
        let mut state = lock(&self.state);
        if let Some(failure) = state.failure.clone() {
            drop(state);
            return call.finish(&self.server, Err(failure));
        }
        // Never 0, which is what one-way requests carry.
        state.last_opaque = state.last_opaque.checked_add(1).unwrap_or(1);
        let (opaque, write, was_idle) = (state.last_opaque, state.writes, state.output.is_empty());
        call.write(opaque, &mut state.output);
        state.waiting.insert(opaque, Waiting { call, deadline, write });
        drop(state);
        if was_idle {
            self.has_output.notify_one();
        }
    }

    fn lost(&self, cause: impl fmt::Display) -> Error {
        let text = format_args!("lost the connection to {}: {cause}", self.server);
        Error::new(ErrorKind::Connection, text)
    }

    /// Fails all the calls that wait. Only the first failure counts.
    fn close(&self, failure: Error) {
        let mut state = lock(&self.state);
        if state.failure.is_some() {
            return;
        }
        state.failure = Some(failure.clone());
        state.output = Vec::new();
        let (waiting, writes) = (std::mem::take(&mut state.waiting), state.writes);
        drop(state);
        self.has_closed.notify_one();
        for Waiting { call, write, .. } in waiting.into_values() {
            call.finish(&self.server, Err(failure.clone().stored_if(write < writes)));
        }
        if let Some(listener) = &self.listener {
            listener(Notice::Closed);
        }
    }

    /// A request that is overdue ends the connection: the peer may be gone without a word. One
    /// timer serves all requests, since a timer for each would cost more than its encoding.
    async fn await_overdue(&self) -> Error {
        loop {
            let now = Instant::now();
            let first = lock(&self.state).waiting.values().map(|it| it.deadline).min();
            if first.is_some_and(|deadline| deadline <= now) {
                let text = format_args!("{} did not answer within {:?}", self.server, self.timeout);
                return Error::new(ErrorKind::Timeout, text);
            }
            // No request that is made meanwhile is due before a whole timeout has passed.
            sleep_until(first.into_iter().fold(now + self.timeout, Ord::min)).await;
        }
    }

    async fn connect_and_write(self: &Arc<Self>) -> Result<Infallible, Error> {
        let stream = self.dialer.connect(&self.server).await.map_err(|error| {
            Error::new(ErrorKind::Connection, format_args!("cannot reach {}: {error}", self.server))
        })?;
        stream.set_nodelay(true).map_err(|error| self.lost(error))?;
        let no_tls = |error| {
            let text = format_args!("cannot set up TLS with {}: {error}", self.server);
            Error::new(ErrorKind::Connection, text)
        };
        let Some((config, name)) = self.dialer.tls(&self.server).map_err(no_tls)? else {
            return self.converse(stream.into_split()).await;
        };
        let stream = TlsConnector::from(config).connect(name, stream).await;
        self.converse(tokio::io::split(stream.map_err(no_tls)?)).await
    }

    async fn converse(
        self: &Arc<Self>,
        (input, output): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Unpin),
    ) -> Result<Infallible, Error> {
        // Dropping the set ends the reader.
        let (mut reader, this) = (JoinSet::new(), self.clone());
        reader.spawn(async move {
            let Err(failure) = this.read(input).await;
            this.close(failure);
        });
        self.write(output).await
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> Result<Infallible, Error> {
        let (mut bytes, mut signer) = (Vec::new(), Signer::default());
        loop {
            self.has_output.notified().await;
            {
                let mut state = lock(&self.state);
                std::mem::swap(&mut state.output, &mut bytes);
                state.writes += 1;
            }
            self.dialer.sign(&mut signer, &mut bytes).map_err(|error| self.lost(error))?;
            socket.write_all(&bytes).await.map_err(|error| self.lost(error))?;
            socket.flush().await.map_err(|error| self.lost(error))?;
            bytes.clear();
            bytes.shrink_to(KEPT_BYTES);
        }
    }

    async fn read(&self, mut socket: impl AsyncRead + Unpin) -> Result<Infallible, Error> {
        let (mut input, mut decoder) = (BytesMut::new(), Decoder::default());
        let garbled = |error: FrameError| self.lost(error);
        loop {
            while let Some(length) = frame_len(&input).map_err(garbled)? {
                let Some(frame) = input.get(..length) else { break };
                self.dispatch(&decoder.decode(frame).map_err(garbled)?);
                input.advance(length);
            }
            input.reserve(READ_BYTES);
            if socket.read_buf(&mut input).await.map_err(|error| self.lost(error))? == 0 {
                return Err(self.lost("the server has closed it"));
            }
        }
    }

    fn dispatch(&self, command: &Command) {
        if command.head.is_reply() {
            let waiting = lock(&self.state).waiting.remove(&command.head.opaque);
            if let Some(waiting) = waiting {
                waiting.call.finish(&self.server, Ok(command));
            }
            return;
        }
        let is_heard = command.head.is_one_way() || command.code() == RequestCode::PUSH_REPLY;
        let listener = self.listener.as_ref().filter(|_| is_heard);
        listener.inspect(|listener| listener(Notice::Call { server: &self.server, command }));
        let mut state = lock(&self.state);
        // A server that asks and never reads must not fill the memory.
        if !command.head.is_one_way() && state.output.len() < KEPT_BYTES {
            match listener {
                Some(_) => FrameWriter::new(&mut state.output, command.head.reply(Status::SUCCESS))
                    .finish(&[]),
                None => Refusal::unsupported(command.code()).write(command.head, &mut state.output),
            }
            self.has_output.notify_one();
        }
    }
}

/// Closes its connection however its task ends, so that a client can outlive a runtime.
struct Driver(Arc<Shared>);

impl Driver {
    async fn run(self) {
        let failure = tokio::select! {
            Err(failure) = self.0.connect_and_write() => failure,
            failure = self.0.await_overdue() => failure,
            () = self.0.has_closed.notified() => return,
        };
        self.0.close(failure);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Dropped calls tell their callers themselves, and try nothing again.
        let abandoned = std::mem::take(&mut lock(&self.0.state).waiting);
        self.0.close(runtime_gone().never_stored());
        drop(abandoned);
    }
}
