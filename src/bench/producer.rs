//! One producer connection: when its sends are due, what they say, and which were acknowledged.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use fixedbitset::FixedBitSet;

use super::cluster::Queue;
use super::result::Settings;
use super::stamp::{self, Stamp};
use super::tally::Tally;
use crate::message::{Timestamp, ids};
use crate::protocol::{Command, RequestCode, Status, VERSION};

/// No send is added to an output buffer that is this full.
pub const OUTPUT_BYTES: usize = 256 << 10;

/// Where a producer's requests go, in one protocol.
pub trait Wire {
    fn has_room(&self) -> bool;

    /// Writes the producer's [next request](Producer::next_request).
    fn write(&mut self, producer: &Producer, due: Duration);
}

/// Remoting's frames.
impl Wire for Vec<u8> {
    #[inline]
    fn has_room(&self) -> bool {
        self.len() < OUTPUT_BYTES
    }

    #[inline]
    fn write(&mut self, producer: &Producer, due: Duration) {
        producer.write_request(due, self);
    }
}

/// One connection's share of a run.
pub struct Share {
    pub run: u32,
    pub producer: u32,
    pub broker_name: Arc<str>,
    pub queues: Arc<[Queue]>,
    /// This producer's rank among all the producers, and their number.
    pub place: (u64, u64),
    pub started_at: Timestamp,
}

pub struct Producer {
    share: Share,
    batch: u64,
    window: usize,
    /// The nanoseconds between the requests of all producers together. `None` in peak mode.
    gap: Option<f64>,
    /// No request is made beyond this number, nor one that is due after this time.
    most_requests: u64,
    until: Duration,
    /// The rest of each body, after its stamp.
    filler: Vec<u8>,

    requests: u64,
    /// When each of the latest requests was due, or `None` once it is answered.
    pending: VecDeque<Option<Duration>>,
    in_flight: usize,
    /// Until this time the broker kept the producer waiting, so lateness is not the generator's.
    blocked_until: Duration,
    is_blocked: bool,
    pub acknowledged: FixedBitSet,
}

impl Producer {
    pub fn new(share: Share, settings: &Settings) -> Self {
        let (batch, (place, producers)) = (settings.batch as u64, share.place);
        let mut filler = vec![0; settings.size - stamp::BYTES];
        fastrand::fill(&mut filler);
        let all_requests = settings.messages.map(|messages| messages.div_ceil(batch));
        let seconds = settings.duration_seconds.map(|seconds| settings.warmup_seconds + seconds);
        Self {
            batch,
            window: settings.in_flight,
            gap: settings.rate.map(|rate| batch as f64 * 1e9 / rate as f64),
            most_requests: all_requests
                .map_or(u64::MAX, |all| all.saturating_sub(place).div_ceil(producers)),
            until: seconds.map_or(Duration::MAX, Duration::from_secs_f64),
            filler,
            requests: 0,
            pending: VecDeque::new(),
            in_flight: 0,
            blocked_until: Duration::ZERO,
            is_blocked: false,
            acknowledged: FixedBitSet::new(),
            share,
        }
    }

    /// When the next request is due, if there is one. In peak mode that is `now`.
    #[inline]
    fn next_due(&self, now: Duration) -> Option<Duration> {
        let (place, producers) = self.share.place;
        let turn = (self.requests * producers + place) as f64;
        let due = self.gap.map_or(now, |gap| Duration::from_nanos((turn * gap) as u64));
        (self.requests < self.most_requests && due < self.until).then_some(due)
    }

    /// Writes the requests that are due, and says when to call again if no reply comes first.
    pub fn poll(
        &mut self,
        now: Duration,
        tally: &mut Tally,
        wire: &mut impl Wire,
    ) -> Option<Duration> {
        if std::mem::take(&mut self.is_blocked) {
            self.blocked_until = now;
        }
        loop {
            let due = self.next_due(now)?;
            if due > now {
                return Some(due);
            }
            if self.in_flight == self.window || !wire.has_room() {
                self.is_blocked = true;
                return None;
            }
            if self.gap.is_some() {
                tally.generator_lag.record(now - due.max(self.blocked_until), self.batch);
            }
            wire.write(self, due);
            self.pending.push_back(Some(due));
            (self.requests, self.in_flight) = (self.requests + 1, self.in_flight + 1);
        }
    }

    #[inline]
    pub fn reply(&mut self, reply: &Command, now: Duration, tally: &mut Tally) {
        let remark = (reply.status() != Status::SUCCESS).then(|| reply.remark());
        let refusal = remark.as_deref().map(|remark| (reply.head.code, remark));
        self.answered(reply.head.opaque as u32, refusal, now, tally);
    }

    /// A `refusal` is a code and its cause.
    #[inline]
    pub fn answered(
        &mut self,
        number: u32,
        refusal: Option<(i32, &str)>,
        now: Duration,
        tally: &mut Tally,
    ) {
        let first = self.requests - self.pending.len() as u64;
        let at = number.wrapping_sub(first as u32) as usize;
        let Some(due) = self.pending.get_mut(at).and_then(Option::take) else { return };
        while self.pending.pop_front_if(|due| due.is_none()).is_some() {}
        self.in_flight -= 1;
        tally.answered_at = now;
        if let Some((code, cause)) = refusal {
            return tally.refused("send", code, cause, self.batch);
        }
        tally.acknowledged += self.batch;
        tally.ack.record(now.saturating_sub(due), self.batch);
        let start = ((first + at as u64) * self.batch) as usize;
        let end = start + self.batch as usize;
        if end > self.acknowledged.len() {
            self.acknowledged.grow(end * 2);
        }
        (start..end).for_each(|sequence| self.acknowledged.insert(sequence));
    }

    /// This producer's number among the connections to its broker.
    pub fn number(&self) -> usize {
        self.share.producer as usize
    }

    pub fn has_more_to_send(&self, now: Duration) -> bool {
        self.next_due(now).is_some()
    }

    /// Messages that were sent and have no answer.
    pub fn unanswered(&self) -> u64 {
        self.in_flight as u64 * self.batch
    }

    /// Sends no more, and returns how many messages were due by `now` and never sent. Each counts
    /// with the time that it has waited, since leaving them out would hide an overload.
    pub fn stop(&mut self, now: Duration, tally: &mut Tally) -> u64 {
        let sent = self.requests;
        while let Some(due) = self.next_due(now).filter(|due| *due < now) {
            tally.ack.record(now - due, self.batch);
            self.requests += 1;
        }
        self.most_requests = 0;
        (std::mem::replace(&mut self.requests, sent) - sent) * self.batch
    }

    /// Its number, its queue, and the sequence numbers of its messages.
    #[inline]
    pub fn next_request(&self) -> (u32, &Queue, Range<u64>) {
        let Share { queues, place: (place, producers), .. } = &self.share;
        let (count, first) = (queues.len() as u64, self.requests * self.batch);
        let queue = &queues[((self.requests + place * count / producers) % count) as usize];
        (self.requests as u32, queue, first..first + self.batch)
    }

    #[inline]
    pub fn message_id(&self, sequence: u64) -> [[u8; 16]; 2] {
        [ids::hex(u64::from(self.share.run) << 32 | self.share.place.0), ids::hex(sequence)]
    }

    #[inline]
    pub fn born_at(&self, due: Duration) -> Timestamp {
        self.share.started_at + due.as_millis() as u64
    }

    /// The request that Apache's Java client makes of a message with a tag and a key.
    fn write_request(&self, due: Duration, out: &mut Vec<u8>) {
        let (_, queue, Range { start: sequence, .. }) = self.next_request();
        let (broker_name, single) = (&self.share.broker_name, self.batch == 1);
        let code = if single { RequestCode::SEND_COMPACT } else { RequestCode::SEND_BATCH };
        let start = out.len();
        out.put_u64(0);
        number(out, br#"{"code":"#, code.0);
        text(out, br#","extFields":{"a":"ringmq-bench","b":""#, queue.topic.as_bytes());
        number(out, br#"","c":"TBW102","d":"4","e":""#, queue.id);
        number(out, br#"","f":"0","g":""#, self.born_at(due).0);
        out.put_slice(br#"","h":"0","i":""#);
        self.write_properties(sequence, (br"\u0001", br"\u0002"), out);
        text(out, br#"","j":"0","k":"false","m":""#, if single { b"false" } else { b"true" });
        text(out, br#"","n":""#, broker_name.as_bytes());
        number(out, br#""},"flag":0,"language":"JAVA","opaque":"#, self.requests as i32);
        number(out, br#","serializeTypeCurrentRPC":"JSON","version":"#, VERSION);
        out.push(b'}');
        set_length(out, start + 4, start + 8);
        if single {
            self.write_body(sequence, due, out);
        } else {
            (sequence..sequence + self.batch).for_each(|one| self.write_entry(one, due, out));
        }
        set_length(out, start, start + 4);
    }

    #[inline(always)]
    fn write_properties(&self, sequence: u64, (is, end): (&[u8], &[u8]), out: &mut Vec<u8>) {
        let id = self.message_id(sequence);
        let pairs: [(&[u8], &[u8]); 4] = [
            (b"KEYS", &id.as_flattened()[12..]),
            (b"UNIQ_KEY", id.as_flattened()),
            (b"WAIT", b"true"),
            (b"TAGS", b"bench"),
        ];
        for (name, value) in pairs {
            text(out, name, is);
            text(out, value, end);
        }
    }

    #[inline]
    pub fn write_body(&self, sequence: u64, due: Duration, out: &mut Vec<u8>) {
        Stamp { run: self.share.run, producer: self.share.producer, sequence, due }.write(out);
        out.extend_from_slice(&self.filler);
    }

    fn write_entry(&self, sequence: u64, due: Duration, out: &mut Vec<u8>) {
        let start = out.len();
        // The entry's size, then a magic number, a CRC and a flag that are all 0.
        out.put_slice(&[0; 16]);
        out.put_u32((stamp::BYTES + self.filler.len()) as u32);
        self.write_body(sequence, due, out);
        out.put_u16(0);
        let properties_at = out.len();
        self.write_properties(sequence, (b"\x01", b"\x02"), out);
        let length = (out.len() - properties_at) as u16;
        out[properties_at - 2..properties_at].copy_from_slice(&length.to_be_bytes());
        set_length(out, start, start);
    }
}

#[inline(always)]
fn text(out: &mut Vec<u8>, before: &[u8], text: &[u8]) {
    out.extend_from_slice(before);
    out.extend_from_slice(text);
}

#[inline(always)]
fn number(out: &mut Vec<u8>, before: &[u8], number: impl itoa::Integer) {
    text(out, before, itoa::Buffer::new().format(number).as_bytes());
}

/// Fills the four bytes at `at` with the number of bytes from `from` on.
#[inline(always)]
fn set_length(out: &mut [u8], at: usize, from: usize) {
    let length = (out.len() - from) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Decoder, FrameWriter, Head};

    #[test]
    fn latency_runs_from_when_a_send_was_due() {
        let share = Share {
            run: 1,
            producer: 0,
            broker_name: "a".into(),
            queues: [Queue { topic: "T".into(), id: 0 }].into(),
            place: (0, 1),
            started_at: Timestamp(0),
        };
        let settings =
            Settings { rate: Some(1000), size: 32, batch: 1, in_flight: 1, ..Settings::default() };
        let (mut producer, mut tally) = (Producer::new(share, &settings), Tally::default());
        // The broker stalls for 100 ms, and then answers at once.
        producer.poll(Duration::ZERO, &mut tally, &mut Vec::new());
        producer.poll(Duration::from_millis(1), &mut tally, &mut Vec::new());
        let now = Duration::from_millis(100);
        for opaque in 0..60 {
            let (head, mut frame) = (Head::request(RequestCode::SEND, opaque), Vec::new());
            FrameWriter::new(&mut frame, head.reply(Status::SUCCESS)).finish(&[]);
            producer.reply(&Decoder::default().decode(&frame).unwrap(), now, &mut tally);
            producer.poll(now, &mut tally, &mut Vec::new());
        }
        assert_eq!((producer.stop(now, &mut tally), producer.unanswered()), (39, 1));
        assert_eq!((tally.acknowledged, tally.ack.0.len()), (60, 99));
        assert!(tally.ack.0.equivalent(tally.ack.0.value_at_quantile(0.5), 51_000));
        assert_eq!(tally.generator_lag.0.max(), 0);
    }
}
