//! The services of the control thread, which do all that is off the hot path.
//!
//! Each service owns its state, and is given only the services and inboxes that it needs. Front
//! ends call their methods with typed commands.

pub mod catalog;
pub mod controllers;
pub mod deferred;
pub mod health;
pub mod locks;
pub mod lookups;
pub mod membership;
pub mod registration;
pub mod replication;
pub mod role;
pub mod routes;
pub mod scrape;
pub mod stats;
