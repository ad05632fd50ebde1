//! Which of a broker's replicas leads, as logic without I/O. Nodes and tools follow the same rules.

pub mod promotion;
mod rules;

pub use self::rules::*;
