//! The request of a send by gRPC, on its way into a record and out to a consumer.

use std::net::SocketAddr;

use bytes::Bytes;
use prost::Message as _;
use ringmq::broker::grpc::{incoming, outgoing};
use ringmq::message::Timestamp;
use ringmq::message::record::Draft;
use ringmq::protocol::grpc::*;

use super::bodies::draft;

const MAX_BODY_BYTES: usize = 4 << 10;
const NOW: Timestamp = Timestamp(1_798_174_593_207);
/// The fields that a consumer finds among the user's properties too, as with Apache's proxy.
const ADDED: [&str; 3] = ["__SHARDINGKEY", "TRACE_CONTEXT", "CHECK_IMMUNITY_TIME_IN_SECONDS"];
/// The word "body" in gzip.
const PACKED: &[u8] =
    b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\x4b\xca\x4f\xa9\x04\0\xb2\x0b\xa8\xdb\x04\0\0\0";

pub fn seeds() -> Vec<Vec<u8>> {
    let plain = SystemProperties {
        message_id: "01FD".into(),
        tag: Some("订单".into()),
        keys: vec!["a".into(), "b".into()],
        born_timestamp: Some(Time::from_millis(NOW.0 as i64)),
        born_host: "host".into(),
        ..SystemProperties::default()
    };
    let kinds = [
        SystemProperties { message_group: Some("g".into()), priority: Some(3), ..plain.clone() },
        SystemProperties { delivery_timestamp: plain.born_timestamp.clone(), ..plain.clone() },
        SystemProperties { message_type: MessageType::Transaction.into(), ..plain.clone() },
        SystemProperties { body_encoding: Encoding::Gzip.into(), ..plain },
    ];
    Vec::from_iter(kinds.map(|system| {
        let is_packed = system.body_encoding() == Encoding::Gzip;
        let message = Message {
            topic: Some("T".into()),
            user_properties: vec![Property { name: "size".into(), value: "7".into() }],
            system_properties: Some(system),
            body: Bytes::from_static(if is_packed { PACKED } else { b"body" }),
        };
        SendMessageRequest { messages: vec![message] }.encode_to_vec()
    }))
}

pub fn check(input: &[u8]) -> bool {
    let request = incoming::decode(Bytes::copy_from_slice(input), MAX_BODY_BYTES, |_| Ok(()));
    request.is_ok_and(|it| !it.messages.is_empty() && it.messages.iter().all(arrives_as_sent))
}

/// No text of a message that is accepted can pose as another of its properties.
fn arrives_as_sent(sent: &Message) -> bool {
    let Ok(system) = incoming::check(sent, NOW) else { return false };
    assert!(sent.body.len() <= MAX_BODY_BYTES);
    let born_at = system.born_timestamp.as_ref().map_or(0, Time::millis);
    let properties = incoming::stored_properties("T", &sent.user_properties, system, born_at);
    let (host, mut record) = (SocketAddr::from(([127, 0, 0, 1], 1)).into(), Vec::new());
    let properties = [&properties[..], &[]];
    Draft { born_at, properties, ..draft(&host, 0, &sent.body) }.encode(&mut record);

    let received = outgoing::message(&record.into());
    let theirs = received.system_properties.unwrap();
    assert_eq!(received.body, sent.body);
    let added = received.user_properties.strip_prefix(&sent.user_properties[..]).unwrap();
    assert!(added.iter().all(|it| ADDED.contains(&&*it.name)), "{added:?}");
    assert_eq!((&theirs.message_id, theirs.tag()), (&system.message_id, system.tag()));
    assert_eq!(theirs.priority, system.priority);
    // Stored keys are separated by spaces, so a key with a space becomes two.
    let keys = system.keys.iter().flat_map(|it| it.split(' ')).filter(|it| !it.is_empty());
    assert!(keys.eq(&theirs.keys));
    let due = |it: &SystemProperties| it.delivery_timestamp.as_ref().map(Time::millis);
    assert_eq!(due(&theirs), due(system));
    assert!(system.born_host.is_empty() || theirs.born_host == system.born_host);
    // A user's property of the same name stands for a field that is not set.
    if sent.user_properties.iter().all(|it| !ADDED.contains(&&*it.name)) {
        assert_eq!(theirs.message_type(), incoming::message_type(system));
        assert_eq!(theirs.message_group(), system.message_group());
        assert_eq!(theirs.trace_context(), system.trace_context());
    }
    true
}
