//! What frames carry: JSON, batches, records and properties. An input's first byte picks the parser.

use std::fmt::Debug;
use std::net::SocketAddr;

use ringmq::message::batch::next_entry;
use ringmq::message::record::{Draft, Host, Record, Stamps};
use ringmq::message::{TagHash, properties};
use ringmq::protocol::Decoder;
use ringmq::protocol::bodies::*;
use ringmq::protocol::handle::{AckBatch, HandleText};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::parts::json_frame;

type Parser = fn(&[u8]) -> bool;

const PROPERTIES: &str = "KEYS\x01k\x02UNIQ_KEY\x01FD00\x02TAGS\x01订单\x02WAIT\x01true";

/// Each parser but that of records, with a seed.
const TEXTS: [(Parser, &str); 15] = [
    (
        json::<Heartbeat>,
        r#"{"clientID":"10.0.0.1@7","consumerDataSet":[{"consumeType":"CONSUME_PASSIVELY","groupName":"G","messageModel":"CLUSTERING","subscriptionDataSet":[{"codeSet":[97],"expressionType":"TAG","subString":"a || b","subVersion":1798174596253,"tagsSet":["a"],"topic":"T"}],"unitMode":false}],"producerDataSet":[{"groupName":"P"}]}"#,
    ),
    (
        json::<Heartbeat>,
        r#"{"clientID":"c","consumerDataSet":[{"groupName":"G","messageModel":0,"subscriptionDataSet":null}]}"#,
    ),
    (
        json::<SubscriptionCheck>,
        r#"{"clientId":"c","group":"G","subscriptionData":{"expressionType":"SQL92","subString":"a > \"1\"","subVersion":"17","topic":"T"}}"#,
    ),
    (
        json::<LockRequest>,
        r#"{"clientId":"c","consumerGroup":"G","mqSet":[{"brokerName":"a","queueId":3,"topic":"T"}],"onlyThisBroker":false}"#,
    ),
    (
        json::<GroupConfig>,
        r#"{"consumeBroadcastEnable":true,"consumeEnable":false,"groupName":"G","notifyConsumerIdsChangedEnable":true,"retryMaxTimes":16,"retryQueueNums":1}"#,
    ),
    (
        json::<Registration>,
        r#"{"filterServerList":[],"topicConfigSerializeWrapper":{"dataVersion":{"counter":3,"stateVersion":0,"timestamp":1798174596253},"topicConfigTable":{"T":{"order":false,"perm":6,"readQueueNums":8,"topicName":"T","topicSysFlag":0,"writeQueueNums":8}}}}"#,
    ),
    (json::<DataVersion>, r#"{"counter":3,"stateVersion":0,"timestamp":1798174596253}"#),
    (
        json::<ClusterInfo>,
        r#"{"brokerAddrTable":{"a":{"brokerAddrs":{0:"10.0.0.1:10911",-1:"[::1]:1"},"brokerName":"a"}},"clusterAddrTable":{"C":["a"]}}"#,
    ),
    (
        json::<Route>,
        r#"{"brokerDatas":[{"brokerAddrs":{0:"10.0.0.1:10911"}}],"queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":4}]}"#,
    ),
    (
        json::<AckBatch>,
        r#"{"acks":[{"b":"BQ==","c":"G","it":60000,"pt":1798174596253,"q":1,"r":"0","rq":7,"so":40,"t":"T"}],"brokerName":"a"}"#,
    ),
    (handle, "40 1798174596253 60000 7 0 a 1 42 4096"),
    (json::<ModeSetting>, r#"{"consumerGroup":"G","mode":"POP","popShareQueueNum":8,"topic":"T"}"#),
    (json::<Value>, r#"{"1:\\":{12:"3:\"4:",-5:[6e1,null]}}"#),
    (message_properties, PROPERTIES),
    (
        batch,
        concat!(
            "\0\0\0\x1E\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\x04body\0\x04k\x01v\x02",
            "\0\0\0\x17\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01b\0\0",
        ),
    ),
];

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = TEXTS.iter().enumerate().map(|(at, (_, text))| (at, Vec::from(*text)));
    let records = ["10.0.0.1:1", "[::1]:1"].map(|host| (TEXTS.len(), record_from(host)));
    texts.chain(records).map(|(at, bytes)| [vec![at as u8], bytes].concat()).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&choice, bytes)) = input.split_first() else { return false };
    match TEXTS.get(usize::from(choice) % (TEXTS.len() + 1)) {
        Some((parser, _)) => parser(bytes),
        None => record(bytes),
    }
}

/// Allowing bare keys must not change the meaning of real JSON.
fn json<T: DeserializeOwned + Debug>(body: &[u8]) -> bool {
    let (frame, mut decoder) = (json_frame(br#"{"code":0}"#, body), Decoder::default());
    let lenient = from_fastjson::<T>(body).ok();
    if let Ok(strict) = decoder.decode(&frame).unwrap().json_body::<T>("valid") {
        assert_eq!(format!("{lenient:?}"), format!("{:?}", Some(strict)));
    }
    lenient.is_some()
}

/// A handle is written as it was read.
fn handle(text: &[u8]) -> bool {
    let Some(handle) = str::from_utf8(text).ok().and_then(HandleText::parse) else { return false };
    assert_eq!(HandleText::parse(&handle.to_string()), Some(handle));
    true
}

/// The vectorised search must find what plain splitting does.
fn message_properties(text: &[u8]) -> bool {
    let split = text.split(|&byte| byte == 2).filter_map(|pair| {
        let at = pair.iter().position(|&byte| byte == 1)?;
        Some((&pair[..at], &pair[at + 1..]))
    });
    let expected = Vec::from_iter(split);
    let found = Vec::from_iter(properties::pairs(text));
    assert_eq!(Vec::from_iter(found.iter().map(|pair| (pair.name, pair.value))), expected);
    assert!(
        properties::pieces(text).all(|piece| {
            piece.pair().is_none_or(|pair| text[..piece.end].ends_with(pair.value))
        })
    );
    let tag = expected.iter().rfind(|(name, _)| name == b"TAGS").map(|(_, value)| *value);
    assert_eq!(properties::get(text, "TAGS"), tag);
    !found.is_empty()
}

/// Each entry takes exactly its own bytes, and becomes a record with the same contents.
fn batch(body: &[u8]) -> bool {
    const FIXED_BYTES: usize = 22;
    let (host, mut rest) = (Host::from(SocketAddr::from(([10, 0, 0, 1], 1))), body);
    while !rest.is_empty() {
        let (before, mut stored) = (rest.len(), Vec::new());
        let Some(entry) = next_entry(&mut rest, draft(&host, 3, b"")) else { return false };
        assert_eq!(before - rest.len(), FIXED_BYTES + entry.body.len() + entry.properties_len());
        entry.encode(&mut stored);
        let record = Record::parse(&stored).expect("a whole record");
        assert_eq!((record.body(), record.properties()), (entry.body, entry.properties[0]));
    }
    true
}

fn record(bytes: &[u8]) -> bool {
    let Some(record) = Record::parse(bytes) else { return false };
    let whole = record.as_bytes();
    assert!(bytes.starts_with(whole) && Record::parse(&whole[..whole.len() - 1]).is_none());
    let (head, body, text) = (record.head(), record.body(), record.properties());
    let topic_len = usize::from(whole[head.len() + body.len()]);
    assert_eq!(head.len() + body.len() + 1 + topic_len + 2 + text.len(), whole.len());
    message_properties(text);
    assert_eq!(record.tag_hash(), TagHash::of(properties::get(text, "TAGS").unwrap_or_default()));

    // The stamps are read from where they are written, and writing them harms nothing else.
    let mut copy = whole.to_vec();
    Stamps::default().write(&mut copy);
    let blank = Record::parse(&copy).expect("a record with other stamps");
    assert_eq!((blank.stamps(), blank.queue()), (Stamps::default(), record.queue()));
    record.stamps().write(&mut copy);
    assert_eq!(copy, whole);
    true
}

fn record_from(host: &str) -> Vec<u8> {
    let (host, mut bytes) = (Host::from(host.parse::<SocketAddr>().unwrap()), Vec::new());
    draft(&host, 3, b"body").encode(&mut bytes);
    bytes
}

pub(super) fn draft<'a>(host: &'a Host, queue: u32, body: &'a [u8]) -> Draft<'a> {
    Draft {
        topic: "T",
        queue,
        flag: 0,
        sys_flag: 0,
        born_at: 1_798_174_593_207,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
        half_offset: Default::default(),
        body,
        properties: [PROPERTIES.as_bytes(), b""],
    }
}
