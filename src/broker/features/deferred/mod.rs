//! Timers and transactions. A shard logs such a message as deferred instead of adding it to a
//! queue. The [`Scheduler`] later ends it: one append both delivers the message and marks it
//! finished, so that a crash can neither lose nor repeat it.

mod backoff;
mod browse;
mod bypass;
mod cancellations;
mod checks;
mod commands;
mod cursor;
mod pending;
mod policy;
mod quota;
mod schedule;
mod scheduler;
mod skew;
mod stats;
mod timers;
mod transactions;
mod turn;

pub use browse::Page;
pub use checks::CheckPolicy;
pub use commands::DeferredCommand;
pub use policy::{DelayLevels, Delivery, Policy};
pub use scheduler::{Effect, Scheduler};
pub use stats::TimerStats;
pub use transactions::{Check, Verdict};
