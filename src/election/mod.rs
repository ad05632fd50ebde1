//! Which of a broker's replicas leads, as logic without I/O.
//!
//! Without controllers, an operator's tool runs a [`promotion`] by the `rules`. With them, each node
//! sends its [`Status`], and the [`Supervisor`] on the leading controller changes the broker's
//! [`Record`], which every node obeys.

mod choice;
mod observations;
mod orders;
pub mod promotion;
mod record;
mod rules;
mod status;
mod supervisor;

pub use self::observations::ConnectionId;
pub use self::orders::Order;
pub use self::record::{Enrolment, Incarnation, Intent, MAX_NODES, Record, Stage};
pub use self::rules::*;
pub use self::status::{Ballot, Briefing, LogEnd, Proposal, Status, Trouble};
pub use self::supervisor::{Decision, MAX_BROKERS, Supervisor};
