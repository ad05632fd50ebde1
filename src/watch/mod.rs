//! How a server is watched: its log, and its endpoints for Prometheus and for probes.

pub(crate) mod endpoints;
pub(crate) mod http;
pub mod logs;
