//! The load generator, which drives any RocketMQ broker by Remoting or gRPC, and its reports.

// Logic, which takes replies and the time, and writes requests to a buffer.
mod consumer;
mod grpc;
mod http2;
mod popper;
mod producer;
mod stamp;
mod tally;

// Sockets, threads and the host.
pub mod cluster;
mod connection;
mod fleet;
pub mod host;
mod run;
mod worker;

// Results.
pub mod comparison;
mod files;
pub mod report;
pub mod result;
pub mod sweep;
mod warnings;

pub use files::{cannot_write, write_file};
pub use run::Bench;
pub use stamp::BYTES as MIN_BODY_BYTES;
