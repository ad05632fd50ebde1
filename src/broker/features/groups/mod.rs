//! The members of consumer groups, their subscriptions and their queue locks.

pub mod group;
pub mod locks;
pub mod members;
pub mod subscriptions;
