//! What becomes of a message that a consumer has failed on: a later retry, or a dead letter.

use crate::broker::api::{Error, RetryLimit};
use crate::broker::features::deferred::DelayLevels;
use crate::message::record::{Draft, Host, Record, offset_id};
use crate::message::{Timestamp, properties};
use crate::store::catalog::{Group, Topic};
use crate::store::deferred::EncodedMessage;

/// The first retry waits for this level, and each later one for the next.
const FIRST_LEVEL: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Retry { level: i64 },
    DeadLetter,
}

/// Decides about a message that is sent back after so many `retries`. The consumer may choose a
/// `level`, leave that to the broker with 0, or give up with a negative one.
pub fn fate(retries: i32, max_retries: i32, level: i64) -> Fate {
    match level {
        _ if retries >= max_retries || level < 0 => Fate::DeadLetter,
        0 => Fate::Retry { level: FIRST_LEVEL + i64::from(retries.max(0)) },
        level => Fate::Retry { level },
    }
}

/// Whether a consumer's own send to its retry topic means that it has given up. Java's orderly
/// consumers give up in that way.
pub fn has_given_up(retries: i32, limit: RetryLimit, group: &Group) -> bool {
    let most = limit.max_retries.unwrap_or(group.max_retries);
    retries > most || (retries == most && !limit.counts_last_attempt)
}

/// Where a copy of a message goes.
pub struct Destination<'a> {
    pub fate: Fate,
    pub topic: &'a Topic,
    pub queue: u32,
    pub store_host: &'a Host,
}

/// The dead letter of a stored message that POP has delivered so many times.
pub fn dead_letter(
    record: &[u8],
    deliveries: u16,
    topic: &Topic,
    store_host: &Host,
    now: Timestamp,
) -> Result<EncodedMessage, Error> {
    let record = Record::stored(record);
    let destination = Destination { fate: Fate::DeadLetter, topic, queue: 0, store_host };
    destination.encode(&record, None, deliveries.into(), now)
}

impl Destination<'_> {
    /// The copy and, for a retry, its due time.
    pub fn copy(
        &self,
        record: &Record,
        levels: &DelayLevels,
        now: Timestamp,
    ) -> Result<(EncodedMessage, Option<Timestamp>), Error> {
        let level = if let Fate::Retry { level } = self.fate { Some(level) } else { None };
        let (delay, retries) =
            (level.map(|it| levels.clamp(it).to_string()), record.reconsume_times());
        let copy = self.encode(record, delay, retries.saturating_add(1), now)?;
        Ok((copy, level.map(|level| levels.due(level, now))))
    }

    /// A retry has a delay `level`.
    fn encode(
        &self,
        record: &Record,
        level: Option<String>,
        reconsume_times: i32,
        now: Timestamp,
    ) -> Result<EncodedMessage, Error> {
        let own_id = offset_id(&record.store_host(), record.stamps().log_offset);
        let kept = |name, first: &str| {
            let earlier = record.property(name).filter(|value| !value.is_empty());
            earlier.map_or(first.into(), |value| String::from_utf8_lossy(value).into_owned())
        };
        let (level, topic, queue) =
            level.map(|it| (it, &*self.topic.name, self.queue.to_string())).unwrap_or_default();
        let added = [
            ("RETRY_TOPIC", &*kept("RETRY_TOPIC", record.topic_name())),
            ("ORIGIN_MESSAGE_ID", &kept("ORIGIN_MESSAGE_ID", &own_id)),
            ("DELAY", &level),
            ("REAL_TOPIC", topic),
            ("REAL_QID", &queue),
        ];
        let text = properties::fitted(properties::amended(record.properties(), &added));
        let born_host = record.born_host();
        let original = record.draft(&born_host, self.store_host);
        let draft = Draft {
            topic: &self.topic.name,
            queue: self.queue,
            reconsume_times,
            properties: [&text, &[]],
            ..original
        };
        draft.check()?;
        Ok(EncodedMessage::of(self.topic.id, &draft, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_until_the_retries_run_out() {
        let retry = |level| Fate::Retry { level };
        let table = [
            ((0, 16, 0), retry(3)),
            ((15, 16, 0), retry(18)),
            ((16, 16, 0), Fate::DeadLetter),
            ((5, 16, 1), retry(1)),
            ((0, 16, -1), Fate::DeadLetter),
            ((0, 0, 2), Fate::DeadLetter),
        ];
        for ((retries, most, level), expected) in table {
            assert_eq!(fate(retries, most, level), expected);
        }
    }
}
