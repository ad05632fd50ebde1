//! The broker's rules. Each takes an input and the time, and writes its effects to a buffer. None
//! has a socket, a file or a clock, or knows a protocol.

pub mod deferred;
pub mod fanout;
pub mod filter;
pub mod groups;
pub mod owners;
pub mod producers;
pub mod queues;
pub mod replication;
pub mod retry;
pub mod round_robin;
pub mod routing;
pub mod send;
pub mod topics;
pub mod traffic;
pub mod two_way_map;
