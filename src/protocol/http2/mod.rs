//! The server's side of HTTP/2 (RFC 9113), as far as gRPC needs it, without I/O.
//!
//! A general library builds a map of each request's dozen headers, and two more for its response.
//! That took twice as long as all the rest of a send. Here a header that the client repeats costs one
//! count of references, and a response's headers are constant bytes.

pub mod frame;
pub mod hpack;
mod server;
#[cfg(test)]
mod tests;

pub use server::{Event, MAX_STREAMS, Server, StreamId};
