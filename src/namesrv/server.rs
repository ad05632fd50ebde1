//! The listener and its connections, on one `tokio-uring` thread.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_uring::net::TcpStream;
use tracing::{debug, warn};

use super::Routes;
use super::requests::{self, State};
use super::table::ConnectionId;
use super::values::Values;
use crate::access::Security;
use crate::net::framed::Framed;
use crate::net::listener::{ConnectionLimit, Listener, Permit};
use crate::protocol::Decoder;

/// A connection is closed when it takes this long to send a frame or to take a reply.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// A request that gets no reply waits for no write, so this pause is what lets other peers in.
const ONE_WAY_PAUSE: Duration = Duration::from_millis(1);
const EXPIRY_SCAN_PERIOD: Duration = Duration::from_secs(1);

/// Serves on the calling thread's `tokio-uring` runtime.
pub fn start(
    socket: TcpListener,
    limit: ConnectionLimit,
    data_dir: &Path,
    security: Arc<Security>,
) -> io::Result<Routes> {
    let values = Values::open(data_dir)?;
    let (address, (table, unsent)) = (socket.local_addr()?, Default::default());
    let state = Rc::new(State { address, table, values, unsent, security });
    let mut listener = Listener::new(socket, limit, state.security.trusted_proxies())?;
    let routes = Routes(state.clone());
    tokio_uring::spawn(expire_brokers(state.clone()));
    tokio_uring::spawn(async move {
        for id in (0..).map(ConnectionId) {
            let (stream, peer, _permit) = listener.accept().await;
            let connection = Connection { id, state: state.clone(), _permit };
            tokio_uring::spawn(connection.serve(TcpStream::from_std(stream), peer));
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

struct Connection {
    id: ConnectionId,
    state: Rc<State>,
    _permit: Permit,
}

impl Connection {
    async fn serve(self, stream: TcpStream, peer: SocketAddr) {
        match self.answer_all(stream).await {
            // No error of the operating system has this kind, so the peer has broken a rule.
            Err(error) if error.kind() == io::ErrorKind::Other => {
                warn!("the name server closed the connection from {peer}: {error}");
            }
            Err(error) => debug!("the connection from {peer} ended: {error}"),
            Ok(()) => {}
        }
        self.state.table.borrow_mut().disconnect(self.id);
    }

    async fn answer_all(&self, stream: TcpStream) -> io::Result<()> {
        let mut framed = Framed::new(stream, self.state.security.accept()?)?;
        let mut decoder = Decoder::default();
        while let Some(frame) = timeout(IDLE_LIMIT, framed.read()).await?? {
            let request = decoder.decode(&frame).map_err(io::Error::other)?;
            framed.is_trusted = framed.is_trusted
                || self.state.security.rules().is_some_and(|rules| rules.is_from_admin(&request));
            let (now, mut reply) = (Instant::now(), Vec::new());
            requests::answer(&self.state, self.id, &request, now, &mut reply).await;
            drop(frame);
            if reply.is_empty() {
                sleep(ONE_WAY_PAUSE).await;
            } else {
                let bytes = reply.capacity();
                let write = async { timeout(IDLE_LIMIT, framed.write(reply)).await? };
                self.state.unsent.track(bytes, write).await?;
            }
        }
        Ok(())
    }
}
