//! The checks that every send passes, and the record that a send becomes.

use fastrand::Rng;

use crate::broker::api::{Error, Send};
use crate::broker::features::topics::{check_queue, refuse_internal};
use crate::message::record::{Draft, Host, TRANSACTION_BITS};
use crate::message::{LogOffset, names, perm};
use crate::store::catalog::Topic;
use crate::store::commit_log::ENVELOPE_BYTES;

/// A deferred message leaves room for what the broker may add when the message ends.
pub const DEFERRED_ROOM_BYTES: usize = 400;
/// Every message leaves this much of the largest record for the topic name and the properties that
/// its retry gets, and for the room that the retry needs as a deferred message.
const RETRY_ROOM_BYTES: usize = 1024 + DEFERRED_ROOM_BYTES;

const MULTI_TAG: u32 = 0x2;
const INNER_BATCH_BITS: u32 = 0xC0;

impl<'a> Send<'a> {
    #[inline]
    pub fn check_body(&self, max_bytes: usize) -> Result<(), Error> {
        if self.body.len() > max_bytes {
            return Err(Error::BodyTooLarge { bytes: self.body.len(), limit: max_bytes });
        }
        if self.sys_flag & INNER_BATCH_BITS != 0 {
            return Err(unsupported("batches that consumers unpack (BatchCQ)"));
        }
        Ok(())
    }

    /// Whether a consumer sends a message that it has failed on. The broker has accepted that
    /// message once, and so does not refuse it for its properties.
    pub(super) fn is_retry(&self) -> bool {
        self.topic.starts_with(names::RETRY_PREFIX.as_bytes())
    }

    /// Refuses a system topic. For other topics the route keeps producers away, as with Apache.
    #[inline]
    pub fn check_topic(&self, topic: &Topic) -> Result<(), Error> {
        if topic.perm & perm::WRITE == 0 { refuse_internal(&topic.name) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn queue_in(
        &self,
        topic: &Topic,
        priority: Option<u32>,
        random: &mut Rng,
    ) -> Result<u32, Error> {
        let chosen = u32::try_from(self.queue);
        if let Ok(queue) = chosen {
            check_queue(topic, queue, topic.read_queues.max(topic.write_queues))?;
        }
        match (priority, chosen) {
            (None, Ok(queue)) => Ok(queue),
            _ if topic.write_queues == 0 => {
                Err(Error::invalid(format_args!("topic {} has no write queue", topic.name)))
            }
            (Some(priority), _) => Ok(priority.min(topic.write_queues - 1)),
            (None, Err(_)) => Ok(random.u32(..topic.write_queues)),
        }
    }

    #[inline]
    pub fn draft(&self, topic: &'a Topic, queue: u32, from: &'a Host, at: &'a Host) -> Draft<'a> {
        let multi_tag = if topic.multi_tag { MULTI_TAG } else { 0 };
        Draft {
            topic: &topic.name,
            queue,
            flag: self.flag,
            sys_flag: self.sys_flag & !TRANSACTION_BITS | multi_tag,
            born_at: self.born_at,
            born_host: from,
            store_host: at,
            reconsume_times: self.reconsume_times,
            half_offset: LogOffset(0),
            body: self.body,
            properties: [self.properties, &[]],
        }
    }
}

/// `earlier_bytes` is what the same append already has, and `limit` the most that it may have.
#[inline]
pub fn check_size(draft: &Draft, earlier_bytes: usize, limit: usize) -> Result<(), Error> {
    draft.check()?;
    // A retry or a dead letter has used the room that its original left.
    let room = match draft.topic {
        topic if topic.starts_with(names::RETRY_PREFIX) => DEFERRED_ROOM_BYTES,
        topic if topic.starts_with(names::DEAD_LETTER_PREFIX) => 0,
        _ => RETRY_ROOM_BYTES,
    };
    if ENVELOPE_BYTES + draft.encoded_len() + earlier_bytes.max(room) > limit {
        return Err(Error::illegal(format_args!(
            "it does not fit, with room for a retry, in the {limit} bytes that one write to a log segment can hold"
        )));
    }
    Ok(())
}

/// A message that asks for what the broker cannot do is refused, not delivered as an ordinary one.
#[cold]
pub fn unsupported(feature: &str) -> Error {
    Error::illegal(format_args!("{feature} are not supported"))
}
