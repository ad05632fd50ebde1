//! Accepts connections for as long as there is room for them, and turns the others away.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::proxy::TrustedProxies;
use crate::protocol::{Decoder, Refusal, RequestCode, frame_len};

/// Descriptors that connections leave to the store, beyond the descriptors that are open at the
/// start.
const SPARE_FILES: u64 = 96;
/// So many surplus connections at a time are told why. Any more are just closed.
const EXPLAINED_AT_ONCE: usize = 16;
pub const EXPLAIN_WITHIN: Duration = Duration::from_secs(1);
/// A connection that says nothing at all is closed after as long as an idle one.
const FIRST_BYTES_WITHIN: Duration = Duration::from_secs(120);
/// Accepting fails for as long as there is no descriptor, so the loop must not spin.
pub const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// One connection's share of the [`ConnectionLimit`], which is returned when this is dropped.
pub type Permit = OwnedSemaphorePermit;

/// How many connections a process takes. All its listeners share the limit.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    pub count: usize,
    free: Arc<Semaphore>,
    explaining: Arc<Semaphore>,
    refusal: Refusal,
}

impl ConnectionLimit {
    /// Allows `most` connections, or fewer if the limit on open files demands it. `own_files` is
    /// how many descriptors the process's threads will keep open.
    pub fn new(most: usize, own_files: usize) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        let by_files = files.saturating_sub(SPARE_FILES + own_files as u64).max(files / 4) as usize;
        let (count, cure) =
            if by_files < most { (by_files, "ulimit -n") } else { (most, "--memory") };
        let remark = format_args!("the server has its limit of {count} connections, set by {cure}");
        Self {
            count,
            free: Semaphore::new(count).into(),
            explaining: Semaphore::new(EXPLAINED_AT_ONCE).into(),
            refusal: Refusal::failed(remark),
        }
    }

    pub fn take(&self) -> Option<Permit> {
        self.free.clone().try_acquire_owned().ok()
    }

    /// For a connection that there is no room for, if it can be told so.
    pub fn take_to_explain(&self) -> Option<Permit> {
        self.explaining.clone().try_acquire_owned().ok()
    }

    /// Why there is no room.
    pub fn cause(&self) -> &str {
        &self.refusal.remark
    }

    pub fn taken(&self) -> usize {
        self.count - self.free.available_permits()
    }
}

/// A blocking socket, its client's address, and its permit.
pub type Accepted = (TcpStream, SocketAddr, Permit);

pub struct Listener {
    socket: tokio::net::TcpListener,
    limit: ConnectionLimit,
    proxies: TrustedProxies,
    /// Connections whose first bytes have yet to show whether a balancer has made them.
    silent: JoinSet<Option<Accepted>>,
    warned_at: Option<Instant>,
}

impl Listener {
    pub fn new(
        socket: std::net::TcpListener,
        limit: ConnectionLimit,
        proxies: TrustedProxies,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = tokio::net::TcpListener::from_std(socket)?;
        Ok(Self { socket, limit, proxies, silent: JoinSet::new(), warned_at: None })
    }

    /// The next connection that there is room for, once it has sent something.
    pub async fn accept(&mut self) -> Accepted {
        loop {
            tokio::select! {
                biased;
                Some(outcome) = self.silent.join_next() => {
                    if let Ok(Some(accepted)) = outcome {
                        return accepted;
                    }
                }
                arrival = self.socket.accept() => match arrival {
                    Ok((stream, peer)) => self.admit(stream, peer),
                    Err(error) => {
                        self.warn(&error.to_string());
                        sleep(PAUSE_AFTER_ERROR).await;
                    }
                },
            }
        }
    }

    fn admit(&mut self, stream: tokio::net::TcpStream, peer: SocketAddr) {
        let proxies = self.proxies.clone();
        if let Some(permit) = self.limit.take() {
            self.silent.spawn(async move {
                let opening = timeout(FIRST_BYTES_WITHIN, open(stream, peer, &proxies));
                let (stream, client) =
                    opening.await.ok()?.inspect_err(|it| report(peer, it)).ok()?;
                Some((stream, client, permit))
            });
            return;
        }
        let refusal = self.limit.refusal.clone();
        self.warn(&refusal.remark);
        if let Some(permit) = self.limit.take_to_explain() {
            let explanation = refuse_first_request(stream, peer, proxies, refusal);
            tokio::spawn(async move { drop((timeout(EXPLAIN_WITHIN, explanation).await, permit)) });
        }
    }

    fn warn(&mut self, problem: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("cannot accept connections: {problem}");
        }
    }
}

async fn open(
    mut stream: tokio::net::TcpStream,
    peer: SocketAddr,
    proxies: &TrustedProxies,
) -> io::Result<(TcpStream, SocketAddr)> {
    let client = proxies.client_address(&mut stream, peer).await?;
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    Ok((stream, client))
}

/// A balancer's health check connects and leaves, which is no news.
fn report(peer: SocketAddr, error: &io::Error) {
    match error.kind() {
        io::ErrorKind::Other => tracing::warn!("closing the connection from {peer}: {error}"),
        _ => tracing::debug!("the connection from {peer} has ended: {error}"),
    }
}

async fn refuse_first_request(
    mut stream: tokio::net::TcpStream,
    peer: SocketAddr,
    proxies: TrustedProxies,
    refusal: Refusal,
) -> Option<()> {
    proxies.client_address(&mut stream, peer).await.ok()?;
    let (mut input, mut reply) = (Vec::with_capacity(64 << 10), Vec::new());
    while frame_len(&input).ok()?.is_none_or(|length| length > input.len()) {
        let has_room = input.len() < input.capacity();
        (has_room && stream.read_buf(&mut input).await.ok()? > 0).then_some(())?;
    }
    let request = Decoder::default().decode(&input).ok()?.head;
    // Java 4.x and C++ take any error for "the group has no offset", and would skip or replay the
    // queue. After a closed connection they ask again.
    if RequestCode(request.code) == RequestCode::QUERY_OFFSET {
        return None;
    }
    refusal.write(request, &mut reply);
    stream.write_all(&reply).await.ok()
}
