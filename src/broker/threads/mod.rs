//! The loops that feed the features and carry out their effects.

pub mod archiver;
pub mod control;
pub mod log;
pub mod readers;
pub mod scheduler;
pub mod shard;
pub mod store;
