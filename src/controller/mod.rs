//! The controller: one of three or five that choose each broker's master.
//!
//! Raft keeps one record for each broker, and nothing else. Whether a node is alive stays out of
//! it: every node reports to every controller, so a new leader can act at once. What the leader
//! makes of that is in [`crate::election`].

mod apache;
mod group;
mod raft;
mod requests;
mod server;
mod service;

pub use self::group::MAX_CONTROLLERS;
pub use self::server::start;
pub use self::service::Controller;
