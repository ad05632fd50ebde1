//! Encodes a send that is to wait: a delayed or a half message.

use std::sync::Arc;

use super::rules::{DEFERRED_ROOM_BYTES, check_size};
use crate::broker::api::Error;
use crate::broker::features::deferred::Delivery;
use crate::message::record::Draft;
use crate::message::{LogOffset, Timestamp, properties};
use crate::store::catalog::Topic;
use crate::store::deferred::{Deferral, DeferredId, EncodedMessage, Kind};

const TIMER_PROPERTIES: [&str; 4] =
    ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS", "TIMER_OUT_MS"];

/// What the reply to a deferred message is made of.
pub struct Receipt {
    pub topic: Arc<str>,
    pub due: Timestamp,
    pub unique_key: String,
    pub is_timer: bool,
    /// Only a half message has a producer group.
    pub producer_group: Option<String>,
}

impl Receipt {
    /// The id of the message, once the log has put it at `log_offset`.
    pub fn id(&self, log_offset: LogOffset) -> DeferredId {
        let kind = if self.producer_group.is_some() { Kind::Half } else { Kind::Timer };
        DeferredId { kind, due: self.due, log_offset }
    }
}

#[inline(never)]
pub fn defer(
    draft: Draft,
    topic: &Topic,
    delivery: Delivery,
    is_retry: bool,
    max_append_bytes: usize,
    now: Timestamp,
) -> Result<(Deferral, Receipt), Error> {
    let sent = draft.properties.concat();
    let get = |name| String::from_utf8_lossy(properties::get(&sent, name).unwrap_or_default());
    let with = |added: &[(&str, &str)]| properties::amended(&sent, added);
    let (unique_key, queue) = (get("UNIQ_KEY").into_owned(), draft.queue.to_string());
    let origin = [("REAL_TOPIC", draft.topic), ("REAL_QID", &queue)];
    let (kind, due, text) = match delivery {
        Delivery::Half { first_check } => {
            (Kind::Half, first_check, with(&[("__transactionId__", &unique_key)]))
        }
        // A level overrules a timer, which must not take effect when the message is resent.
        Delivery::Level { due } => {
            (Kind::Timer, due, with(&[&origin[..], &TIMER_PROPERTIES.map(|it| (it, ""))].concat()))
        }
        Delivery::Timer { due } => {
            (Kind::Timer, due, with(&[origin[0], origin[1], ("TIMER_OUT_MS", &due.to_string())]))
        }
        Delivery::AtOnce => unreachable!("the message is deferred"),
    };
    let (text, room) = match kind {
        Kind::Timer if is_retry => (properties::fitted(text), &[][..]),
        _ => (text, &[0; DEFERRED_ROOM_BYTES][..]),
    };
    check_size(&Draft { properties: [&text, room], ..draft }, 0, max_append_bytes)?;
    let encoded = EncodedMessage::of(topic.id, &Draft { properties: [&text, &[]], ..draft }, now);
    let is_timer = matches!(delivery, Delivery::Timer { .. });
    let producer_group = (kind == Kind::Half).then(|| get("PGROUP").into_owned());
    let receipt = Receipt { topic: topic.name.clone(), due, unique_key, is_timer, producer_group };
    Ok((Deferral { kind, due, encoded }, receipt))
}
