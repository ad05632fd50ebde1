//! Writes the broker's replies, and the notice that a group's members have changed.

use wide::u8x16;

use crate::broker::caller::{Answer, PullResult, Pulled};
use crate::message::{LogOffset, QueueOffset, ids};
use crate::protocol::{Encoding, FrameWriter, Head, RequestCode, Status, VERSION};

/// A send that is stored.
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
    pub fn write(mut self, request: Head, status: Status, out: &mut Vec<u8>) {
        if status == Status::SUCCESS
            && request.encoding == Encoding::Json
            && is_plain(self.unique_key)
        {
            return self.write_usual(request.opaque, out);
        }
        let mut reply = FrameWriter::new(out, request.reply(status))
            .plain("MSG_REGION", b"DefaultRegion")
            .plain("TRACE_ON", b"true")
            .plain_with("msgId", |out| self.write_ids(out))
            .int("queueId", self.queue)
            .int("queueOffset", self.queue_offset.0);
        if !self.unique_key.is_empty() {
            reply = reply.text("transactionId", &String::from_utf8_lossy(self.unique_key));
        }
        reply.finish(&[]);
    }

    /// The same reply with its constant text joined, which takes a third of the time.
    #[inline(always)]
    fn write_usual(mut self, opaque: i32, out: &mut Vec<u8>) {
        const { assert!(VERSION == 513) };
        let (start, mut number) = (out.len(), itoa::Buffer::new());
        out.extend_from_slice(br#"LLLLHHHH{"code":0,"flag":1,"language":"JAVA","opaque":"#);
        out.extend_from_slice(number.format(opaque).as_bytes());
        out.extend_from_slice(
            br#","version":513,"extFields":{"MSG_REGION":"DefaultRegion","TRACE_ON":"true","msgId":""#,
        );
        self.write_ids(out);
        out.extend_from_slice(br#"","queueId":""#);
        out.extend_from_slice(number.format(self.queue).as_bytes());
        out.extend_from_slice(br#"","queueOffset":""#);
        out.extend_from_slice(number.format(self.queue_offset.0).as_bytes());
        if !self.unique_key.is_empty() {
            out.extend_from_slice(br#"","transactionId":""#);
            out.extend_from_slice(self.unique_key);
        }
        out.extend_from_slice(br#""}}"#);
        let header_len = (out.len() - start - 8) as u64;
        out[start..start + 8].copy_from_slice(&((header_len + 4) << 32 | header_len).to_be_bytes());
    }

    #[inline(always)]
    fn write_ids(&mut self, out: &mut Vec<u8>) {
        for offset in &mut self.log_offsets {
            out.extend_from_slice(self.id_prefix);
            out.extend_from_slice(&ids::hex(offset.0));
            out.push(b',');
        }
        out.pop();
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

pub fn write_answer(request: Head, answer: &Answer, out: &mut Vec<u8>) {
    if request.is_one_way() || request.is_reply() {
        return;
    }
    let success = request.reply(Status::SUCCESS);
    match answer {
        Answer::Done => FrameWriter::new(out, success).finish(&[]),
        Answer::Body(body) => FrameWriter::new(out, success).finish(body),
        Answer::Fields(fields, body) => {
            let frame = FrameWriter::new(out, success);
            fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value)).finish(body)
        }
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

pub fn members_changed(group: &str) -> Vec<u8> {
    let mut frame = Vec::new();
    FrameWriter::new(&mut frame, Head::one_way(RequestCode::MEMBERS_CHANGED))
        .text("consumerGroup", group)
        .finish(&[]);
    frame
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
