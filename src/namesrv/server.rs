//! The listener and its connections, on one thread.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::Routes;
use super::requests::{self, State};
use super::table::ConnectionId;
use super::values::Values;
use crate::access::Security;
use crate::net::framed::Framed;
use crate::net::listener::{Accepted, ConnectionLimit, Listener};
use crate::net::stream::Stream;
use crate::protocol::Decoder;
use crate::runtime::backend::Backend;

/// A connection is closed when it takes this long to send a frame or to take a reply.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// A request that gets no reply waits for no write, so this pause is what lets other peers in.
const ONE_WAY_PAUSE: Duration = Duration::from_millis(1);
const EXPIRY_SCAN_PERIOD: Duration = Duration::from_secs(1);

/// Serves on the calling thread's runtime, which is on `backend`.
pub fn start(
    socket: TcpListener,
    limit: ConnectionLimit,
    data_dir: &Path,
    security: Arc<Security>,
    backend: Backend,
) -> io::Result<Routes> {
    let values = Values::open(data_dir)?;
    let (address, (table, accounts, unsent)) = (socket.local_addr()?, Default::default());
    let state = Rc::new(State { address, table, accounts, values, unsent, security });
    let mut listener = Listener::new(socket, limit, state.security.trusted_proxies())?;
    let routes = Routes(state.clone());
    tokio::task::spawn_local(expire_brokers(state.clone()));
    tokio::task::spawn_local(async move {
        for id in (0..).map(ConnectionId) {
            tokio::task::spawn_local(serve(state.clone(), id, listener.accept().await, backend));
        }
    });
    Ok(routes)
}

async fn expire_brokers(state: Rc<State>) {
    loop {
        sleep(EXPIRY_SCAN_PERIOD).await;
        state.table.borrow_mut().expire(Instant::now());
    }
}

async fn serve(
    state: Rc<State>,
    id: ConnectionId,
    (stream, peer, _permit): Accepted,
    backend: Backend,
) {
    match answer_all(&state, id, (stream, peer), backend).await {
        // No error of the operating system has this kind, so the peer has broken a rule.
        Err(error) if error.kind() == io::ErrorKind::Other => {
            warn!("the name server closed the connection from {peer}: {error}");
        }
        Err(error) => debug!("the connection from {peer} ended: {error}"),
        Ok(()) => {}
    }
    state.table.borrow_mut().disconnect(id, Instant::now());
    state.accounts.borrow_mut().replace(id, Vec::new());
}

async fn answer_all(
    state: &State,
    id: ConnectionId,
    (stream, peer): (TcpStream, std::net::SocketAddr),
    backend: Backend,
) -> io::Result<()> {
    let mut framed = Framed::new(Stream::new(stream, backend)?, state.security.accept()?);
    let mut decoder = Decoder::default();
    while let Some(frame) = timeout(IDLE_LIMIT, framed.read()).await?? {
        let request = decoder.decode(&frame).map_err(io::Error::other)?;
        framed.is_trusted = framed.is_trusted
            || state.security.rules().is_some_and(|rules| rules.is_from_admin(&request));
        let reply = requests::answer(state, id, peer, &request).await;
        drop(frame);
        if reply.is_empty() {
            sleep(ONE_WAY_PAUSE).await;
        } else {
            let bytes = reply.capacity();
            let write = async { timeout(IDLE_LIMIT, framed.write(reply)).await? };
            state.unsent.track(bytes, write).await?;
        }
    }
    Ok(())
}
