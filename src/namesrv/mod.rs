//! The NameServer: brokers register their topics with it, and clients ask it for routes.
//! It has no leader and no peers, and keeps only a key-value table on disk.

mod bodies;
mod metrics;
mod requests;
mod server;
mod table;
mod values;

pub use metrics::Routes;
pub use server::NameServer;
