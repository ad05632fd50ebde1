//! RingMQ: a message broker and NameServer for Apache RocketMQ's clients.
//!
//! The modules serve the `ringmq` binary, its tests and its benchmarks. They are not an API.
//! Each imports only from those declared above it.

#[doc(hidden)]
pub mod message;

#[doc(hidden)]
pub mod protocol;

#[doc(hidden)]
pub mod runtime;

#[doc(hidden)]
pub mod metrics;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod broker;

#[doc(hidden)]
pub mod namesrv;

#[doc(hidden)]
pub mod bench;

#[doc(hidden)]
pub mod cli;
