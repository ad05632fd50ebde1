//! Queue locks, by which the orderly consumers of a group keep out of each other's way.
//!
//! A lock outlives its connection: its owner may only have been cut off, and goes on consuming
//! for as long as it trusts the lock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::broker::api::{Error, LockCommand, QueueName};
use crate::message::names;

const LIFETIME: Duration = Duration::from_secs(60);
/// What the names in a lock may take, on average.
const TEXT_BYTES: usize = 256;

struct Lock {
    client_id: String,
    until: Instant,
}

#[derive(Default)]
pub struct Locks {
    locks: HashMap<(String, QueueName), Lock>,
    /// Counted afresh at each expiry, and too high in between.
    text_bytes: usize,
    term: u32,
}

fn text_bytes(group: &str, queue: &QueueName, client_id: &str) -> usize {
    group.len() + queue.topic.len() + queue.broker.len() + client_id.len()
}

impl Locks {
    /// Drops the locks of another term, since a master in between has granted them anew.
    pub fn enter_term(&mut self, term: u32) {
        if self.term != term {
            *self = Self { term, ..Self::default() };
        }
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
        let is_new =
            |queue: &&QueueName| !self.locks.contains_key(&(group.clone(), (*queue).clone()));
        if self.locks.len() + queues.iter().filter(is_new).count() > limit {
            return Err(Error::at_limit("queue locks, set by --memory", limit));
        }
        let bytes = |queue| text_bytes(&group, queue, &client_id);
        let added: usize = queues.iter().filter(is_new).map(bytes).sum();
        if added > 0 && self.text_bytes + added > limit * TEXT_BYTES {
            let what = "bytes of names in queue locks, set by --memory";
            return Err(Error::at_limit(what, limit * TEXT_BYTES));
        }
        self.text_bytes += added;
        queues.retain(|queue| {
            let key = (group.clone(), queue.clone());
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
            let key = (request.group.clone(), queue);
            if self.locks.get(&key).is_some_and(|lock| lock.client_id == request.client_id) {
                self.locks.remove(&key);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.locks.retain(|_, lock| lock.until > now);
        let locks = self.locks.iter();
        self.text_bytes =
            locks.map(|((group, queue), it)| text_bytes(group, queue, &it.client_id)).sum();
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
