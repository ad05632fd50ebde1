//! Apache RocketMQ's Remoting protocol: frames, headers, bodies and codes, and the signatures and
//! TLS settings that secure it. No sockets.

pub mod bodies;
mod code;
mod command;
mod compact;
mod decode;
pub(crate) mod dialer;
mod encode;
mod json;
pub mod queue_map;
#[cfg(feature = "server")]
pub(crate) mod settings;
pub mod signature;
mod template;
#[cfg(test)]
mod tests;
pub(crate) mod tls;

pub use code::{RequestCode, Status};
pub use command::{Command, Encoding, Head, Refusal};
#[cfg(feature = "server")]
pub(crate) use command::{parse_bool, parse_int};
pub use decode::{Decoder, FrameError, frame_len};
pub use encode::FrameWriter;

/// The longest frame that clients accept, its length prefix included.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// The release whose behaviour RingMQ offers, 5.5.0, as an index into RocketMQ's version table.
pub const VERSION: i32 = 513;

/// Bits of a pull's `sysFlag`.
pub mod pull_flag {
    /// It commits an offset too.
    pub const COMMIT: i32 = 1;
    /// It may wait at the end of the queue.
    pub const HOLD: i32 = 2;
    /// It brings its own subscription.
    pub const SUBSCRIPTION: i32 = 4;
}
