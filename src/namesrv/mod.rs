//! The NameServer: brokers register their topics with it, and clients ask it for routes. A name
//! server has no leader and no peers, and keeps only a key-value table on disk.

mod accounts;
mod bodies;
mod metrics;
mod registration;
mod requests;
mod server;
mod table;
mod unsent;
mod values;

pub use metrics::Routes;
pub use server::start;
