//! The views, and the changes that they offer.

pub mod accounts;
pub mod dead_letters;
pub mod deferred;
pub mod disposal;
pub mod failures;
pub mod group;
pub mod group_changes;
pub mod latency;
pub mod lists;
pub mod message;
pub mod messages;
pub mod overview;
pub mod promote;
pub mod reset;
pub mod send;
pub mod sign_in;
mod tabs;
pub mod topic;
pub mod topic_changes;
