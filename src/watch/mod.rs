//! How a server is watched: its log, and its endpoints for Prometheus and for probes.

pub mod http;
pub mod logs;
