//! Admits a send that is to wait: a delayed or a half message.

use std::sync::Arc;

use super::{Admission, Admitted, DEFERRED_ROOM_BYTES};
use crate::broker::api::Error;
use crate::broker::features::deferred::Delivery;
use crate::message::record::Draft;
use crate::message::{Timestamp, properties};
use crate::store::catalog::{Change, Topic};
use crate::store::commit_log::Batch;
use crate::store::deferred::{Deferral, EncodedMessage, Kind};

const TIMER_PROPERTIES: [&str; 4] =
    ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS", "TIMER_OUT_MS"];

/// What the reply to a deferred message is made of.
pub struct Receipt {
    pub topic: Arc<str>,
    pub due: Timestamp,
    pub unique_key: String,
    pub is_timer: bool,
    /// Of a half message.
    pub producer_group: Option<String>,
}

impl Admission {
    #[inline(never)]
    pub(super) fn hold(
        &self,
        draft: Draft,
        topic: &Topic,
        (delivery, is_retry): (Delivery, bool),
        batch: &mut Batch,
        now: Timestamp,
    ) -> Result<Admitted, Error> {
        let sent = draft.properties.concat();
        let get = |name| String::from_utf8_lossy(properties::get(&sent, name).unwrap_or_default());
        let (unique_key, queue) = (get("UNIQ_KEY"), draft.queue.to_string());
        let origin = [("REAL_TOPIC", draft.topic), ("REAL_QID", &queue)];
        let (kind, due, text) = match delivery {
            Delivery::Half { first_check } => (
                Kind::Half,
                first_check,
                properties::amended(&sent, &[("__transactionId__", &unique_key)]),
            ),
            Delivery::Level { due } => {
                // A level overrules a timer, which must not come to life when the message is resent.
                let timer = TIMER_PROPERTIES.map(|name| (name, ""));
                (Kind::Timer, due, properties::amended(&sent, &[&origin[..], &timer].concat()))
            }
            Delivery::Timer { due } => {
                let added = [origin[0], origin[1], ("TIMER_OUT_MS", &due.to_string())];
                (Kind::Timer, due, properties::amended(&sent, &added))
            }
            Delivery::AtOnce => unreachable!("it is not held"),
        };
        let producer_group = (kind == Kind::Half).then(|| get("PGROUP").into_owned());
        let (text, room) = match kind {
            Kind::Timer if is_retry => (properties::fitted(text), &[][..]),
            _ => (text, &[0; DEFERRED_ROOM_BYTES][..]),
        };
        self.check_size(&Draft { properties: [&text, room], ..draft }, 0)?;
        let encoded =
            EncodedMessage::of(topic.id, &Draft { properties: [&text, &[]], ..draft }, now);
        batch.push_change(Change::Defer(Deferral { kind, due, encoded }));
        let is_timer = matches!(delivery, Delivery::Timer { .. });
        let receipt = Receipt {
            topic: topic.name.clone(),
            due,
            unique_key: unique_key.into(),
            is_timer,
            producer_group,
        };
        Ok(Admitted { queue: draft.queue, unique_key: 0..0, receipt: Some(receipt.into()) })
    }
}
