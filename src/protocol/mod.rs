//! Apache RocketMQ's Remoting protocol: frames, headers, bodies and codes, and the signatures and
//! TLS settings that secure it. Its gRPC API is in `grpc`. Only the dialer opens a socket.

pub mod bodies;
mod code;
mod command;
mod compact;
mod decode;
pub(crate) mod dialer;
mod encode;
mod fields;
#[cfg(feature = "server")]
pub mod grpc;
pub mod handle;
mod head;
#[cfg(feature = "server")]
pub mod http2;
mod json;
pub mod queue_map;
mod refusal;
pub(crate) mod retry_policy;
#[cfg(feature = "server")]
pub(crate) mod settings;
pub mod signature;
pub(crate) mod summaries;
mod template;
#[cfg(test)]
mod tests;
pub(crate) mod tls;

pub use code::{RequestCode, Status};
pub use command::Command;
#[cfg(feature = "server")]
pub(crate) use command::{LANGUAGES, parse_bool, parse_int};
pub use decode::{Decoder, MAX_FRAME_BYTES, frame_len};
pub use encode::FrameWriter;
pub use fields::FrameError;
pub use head::{Encoding, Head, VERSION};
pub use refusal::Refusal;

/// Bits of a pull's `sysFlag`.
pub mod pull_flag {
    /// The pull commits an offset too.
    pub const COMMIT: i32 = 1;
    /// The pull may wait at the end of the queue.
    pub const SUSPEND: i32 = 2;
    /// The pull brings its own subscription.
    pub const SUBSCRIPTION: i32 = 4;
}
