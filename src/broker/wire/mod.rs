//! The Remoting front end: turns requests into the broker's own terms, and answers into replies.

mod queue_request;
mod reply;
mod send_request;

pub use queue_request::{Route, Tables, is_queue_request, route};
pub use reply::{Stored, write_answer, write_members_changed};
pub use send_request::{is_send, send_request, wanted_topic};
