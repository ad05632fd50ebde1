//! The messages that push consumers have in hand, which stay hidden while their consumer lives.
//!
//! [`Leases`] is fed deliveries, their ends and the time, and says which messages to hide again. A
//! consumer keeps the handle that it was given, and renewals use that handle too.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::broker::features::queues::Ack;
use crate::message::{GroupId, QueueKey, QueueOffset};
use crate::runtime::memory::{Charge, Pool};
use crate::store::pop::AttemptId;

/// How long a message stays hidden after its delivery or its renewal.
pub const LEASE_TIME: Duration = Duration::from_secs(30);
const RENEW_AFTER: Duration = Duration::from_secs(10);
/// A listener that has a message for this long is taken to hang.
const LONGEST: Duration = Duration::from_secs(3 * 3600);
/// An entry of the table, which is at least half full.
const LEASE_BYTES: usize = 2 * size_of::<(Key, Lease)>();

type Key = (QueueKey, GroupId, QueueOffset);

pub struct Lease {
    ack: Ack,
    pub client_id: Rc<str>,
    attempt: Option<AttemptId>,
    since: Instant,
    renewed_at: Instant,
}

/// Those of one connection.
pub struct Leases {
    table: FxHashMap<Key, Lease>,
    /// How many leases each receive with an id has made.
    attempts: FxHashMap<AttemptId, usize>,
    charge: Charge,
}

fn key(ack: &Ack) -> Key {
    (ack.queue, ack.group, ack.offset)
}

impl Leases {
    pub fn new(pool: &'static Pool) -> Self {
        Self { table: FxHashMap::default(), attempts: FxHashMap::default(), charge: pool.charge(0) }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// A connection may use as much of the pool as is left to the others.
    pub fn has_room(&self) -> bool {
        self.charge.bytes() < self.charge.pool().free()
    }

    pub fn begin(
        &mut self,
        acks: &[Ack],
        client_id: &Rc<str>,
        attempt: Option<AttemptId>,
        now: Instant,
    ) {
        for ack in acks {
            let lease = Lease {
                ack: *ack,
                client_id: client_id.clone(),
                attempt,
                since: now,
                renewed_at: now,
            };
            attempt.inspect(|id| *self.attempts.entry(*id).or_default() += 1);
            self.table.insert(key(ack), lease).inspect(|earlier| self.forget(earlier));
        }
        self.charge.set(self.table.len() * LEASE_BYTES);
    }

    /// A handle from an earlier delivery leaves the lease of a later one.
    pub fn end(&mut self, ack: &Ack) {
        if self.table.get(&key(ack)).is_some_and(|it| it.ack.handle.pop_time == ack.handle.pop_time)
        {
            self.table.remove(&key(ack)).inspect(|lease| self.forget(lease));
        }
    }

    /// Ends the leases of a receive that its consumer repeats, because it has missed the reply.
    pub fn end_attempt(&mut self, attempt: AttemptId) -> Vec<Ack> {
        if !self.attempts.contains_key(&attempt) {
            return Vec::new();
        }
        self.end_all(|lease| lease.attempt == Some(attempt))
    }

    pub fn end_all(&mut self, ends: impl Fn(&Lease) -> bool) -> Vec<Ack> {
        let ended = Vec::from_iter(self.table.extract_if(|_, lease| ends(lease)));
        ended.iter().for_each(|(_, lease)| self.forget(lease));
        ended.into_iter().map(|(_, lease)| lease.ack).collect()
    }

    /// The messages that must now be hidden for another [`LEASE_TIME`].
    pub fn renew(&mut self, now: Instant) -> Vec<Ack> {
        self.end_all(|lease| lease.since + LONGEST <= now);
        self.table.shrink_to(2 * self.table.len());
        self.attempts.shrink_to(2 * self.attempts.len());
        let due = self.table.values_mut().filter(|lease| lease.renewed_at + RENEW_AFTER <= now);
        Vec::from_iter(due.map(|lease| {
            lease.renewed_at = now;
            lease.ack
        }))
    }

    fn forget(&mut self, lease: &Lease) {
        if let Some(Entry::Occupied(mut count)) = lease.attempt.map(|id| self.attempts.entry(id)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.charge.set(self.table.len() * LEASE_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::api::Handle;
    use crate::message::{Timestamp, TopicId};

    fn ack(offset: u64, pop_time: u64) -> Ack {
        let handle = Handle { pop_time: Timestamp(pop_time), invisible: LEASE_TIME, seal: None };
        let (queue, offset) = (QueueKey { topic: TopicId(1), queue: 0 }, QueueOffset(offset));
        Ack { queue, group: GroupId(1), offset, handle, other: None }
    }

    fn offsets(acks: Vec<Ack>) -> Vec<u64> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(acks.iter().map(|it| it.offset.0)))
    }

    #[test]
    fn a_lease_is_renewed_before_its_term_ends_for_three_hours() {
        static POOL: Pool = Pool::new(1 << 20);
        let (mut leases, start) = (Leases::new(&POOL), Instant::now());
        leases.begin(&[ack(1, 5), ack(2, 5)], &"c".into(), None, start);
        leases.end(&ack(1, 4));
        leases.end(&ack(2, 5));
        let mut hidden_until = start + LEASE_TIME;
        for now in (0..11_000).map(|second| start + Duration::from_secs(second)) {
            match offsets(leases.renew(now))[..] {
                [] => assert!(now + LEASE_TIME / 2 < hidden_until || now >= start + LONGEST),
                [1] => hidden_until = now + LEASE_TIME,
                ref other => panic!("{other:?}"),
            }
        }
        assert!(hidden_until <= start + LONGEST + LEASE_TIME);
        assert_eq!((leases.len(), POOL.free()), (0, 1 << 20));
    }

    #[test]
    fn a_repeated_receive_ends_only_its_own_leases() {
        static POOL: Pool = Pool::new(1 << 20);
        let (mut leases, [first, second]) =
            (Leases::new(&POOL), [b"1", b"2"].map(|it| AttemptId::of(it)));
        leases.begin(&[ack(1, 5), ack(2, 5)], &"c".into(), Some(first), Instant::now());
        leases.begin(&[ack(2, 6), ack(3, 6)], &"c".into(), Some(second), Instant::now());
        assert_eq!(offsets(leases.end_attempt(first)), [1]);
        assert_eq!(offsets(leases.end_attempt(second)), [2, 3]);
        assert!(leases.attempts.is_empty());
    }
}
