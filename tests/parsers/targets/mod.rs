//! What must hold for any input to a parser. The seeded tests and the fuzzers both run this.
//!
//! Each target has `seeds`, which are valid inputs, and `check`, which panics on a broken promise
//! and otherwise tells whether the input was accepted.

pub mod archive;
pub mod bodies;
pub mod changes;
pub mod elections;
pub mod filters;
pub mod frames;
pub mod grpc;
pub mod headers;
pub mod http2;
mod parts;
pub mod store;
pub mod texts;
