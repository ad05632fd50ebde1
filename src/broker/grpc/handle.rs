//! The texts that clients are given, and bring back. Each names its broker and all that the broker
//! needs, so it outlasts a restart, and any other broker can pass it on.

use std::time::Duration;

use crate::broker::api::{Handle, PeerId, Seal};
use crate::message::{LogOffset, QueueOffset, Timestamp};
use crate::store::deferred::{DeferredId, Kind};

/// Names one delivery of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReceiptHandle<'a> {
    pub broker: &'a str,
    pub queue: u32,
    pub offset: QueueOffset,
    pub log_offset: LogOffset,
    pub pop_time: Timestamp,
    pub seal: Seal,
    pub is_ordered: bool,
    /// The connection that has a lease on the message.
    pub holder: Option<PeerId>,
}

impl<'a> ReceiptHandle<'a> {
    pub fn text(&self) -> String {
        let Self { queue, offset, log_offset, pop_time, seal, is_ordered, holder, .. } = *self;
        let numbers = [
            queue.into(),
            offset.0,
            log_offset.0,
            pop_time.0,
            seal.0.into(),
            is_ordered.into(),
            holder.map_or(0, |it| it.0),
        ];
        let mut text = String::with_capacity(96);
        for number in numbers {
            text.push_str(itoa::Buffer::new().format(number));
            text.push(' ');
        }
        text + self.broker
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.splitn(8, ' ');
        let mut number = || words.next()?.parse::<u64>().ok();
        Some(Self {
            queue: number()?.try_into().ok()?,
            offset: QueueOffset(number()?),
            log_offset: LogOffset(number()?),
            pop_time: Timestamp(number()?),
            seal: Seal(number()?.try_into().ok()?),
            is_ordered: number()? == 1,
            holder: Some(PeerId(number()?)).filter(|it| it.0 != 0),
            broker: words.next()?,
        })
    }

    /// An ack does not depend on the time that its message was hidden for.
    pub fn handle(&self) -> Handle {
        let seal = (!self.is_ordered).then_some(self.seal);
        Handle { pop_time: self.pop_time, invisible: Duration::ZERO, seal }
    }
}

pub fn transaction_id(broker: &str, half: DeferredId) -> String {
    format!("{}:{}:{broker}", half.due, half.log_offset)
}

/// The broker, and the half message.
pub fn parse_transaction_id(text: &str) -> Option<(&str, DeferredId)> {
    let mut words = text.splitn(3, ':');
    let mut number = || words.next()?.parse().ok();
    let half = DeferredId {
        kind: Kind::Half,
        due: Timestamp(number()?),
        log_offset: LogOffset(number()?),
    };
    Some((words.next()?, half))
}
