//! One connection's socket, from its first bytes to its end: a balancer's header, TLS or plain text,
//! and then bytes to and from HTTP/2.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::Connection;
use super::front::{Dispatcher, Front};
use crate::broker::api::Peer;
use crate::broker::features::queues::Update;
use crate::broker::inboxes::{ControlEvent, GrpcAccepted};
use crate::net::listener::EXPLAIN_WITHIN;
use crate::protocol::grpc::{Code, Status};
use crate::protocol::http2::frame::{NO_ERROR, Violation};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// A connection is not read while so many bytes wait for its socket.
const MAX_UNWRITTEN_BYTES: usize = 192 << 10;

trait Stream: AsyncRead + AsyncWrite {}

impl<T: AsyncRead + AsyncWrite> Stream for T {}

struct Transport {
    stream: Pin<Box<dyn Stream>>,
    dispatcher: Dispatcher,
    /// The start of a frame that is not whole yet.
    rest: Vec<u8>,
    /// There is no room for the connection, which lasts only long enough to be told so.
    refusal: Option<Status>,
}

pub async fn serve(front: Rc<Front>, accepted: GrpcAccepted) {
    let GrpcAccepted { stream, id, address, permits: _permits, refusal } = accepted;
    let limit = if refusal.is_some() { EXPLAIN_WITHIN } else { HANDSHAKE_WITHIN };
    let opened = timeout(limit, Box::pin(open(&front, stream, address))).await;
    let (stream, client) = match opened.unwrap_or_else(|late| Err(late.into())) {
        Ok(opened) => opened,
        Err(error) => return report(address, &error),
    };
    let handles = &front.engine.handles;
    let (shard, thread) = ((id.0 % handles.shards.len() as u64) as usize, handles.threads.of(id));
    let connection =
        Rc::new(Connection::new(Peer::relayed(id, client, shard, thread, handles.config.budget)));
    let dispatcher = Dispatcher { front: front.clone(), connection: connection.clone() };
    let refusal = refusal.map(|why| Status::new(Code::TooManyRequests, why));
    let mut transport = Transport { stream, dispatcher, rest: Vec::new(), refusal };
    if transport.refusal.is_some() {
        _ = Box::pin(timeout(limit, poll_fn(|context| transport.poll(context)))).await;
    } else {
        front.connections.borrow_mut().insert(id, connection.clone());
        front.connected.notify_one();
        report(client, &poll_fn(|context| transport.poll(context)).await);
    }

    connection.peer.closed.store(true, Relaxed);
    if connection.waiting_receives.get() > 0 {
        handles.shards.update_all(Update::PeerLeft);
    }
    transport.close();
    front.connections.borrow_mut().remove(&id);
    front.release(&connection, |_| true);
    connection.questions.take();
    handles.control.post(ControlEvent::Disconnected(id));
}

/// A client that leaves is no news, nor is a balancer's health check.
fn report(client: SocketAddr, error: &io::Error) {
    match error.kind() {
        ErrorKind::Other | ErrorKind::InvalidData => {
            tracing::warn!("closing the gRPC connection from {client}: {error}")
        }
        _ => tracing::debug!("the gRPC connection from {client} has ended: {error}"),
    }
}

/// Returns the stream, and the address of its client.
async fn open(
    front: &Front,
    stream: std::net::TcpStream,
    address: SocketAddr,
) -> io::Result<(Pin<Box<dyn Stream>>, SocketAddr)> {
    let (security, mut first) = (&front.config().security, [0]);
    stream.set_nodelay(true)?;
    let mut stream = TcpStream::from_std(stream)?;
    let client = security.trusted_proxies().client_address(&mut stream, address).await?;
    match (stream.peek(&mut first).await?, first) {
        (0, _) => Err(ErrorKind::UnexpectedEof.into()),
        (_, [TLS]) => Ok((
            Box::pin(TlsAcceptor::from(security.tls_for_grpc()?).accept(stream).await?),
            client,
        )),
        _ if security.takes_plain_text() => Ok((Box::pin(stream), client)),
        _ => Err(io::Error::other("it does not use TLS, which --tls-mode requires")),
    }
}

impl Transport {
    /// Reads once and writes what it can, so that the thread's other tasks get their turns. It is
    /// ready when the connection has ended.
    fn poll(&mut self, context: &mut Context) -> Poll<io::Error> {
        let connection = self.dispatcher.connection.clone();
        let wire = &connection.wire;
        let may_read = wire.http2().out.len() < MAX_UNWRITTEN_BYTES;
        let read = if may_read { self.read(context) } else { Poll::Pending };
        let (written, is_readable) =
            (self.write(context), wire.http2().out.len() < MAX_UNWRITTEN_BYTES);
        wire.account();
        match (wire.farewell.get(), read, written) {
            (Some(Violation(NO_ERROR, cause)), ..) => {
                return Poll::Ready(io::Error::new(ErrorKind::TimedOut, cause));
            }
            (Some(violation), ..) => return Poll::Ready(io::Error::other(violation)),
            (_, Poll::Ready(Err(error)), _) | (.., Poll::Ready(Err(error))) => {
                return Poll::Ready(error);
            }
            (_, read, _) if read.is_ready() || (is_readable && !may_read) => {
                context.waker().wake_by_ref()
            }
            _ => wire.waker.set(Some(context.waker().clone())),
        }
        Poll::Pending
    }

    fn read(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { stream, dispatcher, rest, refusal } = self;
        let (wire, buffer) =
            (&dispatcher.connection.wire, &mut *dispatcher.front.read_buffer.borrow_mut());
        let mut space = ReadBuf::new(&mut buffer[rest.len()..]);
        ready!(stream.as_mut().poll_read(context, &mut space))?;
        let end = match space.filled().len() {
            0 => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
            length => rest.len() + length,
        };
        buffer[..rest.len()].copy_from_slice(rest);
        let mut input = &buffer[..end];
        loop {
            let event = wire.http2().read(&mut input);
            match event {
                Ok(Some(event)) => dispatcher.take(event, refusal.as_ref()),
                Ok(None) => break,
                Err(violation) => {
                    wire.close(violation);
                    return Poll::Ready(Ok(()));
                }
            }
        }
        *rest = input.to_vec();
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let Connection { wire, pulse, .. } = &*self.dispatcher.connection;
        loop {
            wire.http2().refill();
            self.dispatcher.settle();
            let out = &mut wire.http2().out;
            if out.is_empty() {
                return self.stream.as_mut().poll_flush(context);
            }
            match ready!(self.stream.as_mut().poll_write(context, out))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                length => drop(out.drain(..length)),
            }
            pulse.since_write.set(0);
        }
    }

    /// Ends all calls, and says goodbye if the socket has room for that.
    fn close(&mut self) {
        let wire = &self.dispatcher.connection.wire;
        wire.http2().go_away(wire.farewell.get().unwrap_or(Violation(NO_ERROR, "")));
        _ = self.write(&mut Context::from_waker(Waker::noop()));
    }
}
