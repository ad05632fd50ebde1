//! Queue locks, by which the orderly consumers of a group keep out of each other's way.
//!
//! A lock outlives its connection: its owner may only have been cut off, and goes on consuming
//! for as long as it trusts the lock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::broker::api::{Error, LockCommand, QueueName};
use crate::message::names;
use crate::store::format::LockedQueue;

const LIFETIME: Duration = Duration::from_secs(60);
/// What the names in a lock may take, on average.
const TEXT_BYTES: usize = 256;

struct Lock {
    client_id: String,
    until: Instant,
}

#[derive(Default)]
pub struct Locks {
    locks: HashMap<LockedQueue, Lock>,
    /// Counted afresh at each expiry, and too high in between.
    text_bytes: usize,
    term: Option<u32>,
}

fn text_bytes(queue: &LockedQueue, client_id: &str) -> usize {
    queue.group.len() + queue.topic.len() + queue.broker.len() + client_id.len()
}

pub fn key(group: &str, queue: &QueueName) -> LockedQueue {
    let QueueName { broker, topic, queue } = queue.clone();
    LockedQueue { group: group.into(), topic, broker, queue }
}

impl Locks {
    /// If another master may have granted locks in between, replaces the table with the `logged`
    /// locks. Each gets a whole lifetime, since its holder may have just renewed it.
    pub fn enter_term<'a>(
        &mut self,
        term: u32,
        logged: impl Iterator<Item = (&'a LockedQueue, &'a String)>,
        now: Instant,
    ) {
        let last = self.term.replace(term);
        if last.is_none_or(|last| term - last > 1) {
            let lock = |holder: &String| Lock { client_id: holder.clone(), until: now + LIFETIME };
            self.locks = logged.map(|(queue, holder)| (queue.clone(), lock(holder))).collect();
            self.expire(now);
        }
    }

    pub fn holder(&self, queue: &LockedQueue) -> Option<&String> {
        self.locks.get(queue).map(|lock| &lock.client_id)
    }

    /// Takes or renews the locks that are free or the client's own, and returns their queues.
    pub fn lock(
        &mut self,
        request: LockCommand,
        limit: usize,
        now: Instant,
    ) -> Result<Vec<QueueName>, Error> {
        let LockCommand { group, client_id, mut queues } = request;
        names::group(group.as_bytes())?;
        names::client_id(&client_id)?;
        for queue in &queues {
            names::topic(queue.topic.as_bytes())?;
        }
        // Existing locks may always be renewed.
        let is_new = |queue: &&QueueName| !self.locks.contains_key(&key(&group, queue));
        if self.locks.len() + queues.iter().filter(is_new).count() > limit {
            return Err(Error::at_limit("queue locks, set by --memory", limit));
        }
        let bytes = |queue| text_bytes(&key(&group, queue), &client_id);
        let added: usize = queues.iter().filter(is_new).map(bytes).sum();
        if added > 0 && self.text_bytes + added > limit * TEXT_BYTES {
            let what = "bytes of names in queue locks, set by --memory";
            return Err(Error::at_limit(what, limit * TEXT_BYTES));
        }
        self.text_bytes += added;
        queues.retain(|queue| {
            let key = key(&group, queue);
            let free = self
                .locks
                .get(&key)
                .is_none_or(|lock| lock.client_id == client_id || lock.until <= now);
            if free {
                self.locks
                    .insert(key, Lock { client_id: client_id.clone(), until: now + LIFETIME });
            }
            free
        });
        Ok(queues)
    }

    pub fn unlock(&mut self, request: LockCommand) {
        for queue in request.queues {
            let key = key(&request.group, &queue);
            if self.locks.get(&key).is_some_and(|lock| lock.client_id == request.client_id) {
                self.locks.remove(&key);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.locks.retain(|_, lock| lock.until > now);
        self.text_bytes = self.locks.iter().map(|(key, it)| text_bytes(key, &it.client_id)).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
        let request = |group: &str, client: &str| LockCommand {
            group: group.into(),
            client_id: client.into(),
            queues: vec![QueueName { broker: "b".into(), queue: 0, topic: "T".into() }],
        };
        let (mut locks, start) = (Locks::default(), Instant::now());
        let table = [
            (0, "G", "a", true),
            (1, "G", "b", false),
            (1, "H", "b", true),
            (50, "G", "a", true),
            (109, "G", "b", false),
            (110, "G", "b", true),
        ];
        for (second, group, client, granted) in table {
            let locks =
                locks.lock(request(group, client), 2, start + Duration::from_secs(second)).unwrap();
            assert_eq!(locks.len(), usize::from(granted), "{client} at {second} s");
        }
        let now = start + Duration::from_secs(111);
        locks.unlock(request("G", "a"));
        assert!(locks.lock(request("G", "a"), 2, now).unwrap().is_empty());
        assert!(locks.lock(request("third", "a"), 2, now).is_err());
        locks.unlock(request("G", "b"));
        assert_eq!(locks.lock(request("G", "a"), 2, now).unwrap().len(), 1);
    }

    #[test]
    fn long_names_use_up_the_room_for_locks_sooner() {
        let request = |queue| LockCommand {
            group: "G".into(),
            client_id: "c".into(),
            queues: vec![QueueName { broker: "b".repeat(2000), queue, topic: "T".into() }],
        };
        let (mut locks, now) = (Locks::default(), Instant::now());
        let granted = [0, 0, 1].map(|queue| locks.lock(request(queue), 10, now).is_ok());
        assert_eq!(granted, [true, true, false]);
        locks.expire(now + LIFETIME);
        assert!(locks.lock(request(1), 10, now + LIFETIME).is_ok());
    }
}
