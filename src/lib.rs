//! RingMQ: a message broker and NameServer for Apache RocketMQ's clients.
//!
//! [`client`] is the library. To build it without the server, turn off the default features.

// The other modules serve the `ringmq` binary, its tests and its benchmarks. They are not an API.
// Each imports only from those declared above it.

#[doc(hidden)]
pub mod message;

#[doc(hidden)]
pub mod protocol;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod runtime;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod access;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod metrics;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod watch;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod store;

pub mod client;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod broker;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod namesrv;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod bench;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
