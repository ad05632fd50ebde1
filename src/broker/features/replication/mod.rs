//! Masters and slaves, as logic without I/O.
//!
//! On the control thread, a [`Replica`] runs the sequence of its node's role: start-up, leader or
//! follower. On the log's thread, the [`Replicator`] stands between the writer and the rest of the
//! broker. [`crate::election`] has the rules by which an operator or the controllers choose a master.

pub mod compatibility;
mod effect;
mod feed;
mod follower;
mod gate;
mod handshake;
mod identity;
mod leader;
mod member;
mod output;
mod replica;
mod replicator;
mod report;
mod roster;
mod session;
mod slave_offsets;
mod startup;
mod sync_set;
#[cfg(test)]
mod tests;

pub use self::effect::*;
pub use self::handshake::{Hello, Verdict, Welcome};
pub use self::output::{Output, SlaveReply};
pub use self::replica::Replica;
pub use self::replicator::{Command, LogView, Progress, Replicator, Settings};
pub use self::report::{Mode, Replication, Report, Role, SlaveState, Upstream};
pub use self::slave_offsets::{SlaveOffset, SlaveOffsets};
pub use self::sync_set::Membership;
