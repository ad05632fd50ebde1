//! Records as lines of text or JSON. Producers choose their bytes, so none reaches a terminal raw.

use serde_json::{Map, Value, json};

use crate::cli::escape::{body_field, escape};
use crate::message::record::Record;
use crate::message::{LogOffset, properties};
use crate::store::deferred::Kind;
use crate::store::tools::Listed;

/// How much of a body a line of text shows.
const PREVIEW_BYTES: usize = 64;

type Fields = Vec<(&'static str, Value)>;

/// The log offset, the kind, and `name=value` for each field.
pub fn text(at: LogOffset, listed: &Listed) -> String {
    let (kind, mut fields) = describe(listed);
    let mut preview = String::new();
    if let Listed::Message(record) | Listed::Deferred(_, record) = listed {
        let body = record.body();
        fields.push(("body_bytes", body.len().into()));
        let start = String::from_utf8_lossy(&body[..body.len().min(PREVIEW_BYTES)]);
        preview = format!(
            " body={}{}",
            json!(start),
            if body.len() > PREVIEW_BYTES { "..." } else { "" }
        );
    }
    let fields: String = fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    escape(&format!("{at} {kind}{fields}{preview}"))
}

pub fn json(at: LogOffset, listed: &Listed) -> String {
    let (kind, mut fields) = describe(listed);
    fields.extend([("log_offset", at.0.into()), ("kind", kind.into())]);
    if let Listed::Message(record) | Listed::Deferred(_, record) = listed {
        fields.push(body_field(record.body()));
    }
    escape(&Value::from_iter(fields).to_string())
}

fn describe(listed: &Listed) -> (&'static str, Fields) {
    match *listed {
        Listed::Message(record) => ("message", message(record)),
        Listed::Deferred(id, record) => {
            let mut fields = message(record);
            fields.retain(|(name, _)| *name != "queue_offset");
            fields.push(("due", id.due.0.into()));
            (if id.kind == Kind::Timer { "timer" } else { "half" }, fields)
        }
        Listed::Finished(id) => ("finish", vec![("held_at", id.log_offset.0.into())]),
        Listed::Checked(id) => ("check", vec![("held_at", id.log_offset.0.into())]),
        Listed::Topic(topic) => {
            let fields = vec![
                ("topic", json!(topic.name)),
                ("read_queues", topic.read_queues.into()),
                ("write_queues", topic.write_queues.into()),
                ("perm", topic.perm.into()),
                ("attributes", json!(topic.attributes)),
            ];
            ("topic", fields)
        }
        Listed::DeletedTopic(name) => ("delete-topic", vec![("topic", name.into())]),
        Listed::DeletedGroup { name, keep_offsets } => {
            ("delete-group", vec![("group", name.into()), ("keep_offsets", keep_offsets.into())])
        }
        Listed::Withheld(bits) => ("permission", vec![("withheld", bits.into())]),
        Listed::Roster(roster) => {
            let fields = vec![
                ("term", roster.term.into()),
                ("sync", roster.is_sync.into()),
                ("addresses", json!(roster.addresses)),
            ];
            ("replicas", fields)
        }
        Listed::Group(group) => {
            let fields = vec![
                ("group", json!(group.name)),
                ("may_consume", group.may_consume.into()),
                ("may_broadcast", group.may_broadcast.into()),
                ("retry_queues", group.retry_queues.into()),
                ("max_retries", group.max_retries.into()),
            ];
            ("group", fields)
        }
        Listed::Offset { group, topic, queue, offset } => {
            let fields = vec![
                ("group", group.into()),
                ("topic", topic.into()),
                ("queue", queue.into()),
                ("queue_offset", offset.0.into()),
            ];
            ("offset", fields)
        }
        Listed::Damage(fault) => ("damage", vec![("fault", fault.to_string().into())]),
    }
}

fn message(record: &Record) -> Fields {
    let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let pairs = properties::pairs(record.properties());
    let pairs: Map<_, _> = pairs.map(|pair| (lossy(pair.name), lossy(pair.value).into())).collect();
    vec![
        ("topic", lossy(record.topic()).into()),
        ("queue", record.queue().into()),
        ("queue_offset", record.stamps().queue_offset.0.into()),
        ("stored_at", record.stamps().stored_at.0.into()),
        ("properties", pairs.into()),
    ]
}
