//! `ringmq ready`: a server's `/readyz`, for images that have no HTTP client.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{self, Body};
use clap::Args;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::session::{Outcome, fail};
use super::table::print;
use super::values::{self, reachable};

const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const ASK_EVERY: Duration = Duration::from_millis(50);
const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq ready --http 127.0.0.1:5557
  ringmq ready --http 127.0.0.1:5557 --wait 30s

It exits with 1, and prints the reasons, if the server is not ready.")]
pub struct ReadyCommand {
    /// The server's --http address
    #[arg(long, value_name = "ADDR", env = "RINGMQ_HTTP", value_parser = values::address)]
    http: SocketAddr,

    /// Go on asking for this long
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    wait: Duration,
}

impl ReadyCommand {
    pub async fn run(self) -> Outcome {
        let (address, start) = (reachable(self.http), Instant::now());
        loop {
            let problem = match timeout(ANSWER_WITHIN, probe(&address)).await {
                Ok(Ok((StatusCode::OK, text))) if text == "ok\n" => return Ok(print("ready\n")?),
                Ok(Ok((StatusCode::SERVICE_UNAVAILABLE, reasons))) => {
                    format!("is not ready: {}", Vec::from_iter(reasons.lines()).join("; "))
                }
                Ok(Ok((status, _))) => format!("answers {status}, and not as RingMQ's --http does"),
                Ok(Err(error)) => {
                    format!("gives no HTTP answer: {error}; is it a server's --http?")
                }
                Err(_) => format!("has not answered in {} s", ANSWER_WITHIN.as_secs()),
            };
            if start.elapsed() >= self.wait {
                return Err(fail(format!("{address} {problem}")));
            }
            sleep(ASK_EVERY).await;
        }
    }
}

async fn probe(address: &str) -> Result<(StatusCode, String), Box<dyn std::error::Error>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get("/readyz").header(HOST, address).body(Body::empty())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body::to_bytes(Body::new(body), MAX_BODY_BYTES).await?;
    Ok((head.status, String::from_utf8_lossy(&body).into()))
}
