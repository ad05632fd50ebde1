//! Reads POPs, acks and changes of the invisible time.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::broker::api::{AckCommand, Error, Extension, Handle, PopAction, PopCommand, Seal};
use crate::broker::features::topics::no_lite_topics;
use crate::message::{QueueOffset, Timestamp};
use crate::protocol::handle::{AckBatch, AckEntry, HandleText, ORDERED, source_of};
use crate::protocol::{Command, Refusal, RequestCode as Code, Status};
use crate::store::pop::AttemptId;

/// A POP that comes this long after the end of its wait has been given up by its sender.
const LATE_MS: i64 = 500;
/// A shard parses a batch of acks itself, so both limits are far below those of other bodies.
const MAX_BATCH_BYTES: usize = 256 << 10;
const MAX_BATCH_MESSAGES: usize = 4096;

pub fn pop<'a>(request: &Command<'a>, now: Timestamp) -> Result<PopCommand<'a>, Refusal> {
    let action = match request.code() {
        Code::POP => PopAction::Take {
            max_records: request.int::<i32>("maxMsgNums")?.max(0) as usize,
            invisible: Duration::from_millis(request.int("invisibleTime")?),
            from_first: request.int::<i32>("initMode")? == 0,
        },
        Code::NOTIFICATION => PopAction::Notify,
        _ => PopAction::CountWaiters,
    };
    let text = |name| String::from_utf8_lossy(request.field(name).unwrap_or_default());
    Ok(PopCommand {
        topic: request.text("topic")?,
        group: request.text("consumerGroup")?,
        queue: request.int::<i32>("queueId")?.try_into().ok(),
        action,
        filter: (text("expType"), text("exp")),
        max_wait: if action == PopAction::CountWaiters {
            Duration::ZERO
        } else {
            wait(request, now)?
        },
        is_ordered: request.bool_or("order", false),
        attempt: request.field("attemptId").map(AttemptId::of),
        drops_last_failure: true,
    })
}

/// What is left of the request's wait, which began by its sender's clock.
fn wait(request: &Command, Timestamp(now): Timestamp) -> Result<Duration, Refusal> {
    let (asked_ms, born_at) =
        (request.int::<i64>("pollTime")?.max(0), request.int::<i64>("bornTime")?);
    let age_ms = if born_at == 0 { 0 } else { (now as i64).saturating_sub(born_at).max(0) };
    if request.code() == Code::POP && age_ms - asked_ms > LATE_MS {
        let why = format_args!("this POP was made {age_ms} ms ago, or its sender's clock is slow");
        return Err(Refusal::new(Status::POLLING_TIMEOUT, why));
    }
    Ok(Duration::from_millis((asked_ms - age_ms).max(0) as u64))
}

/// `broker` is this broker's name.
#[inline]
pub fn ack<'a>(
    request: &Command<'a>,
    broker: &str,
) -> Result<(AckCommand<'a>, Option<Extension>), Refusal> {
    if request.field("liteTopic").is_some() {
        return Err(no_lite_topics().into());
    }
    let (topic, group) = (request.text("topic")?, request.text("consumerGroup")?);
    let (queue, offset) = (request.int("queueId")?, request.int::<i64>("offset")?);
    let extension = match request.code() {
        Code::ACK => None,
        _ => Some(Extension {
            invisible: Duration::from_millis(request.int("invisibleTime")?),
            is_uncounted: request.bool_or("suspend", false),
        }),
    };
    let given = request.text("extraInfo")?;
    let text = HandleText::parse(given).ok_or_else(|| {
        Error::BadHandle(format!("{given:?} is malformed: it needs the eight parts of POP_CK"))
    })?;
    // No queue reaches the offset that a negative one becomes.
    let offset = offset.cast_unsigned();
    let other = other_place(text.broker != broker, text.source != source_of(topic.as_bytes()));
    let other =
        other.or(((text.queue, text.offset) != (queue, offset)).then_some("queue or offset"));
    let handle = handle(text.pop_time, text.invisible_ms, text.revive_queue);
    Ok((AckCommand { topic, group, queue, offset: QueueOffset(offset), handle, other }, extension))
}

fn other_place(is_other_broker: bool, is_other_source: bool) -> Option<&'static str> {
    is_other_broker.then_some("broker").or(is_other_source.then_some("topic"))
}

fn handle(pop_time: u64, invisible_ms: u64, revive_queue: i64) -> Handle {
    let seal = (revive_queue != ORDERED).then(|| Seal(revive_queue.try_into().unwrap_or(0)));
    Handle { pop_time: Timestamp(pop_time), invisible: Duration::from_millis(invisible_ms), seal }
}

/// A batch of acks, with the bits of each entry decoded.
pub struct Acks {
    entries: Vec<(AckEntry, Vec<u8>)>,
    is_for_other_broker: bool,
}

impl Acks {
    pub fn read(request: &Command, broker: &str) -> Result<Self, Refusal> {
        let too_large = || {
            let kib = MAX_BATCH_BYTES >> 10;
            Refusal::invalid(format_args!(
                "a batch has a limit of {MAX_BATCH_MESSAGES} acks and {kib} KiB"
            ))
        };
        let AckBatch { acks, broker_name } = match request.body.len() {
            0 => AckBatch::default(),
            1..=MAX_BATCH_BYTES => request.json_body("a batch of acks")?,
            _ => return Err(too_large()),
        };
        let entries = acks.into_iter().map(|entry| match BASE64_STANDARD.decode(&entry.bits) {
            Ok(bits) => Ok((entry, bits)),
            Err(error) => {
                Err(Error::BadHandle(format!("of an entry has bits that are not Base64: {error}")))
            }
        });
        let is_for_other_broker = broker_name.is_some_and(|name| name != broker);
        let acks = Self { entries: entries.collect::<Result<_, _>>()?, is_for_other_broker };
        if acks.messages() > MAX_BATCH_MESSAGES { Err(too_large()) } else { Ok(acks) }
    }

    pub fn messages(&self) -> usize {
        self.entries.iter().flat_map(|(_, bits)| bits).map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn commands(&self) -> impl Iterator<Item = AckCommand<'_>> {
        self.entries.iter().flat_map(|(entry @ AckEntry { topic, group, queue, .. }, bits)| {
            let handle = handle(entry.pop_time, entry.invisible_ms, entry.revive_queue);
            let is_other_source = entry.source != i64::from(source_of(topic.as_bytes()));
            let other = other_place(self.is_for_other_broker, is_other_source);
            let set = (0..bits.len() * 8).filter(|at| bits[at / 8] >> (at % 8) & 1 == 1);
            set.map(move |at| {
                let offset = QueueOffset(entry.start_offset.saturating_add(at as u64));
                AckCommand { topic, group, queue: *queue, offset, handle, other }
            })
        })
    }
}
