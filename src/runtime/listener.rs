//! Accepts connections for as long as there is room for them, and turns the others away.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::protocol::{Decoder, Refusal, Status, frame_len};

/// Descriptors that connections leave to the store, beyond those that are open at the start.
const SPARE_FILES: u64 = 96;
/// So many surplus connections at a time are told why. Any more are just closed.
const EXPLAINED_AT_ONCE: usize = 16;
const EXPLAIN_WITHIN: Duration = Duration::from_secs(1);
/// Accepting fails for as long as there is no descriptor, so it must not spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A connection's place among those that the process allows. Dropping it frees the place.
pub type Permit = OwnedSemaphorePermit;

/// The places for connections, which all the listeners of a process share.
#[derive(Clone, Debug)]
pub struct Places {
    pub count: usize,
    free: Arc<Semaphore>,
    explaining: Arc<Semaphore>,
    refusal: Refusal,
}

impl Places {
    /// `most` places, or fewer if the limit on open files demands it. `own_files` is how many
    /// descriptors the process's threads will keep open.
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
            refusal: Refusal::new(Status::SYSTEM_ERROR, remark),
        }
    }

    pub fn taken(&self) -> usize {
        self.count - self.free.available_permits()
    }
}

pub struct Listener {
    socket: tokio::net::TcpListener,
    places: Places,
    warned_at: Option<Instant>,
}

impl Listener {
    pub fn new(socket: std::net::TcpListener, places: Places) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: tokio::net::TcpListener::from_std(socket)?, places, warned_at: None })
    }

    /// The next connection that there is room for, as a blocking socket for io_uring.
    pub async fn accept(&mut self) -> (TcpStream, SocketAddr, Permit) {
        loop {
            let problem = match self.try_accept().await {
                Ok(Some(accepted)) => return accepted,
                Ok(None) => self.places.refusal.remark.clone(),
                Err(error) => {
                    sleep(PAUSE_AFTER_ERROR).await;
                    error.to_string()
                }
            };
            if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                self.warned_at = Some(Instant::now());
                tracing::warn!("cannot accept connections: {problem}");
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Option<(TcpStream, SocketAddr, Permit)>> {
        let (stream, address) = self.socket.accept().await?;
        if let Ok(permit) = self.places.free.clone().try_acquire_owned() {
            let stream = stream.into_std()?;
            stream.set_nonblocking(false)?;
            stream.set_nodelay(true)?;
            return Ok(Some((stream, address, permit)));
        }
        if let Ok(permit) = self.places.explaining.clone().try_acquire_owned() {
            let explanation = refuse_first_request(stream, self.places.refusal.clone());
            tokio::spawn(async move { drop((timeout(EXPLAIN_WITHIN, explanation).await, permit)) });
        }
        Ok(None)
    }
}

async fn refuse_first_request(mut stream: tokio::net::TcpStream, refusal: Refusal) -> Option<()> {
    let (mut input, mut reply) = (Vec::with_capacity(64 << 10), Vec::new());
    while frame_len(&input).ok()?.is_none_or(|length| length > input.len()) {
        let has_room = input.len() < input.capacity();
        (has_room && stream.read_buf(&mut input).await.ok()? > 0).then_some(())?;
    }
    refusal.write(Decoder::default().decode(&input).ok()?.head, &mut reply);
    stream.write_all(&reply).await.ok()
}
