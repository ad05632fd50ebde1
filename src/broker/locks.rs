//! Queue locks, by which the orderly consumers of a group keep out of each other's way.
//!
//! A lock outlives its connection: its holder may only have been cut off, and goes on consuming
//! for as long as it trusts the lock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::topics::at_limit;
use crate::message::names;
use crate::protocol::Refusal;
use crate::protocol::bodies::{LockRequest, MessageQueue};

const LIFETIME: Duration = Duration::from_secs(60);

struct Lock {
    client_id: String,
    until: Instant,
}

#[derive(Default)]
pub struct Locks(HashMap<(String, MessageQueue), Lock>);

impl Locks {
    /// Takes or renews what it can, and returns the queues that the client now holds.
    pub fn lock(
        &mut self,
        request: LockRequest,
        limit: usize,
        now: Instant,
    ) -> Result<Vec<MessageQueue>, Refusal> {
        let LockRequest { consumer_group, client_id, mut mq_set } = request;
        names::group(consumer_group.as_bytes())?;
        names::client_id(&client_id)?;
        for queue in &mq_set {
            names::topic(queue.topic.as_bytes())?;
        }
        // Those that are held may always be renewed.
        let is_new = |queue: &&MessageQueue| {
            !self.0.contains_key(&(consumer_group.clone(), (*queue).clone()))
        };
        if self.0.len() + mq_set.iter().filter(is_new).count() > limit {
            return Err(at_limit("queue locks, set by --memory", limit));
        }
        mq_set.retain(|queue| {
            let key = (consumer_group.clone(), queue.clone());
            let free = self
                .0
                .get(&key)
                .is_none_or(|lock| lock.client_id == client_id || lock.until <= now);
            if free {
                self.0.insert(key, Lock { client_id: client_id.clone(), until: now + LIFETIME });
            }
            free
        });
        Ok(mq_set)
    }

    pub fn unlock(&mut self, request: LockRequest) {
        for queue in request.mq_set {
            let key = (request.consumer_group.clone(), queue);
            if self.0.get(&key).is_some_and(|lock| lock.client_id == request.client_id) {
                self.0.remove(&key);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, lock| lock.until > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
        let request = |group: &str, client: &str| LockRequest {
            consumer_group: group.into(),
            client_id: client.into(),
            mq_set: vec![MessageQueue { broker_name: "b".into(), queue_id: 0, topic: "T".into() }],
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
            let held =
                locks.lock(request(group, client), 2, start + Duration::from_secs(second)).unwrap();
            assert_eq!(held.len(), usize::from(granted), "{client} at {second} s");
        }
        let now = start + Duration::from_secs(111);
        locks.unlock(request("G", "a"));
        assert!(locks.lock(request("G", "a"), 2, now).unwrap().is_empty());
        assert!(locks.lock(request("third", "a"), 2, now).is_err());
        locks.unlock(request("G", "b"));
        assert_eq!(locks.lock(request("G", "a"), 2, now).unwrap().len(), 1);
    }
}
