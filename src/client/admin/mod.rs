//! What tools ask of a cluster, and what they work out from the answers.
//!
//! A [`Node`] takes single requests. A [`Cluster`] knows which nodes answer, and puts their answers
//! together. A read uses a slave where a master is down, and its [`Gaps`] name what it lacks. A
//! change is refused unless all the masters that it needs answer.

// The library alone offers only a few of these answers.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

#[cfg(feature = "server")]
mod admission;
#[cfg(feature = "server")]
mod alone;
mod browse;
mod cluster;
#[cfg(feature = "server")]
mod controllers;
mod dead_letters;
mod deferred;
#[cfg(feature = "server")]
mod discovery;
#[cfg(feature = "server")]
mod export;
mod group;
mod group_settings;
mod message;
mod node;
#[cfg(feature = "server")]
mod nodes;
mod paging;
mod producers;
#[cfg(feature = "server")]
mod promote;
mod reset;
#[cfg(feature = "server")]
mod status;
mod summaries;
mod topic;
#[cfg(feature = "server")]
mod topic_share;
mod trace;
#[cfg(feature = "server")]
mod users;

pub(crate) use self::cluster::{Cluster, Gaps, Replica, gather};
#[cfg(feature = "server")]
pub(crate) use self::controllers::{ControllerState, Controllers, controller_state};
pub(crate) use self::dead_letters::{DeadLetters, Disposal, Selection};
pub(crate) use self::deferred::DeferredWalk;
#[cfg(feature = "server")]
pub(crate) use self::discovery::{Discovery, report_of};
pub(crate) use self::group::{GroupState, Progress, is_system_group, summary};
pub(crate) use self::group_settings::GroupSettings;
pub(crate) use self::message::{Fate, Lookup};
pub(crate) use self::node::*;
#[cfg(feature = "server")]
pub(crate) use self::nodes::{NodeState, version_in};
pub(crate) use self::paging::{Anchor, Brief, MessagePage};
#[cfg(feature = "server")]
pub(crate) use self::promote::{Promoted, PromotionPlan, await_term};
pub(crate) use self::reset::{Move, Plan, Target};
#[cfg(feature = "server")]
pub(crate) use self::status::{CERTIFICATE_NOTICE, Problem};
pub(crate) use self::summaries::{GroupSummary, TopicSummary};
pub(crate) use self::topic::{
    ACCESSES, NewTopic, TYPES, TopicChange, TopicState, open_with_offsets,
};
pub(crate) use self::trace::TraceEvent;
#[cfg(feature = "server")]
pub(crate) use self::{topic_share::TopicShare, users::UserState};
