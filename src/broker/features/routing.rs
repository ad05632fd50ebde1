//! Resolves the names in a command on its connection's shard, and decides where it goes next.

use std::cell::Cell;
use std::sync::Arc;

use super::filter::Filter;
use super::filter::recent::RecentFilters;
use super::groups::subscriptions::Subscriptions;
use super::queues::{Operation, Pull, Request};
use super::topics::{check_may_read, check_queue, no_group, refuse_internal};
use crate::broker::api::{
    CreateRequest, Error, PeerId, PullCommand, PullFilter, QueueCommand, QueueOperation,
};
use crate::message::{QueueKey, TopicId, names};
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
                let pull = Pull { offset, max_records, filter, max_wait, only: None };
                (Operation::Pull(group.id, pull), commit.map(|offset| (group.id, offset)))
            }
        };
        Ok(Route::Owner(Request { queue: key, commit, operation }))
    }

    pub(super) fn create_group(&self, name: &str) -> Result<Route, Error> {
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
        check_may_read(self.catalog, topic, group)?;
        match filter {
            PullFilter::Given { kind, expression } => filters.get(&kind, &expression),
            PullFilter::Subscribed { version } => {
                let found = self.subscriptions.find(&group.name, &topic.name, peer, version)?;
                if found.broadcasting && !group.may_broadcast {
                    return Err(Error::Forbidden(format!(
                        "group {} is not allowed to broadcast",
                        group.name
                    )));
                }
                found.filter.clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::broker::features::groups::subscriptions::{GroupNumber, Subscription};
    use crate::broker::features::topics::{plain_topic, usual_group};
    use crate::message::{GroupId, QueueOffset, Timestamp, perm};
    use crate::runtime::memory::Pool;
    use crate::store::catalog::Change;

    const CREATES: AutoCreate = AutoCreate { topics: true, groups: true };
    const CREATES_NOTHING: AutoCreate = AutoCreate { topics: false, groups: false };

    /// The topic T has 2 queues to read and 3 to write.
    fn catalog() -> Catalog {
        let mut catalog = Catalog::default();
        for (id, name, perm) in [(1, "T", perm::READ), (2, "unreadable", perm::WRITE)] {
            let topic = Topic { id: TopicId(id), write_queues: 3, ..plain_topic(name, 2, perm) };
            catalog.apply(&Change::PutTopic(topic.into()));
        }
        for (id, name) in (1..).zip(["G", "barred", "narrow", "retired"]) {
            let (may_consume, may_broadcast) = (name != "barred", name != "narrow");
            let usual = usual_group(name, Timestamp(9));
            let group = Group { id: GroupId(id), may_consume, may_broadcast, ..usual };
            catalog.apply(&Change::PutGroup(group.into()));
        }
        let (id, name) = (GroupId(4), "retired".into());
        catalog.apply(&Change::DeleteGroup { id, name, keep_offsets: true });
        catalog
    }

    /// In G and in narrow, broadcasting members subscribe to T with version 5.
    fn route(catalog: &Catalog, auto_create: AutoCreate, command: QueueCommand) -> String {
        static POOL: Pool = Pool::new(1 << 20);
        let mut subscriptions = Subscriptions::default();
        let filter = Filter::of_tags("a");
        let subscription =
            Subscription { topic: "T".into(), version: 5, filter, broadcasting: true };
        for name in ["G", "narrow"] {
            subscriptions.set_agreed((&name.into(), GroupNumber(1)), [&subscription].into_iter());
        }
        let tables = Tables::new(catalog, &subscriptions, auto_create);
        let request = match tables.route(command, PeerId(1), &mut RecentFilters::new(&POOL, 1000)) {
            Ok(Route::Owner(request)) => request,
            Ok(Route::Create(request)) => return format!("create {request:?}"),
            Err(error) => return error.to_string(),
        };
        let operation = match request.operation {
            Operation::Pull(group, Pull { filter: Filter::All, .. }) => {
                format!("all for {}", group.0)
            }
            Operation::Pull(group, Pull { filter: Filter::Tags(_), .. }) => {
                format!("tags for {}", group.0)
            }
            Operation::Pull(group, _) => format!("SQL92 for {}", group.0),
            Operation::GroupOffset { group, .. } => {
                format!("offset of {:?}", group.map(|it| it.0.0))
            }
            other => format!("{other:?}"),
        };
        let commit = request.commit.map(|(_, offset)| format!(", commit {offset}"));
        format!(
            "{}/{}: {operation}{}",
            request.queue.topic.0,
            request.queue.queue,
            commit.unwrap_or_default()
        )
    }

    fn pull(group: &'static str, filter: PullFilter<'static>) -> QueueOperation<'static> {
        let (offset, commit, max_wait) = (None, Some(QueueOffset(7)), Duration::ZERO);
        QueueOperation::Pull(PullCommand {
            group,
            offset,
            max_records: 1,
            filter,
            max_wait,
            commit,
        })
    }

    fn given(kind: &'static str, expression: &'static str) -> PullFilter<'static> {
        PullFilter::Given { kind: kind.into(), expression: expression.into() }
    }

    #[test]
    fn a_command_goes_to_its_queue_or_says_what_is_missing() {
        let commit = |group| QueueOperation::CommitOffset { group, offset: Some(QueueOffset(7)) };
        let offset = |group| QueueOperation::GroupOffset { group, or_zero: true };
        let subscribed = |version| PullFilter::Subscribed { version };
        let all = |group| pull(group, given("", "*"));
        let table = [
            ("T", 1, all("G"), "1/1: all for 1, commit 7"),
            ("T", 0, pull("G", given("SQL92", "a = 1")), "1/0: SQL92 for 1, commit 7"),
            ("T", 0, pull("G", subscribed(5)), "1/0: tags for 1, commit 7"),
            ("T", 0, pull("G", subscribed(6)), "the heartbeat with group G's latest"),
            ("T", 0, pull("G", given("SQL92", "a =")), "bad SQL92 expression"),
            ("T", 0, pull("narrow", subscribed(5)), "group narrow is not allowed to broadcast"),
            ("T", 0, all("barred"), "group barred is not allowed to consume"),
            ("T", 2, all("G"), "there is no queue 2: topic T has 2"),
            ("T", 0, all("new"), "create Group(\"new\")"),
            ("T", 0, all("retired"), "create Group(\"retired\")"),
            ("unreadable", 0, all("G"), "topic unreadable is not readable"),
            ("missing", 0, all("new"), "topic missing does not exist"),
            ("T", 2, commit("barred"), "1/2: CommitOnly, commit 7"),
            ("T", 3, commit("G"), "there is no queue 3: topic T has 3"),
            ("T", 0, commit("new"), "create Group(\"new\")"),
            ("missing", 0, commit("G"), "topic missing does not exist"),
            ("T", 0, offset("retired"), "1/0: offset of Some(4)"),
            ("T", 0, offset("new"), "1/0: offset of None"),
            ("T", 9, QueueOperation::MinOffset, "1/9: MinOffset"),
            ("missing", 0, QueueOperation::MaxOffset, "0/0: MaxOffset"),
        ];
        for (topic, queue, operation, expected) in table {
            let routed = route(&catalog(), CREATES, QueueCommand { topic, queue, operation });
            assert!(routed.starts_with(expected), "{routed:?} is not {expected:?}");
        }
    }

    #[test]
    fn the_brokers_settings_can_forbid_a_new_group_and_all_reading() {
        let mut catalog = catalog();
        let command =
            |group| QueueCommand { topic: "T", queue: 0, operation: pull(group, given("", "")) };
        assert_eq!(route(&catalog, CREATES_NOTHING, command("new")), no_group("new").to_string());
        catalog.apply(&Change::Withhold(perm::READ));
        assert!(route(&catalog, CREATES, command("G")).ends_with("under this brokerPermission"));
    }

    #[test]
    fn a_send_creates_only_the_topics_that_it_may() {
        let table = [
            ("new", CREATES, "Ok(Topic { name: \"new\", template: \"TBW102\", queues: 4 })"),
            ("new", CREATES_NOTHING, "Err(NoTopic"),
            ("%RETRY%G", CREATES_NOTHING, "Ok(Retries(\"G\"))"),
            ("rmq_sys_new", CREATES, "Err(Forbidden"),
            ("a b", CREATES, "Err(InvalidArgument"),
        ];
        let (catalog, subscriptions) = (catalog(), Subscriptions::default());
        for (name, auto_create, expected) in table {
            let tables = Tables::new(&catalog, &subscriptions, auto_create);
            let outcome =
                format!("{:?}", tables.missing_topic(name.as_bytes(), "TBW102".into(), 4));
            assert!(outcome.starts_with(expected), "{name}: {outcome}");
        }
    }
}
