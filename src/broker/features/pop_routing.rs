//! Checks POPs and acks on their connection's shard, and resolves their names.

use std::time::Duration;

use fastrand::Rng;

use super::filter::recent::RecentFilters;
use super::owners::Owners;
use super::queues::{Ack, MAX_INVISIBLE, MAX_RECORDS, Operation, Pop, Request, Scope};
use super::routing::{Route, Tables};
use super::topics::{check_may_read, check_queue, has_priorities};
use crate::broker::api::{
    AckCommand, CreateRequest, Error, Extension, PopAction, PopCommand, Seal,
};
use crate::message::QueueKey;
use crate::store::catalog::{Group, Topic};
use crate::store::format::POP;

impl Tables<'_> {
    pub fn route_pop(
        &self,
        command: PopCommand,
        filters: &mut RecentFilters,
        random: &mut Rng,
    ) -> Result<Route, Error> {
        let PopCommand { queue, action, filter, max_wait, is_ordered, attempt, .. } = command;
        if let PopAction::Take { max_records, invisible, .. } = action {
            check_max_records(max_records)?;
            check_invisible(invisible)?;
        }
        let topic = self.existing_topic(command.topic)?;
        queue.map(|queue| check_queue(topic, queue, topic.read_queues)).transpose()?;
        let Some(group) = self.catalog.group(command.group) else {
            return self.create_group(command.group);
        };
        check_may_read(self.catalog, topic, group)?;
        let filter = filters.get(&filter.0, &filter.1)?;
        if matches!(action, PopAction::Take { .. }) && !self.catalog.needed.contains(POP) {
            return Ok(Route::Create(CreateRequest::PopFormat));
        }
        let scope = Scope { topic: topic.id, queue, group: group.id };
        let pop = Pop {
            scope,
            queues: topic.read_queues,
            action,
            filter,
            max_wait,
            seal: (!is_ordered).then(|| Seal::of(&topic.name, &group.name)),
            attempt: attempt.filter(|_| is_ordered),
            by_priority: !is_ordered && queue.is_none() && goes_by_priority(topic, group, random),
            max_deliveries: (group.attempts() - u32::from(command.drops_last_failure)).max(1),
            group_created_at: group.created_at,
            way: Default::default(),
        };
        Ok(to_owner(scope.home(), Operation::Pop(pop.into())))
    }

    pub fn route_ack(
        &self,
        command: AckCommand,
        extension: Option<Extension>,
    ) -> Result<Route, Error> {
        extension.map(|it| check_invisible(it.invisible)).transpose()?;
        let ack = self.ack(command)?;
        Ok(to_owner(ack.queue, Operation::Ack(ack, extension)))
    }

    /// One bad handle refuses the whole batch.
    pub fn route_acks<'c>(
        &self,
        commands: impl Iterator<Item = AckCommand<'c>>,
        owners: Owners,
    ) -> Result<Route, Error> {
        let mut acks = commands.map(|command| self.ack(command)).collect::<Result<Vec<_>, _>>()?;
        if let Some(other) = acks.iter().find_map(|ack| ack.other) {
            return Err(Error::BadHandle(format!("of an entry is for another {other}")));
        }
        acks.sort_by_key(|ack| owners.of(ack.queue));
        let first = acks.first().ok_or(Error::NoAcks)?.queue;
        Ok(to_owner(first, Operation::Acks(acks)))
    }

    pub fn ack(&self, command: AckCommand) -> Result<Ack, Error> {
        let AckCommand { offset, handle, other, .. } = command;
        let topic = self.existing_topic(command.topic)?;
        let queues = topic.read_queues.max(topic.write_queues);
        let queue =
            u32::try_from(command.queue).ok().filter(|queue| *queue < queues).ok_or_else(|| {
                Error::illegal(format_args!(
                    "there is no queue {}: topic {} has {queues}",
                    command.queue, topic.name
                ))
            })?;
        let group = self.catalog.group_or_retired(command.group);
        let group = group.ok_or_else(|| Error::NoGroup(command.group.into(), ""))?;
        let is_foreign = handle.seal.is_some_and(|seal| seal != Seal::of(&topic.name, &group.name));
        let other =
            other.or(is_foreign.then_some("topic or group, or is not one that RingMQ has given"));
        Ok(Ack {
            queue: QueueKey { topic: topic.id, queue },
            group: group.id,
            offset,
            handle,
            other,
        })
    }

    fn existing_topic(&self, name: &str) -> Result<&Topic, Error> {
        self.topic(name.as_bytes()).ok_or_else(|| Error::NoTopic(name.into(), ""))
    }
}

fn to_owner(queue: QueueKey, operation: Operation) -> Route {
    Route::Owner(Request { queue, commit: None, operation })
}

fn goes_by_priority(topic: &Topic, group: &Group, random: &mut Rng) -> bool {
    has_priorities(topic)
        && group.pop_settings().priority_factor.is_none_or(|it| random.u8(..100) < it)
}

pub fn check_max_records(count: usize) -> Result<(), Error> {
    let why = || Error::invalid(format_args!("a request can ask for 1 to {MAX_RECORDS} messages"));
    (1..=MAX_RECORDS).contains(&count).then_some(()).ok_or_else(why)
}

fn check_invisible(time: Duration) -> Result<(), Error> {
    let days = MAX_INVISIBLE.as_secs() / 86_400;
    let why = || Error::invalid(format_args!("an invisible time can be at most {days} days"));
    (time <= MAX_INVISIBLE).then_some(()).ok_or_else(why)
}
