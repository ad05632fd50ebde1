//! `/metrics`, `/healthz` and `/readyz`.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::http::{self, Limits};
use super::logs::escape;
use crate::metrics::Page;

pub const LIMITS: Limits =
    Limits { connections: 16, header_bytes: 8 << 10, time: Duration::from_secs(15) };

/// Serves on the calling thread's runtime. `problems` gives the reasons why the
/// process is not ready, or, if its argument is true, is not a master that is.
pub fn start(
    socket: std::net::TcpListener,
    metrics: impl AsyncFn() -> Page + 'static,
    problems: impl AsyncFn(bool) -> Vec<String> + 'static,
) -> io::Result<()> {
    // However many scrapers ask, the other threads are queried for one at a time.
    let scraping = Mutex::new(());
    let scrape = async move |_| {
        let _turn = scraping.lock().await;
        ([(CONTENT_TYPE, Page::CONTENT_TYPE)], metrics().await.finish()).into_response()
    };
    let probe = async move |uri: Uri| match &problems(uri.query() == Some("master")).await[..] {
        [] => "ok\n".into_response(),
        problems => {
            let lines = String::from_iter(problems.iter().map(|problem| escape(problem) + "\n"));
            (StatusCode::SERVICE_UNAVAILABLE, lines).into_response()
        }
    };
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get_local(probe))
        .route("/metrics", get_local(scrape))
        .fallback((StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n"));
    socket.set_nonblocking(true)?;
    tokio::spawn(http::serve(TcpListener::from_std(socket)?, router, LIMITS));
    Ok(())
}

/// A route whose `handler` uses this thread's state. axum's own handlers must be `Send`, so each
/// request is passed to a local task, which ends early if the connection does.
fn get_local(handler: impl AsyncFn(Uri) -> Response + 'static) -> MethodRouter {
    let (requests, mut inbox) = mpsc::channel::<(Uri, oneshot::Sender<_>)>(LIMITS.connections);
    let handler = Rc::new(handler);
    tokio::task::spawn_local(async move {
        while let Some((uri, mut reply)) = inbox.recv().await {
            let handler = handler.clone();
            tokio::task::spawn_local(async move {
                tokio::select! {
                    response = handler(uri) => drop(reply.send(response)),
                    () = reply.closed() => {}
                }
            });
        }
    });
    get(move |uri: Uri| async move {
        let (reply, response) = oneshot::channel();
        let _ = requests.send((uri, reply)).await;
        response.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    })
}
