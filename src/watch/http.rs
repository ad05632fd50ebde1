//! `/metrics`, `/healthz` and `/readyz`, with one request on each connection.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::logs::escape;

/// One more closes the oldest, so that idle connections cannot shut out a probe.
pub const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const CONNECTION_LIMIT: Duration = Duration::from_secs(15);
/// Accepting fails for as long as there is no descriptor, so it must not spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The process that is being watched.
pub trait Subject: 'static {
    fn metrics(&self) -> impl Future<Output = String>;
    /// Why it is not ready.
    fn problems(&self) -> impl Future<Output = Vec<String>>;
}

struct Endpoints<S> {
    subject: Rc<S>,
    /// However many ask, the threads get the questions of one scrape at a time.
    scraping: Mutex<()>,
}

/// Serves from now on, on the calling thread's `tokio-uring` runtime.
pub fn start(socket: std::net::TcpListener, subject: Rc<impl Subject>) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let socket = TcpListener::from_std(socket)?;
    let endpoints = Rc::new(Endpoints { subject, scraping: Mutex::new(()) });
    tokio_uring::spawn(async move {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = socket.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() == MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                let _ = oldest.await;
            }
            let serving = timeout(CONNECTION_LIMIT, endpoints.clone().serve(stream));
            open.push_back(tokio_uring::spawn(serving));
        }
    });
    Ok(())
}

/// A status line and a body.
type Response = (&'static str, String);

impl<S: Subject> Endpoints<S> {
    async fn serve(self: Rc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let request = timeout(REQUEST_LIMIT, read_request(&mut stream)).await;
        let request = request.unwrap_or(Err("408 Request Timeout"));
        let (status, body) = match &request {
            Ok((method, path)) => self.answer(method, path).await,
            Err(status) => refusal(status),
        };
        let mut response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
            body.len()
        );
        if !request.is_ok_and(|(method, _)| method == "HEAD") {
            response += &body;
        }
        drop(body);
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with unread input would reset the connection, and lose the response.
        tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await.map(drop)
    }

    async fn answer(&self, method: &str, path: &str) -> Response {
        match path.split_once('?').map_or(path, |(path, _)| path) {
            _ if !matches!(method, "GET" | "HEAD") => refusal("405 Method Not Allowed"),
            "/healthz" => ("200 OK", "ok\n".into()),
            "/readyz" => match &self.subject.problems().await[..] {
                [] => ("200 OK", "ok\n".into()),
                all => {
                    ("503 Service Unavailable", all.iter().map(|it| escape(it) + "\n").collect())
                }
            },
            "/metrics" => {
                let _turn = self.scraping.lock().await;
                ("200 OK", self.subject.metrics().await)
            }
            _ => ("404 Not Found", "there are /metrics, /healthz and /readyz\n".into()),
        }
    }
}

fn refusal(status: &'static str) -> Response {
    (status, format!("{status}\n"))
}

/// The method and the path, or the status that refuses them.
async fn read_request(stream: &mut TcpStream) -> Result<(String, String), &'static str> {
    const BAD: &str = "400 Bad Request";
    let (mut input, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    while length < input.len() {
        length += stream.read(&mut input[length..]).await.ok().filter(|n| *n > 0).ok_or(BAD)?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&input[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) => {
                return Ok((request.method.ok_or(BAD)?.into(), request.path.ok_or(BAD)?.into()));
            }
            Err(httparse::Error::TooManyHeaders) => break,
            Err(_) => return Err(BAD),
        }
    }
    Err("431 Request Header Fields Too Large")
}
