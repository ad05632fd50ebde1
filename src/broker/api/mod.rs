//! What a client can ask of the broker, and what comes back, in no protocol's terms.
//!
//! A front end turns its requests into commands, and the replies and errors into its own frames.

mod command;
mod error;
mod peer;
mod pop;
mod recall;
mod reply;

pub use command::*;
pub use error::Error;
pub use peer::{Peer, PeerId, ReplyTo, RequestTag, Software};
pub use pop::*;
pub use recall::RecallHandle;
pub use reply::{Answer, Caller, Notice, PullResult, Pulled, Reply, Stored};
