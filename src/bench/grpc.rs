//! A producer or a group's consumers as gRPC calls, with the headers and the fields of Apache's Java
//! client. Consumers are simple ones, and each message gets its own ack.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use hmac::Mac;
use prost::Message as _;

use super::consumer::Consumer;
use super::http2::Http2;
use super::popper::Answered;
use super::producer::{self, Producer, Wire};
use super::tally::Tally;
use crate::message::ids;
use crate::protocol::grpc::*;
use crate::protocol::signature::Credentials;

const DATE: &str = "20260101T000000Z";
const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(15);
const INVISIBLE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Purpose {
    /// With the number of the request.
    Send(u32),
    /// With the number of the topic.
    Receive(usize),
    /// Whether its message counts.
    Ack(bool),
    Settings,
    Heartbeat,
}

pub struct Calls {
    http2: Http2<Purpose>,
    address: String,
    headers: Vec<(&'static str, String)>,
    /// The framed request that is being made.
    request: Vec<u8>,
    /// Each send changes a few of its fields.
    send: SendMessageRequest,
    acks: VecDeque<(AckMessageRequest, bool)>,
    /// `None` until a consumer's Settings are sent. Apache's proxy serves no receive without them.
    heartbeat_at: Option<Duration>,
    has_settings: bool,
}

/// The calls of a producer, with the buffer that they are written to.
pub struct Sends<'a>(pub &'a mut Calls, pub &'a mut Vec<u8>);

impl Wire for Sends<'_> {
    fn has_room(&self) -> bool {
        self.0.http2.can_open() && self.1.len() < producer::OUTPUT_BYTES
    }

    fn write(&mut self, producer: &Producer, due: Duration) {
        let (Self(calls, out), (number, queue, sequences)) = (self, producer.next_request());
        calls.send.messages.resize_with(sequences.clone().count(), || {
            let system = SystemProperties {
                tag: Some("bench".into()),
                keys: vec![String::new()],
                body_encoding: Encoding::Identity.into(),
                message_type: MessageType::Normal.into(),
                born_host: "ringmq-bench".into(),
                ..SystemProperties::default()
            };
            Message { system_properties: Some(system), ..Message::default() }
        });
        for (message, sequence) in calls.send.messages.iter_mut().zip(sequences) {
            let (system, id) =
                (message.system_properties.get_or_insert_default(), producer.message_id(sequence));
            str::from_utf8(id.as_flattened())
                .expect("it is hexadecimal")
                .clone_into(&mut system.message_id);
            system.message_id[12..].clone_into(&mut system.keys[0]);
            system.born_timestamp = Some(Time::from_millis(producer.born_at(due).0 as i64));
            system.queue_id = queue.id.cast_signed();
            (*queue.topic).clone_into(&mut message.topic.get_or_insert_default().name);
            let mut body = Vec::from(std::mem::take(&mut message.body));
            body.clear();
            producer.write_body(sequence, due, &mut body);
            message.body = body.into();
        }
        framing::write(&calls.send, &mut calls.request);
        calls.open(Method::SendMessage, Purpose::Send(number), out);
    }
}

impl Calls {
    pub fn new(address: &str, credentials: Option<&Credentials>, out: &mut Vec<u8>) -> Self {
        let id = format!("ringmq-bench@{}@{:016x}", std::process::id(), fastrand::u64(..));
        let headers = [
            ("content-type", framing::CONTENT_TYPE),
            ("te", "trailers"),
            ("user-agent", "ringmq-bench"),
            ("grpc-accept-encoding", "gzip"),
            ("x-mq-language", "JAVA"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", "5.2.2"),
            ("x-mq-date-time", DATE),
            ("x-mq-client-id", &id),
        ];
        let mut headers = Vec::from(headers.map(|(name, value)| (name, value.to_owned())));
        headers.extend(credentials.map(|it| {
            let (key, digest) = (it.access_key(), it.digest_of(DATE.as_bytes()).finalize().into_bytes());
            let signature = hex::encode_upper(digest);
            ("authorization", format!("MQv2-HMAC-SHA1 Credential={key}, SignedHeaders=x-mq-date-time, Signature={signature}"))
        }));
        let (request, send, acks, heartbeat_at, has_settings) = Default::default();
        Self {
            http2: Http2::new(out),
            address: address.into(),
            headers,
            request,
            send,
            acks,
            heartbeat_at,
            has_settings,
        }
    }

    /// Makes a call of `self.request`.
    fn open(&mut self, method: Method, purpose: Purpose, out: &mut Vec<u8>) {
        let lasting = [(":path", method.path()), (":authority", &*self.address)].into_iter();
        let lasting = lasting.chain(self.headers.iter().map(|(name, value)| (*name, &**value)));
        let id = [(); 2].map(|()| ids::hex(fastrand::u64(..)));
        let id = str::from_utf8(id.as_flattened()).expect("it is hexadecimal");
        let (passing, ends) =
            ([("x-mq-request-id", id), ("grpc-timeout", "60000000u")], method != Method::Telemetry);
        self.http2.open(
            purpose,
            lasting,
            &passing[..1 + usize::from(ends)],
            &self.request,
            ends,
            out,
        );
        self.request.clear();
    }

    fn call(
        &mut self,
        method: Method,
        purpose: Purpose,
        request: &impl prost::Message,
        out: &mut Vec<u8>,
    ) {
        framing::write(request, &mut self.request);
        self.open(method, purpose, out);
    }

    /// Writes the calls that are due, and says when to call again if no reply comes first.
    pub fn consume(
        &mut self,
        consumer: &mut Consumer,
        now: Duration,
        out: &mut Vec<u8>,
    ) -> Option<Duration> {
        let client_type = ClientType::SimpleConsumer.into();
        if self.http2.can_open() && self.heartbeat_at.is_none_or(|at| at <= now) {
            let group = Some(consumer.position().0.into());
            if self.heartbeat_at.replace(now + HEARTBEAT_EVERY).is_some() {
                self.call(
                    Method::Heartbeat,
                    Purpose::Heartbeat,
                    &HeartbeatRequest { group, client_type },
                    out,
                );
            } else {
                let subscription = Some(Subscription {
                    group,
                    long_polling_timeout: Some(WAIT.into()),
                    ..Default::default()
                });
                let settings = Some(Settings {
                    client_type: Some(client_type),
                    subscription,
                    ..Default::default()
                });
                self.call(
                    Method::Telemetry,
                    Purpose::Settings,
                    &TelemetryCommand { settings, ..Default::default() },
                    out,
                );
            }
        }
        while let Some((ack, counts)) = self.acks.pop_front_if(|_| self.http2.can_open()) {
            self.call(Method::AckMessage, Purpose::Ack(counts), &ack, out);
        }
        while self.has_settings && self.http2.can_open() {
            let Some(topic) = consumer.begin_pop(now) else { return consumer.next_pop_at() };
            let popper = consumer.popper();
            let broker = Some(Broker { name: popper.broker.clone(), id: 0, endpoints: None });
            let request = ReceiveMessageRequest {
                group: Some((*popper.group).into()),
                message_queue: Some(MessageQueue {
                    topic: Some((*popper.topics[topic]).into()),
                    id: -1,
                    broker,
                    ..Default::default()
                }),
                filter_expression: Some(FilterExpression {
                    kind: FilterType::Tag.into(),
                    expression: "*".into(),
                }),
                batch_size: 32,
                invisible_duration: Some(INVISIBLE.into()),
                long_polling_timeout: Some(WAIT.into()),
                ..Default::default()
            };
            self.call(Method::ReceiveMessage, Purpose::Receive(topic), &request, out);
        }
        None
    }

    /// Takes the whole frames of `input`, and returns their length.
    pub fn read_for_producer(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        producer: &mut Producer,
        now: Duration,
        tally: &mut Tally,
    ) -> io::Result<usize> {
        self.http2.read(input, out, |purpose, replies| {
            let Purpose::Send(number) = purpose else { return };
            let status = status(replies);
            producer.answered(
                number,
                (status.code() != Code::Ok).then_some((status.code, &status.message)),
                now,
                tally,
            );
        })
    }

    /// As [`read_for_producer`](Self::read_for_producer).
    pub fn read_for_consumer(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        consumer: &mut Consumer,
        now: Duration,
        tally: &mut Tally,
    ) -> io::Result<usize> {
        self.http2.read(input, out, |purpose, replies| {
            let (what, status, answered) = match purpose {
                Purpose::Settings if !replies.is_empty() => return self.has_settings = true,
                Purpose::Settings | Purpose::Heartbeat | Purpose::Send(_) => {
                    ("heartbeat", status(replies), Answered::Other)
                }
                Purpose::Ack(counts) => {
                    consumer.popper().end_ack();
                    (
                        "message's ack",
                        status(replies),
                        if counts { Answered::Ack } else { Answered::Other },
                    )
                }
                Purpose::Receive(topic) => {
                    let status =
                        take_messages(replies, topic, consumer, &mut self.acks, now, tally);
                    ("receive", status, Answered::Messages(replies.len()))
                }
            };
            let answered = match status.code() {
                Code::Ok => answered,
                Code::MessageNotFound => Answered::Nothing,
                _ => {
                    tally.refused(what, status.code, &status.message, 1);
                    Answered::Refusal
                }
            };
            consumer.note(answered, now, tally);
        })
    }
}

fn no_reply() -> Status {
    Status::new(Code::Unspecified, "the call has ended with no reply")
}

fn status(replies: &[u8]) -> Status {
    decode_reply::<StatusResponse>(replies).ok().and_then(|it| it.status).unwrap_or_else(no_reply)
}

/// Returns the status of the receive.
fn take_messages(
    replies: &[u8],
    topic: usize,
    consumer: &mut Consumer,
    acks: &mut VecDeque<(AckMessageRequest, bool)>,
    now: Duration,
    tally: &mut Tally,
) -> Status {
    let mut status = None;
    consumer.popper().end_pop(topic);
    for reply in framing::messages(replies).filter_map(|it| ReceiveMessageResponse::decode(it).ok())
    {
        status = status.or(reply.status);
        let Some(Message { topic, system_properties: Some(system), body, .. }) = reply.message
        else {
            continue;
        };
        let entry = AckMessageEntry {
            message_id: system.message_id,
            receipt_handle: system.receipt_handle.unwrap_or_default(),
        };
        let ack = AckMessageRequest {
            group: Some((*consumer.popper().group).into()),
            topic,
            entries: vec![entry],
        };
        acks.push_back((ack, consumer.purpose.counts(&body, now, tally)));
        consumer.popper().begin_ack();
    }
    status.unwrap_or_else(no_reply)
}
