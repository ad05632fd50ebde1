use std::time::Duration;

use super::*;
use crate::broker::api::RetryLimit;
use crate::broker::features::deferred::CheckPolicy;
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::routing::AutoCreate;
use crate::broker::features::topics::{plain_topic, usual_group};
use crate::message::record::Record;
use crate::message::{GroupId, TopicId};
use crate::store::catalog::{Catalog, Group};
use crate::store::commit_log::ENVELOPE_BYTES;

/// Each topic has 4 queues. Only the group G has a topic of dead letters.
fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    let names = ["T", "ordered", "rmq_sys_own", "%RETRY%G", "%DLQ%G", "%RETRY%H"];
    for (id, name) in (1..).zip(names) {
        let perm = if name == "rmq_sys_own" { perm::READ } else { perm::WRITE };
        let topic =
            Topic { id: TopicId(id), ordered: name == "ordered", ..plain_topic(name, 4, perm) };
        catalog.apply(&Change::PutTopic(topic.into()));
    }
    for (id, name) in [(1, "G"), (2, "H")] {
        let group = Group { id: GroupId(id), ..usual_group(name, Timestamp(0)) };
        catalog.apply(&Change::PutGroup(group.into()));
    }
    catalog.apply(&Change::Withhold(perm::WRITE));
    catalog
}

fn pairs(text: &str) -> &'static [u8] {
    text.replace('=', "\u{1}").replace(' ', "\u{2}").leak().as_bytes()
}

fn send(topic: &'static str, properties: &str) -> Send<'static> {
    let (topic, properties) = (topic.as_bytes(), pairs(properties));
    Send { topic, queue: 1, properties, body: b"body", ..Send::default() }
}

/// A batch with one message for each of `properties`.
fn batch_of(topic: &'static str, properties: &[&str]) -> Send<'static> {
    let entry = |text: &&str| {
        let length = (text.len() as u16).to_be_bytes();
        [&[0; 16][..], &1u32.to_be_bytes(), b"x", &length, pairs(text)].concat()
    };
    let body = Vec::from_iter(properties.iter().flat_map(entry)).leak();
    Send { is_batch: true, body, ..send(topic, "") }
}

fn submit(send: &Send) -> (Result<Submitted, Error>, Batch) {
    let checks =
        CheckPolicy { timeout: Duration::from_secs(6), interval: Duration::ZERO, limit: 1 };
    let store_host = Host::from(std::net::SocketAddr::from(([127, 0, 0, 1], 1)));
    let deferred = Policy { levels: "1s".parse().unwrap(), checks };
    let settings =
        Settings { store_host, max_body_bytes: 1 << 20, segment_bytes: 128 << 10, deferred };
    let (catalog, subscriptions) = (catalog(), Subscriptions::default());
    let tables = Tables::new(&catalog, &subscriptions, AutoCreate { topics: true, groups: true });
    let (mut admission, mut batch) =
        (Admission::new(settings, "C", Rng::with_seed(1)), Batch::default());
    (admission.submit(send, &tables, &store_host, &mut batch, Timestamp(0)), batch)
}

fn records(batch: &Batch) -> Vec<Record<'_>> {
    let mut rest = batch.bytes();
    Vec::from_iter(std::iter::from_fn(|| {
        let bytes = rest.get(ENVELOPE_BYTES..)?;
        let (record, later) = bytes.split_at(record::be_u32(bytes, 0) as usize);
        rest = later;
        Record::parse(record)
    }))
}

#[test]
fn an_admitted_send_is_one_append_to_the_right_queue() {
    let retry = |topic, reconsume_times| {
        let limit = RetryLimit { max_retries: Some(2), counts_last_attempt: true };
        Send { reconsume_times, retry: Some(limit), ..send(topic, "") }
    };
    let long = format!("UNIQ_KEY=U long={}", "x".repeat(properties::MAX_BYTES - 20));
    let table = [
        // The send, its topic, its possible queues and its number of records.
        (send("T", ""), "T", 1..2, 1),
        (Send { queue: -1, ..send("T", "") }, "T", 0..4, 1),
        (send("T", "_SYS_MSG_PRIORITY_=2"), "T", 2..3, 1),
        (send("T", "_SYS_MSG_PRIORITY_=99"), "T", 3..4, 1),
        (send("T", "_SYS_MSG_PRIORITY_=2 __SHARDINGKEY=k"), "T", 1..2, 1),
        (send("T", "DELAY=0"), "T", 1..2, 1),
        (batch_of("T", &["", "TAGS=a", ""]), "T", 1..2, 3),
        (retry("%RETRY%G", 2), "%RETRY%G", 1..2, 1),
        (retry("%RETRY%G", 3), "%DLQ%G", 0..4, 1),
        (send("%RETRY%G", "__LITE_TOPIC=x"), "%RETRY%G", 1..2, 1),
        (send("%RETRY%G", &long), "%RETRY%G", 1..2, 1),
    ];
    for (row, (send, topic, queues, count)) in table.into_iter().enumerate() {
        let (Ok(Submitted::Admitted(admitted)), batch) = submit(&send) else { panic!("row {row}") };
        let stored = Vec::from_iter(records(&batch).iter().map(|it| (it.topic_name(), it.queue())));
        assert_eq!((batch.len(), stored), (1, vec![(topic, admitted.queue); count]), "row {row}");
        assert!(queues.contains(&admitted.queue), "row {row}");
    }
}

#[test]
fn any_other_outcome_leaves_the_batch_empty() {
    let sized = |bytes| Send { body: vec![0; bytes].leak(), ..send("T", "") };
    let whole = batch_of("T", &["", "TAGS=a"]);
    let limit = RetryLimit { max_retries: None, counts_last_attempt: false };
    let table = [
        (sized(0), "the message body is empty"),
        (sized(2 << 20), "the body is 2097152 bytes long"),
        (sized(128 << 10), "it does not fit"),
        (Send { queue: 4, ..send("T", "") }, "there is no queue 4"),
        (Send { sys_flag: 0x80, ..send("T", "") }, "batches that consumers unpack"),
        (Send { sys_flag: 0x4, ..send("T", "") }, "a transactional message needs"),
        (send("T", "__LITE_TOPIC=x"), "lite topics"),
        (send("rmq_sys_own", ""), "rmq_sys_own is a system topic"),
        (send("ordered", ""), "an ordered topic is not writable"),
        (send("new", ""), "unknown topic"),
        (send("new", "DELAY=soon"), "the property DELAY is not a whole number"),
        (Send { body: &whole.body[..whole.body.len() - 1], ..whole }, "the batch entry at byte 23"),
        (batch_of("T", &["", "DELAY=1"]), "a delayed or transactional message cannot"),
        (batch_of("T", &["", "INNER_NUM=2"]), "batches that consumers unpack"),
        (batch_of("%RETRY%G", &[""]), "a batch cannot be sent to a retry topic"),
        (
            Send { reconsume_times: 16, retry: Some(limit), ..send("%RETRY%H", "") },
            "DeadLetters(\"H\")",
        ),
    ];
    for (send, expected) in table {
        let (outcome, batch) = submit(&send);
        let outcome = match outcome {
            Ok(Submitted::Admitted(_)) => "admitted".into(),
            Ok(Submitted::UnknownTopic) => "unknown topic".into(),
            Ok(Submitted::Create(request)) => format!("{request:?}"),
            Err(error) => error.to_string(),
        };
        assert!(outcome.starts_with(expected), "{outcome:?} is not {expected:?}");
        assert!(batch.is_empty() && batch.bytes().is_empty(), "{expected}");
    }
}

#[test]
fn the_broker_adds_its_own_properties_and_a_missing_unique_key() {
    for (sent, own_key) in
        [("a=1 UNIQ_KEY=U", "U"), ("CLUSTER=old UNIQ_KEY=U a=1 ", "U"), ("a=1", "")]
    {
        let (Ok(Submitted::Admitted(admitted)), batch) = submit(&send("T", sent)) else { panic!() };
        assert_eq!(&batch.bytes()[admitted.unique_key], own_key.as_bytes(), "{sent}");
        let record = &records(&batch)[0];
        let mut names = Vec::from_iter(properties::pairs(record.properties()).map(|it| it.name));
        names.sort();
        assert_eq!(names.join(&b' '), b"CLUSTER MSG_REGION TRACE_ON UNIQ_KEY a", "{sent}");
        assert_eq!(record.property("CLUSTER"), Some(&b"C"[..]), "{sent}");
    }
}

#[test]
fn a_deferred_send_is_a_change_with_a_receipt() {
    let table = [
        // The properties, the receipt's due time, timer flag and group, and a property that is added.
        ("DELAY=1", (1001, false, None), "REAL_TOPIC"),
        ("TIMER_DELIVER_MS=50", (50, true, None), "TIMER_OUT_MS"),
        ("TRAN_MSG=true PGROUP=P", (6001, false, Some("P")), "__transactionId__"),
    ];
    for (sent, expected, added) in table {
        let (Ok(Submitted::Admitted(admitted)), batch) = submit(&send("T", sent)) else { panic!() };
        let Receipt { due, is_timer, producer_group, .. } = *admitted.receipt.unwrap();
        assert_eq!((due.0, is_timer, producer_group.as_deref()), expected);
        let Some(Change::Defer(deferral)) = batch.change(0) else { panic!("{sent}") };
        assert!(
            deferral.due == due && deferral.encoded.record().unwrap().property(added).is_some()
        );
    }
}
