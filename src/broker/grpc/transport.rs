//! One connection, from its first bytes to its end: a balancer's header, TLS or plain text, HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::replies::{Responder, Unsent};
use super::connection::Connection;
use super::dispatch;
use super::front::Front;
use crate::broker::api::{Peer, PeerId};
use crate::broker::features::queues::Update;
use crate::broker::inboxes::{ControlEvent, GrpcAccepted};
use crate::net::listener::EXPLAIN_WITHIN;
use crate::protocol::grpc::{Code, Status};

/// Clients keep further calls back until one of these has ended.
const MAX_CALLS: u32 = 2048;
const MAX_HEADER_BYTES: u32 = 8 << 10;
/// Requests are taken from HTTP/2 as they come, so this much is in transit and not in memory.
const WINDOW_BYTES: u32 = 1 << 20;
const HANDSHAKES_WITHIN: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

type Http2 = h2::server::Connection<Box<dyn Stream>, Unsent>;

pub async fn serve(front: Rc<Front>, accepted: GrpcAccepted) {
    let GrpcAccepted { stream, id, address, permits: _permits, refusal } = accepted;
    let limit = if refusal.is_some() { EXPLAIN_WITHIN } else { HANDSHAKES_WITHIN };
    let opened = timeout(limit, Box::pin(open(&front, stream, address))).await;
    let (mut http2, client) = match opened.unwrap_or_else(|late| Err(late.into())) {
        Ok(opened) => opened,
        // A balancer's health check connects and leaves, which is no news.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Err(error) => return tracing::warn!("closing the gRPC connection from {address}: {error}"),
    };
    let connection = Rc::new(connection(&front, id, client, &mut http2));
    if let Some(why) = refusal {
        let status = Status::new(Code::TooManyRequests, why);
        _ = timeout(limit, Box::pin(refuse_calls(&front, &connection, &mut http2, status))).await;
        return;
    }
    front.connections.borrow_mut().insert(id, connection.clone());
    front.connected.notify_one();
    tokio::select! {
        biased;
        () = connection.close.notified() => {}
        outcome = accept_calls(&front, &connection, &mut http2) => {
            _ = outcome.inspect_err(|why| tracing::debug!("the connection from {client} has ended: {why}"));
        }
    }
    connection.peer.closed.store(true, Relaxed);
    front.connections.borrow_mut().remove(&id);
    front.release(&connection, |_| true);
    connection.clients.take();
    connection.questions.take();
    front.engine.handles.control.post(ControlEvent::Disconnected(id));
    if connection.waiting_receives.get() > 0 {
        front.engine.handles.shards.update_all(Update::PeerLeft);
    }
}

/// Returns the connection, and the address of its client.
async fn open(
    front: &Front,
    stream: std::net::TcpStream,
    address: SocketAddr,
) -> io::Result<(Http2, SocketAddr)> {
    let (security, mut first) = (&front.config().security, [0]);
    stream.set_nodelay(true)?;
    let mut stream = TcpStream::from_std(stream)?;
    let client = security.trusted_proxies().client_address(&mut stream, address).await?;
    let stream: Box<dyn Stream> = match (stream.peek(&mut first).await?, first) {
        (0, _) => return Err(io::ErrorKind::UnexpectedEof.into()),
        (_, [TLS]) => Box::new(TlsAcceptor::from(security.tls_for_grpc()?).accept(stream).await?),
        _ if security.takes_plain_text() => Box::new(stream),
        _ => return Err(io::Error::other("it does not use TLS, which --tls-mode requires")),
    };
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_CALLS)
        // After a pause of the broker, a client has given up on all its calls.
        .max_pending_accept_reset_streams(MAX_CALLS as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .handshake(stream);
    let wrong_port =
        |why| format!("it does not speak HTTP/2 ({why}); Remoting clients need a name server");
    Ok((handshake.await.map_err(|why| io::Error::other(wrong_port(why)))?, client))
}

fn connection(front: &Front, id: PeerId, client: SocketAddr, http2: &mut Http2) -> Connection {
    let handles = &front.engine.handles;
    let (shard, thread) = ((id.0 % handles.shards.len() as u64) as usize, handles.threads.of(id));
    let peer = Peer::relayed(id, client, shard, thread, handles.config.budget);
    Connection::new(peer, http2.ping_pong().expect("nothing else has asked for it"))
}

async fn accept_calls(
    front: &Rc<Front>,
    connection: &Rc<Connection>,
    http2: &mut Http2,
) -> Result<(), h2::Error> {
    while let Some((request, respond)) = http2.accept().await.transpose()? {
        connection.pulse.borrow_mut().since_call = 0;
        let responder = Responder { respond, peer: connection.peer.clone() };
        dispatch::start(front, connection, request, responder);
    }
    Ok(())
}

async fn refuse_calls(front: &Front, connection: &Connection, http2: &mut Http2, status: Status) {
    while let Some(Ok((request, respond))) = http2.accept().await {
        let responder = Responder { respond, peer: connection.peer.clone() };
        dispatch::refuse(front, request.uri().path(), responder, status.clone());
    }
}
