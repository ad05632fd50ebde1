//! Serves an axum router within limits on connections, time and size, which `axum::serve` lacks.
//! A connection carries one request.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_DISCARDED_BYTES: u64 = 1 << 20;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Accepting fails for as long as there is no descriptor, so the loop must not spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// hyper sends no response when the header times out.
const TIMED_OUT: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\r\n";

#[derive(Clone, Copy)]
pub struct Limits {
    /// One more closes the oldest, so that idle connections cannot shut others out.
    pub connections: usize,
    pub header_bytes: usize,
    /// For a request and its response.
    pub time: Duration,
}

pub async fn serve(socket: TcpListener, router: Router, limits: Limits) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() == limits.connections
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let serving = serve_connection(stream, router.clone(), limits);
        open.push_back(tokio::spawn(timeout(limits.time, serving)));
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    router: Router,
    limits: Limits,
) -> io::Result<u64> {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(limits.header_bytes)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        .await;
    if served.is_err_and(|error| error.is_timeout()) {
        stream.write_all(TIMED_OUT).await?;
        stream.shutdown().await?;
    }
    // Closing with unread input would reset the connection, and lose the response.
    tokio::io::copy(&mut stream.take(MAX_DISCARDED_BYTES), &mut tokio::io::sink()).await
}
