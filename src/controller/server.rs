//! The listener and its connections, on one thread.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::timeout;

use super::raft;
use super::requests::{self, Caller};
use super::service::Controller;
use crate::access::Security;
use crate::election::ConnectionId;
use crate::net::framed::Framed;
use crate::net::listener::{ConnectionLimit, Listener};
use crate::net::stream::Stream;
use crate::protocol::Decoder;
use crate::runtime::backend::Backend;
use crate::store::disk::Directory;

/// A connection is closed when it takes this long to send a frame or to take a reply.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// Serves on the calling thread's runtime, which is on `backend`. `addresses` are those of all the
/// controllers, and count only until their group has formed.
pub async fn start(
    (socket, limit): (TcpListener, ConnectionLimit),
    data_dir: &Path,
    addresses: Vec<String>,
    security: Arc<Security>,
    backend: Backend,
) -> io::Result<Rc<Controller>> {
    let opened = raft::open(Arc::new(Directory::lock(data_dir)?), security.dialer.clone()).await;
    let opened = opened.map_err(|error| {
        io::Error::other(format!("cannot open the data directory {}: {error}", data_dir.display()))
    })?;
    let mut listener = Listener::new(socket, limit, security.trusted_proxies())?;
    let controller = Controller::start(opened, security);
    spawn_local(controller.clone().found(addresses));
    let served = controller.clone();
    spawn_local(async move {
        for id in (0..).map(ConnectionId) {
            let ((stream, address, permit), controller) = (listener.accept().await, served.clone());
            spawn_local(async move {
                let mut caller = Caller { id, address, broker: None };
                if let Err(error) = answer_all(&controller, &mut caller, stream, backend).await {
                    tracing::debug!("the connection from {address} ended: {error}");
                }
                caller.broker.iter().for_each(|broker| controller.hang_up(broker, id));
                drop(permit);
            });
        }
    });
    Ok(controller)
}

async fn answer_all(
    controller: &Rc<Controller>,
    caller: &mut Caller,
    stream: TcpStream,
    backend: Backend,
) -> io::Result<()> {
    let security = &controller.security;
    let (mut framed, mut decoder) =
        (Framed::new(Stream::new(stream, backend)?, security.accept()?), Decoder::default());
    while let Some(frame) = timeout(IDLE_LIMIT, framed.read()).await?? {
        let request = decoder.decode(&frame).map_err(io::Error::other)?;
        framed.is_trusted |= security.rules().is_some_and(|it| it.is_from_admin(&request));
        match requests::answer(controller, caller, &request).await {
            // Without a reply there is no write to await, so a sleep lets other connections run.
            reply if reply.is_empty() => tokio::time::sleep(Duration::from_millis(1)).await,
            reply => timeout(IDLE_LIMIT, framed.write(reply)).await??,
        }
    }
    Ok(())
}
