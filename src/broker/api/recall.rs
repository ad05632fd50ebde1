//! The handle by which a producer recalls a timer, in either front end.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

use super::error::Error;
use crate::message::{LogOffset, Timestamp};
use crate::store::deferred::{DeferredId, Kind};

/// As text it is Apache's handle, which Java's client reads, with the timer's log offset as one word
/// more.
#[derive(Debug)]
pub struct RecallHandle {
    pub topic: String,
    pub broker: String,
    pub timer: DeferredId,
    pub unique_key: String,
}

impl RecallHandle {
    pub const MALFORMED: Error =
        Error::CannotRecall("the recall handle is not one that this broker has given");
    pub const MISPLACED: Error =
        Error::CannotRecall("the recall handle is for another topic or broker");

    pub fn text(topic: &str, broker: &str, timer: DeferredId, unique_key: &str) -> String {
        let (after_due, offset) = (timer.due + 1, timer.log_offset);
        URL_SAFE.encode(format!("v1 {topic} {broker} {after_due} {unique_key} {offset}"))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(text).ok()?).ok()?;
        let words = Vec::from_iter(text.split(' '));
        let ["v1", topic, broker, after_due, ref key @ .., offset] = words[..] else { return None };
        let due = Timestamp(after_due.parse::<u64>().ok()?.checked_sub(1)?);
        let timer =
            DeferredId { kind: Kind::Timer, due, log_offset: LogOffset(offset.parse().ok()?) };
        let (topic, broker) = (topic.into(), broker.into());
        (!key.is_empty()).then(|| Self { topic, broker, timer, unique_key: key.join(" ") })
    }
}
