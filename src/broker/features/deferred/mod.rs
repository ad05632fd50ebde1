//! Timers and transactions. A shard logs such a message as held instead of adding it to a queue.
//! The [`Scheduler`] hears of it once it is committed, and later ends it: one append both delivers
//! the message and marks it finished, so that a crash can neither lose nor repeat it.

mod agenda;
mod cancellations;
mod checks;
mod commands;
mod figures;
mod misdated;
mod outbox;
mod overtaking;
mod pause;
mod pending;
mod policy;
mod quota;
mod schedule;
mod scheduler;
mod timers;
mod transactions;

pub use checks::CheckPolicy;
pub use commands::DeferredCommand;
pub use figures::{TimerFigures, TimerReport};
pub use outbox::Asker;
pub use policy::{DelayLevels, Delivery, Policy};
pub use scheduler::Scheduler;
pub use transactions::{Outlets, Verdict};
