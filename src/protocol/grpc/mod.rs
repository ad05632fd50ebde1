//! The gRPC API of RocketMQ 5: its schema, gRPC's framing, and a channel that makes calls.
//!
//! The types are written by hand, so that the build needs no `protoc`. They have the fields that a
//! broker reads or writes. A `oneof` is written as optional fields, and a map as a list of entries,
//! which are the same on the wire.

/// Declares messages. Each field has its number, its name, its type, and its kind in prost's words.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:tt $field:ident: $type:ty = ($($kind:tt)*),)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

mod calls;
mod channel;
mod enums;
pub mod framing;
mod headers;
mod method;
mod types;

pub use calls::*;
pub use channel::{Channel, Replies, decode_reply};
pub use enums::*;
pub use headers::*;
pub use method::Method;
pub use types::*;
