//! Resolves the names in a command on its connection's shard, and decides where it goes next.

use std::cell::Cell;
use std::sync::Arc;

use super::filter::Filter;
use super::filter::recent::RecentFilters;
use super::groups::subscriptions::Subscriptions;
use super::queues::{Operation, Pull, Request};
use super::topics::{check_queue, no_group, refuse_internal};
use crate::broker::api::{
    CreateRequest, Error, PeerId, PullCommand, PullFilter, QueueCommand, QueueOperation,
};
use crate::message::{QueueKey, TopicId, names, perm};
use crate::store::catalog::{Catalog, Group, Topic};

/// No topic has this id, so its queues are all empty.
const NO_TOPIC: TopicId = TopicId(0);

/// What a shard sees of the control thread's tables during one turn.
pub struct Tables<'a> {
    pub catalog: &'a Catalog,
    subscriptions: &'a Subscriptions,
    auto_create: AutoCreate,
    /// Commands come in runs for one topic.
    last_topic: Cell<Option<&'a Topic>>,
}

/// What a command may create by naming it.
#[derive(Clone, Copy, Debug)]
pub struct AutoCreate {
    pub topics: bool,
    pub groups: bool,
}

#[derive(Debug)]
pub enum Route {
    /// To the shard that owns the queue.
    Owner(Request),
    /// The command can be routed once this topic or group exists.
    Create(CreateRequest),
}

impl<'a> Tables<'a> {
    pub fn new(
        catalog: &'a Catalog,
        subscriptions: &'a Subscriptions,
        auto_create: AutoCreate,
    ) -> Self {
        Self { catalog, subscriptions, auto_create, last_topic: Cell::new(None) }
    }

    #[inline]
    pub fn topic(&self, name: &[u8]) -> Option<&'a Topic> {
        if self.last_topic.get().is_none_or(|topic| topic.name.as_bytes() != name) {
            let found = str::from_utf8(name).ok().and_then(|name| self.catalog.topic(name));
            self.last_topic.set(found.map(Arc::as_ref));
        }
        self.last_topic.get()
    }

    /// What to create for a send to a topic that does not exist.
    #[cold]
    pub fn missing_topic(
        &self,
        topic: &[u8],
        template: String,
        queues: i32,
    ) -> Result<CreateRequest, Error> {
        let name = names::topic(topic)?;
        refuse_internal(name)?;
        if let Some(group) = name.strip_prefix(names::RETRY_PREFIX) {
            return Ok(CreateRequest::Retries(names::group(group.as_bytes())?.into()));
        }
        if !self.auto_create.topics {
            return Err(Error::NoTopic(name.into(), ", and --auto-create-topics is off"));
        }
        Ok(CreateRequest::Topic { name: name.into(), template, queues })
    }

    pub fn route(
        &self,
        command: QueueCommand,
        peer: PeerId,
        filters: &mut RecentFilters,
    ) -> Result<Route, Error> {
        let QueueCommand { topic: name, queue, operation } = command;
        let topic = self.topic(name.as_bytes());
        let key = QueueKey { topic: topic.map_or(NO_TOPIC, |topic| topic.id), queue };
        let existing = || topic.ok_or_else(|| Error::NoTopic(name.into(), ""));
        let (operation, commit) = match operation {
            QueueOperation::MinOffset => (Operation::MinOffset, None),
            QueueOperation::MaxOffset => (Operation::MaxOffset, None),
            QueueOperation::EarliestStoreTime => (Operation::EarliestTime, None),
            QueueOperation::Search { time, last_before } => {
                (Operation::Search { time, last_before }, None)
            }
            QueueOperation::GroupOffset { group, or_zero } => {
                // A pull consumer may ask before anything has created its deleted group again.
                let group = self.catalog.group_or_retired(group).map(|it| (it.id, it.created_at));
                (Operation::GroupOffset { group, or_zero }, None)
            }
            QueueOperation::CommitOffset { group: name, offset } => {
                let topic = existing()?;
                let Some(group) = self.catalog.group(name) else { return self.create_group(name) };
                check_queue(topic, queue, topic.read_queues.max(topic.write_queues))?;
                (Operation::CommitOnly, offset.map(|offset| (group.id, offset)))
            }
            QueueOperation::Pull(pull) => {
                let (topic, name) = (existing()?, pull.group);
                let Some(group) = self.catalog.group(name) else { return self.create_group(name) };
                check_queue(topic, queue, topic.read_queues)?;
                let PullCommand { offset, max_records, max_wait, commit, filter, .. } = pull;
                let filter = self.pull_filter(filter, topic, group, peer, filters)?;
                let pull = Pull { offset, max_records, filter, max_wait };
                (Operation::Pull(group.id, pull), commit.map(|offset| (group.id, offset)))
            }
        };
        Ok(Route::Owner(Request { queue: key, commit, operation }))
    }

    fn create_group(&self, name: &str) -> Result<Route, Error> {
        if !self.auto_create.groups {
            return Err(no_group(name));
        }
        Ok(Route::Create(CreateRequest::Group(names::group(name.as_bytes())?.into())))
    }

    /// The filter of a pull, if the group may read the topic.
    fn pull_filter(
        &self,
        filter: PullFilter,
        topic: &Topic,
        group: &Group,
        peer: PeerId,
        filters: &mut RecentFilters,
    ) -> Result<Filter, Error> {
        let forbidden = |what, name, why| Err(Error::Forbidden(format!("{what} {name} {why}")));
        if topic.perm & perm::READ == 0 {
            return forbidden("topic", &topic.name, "is not readable");
        }
        if self.catalog.permitted(perm::READ) == 0 {
            return forbidden("topic", &topic.name, "is not readable under this brokerPermission");
        }
        if !group.may_consume {
            return forbidden("group", &group.name, "is not allowed to consume");
        }
        match filter {
            PullFilter::Given { kind, expression } => filters.get(&kind, &expression),
            PullFilter::Subscribed { version } => {
                let found = self.subscriptions.find(&group.name, &topic.name, peer, version)?;
                if found.broadcasting && !group.may_broadcast {
                    return forbidden("group", &group.name, "is not allowed to broadcast");
                }
                found.filter.clone()
            }
        }
    }
}
