//! The broker's rules. Each takes an input and the time, and writes its effects to a buffer. None
//! opens a socket or a file, reads a clock, or knows a protocol.
//!
//! A reader's job and the scheduler are handed parts of the store, whose reads block. So those two
//! never run on a shard.

pub mod assignment;
pub mod deferred;
pub mod fanout;
pub mod filter;
pub mod groups;
pub mod owners;
pub mod pop_routing;
pub mod producers;
pub mod queues;
pub mod replication;
pub mod retention;
pub mod retry;
pub mod round_robin;
pub mod routing;
pub mod send;
pub mod topics;
pub mod traffic;
pub mod two_way_map;
pub mod users;
