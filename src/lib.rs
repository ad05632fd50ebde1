//! RingMQ: a message broker and NameServer for Apache RocketMQ's clients.
//!
//! [`client`] is the library. To build it without the server, turn off the default features.

// These macros panic on a closed pipe.
#![deny(clippy::print_stdout, clippy::print_stderr)]

// Only `client` is an API. The other modules show what the `ringmq` binary, its tests and its
// benchmarks import, and may change in any release.
// Each imports only from those declared above it.

#[doc(hidden)]
pub mod message;

#[doc(hidden)]
pub mod protocol;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod runtime;

#[cfg(feature = "server")]
mod net;

#[cfg(feature = "server")]
mod metrics;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod watch;

#[cfg(feature = "server")]
mod display;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod limit;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod access;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod bucket;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod store;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod election;

pub mod client;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod broker;

#[cfg(feature = "server")]
mod namesrv;

#[cfg(feature = "server")]
mod controller;

#[cfg(feature = "server")]
mod bench;

#[cfg(feature = "server")]
mod console;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
