//! Writes the replies of the hot path, and the broker's notices to clients.

use std::sync::Arc;

use wide::u8x16;

use super::pop_reply::{write_handle, write_popped};
use super::{deferred, errors};
use crate::broker::Config;
use crate::broker::api::{Answer, Error, Notice, PullResult, Pulled, RequestTag, Stored};
use crate::broker::features::send::Receipt;
use crate::broker::refusals::RequestKind;
use crate::message::record::{Host, Record};
use crate::message::{LogOffset, ids};
use crate::protocol::{Encoding, FrameWriter, Head, Refusal, RequestCode, Status, VERSION};
use crate::store::commit_log::Shortfall;

/// A request's tag is its `opaque` and these bits. So the default tag awaits no reply.
const AWAITS_REPLY: u64 = 1 << 32;
const IS_BINARY: u64 = 1 << 33;

/// Apache's broker answers such an ack with success too.
const STALE: &str =
    "nothing is done: the handle is from before a reset, or the message has moved on";

#[inline]
pub fn request_tag(request: Head) -> RequestTag {
    if request.is_one_way() || request.is_reply() {
        return RequestTag::default();
    }
    let encoding = if request.encoding == Encoding::Binary { IS_BINARY } else { 0 };
    RequestTag(u64::from(request.opaque.cast_unsigned()) | AWAITS_REPLY | encoding)
}

/// As much of the request's head as its reply depends on.
#[inline]
fn request_head(RequestTag(tag): RequestTag) -> Head {
    let encoding = if tag & IS_BINARY == 0 { Encoding::Json } else { Encoding::Binary };
    Head { opaque: tag as i32, encoding, ..Head::default() }
}

pub struct ReplyWriter {
    /// The broker's address in hexadecimal, with which every message id starts.
    id_prefix: Vec<u8>,
    config: Arc<Config>,
}

impl ReplyWriter {
    pub fn new(config: Arc<Config>) -> Self {
        let host = Host::from(config.advertise);
        let digits = host.as_bytes().iter().flat_map(|byte| format!("{byte:02X}").into_bytes());
        Self { id_prefix: digits.collect(), config }
    }

    #[inline]
    pub fn stored(
        &self,
        tag: RequestTag,
        stored: Stored<impl Iterator<Item = LogOffset>>,
        out: &mut Vec<u8>,
    ) {
        if stored.shortfall.is_none() && tag.0 & IS_BINARY == 0 && is_plain(stored.unique_key) {
            return self.stored_as_usual(tag.0 as i32, stored, out);
        }
        let mut reply = self
            .begin_stored(tag, stored.shortfall, out)
            .plain("MSG_REGION", b"DefaultRegion")
            .plain("TRACE_ON", b"true")
            .plain_with("msgId", |out| self.write_ids(stored.log_offsets, out))
            .int("queueId", stored.queue)
            .int("queueOffset", stored.queue_offset.0);
        if !stored.unique_key.is_empty() {
            reply = reply.text("transactionId", &String::from_utf8_lossy(stored.unique_key));
        }
        reply.finish(&[]);
    }

    fn begin_stored<'a>(
        &self,
        tag: RequestTag,
        shortfall: Option<Shortfall>,
        out: &'a mut Vec<u8>,
    ) -> FrameWriter<'a> {
        let Some(why) = shortfall else {
            return FrameWriter::new(out, request_head(tag).reply(Status::SUCCESS));
        };
        self.config.refusals.count_unconfirmed();
        let head = request_head(tag).reply(errors::status(&why.into()));
        FrameWriter::with_remark(out, head, &why.to_string())
    }

    /// The reply to a send that the log has not stored.
    pub fn not_stored(&self, tag: RequestTag, error: Error, out: &mut Vec<u8>) {
        self.refuse(RequestKind::Send, request_head(tag), &error.into(), out);
    }

    /// Counts the refusal, even of a request that awaits no reply.
    #[cold]
    pub fn refuse(&self, kind: RequestKind, request: Head, refusal: &Refusal, out: &mut Vec<u8>) {
        self.config.refusals.count(kind, refusal.status);
        refusal.write(request, out);
    }

    /// The same reply with its constant text joined, which takes a third of the time.
    #[inline(always)]
    fn stored_as_usual(
        &self,
        opaque: i32,
        stored: Stored<impl Iterator<Item = LogOffset>>,
        out: &mut Vec<u8>,
    ) {
        const { assert!(VERSION == 513) };
        let (start, mut number) = (out.len(), itoa::Buffer::new());
        out.extend_from_slice(br#"LLLLHHHH{"code":0,"flag":1,"language":"JAVA","opaque":"#);
        out.extend_from_slice(number.format(opaque).as_bytes());
        out.extend_from_slice(
            br#","version":513,"extFields":{"MSG_REGION":"DefaultRegion","TRACE_ON":"true","msgId":""#,
        );
        self.write_ids(stored.log_offsets, out);
        out.extend_from_slice(br#"","queueId":""#);
        out.extend_from_slice(number.format(stored.queue).as_bytes());
        out.extend_from_slice(br#"","queueOffset":""#);
        out.extend_from_slice(number.format(stored.queue_offset.0).as_bytes());
        if !stored.unique_key.is_empty() {
            out.extend_from_slice(br#"","transactionId":""#);
            out.extend_from_slice(stored.unique_key);
        }
        out.extend_from_slice(br#""}}"#);
        let header_len = (out.len() - start - 8) as u64;
        out[start..start + 8].copy_from_slice(&((header_len + 4) << 32 | header_len).to_be_bytes());
    }

    #[inline(always)]
    fn write_ids(&self, offsets: impl Iterator<Item = LogOffset>, out: &mut Vec<u8>) {
        for offset in offsets {
            out.extend_from_slice(&self.id_prefix);
            out.extend_from_slice(&ids::hex(offset.0));
            out.push(b',');
        }
        out.pop();
    }

    /// The reply to a send that is stored as a deferred message.
    pub fn deferred(
        &self,
        tag: RequestTag,
        receipt: &Receipt,
        (queue, offset): (u32, LogOffset),
        shortfall: Option<Shortfall>,
        out: &mut Vec<u8>,
    ) {
        let reply = self.begin_stored(tag, shortfall, out);
        deferred::write_deferred(reply, receipt, queue, offset, &self.config);
    }

    pub fn answer(&self, tag: RequestTag, answer: &Answer, out: &mut Vec<u8>) {
        if !tag.awaits_reply() {
            return;
        }
        let request = request_head(tag);
        let success = |out| FrameWriter::new(out, request.reply(Status::SUCCESS));
        match answer {
            Answer::Done | Answer::Stored { .. } => success(out).finish(&[]),
            Answer::Offset(offset) => success(out).int("offset", offset.0).finish(&[]),
            Answer::StoreTime(time) => {
                success(out).int("timestamp", time.map_or(-1, |time| time.0 as i64)).finish(&[])
            }
            Answer::Pulled(pulled) => write_pulled(request, pulled, out),
            Answer::Popped(popped) => write_popped(request, popped, out),
            Answer::Extended(handle) => write_handle(success(out), *handle).finish(&[]),
            Answer::Stale(handle) => {
                let frame = FrameWriter::with_remark(out, request.reply(Status::SUCCESS), STALE);
                write_handle(frame, *handle).plain("stale", b"true").finish(&[])
            }
            Answer::Notified { has_message, is_full } => success(out)
                .text("hasMsg", &has_message.to_string())
                .text("pollingFull", &is_full.to_string())
                .finish(&[]),
            Answer::Waiters(count) => success(out).int("pollingNum", *count).finish(&[]),
            Answer::Fetched(load) => success(out)
                .int("next", load.next.frame.0)
                .int("skip", load.next.skip)
                .int(
                    "nextSegmentBytes",
                    load.next_segment_bytes.unwrap_or(self.config.store.segment_bytes),
                )
                .finish(&load.bytes),
            Answer::Confirmed(it) => success(out)
                .int("bytesPerSecond", it.bytes_per_second)
                .int("committed", it.committed.0)
                .finish(&[]),
            Answer::Encoded(frame) => out.extend_from_slice(frame),
            Answer::Failed(error) => {
                self.refuse(RequestKind::Other, request, &error.clone().into(), out)
            }
        }
    }

    pub fn notice(&self, notice: &Notice, out: &mut Vec<u8>) {
        match notice {
            Notice::MembersChanged(group) => {
                let frame = FrameWriter::new(out, Head::one_way(RequestCode::MEMBERS_CHANGED));
                frame.text("consumerGroup", group).finish(&[]);
            }
            Notice::CheckTransaction(half, record) => {
                let record = Record::parse(record).expect("the scheduler has parsed the record");
                deferred::write_check(*half, &record, &self.config, out);
            }
            Notice::Encoded(frame) => out.extend_from_slice(frame),
        }
    }
}

/// Whether JSON takes `text` as it is. Clients' ids are whole chunks, and each takes a few vector
/// instructions.
#[inline(always)]
fn is_plain(text: &[u8]) -> bool {
    let is_plain_chunk = |chunk: &[u8; 16]| {
        let (chunk, splat) = (u8x16::from(*chunk), u8x16::splat);
        let allowed = chunk.max(splat(b'#')).min(splat(b'~'));
        (allowed.simd_eq(chunk) & !chunk.simd_eq(splat(b'\\'))).to_bitmask() == 0xFFFF
    };
    let (chunks, rest) = text.as_chunks();
    chunks.iter().all(is_plain_chunk)
        && rest.iter().all(|byte| matches!(byte, b'#'..=b'~') && *byte != b'\\')
}

fn write_pulled(request: Head, pulled: &Pulled, out: &mut Vec<u8>) {
    let (status, remark, records) = match &pulled.result {
        PullResult::Found(records) => (Status::SUCCESS, "", &records[..]),
        PullResult::Nothing => (Status::PULL_NOT_FOUND, "", &[][..]),
        PullResult::Again => (Status::PULL_AGAIN, "", &[][..]),
        PullResult::Moved => {
            (Status::PULL_OFFSET_MOVED, "the offset is outside the queue", &[][..])
        }
    };
    FrameWriter::with_remark(out, request.reply(status), remark)
        .int("nextBeginOffset", pulled.next.0)
        .int("minOffset", pulled.bounds.start.0)
        .int("maxOffset", pulled.bounds.end.0)
        .plain("suggestWhichBrokerId", b"0")
        .finish_with(|out| records.iter().for_each(|record| out.extend_from_slice(record)));
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_byte_that_json_escapes_passes_for_plain() {
        for (at, byte) in
            [0, 15, 31, 34].into_iter().flat_map(|at| (0..=255).map(move |it| (at, it)))
        {
            let mut id = [b'A'; 35];
            id[at] = byte;
            assert_eq!(super::is_plain(&id), (35..127).contains(&byte) && byte != 92, "{byte}");
        }
    }
}
