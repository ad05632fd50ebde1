//! The Remoting front end: turns requests into the broker's own terms, and answers into replies.

mod held;
mod queue_request;
mod replica;
mod reply;
mod send_request;

pub use held::{check_request, decision, recall_request, write_held};
pub use queue_request::{Route, Tables, is_queue_request, route};
pub use replica::{
    confirm, confirmed, fetch, is_for_replicator, loaded, read_confirmed, read_loaded,
    to_replicator,
};
pub use reply::{Stored, members_changed, write_answer};
pub use send_request::{is_reply_message, is_send, max_retries, send_request, wanted_topic};
