//! What the brokers know of one group, put together.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::session::{Outcome, Session, fail};
use crate::client::admin::{Broker, Member, Position, Subscription};
use crate::message::{Timestamp, names};
use crate::protocol::Status;

pub struct Group<'a> {
    pub name: &'a str,
    pub brokers: Vec<&'a Broker>,
}

#[derive(Default)]
pub struct State {
    /// By client id.
    pub members: BTreeMap<String, Member>,
    /// By topic, as the brokers hold them for the whole group.
    pub subscriptions: BTreeMap<String, Subscription>,
    /// Broadcasting members keep their offsets to themselves.
    pub is_broadcasting: bool,
    pub queues: Vec<Progress>,
}

pub struct Progress {
    pub position: Position,
    /// Messages that have expired do not count.
    pub lag: u64,
    /// The age of the oldest unconsumed message, which is unknown while the topic may not be read.
    pub lag_seconds: Option<u64>,
}

impl<'a> Group<'a> {
    /// Finds the masters that know the group.
    pub async fn find(session: &'a Session, name: &'a str) -> Outcome<Self> {
        let mut brokers = Vec::new();
        for broker in session.masters() {
            if broker.groups().await?.iter().any(|it| it == name) {
                brokers.push(broker);
            }
        }
        if brokers.is_empty() {
            return Err(fail(format!(
                "there is no group {name}; `ringmq group list` shows those that exist, and a \
                 group begins when its first member connects"
            )));
        }
        Ok(Self { name, brokers })
    }

    pub async fn state(&self) -> Outcome<State> {
        let mut state = State::default();
        for broker in &self.brokers {
            let online = broker.connections(self.name).await?;
            state.is_broadcasting |= online.message_model.is_some_and(|it| it == "BROADCASTING");
            online.connection_set.into_iter().for_each(|member| state.add(member));
            state.subscriptions.extend(online.subscription_table);
        }
        for broker in self.brokers.iter().filter(|_| !state.is_broadcasting) {
            let mut positions = broker.positions(self.name, None).await?;
            // A group that is stuck on its first message has no offsets yet.
            for topic in state.subscriptions.keys() {
                if positions.iter().all(|it| it.topic != *topic) {
                    positions.extend(broker.positions(self.name, Some(topic)).await?);
                }
            }
            for position in positions {
                state.queues.push(progress(broker, position).await?);
            }
        }
        state.queues.sort_by_key(|it| {
            let Position { topic, queue, .. } = &it.position;
            (topic.starts_with(names::RETRY_PREFIX), topic.clone(), queue.clone())
        });
        Ok(state)
    }
}

async fn progress(broker: &Broker, position: Position) -> Outcome<Progress> {
    let Position { topic, queue, offset, end } = &position;
    let (mut lag, mut lag_seconds) = (end.saturating_sub(*offset), 0);
    if lag > 0 {
        match broker.read(topic, queue.id(), *offset, 1).await.as_deref() {
            Ok([]) => lag = 0,
            Ok([oldest, ..]) => {
                lag = end.saturating_sub(oldest.offset());
                lag_seconds = (Timestamp::now() - Timestamp::from(oldest.stored_at())) / 1000;
            }
            Err(error) if error.code() == Some(Status::NO_PERMISSION.0) => {
                return Ok(Progress { position, lag, lag_seconds: None });
            }
            Err(error) => return Err(error.clone().into()),
        }
    }
    Ok(Progress { position, lag, lag_seconds: Some(lag_seconds) })
}

impl State {
    /// Each broker tells of its own queues.
    fn add(&mut self, member: Member) {
        match self.members.get_mut(&member.client_id) {
            Some(Member { queues: Some(known), .. }) => {
                known.extend(member.queues.unwrap_or_default())
            }
            _ => drop(self.members.insert(member.client_id.clone(), member)),
        }
    }

    pub fn lag(&self) -> Option<u64> {
        let lags = self.queues.iter().map(|it| it.lag);
        (!self.is_broadcasting).then(|| lags.fold(0, u64::saturating_add))
    }

    pub fn lag_seconds(&self) -> Option<u64> {
        let most = self.queues.iter().try_fold(0, |most, it| Some(it.lag_seconds?.max(most)));
        most.filter(|_| !self.is_broadcasting)
    }

    /// The topics that the group subscribes to or has offsets in, without its retry topic.
    pub fn topics(&self) -> BTreeSet<&str> {
        let all = self.queues.iter().map(|it| &it.position.topic).chain(self.subscriptions.keys());
        all.map(String::as_str).filter(|it| !it.starts_with(names::RETRY_PREFIX)).collect()
    }
}
