//! Writes the broker's replies, and the one request that it sends to clients.

use crate::broker::caller::{Answer, PullResult, Pulled};
use crate::message::{LogOffset, QueueOffset, ids};
use crate::protocol::{FrameWriter, Head, RequestCode, Status};

/// A send that is committed.
pub struct Stored<'a, I> {
    /// The broker's address in hexadecimal, with which every message id starts.
    pub id_prefix: &'a [u8],
    pub log_offsets: I,
    pub queue: u32,
    pub queue_offset: QueueOffset,
    pub unique_key: &'a [u8],
}

impl<I: Iterator<Item = LogOffset>> Stored<'_, I> {
    #[inline]
    pub fn write(self, request: Head, out: &mut Vec<u8>) {
        let mut reply = FrameWriter::new(out, request.reply(Status::SUCCESS))
            .plain_with("msgId", |out| {
                for offset in self.log_offsets {
                    out.extend_from_slice(self.id_prefix);
                    out.extend_from_slice(&ids::hex(offset.0));
                    out.push(b',');
                }
                out.pop();
            })
            .int("queueId", self.queue)
            .int("queueOffset", self.queue_offset.0)
            .plain("MSG_REGION", b"DefaultRegion")
            .plain("TRACE_ON", b"true");
        // Without an early exit this check is a few vector instructions.
        let plain = |plain, byte: &u8| plain & (b'#'..b'\x7f').contains(byte) & (*byte != b'\\');
        if !self.unique_key.iter().fold(true, plain) {
            reply = reply.text("transactionId", &String::from_utf8_lossy(self.unique_key));
        } else if !self.unique_key.is_empty() {
            reply = reply.plain("transactionId", self.unique_key);
        }
        reply.finish(&[]);
    }
}

pub fn write_answer(request: Head, answer: &Answer, out: &mut Vec<u8>) {
    if request.is_one_way() {
        return;
    }
    let success = request.reply(Status::SUCCESS);
    match answer {
        Answer::Done => FrameWriter::new(out, success).finish(&[]),
        Answer::Body(body) => FrameWriter::new(out, success).finish(body),
        Answer::Offset(offset) => {
            FrameWriter::new(out, success).int("offset", offset.0).finish(&[])
        }
        Answer::StoreTime(time) => {
            let time = time.map_or(-1, |time| time.0 as i64);
            FrameWriter::new(out, success).int("timestamp", time).finish(&[]);
        }
        Answer::Pulled(pulled) => write_pulled(request, pulled, out),
        Answer::Refused(refusal) => refusal.write(request, out),
    }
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

pub fn write_members_changed(group: &str, out: &mut Vec<u8>) {
    FrameWriter::new(out, Head::one_way(RequestCode::MEMBERS_CHANGED))
        .text("consumerGroup", group)
        .finish(&[]);
}
