//! Timers that cancel other timers, by naming their unique keys in `TIMER_DEL_UNIQKEY`.
//!
//! A cancellation applies to the timers of its topic that are due in the same second, which is
//! the precision of Apache's timers. The log has it as a timer, due just before that second.
//! The scheduler then gathers the second's cancellations, searches the second once for the timers
//! that they name, and drops those. The cancellations end last, so a crash only repeats the search.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;

use rustc_hash::FxHashSet;

use super::cursor::DueCursor;
use super::quota::{Quota, TURN_SKIPS};
use super::turn::{Message, Turn};
use crate::message::decimal::decimal;
use crate::message::{Timestamp, TopicId};
use crate::store::deferred::{DeferredId, Kind};

pub const CANCELLED_KEY: &str = "TIMER_DEL_UNIQKEY";
const SECOND_MS: u64 = 1000;
/// One search is for this many cancellations at most. Any more get another search.
const MAX_GATHERED: usize = 1 << 16;

/// When the cancellation of a timer that is set for `time` is due. A second includes its end.
pub fn cancellation_due(time: Timestamp) -> Timestamp {
    Timestamp(time.0.saturating_sub(1) / SECOND_MS * SECOND_MS)
}

/// The unique key that a deferred message cancels, if it is a cancellation.
pub fn cancelled_key<'a>(timer: &Message<'a>) -> Option<&'a [u8]> {
    let key = timer.record.property(CANCELLED_KEY)?;
    // The first release stored a cancellation as an ordinary timer, due at the time that it names.
    let is_before_its_second =
        timer.id.due.0.is_multiple_of(SECOND_MS) && !names_due_time(timer, "TIMER_DELIVER_MS");
    (!key.is_empty() && is_before_its_second && is_set_by_producer(timer)).then_some(key)
}

/// Retries and delay levels are timers too, but have no `TIMER_OUT_MS` of their own.
pub fn is_set_by_producer(timer: &Message) -> bool {
    names_due_time(timer, "TIMER_OUT_MS")
}

fn names_due_time(timer: &Message, property: &str) -> bool {
    timer.record.property(property).and_then(decimal) == i64::try_from(timer.id.due.0).ok()
}

/// The cancellations of one second.
pub struct Cancellations {
    due: Timestamp,
    /// The cancellations that have not ended.
    pub ids: Vec<DeferredId>,
    pub topics: FxHashSet<TopicId>,
    /// Hashes of topic and key, since a key may be 32 KiB long. 128 bits rule out a false match.
    keys: HashSet<[u64; 2]>,
    hashers: [RandomState; 2],
    /// The timers of the second that the search has not seen yet.
    unsearched: DueCursor,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Gathering,
    Searching,
    Ending,
}

impl Cancellations {
    pub fn new(due: Timestamp) -> Self {
        Self {
            due,
            ids: Vec::new(),
            topics: FxHashSet::default(),
            keys: HashSet::new(),
            hashers: Default::default(),
            unsearched: DueCursor::new(Kind::Timer, due + 1..due + (SECOND_MS + 1)),
            stage: Stage::Gathering,
        }
    }

    /// Whether the timer that is `next` may be taken before these cancellations are carried out.
    pub fn can_wait_for(&self, next: DeferredId) -> bool {
        self.stage == Stage::Gathering && next.due == self.due && self.ids.len() < MAX_GATHERED
    }

    /// Apache's brokers can be set to expect the key as `topic+key`.
    pub fn gather(&mut self, Message { id, topic, record }: &Message, key: &[u8]) {
        let bare = key.strip_prefix(record.topic()).and_then(|rest| rest.strip_prefix(b"+"));
        self.keys.insert(self.hash(*topic, bare.unwrap_or(key)));
        self.ids.push(*id);
        self.topics.insert(*topic);
    }

    fn hash(&self, topic: TopicId, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one((topic, key)))
    }

    /// Does one turn's work. True once the cancellations have all ended.
    pub fn carry_out(&mut self, turn: &mut Turn) -> io::Result<bool> {
        if self.stage != Stage::Ending {
            // The turn ends here, so the log has taken these drops before a cancellation ends.
            self.stage = Stage::Searching;
            return self.search(turn).map(|()| false);
        }
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(&id) = self.ids.last()
        {
            // The cancellation may have been recalled since it was gathered.
            if turn.pending.read(id, &mut quota)?.is_some() {
                turn.discard(id);
            }
            self.ids.pop();
        }
        Ok(self.ids.is_empty())
    }

    fn search(&mut self, turn: &mut Turn) -> io::Result<()> {
        let (mut quota, mut skips) = (Quota::default(), 0);
        while quota.is_left() && skips < TURN_SKIPS {
            let Some(id) = self.unsearched.due(turn.pending, self.due + SECOND_MS)? else {
                self.stage = Stage::Ending;
                break;
            };
            let is_wanted = turn.pending.topic(id)?.is_some_and(|it| self.topics.contains(&it));
            let encoded = if is_wanted { turn.pending.read(id, &mut quota)? } else { None };
            self.unsearched.remove(id);
            skips += usize::from(!is_wanted);
            if let Some(timer) = Message::parse(id, &encoded)
                && let Some(key) = timer.record.property("UNIQ_KEY")
                && self.keys.contains(&self.hash(timer.topic, key))
                && is_set_by_producer(&timer)
                && cancelled_key(&timer).is_none()
            {
                turn.discard(id);
            }
        }
        Ok(())
    }
}
