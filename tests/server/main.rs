//! The `ringmq` binary as its users meet it: over sockets, through its files and in `/proc`.

mod bad_input;
mod bench;
mod commands;
mod crashes;
mod damage;
mod files;
mod filters;
mod golden;
mod groups;
mod limits;
mod lookups;
mod name_server;
mod offsets;
mod pulling;
mod registration;
mod replies;
mod resources;
mod retention;
mod retries;
mod sending;
mod shards;
mod support;
mod timers;
mod topics;
mod transactions;
mod volumes;
