//! The flags by which a server is watched, and what its endpoints say of the process as a whole.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracing::Level;

use super::values;
use crate::access::Security;
use crate::bench::host::resident_bytes;
use crate::broker::Broker;
use crate::controller::Controller;
use crate::message::Timestamp;
use crate::metrics::{Metric, Page};
use crate::namesrv::Routes;
use crate::net::listener::ConnectionLimit;
use crate::runtime::backend::Backend;
use crate::runtime::host;
use crate::watch::endpoints;
use crate::watch::logs::{self, Format};

const BUILD: Metric = ("ringmq_build_info", "Always 1, with the version.");
const IO: Metric = ("ringmq_io_info", "Always 1, with the backend: io_uring or epoll.");
const READY: Metric = ("ringmq_ready", "Whether /readyz succeeds.");
const CONNECTIONS: Metric = ("ringmq_connections", "Open connections of clients and servers.");
const MAX_CONNECTIONS: Metric = ("ringmq_max_connections", "The most connections that it takes.");
const DROPPED: Metric = ("ringmq_log_dropped_lines_total", "Log lines that were not written.");
const DENIED: Metric = ("ringmq_denied_requests_total", "Requests that the access rules denied.");
const FAILED_RELOADS: Metric = ("ringmq_failed_reloads_total", "Reloads that kept an old file.");
const RELOAD_FAILED: Metric = ("ringmq_last_reload_failed", "Whether the latest reload did so.");
const CERTIFICATE: Metric =
    ("ringmq_certificate_remaining_seconds", "The time until its certificate expires.");
const STARTED: Metric = ("process_start_time_seconds", "When it started, since the Unix epoch.");
const RESIDENT: Metric = ("process_resident_memory_bytes", "Resident memory.");
const UNREADY_SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub struct WatchFlags {
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:5557
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub http: Option<SocketAddr>,

    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// The least important lines that are logged
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser =
        PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|it| it.parse::<Level>()))]
    log_level: Level,
}

impl WatchFlags {
    pub fn start_logging(&self) -> io::Result<()> {
        logs::detach(self.log_format, self.log_level)
    }

    /// The descriptors that the endpoints may take.
    pub fn files(&self) -> usize {
        self.http.map_or(0, |_| endpoints::LIMITS.connections + 2)
    }

    pub fn start_endpoints(
        &self,
        limit: &ConnectionLimit,
        backend: Backend,
        security: &Arc<Security>,
    ) -> io::Result<Rc<Node>> {
        let node = Rc::new(Node {
            started_at: Timestamp::now(),
            backend,
            security: security.clone(),
            limit: limit.clone(),
            waiting: RefCell::new("starting".into()),
            phase: Cell::new(Phase::Starting),
            routes: OnceCell::new(),
            broker: OnceCell::new(),
            controller: OnceCell::new(),
        });
        if let Some(address) = self.http {
            let socket = host::listen(address, "--http")?;
            tracing::info!("serving metrics at http://{}/metrics", socket.local_addr()?);
            let (scraped, probed) = (node.clone(), node.clone());
            let metrics = async move || scraped.metrics().await;
            endpoints::start(socket, metrics, async move |master| probed.probe(master).await)?;
        }
        Ok(node)
    }
}

#[derive(Clone, Copy)]
pub enum Phase {
    Starting,
    Serving,
    Stopping,
}

/// What the endpoints report on. The servers are added as they start.
pub struct Node {
    started_at: Timestamp,
    backend: Backend,
    security: Arc<Security>,
    limit: ConnectionLimit,
    /// What the start is waiting for.
    pub waiting: RefCell<String>,
    pub phase: Cell<Phase>,
    pub routes: OnceCell<Routes>,
    pub broker: OnceCell<Broker>,
    pub controller: OnceCell<Rc<Controller>>,
}

impl Node {
    /// With `wants_master`, a node that does not take writes itself is not ready either.
    async fn probe(&self, wants_master: bool) -> Vec<String> {
        let is_master = self.broker.get().is_some_and(|it| it.health.is_master());
        let not_master = (wants_master && !is_master).then(|| "not the master".into());
        self.problems().await.into_iter().chain(not_master).collect()
    }

    /// Why the process is not ready.
    async fn problems(&self) -> Vec<String> {
        let waiting = self.waiting.borrow().clone();
        match (self.phase.get(), self.broker.get()) {
            (Phase::Stopping, _) => vec!["shutting down".into()],
            (Phase::Starting, _) => vec![waiting],
            (Phase::Serving, Some(_)) if !waiting.is_empty() => vec![waiting],
            (Phase::Serving, Some(broker)) => broker.health.problems().await,
            (Phase::Serving, None) => self.controller.get().map_or(Vec::new(), |it| it.problems()),
        }
    }

    async fn metrics(&self) -> Page {
        let mut page = Page::default();
        page.put(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        page.put(IO, &[("backend", &self.backend.to_string())], 1);
        let is_ready = self.problems().await.is_empty();
        page.put(READY, &[], u8::from(is_ready));
        page.put(CONNECTIONS, &[], self.limit.taken());
        page.put(MAX_CONNECTIONS, &[], self.limit.count);
        page.put(DROPPED, &[], logs::dropped_lines());
        page.put(STARTED, &[], self.started_at.0 as f64 / 1000.0);
        if let Some(bytes) = resident_bytes(std::process::id()) {
            page.put(RESIDENT, &[], bytes);
        }
        if let Some(routes) = self.routes.get() {
            routes.measure(&mut page);
        }
        if let Some(controller) = self.controller.get() {
            controller.measure(&mut page);
        }
        if let Some(broker) = self.broker.get() {
            // A thread that does not answer must not take the whole page with it.
            let time = if is_ready { Duration::MAX } else { UNREADY_SCRAPE_TIMEOUT };
            let _ = tokio::time::timeout(time, broker.scraper.measure(&mut page)).await;
        }
        // These come last, and so have a broker's labels, by which an alert names it.
        page.put(DENIED, &[], self.security.denials());
        page.put(FAILED_RELOADS, &[], self.security.failed_reloads());
        page.put(RELOAD_FAILED, &[], u8::from(self.security.reload_failure().is_some()));
        if let Some(validity) = self.security.validity() {
            page.put(CERTIFICATE, &[], validity.seconds_left());
        }
        page
    }
}
