//! The server's side of HTTP/2 (RFC 9113), as far as gRPC needs it, without I/O.
//!
//! A general library builds a map of each request's dozen headers, and two more for its response.
//! With one, a send takes about 70% more CPU time. Here a header that the client repeats costs one
//! count of references, and a response's headers are constant bytes.

pub mod frame;
pub mod hpack;
mod server;
#[cfg(test)]
mod tests;

pub use server::{Event, MAX_STREAMS, Server, StreamId};
