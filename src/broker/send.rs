//! Admits a send: checks it, and encodes its records into the shard's batch.

use std::fmt::Display;
use std::ops::Range;

use super::Config;
use crate::message::record::{Draft, Host};
use crate::message::{QueueKey, TagHash, ids, names, properties};
use crate::protocol::batch::next_entry;
use crate::protocol::{MAX_FRAME_BYTES, Refusal, Status, parse_int};
use crate::store::catalog::Topic;
use crate::store::commit_log::{Batch, ENVELOPE_BYTES, max_append_bytes};

/// The largest record that still leaves room for the header of the pull reply that carries it.
const MAX_RECORD_BYTES: usize = MAX_FRAME_BYTES - 512;

const MULTI_TAG: u32 = 0x2;
const TRANSACTION_BITS: u32 = 0xC;
const INNER_BATCH_BITS: u32 = 0xC0;

#[derive(Debug, Default)]
pub struct Send<'a> {
    pub topic: &'a [u8],
    /// Negative for any queue.
    pub queue: i32,
    pub sys_flag: u32,
    pub flag: i32,
    pub born_at: i64,
    pub reconsume_times: i32,
    pub properties: &'a [u8],
    /// The body holds several messages.
    pub is_batch: bool,
    pub body: &'a [u8],
}

impl Send<'_> {
    /// Admission checks them too. This is for a send that would first create its topic.
    pub fn check_properties(&self) -> Result<(), Refusal> {
        scan(self.properties).map(drop)
    }
}

pub struct Admitted {
    pub queue: u32,
    /// Where the producer's id for the message lies in the batch's bytes. Empty without one.
    pub unique_key: Range<usize>,
}

/// What the broker needs to know of a message's properties.
#[derive(Default)]
struct Known {
    tag: TagHash,
    unique_key: Range<usize>,
    priority: Option<u32>,
    /// Some are the broker's to set, as when a consumed message is sent again.
    has_reserved: bool,
}

pub struct Admission {
    store_host: Host,
    max_body_bytes: usize,
    max_append_bytes: usize,
    /// The properties that the broker adds to each single message.
    added: Vec<u8>,
    /// A producer's properties, when they cannot be stored as they came.
    rewritten: Vec<u8>,
    random: fastrand::Rng,
}

impl Admission {
    pub fn new(config: &Config) -> Self {
        let mut added = Vec::new();
        properties::push(&mut added, b"CLUSTER", config.cluster.as_bytes());
        properties::push(&mut added, b"MSG_REGION", b"DefaultRegion");
        properties::push(&mut added, b"TRACE_ON", b"true");
        Self {
            store_host: config.advertise.into(),
            max_body_bytes: config.max_body_bytes,
            max_append_bytes: max_append_bytes(config.store.segment_bytes),
            // The separator comes first, for producers that end their last property without one.
            added: [&[properties::PAIR_END], &added[..]].concat(),
            rewritten: Vec::new(),
            random: fastrand::Rng::new(),
        }
    }

    /// The checks that need no topic, so that a send that fails them creates none.
    #[inline]
    pub fn check(&self, send: &Send) -> Result<(), Refusal> {
        if send.body.is_empty() {
            return Err(Refusal::new(Status::SYSTEM_ERROR, "the message body is empty"));
        }
        if send.body.len() > self.max_body_bytes {
            return Err(illegal(format_args!(
                "the body is {} bytes long, and the limit is {} (--max-message-size)",
                send.body.len(),
                self.max_body_bytes
            )));
        }
        if send.sys_flag & TRANSACTION_BITS != 0 {
            return Err(illegal("transactional messages are not supported"));
        }
        if send.sys_flag & INNER_BATCH_BITS != 0 {
            return Err(illegal("batches that consumers unpack (BatchCQ) are not supported"));
        }
        Ok(())
    }

    /// Adds `send` to `batch` as one append, or leaves the batch as it was.
    #[inline]
    pub fn admit(
        &mut self,
        send: &Send,
        topic: &Topic,
        born_host: &Host,
        batch: &mut Batch,
    ) -> Result<Admitted, Refusal> {
        let mut known = scan(send.properties)?;
        let queue = self.choose_queue(send, topic, &known)?;
        let mut draft = Draft {
            topic: &topic.name,
            queue,
            flag: send.flag,
            sys_flag: send.sys_flag | if topic.multi_tag { MULTI_TAG } else { 0 },
            born_at: send.born_at,
            born_host,
            store_host: &self.store_host,
            reconsume_times: send.reconsume_times,
            body: send.body,
            properties: [send.properties, &[]],
        };
        let mut unique_key = 0..0;
        if send.is_batch {
            self.push_entries(draft, topic, batch).inspect_err(|_| batch.abandon_append())?;
        } else {
            if known.has_reserved || known.unique_key.is_empty() {
                known.unique_key = rewrite(send.properties, &mut self.rewritten, &mut self.random);
                draft.properties[0] = &self.rewritten;
            }
            let terminated = draft.properties[0].last() == Some(&properties::PAIR_END);
            draft.properties[1] = &self.added[usize::from(terminated)..];
            self.check_size(&draft, 0)?;
            batch.push_message(topic.id, &draft, known.tag);
            let at = batch.bytes().len() - draft.properties_len();
            unique_key = at + known.unique_key.start..at + known.unique_key.end;
        }
        batch.finish_append(QueueKey { topic: topic.id, queue });
        Ok(Admitted { queue, unique_key })
    }

    #[inline]
    fn choose_queue(&mut self, send: &Send, topic: &Topic, known: &Known) -> Result<u32, Refusal> {
        let queues = topic.read_queues.max(topic.write_queues);
        match (known.priority, u32::try_from(send.queue)) {
            (_, Ok(queue)) if queue >= queues => Err(Refusal::invalid(format_args!(
                "there is no queue {queue}: topic {} has {queues}",
                topic.name
            ))),
            (None, Ok(queue)) => Ok(queue),
            _ if topic.write_queues == 0 => {
                Err(Refusal::invalid(format_args!("topic {} has no write queue", topic.name)))
            }
            (Some(priority), _) => Ok(priority.min(topic.write_queues - 1)),
            (None, Err(_)) => Ok(self.random.u32(..topic.write_queues)),
        }
    }

    /// Each entry of a batch body becomes an ordinary record.
    fn push_entries(&self, shared: Draft, topic: &Topic, batch: &mut Batch) -> Result<(), Refusal> {
        if topic.name.starts_with(names::RETRY_PREFIX) {
            return Err(illegal("a batch cannot be sent to a retry topic"));
        }
        let (mut rest, start) = (shared.body, batch.bytes().len());
        while !rest.is_empty() {
            let at = shared.body.len() - rest.len();
            let draft = next_entry(&mut rest, shared).ok_or_else(|| {
                illegal(format_args!("the batch entry at byte {at} is malformed"))
            })?;
            let tag = scan(draft.properties[0])?.tag;
            self.check_size(&draft, batch.bytes().len() - start)?;
            batch.push_message(topic.id, &draft, tag);
        }
        Ok(())
    }

    /// `earlier_bytes` is what the same append already holds.
    #[inline]
    fn check_size(&self, draft: &Draft, earlier_bytes: usize) -> Result<(), Refusal> {
        let (properties, record) = (draft.properties_len(), draft.encoded_len());
        let stored = earlier_bytes + ENVELOPE_BYTES + record;
        if properties > properties::MAX_BYTES {
            let limit = properties::MAX_BYTES;
            Err(illegal(format_args!(
                "the properties take {properties} bytes, and the limit is {limit}"
            )))
        } else if record > MAX_RECORD_BYTES {
            Err(illegal(format_args!(
                "a record of {record} bytes would not fit in a 16 MiB pull reply"
            )))
        } else if stored > self.max_append_bytes {
            let limit = self.max_append_bytes;
            Err(illegal(format_args!(
                "it takes more than the {limit} bytes that one write to a log segment can hold"
            )))
        } else {
            Ok(())
        }
    }
}

fn illegal(remark: impl Display) -> Refusal {
    Refusal::new(Status::MESSAGE_ILLEGAL, remark)
}

fn is_reserved(name: &[u8]) -> bool {
    matches!(name, b"CLUSTER" | b"MSG_REGION" | b"TRACE_ON" | b"POP_CK")
}

/// Reads the properties once. A message that asks for what the broker cannot do is refused,
/// rather than delivered as an ordinary one.
#[inline]
fn scan(text: &[u8]) -> Result<Known, Refusal> {
    let mut known = Known::default();
    for pair in properties::pairs(text) {
        let unsupported = match pair.name {
            b"TAGS" => {
                known.tag = TagHash::of(pair.value);
                continue;
            }
            b"UNIQ_KEY" => {
                known.unique_key = pair.value_at;
                continue;
            }
            b"_SYS_MSG_PRIORITY_" => {
                known.priority = parse_int("", pair.value).ok();
                continue;
            }
            _ if pair.value.is_empty() => continue,
            b"DELAY" if !matches!(parse_int("", pair.value), Ok(..=0i64)) => "delayed messages",
            b"TIMER_DELAY_SEC" | b"TIMER_DELAY_MS" | b"TIMER_DELIVER_MS" => "timed messages",
            b"TRAN_MSG" if pair.value.eq_ignore_ascii_case(b"true") => "transactional messages",
            b"__LITE_TOPIC" => "lite topics",
            name => {
                known.has_reserved |= is_reserved(name);
                continue;
            }
        };
        let name = String::from_utf8_lossy(pair.name);
        return Err(illegal(format_args!("{unsupported} (property {name}) are not supported")));
    }
    Ok(known)
}

/// Copies `text` without the reserved properties, and with a unique key. Returns where the key
/// lies, if it is the producer's own.
#[cold]
fn rewrite(text: &[u8], out: &mut Vec<u8>, random: &mut fastrand::Rng) -> Range<usize> {
    out.clear();
    out.shrink_to(properties::MAX_BYTES);
    let mut unique_key = 0..0;
    for pair in properties::pairs(text).filter(|pair| !is_reserved(pair.name)) {
        properties::push(out, pair.name, pair.value);
        if pair.name == b"UNIQ_KEY" {
            unique_key = out.len() - 1 - pair.value.len()..out.len() - 1;
        }
    }
    if unique_key.is_empty() {
        let key = [ids::hex(random.u64(..)), ids::hex(random.u64(..))];
        properties::push(out, b"UNIQ_KEY", key.as_flattened());
    }
    unique_key
}
