//! Records as lines of text or JSON. Producers choose their bytes, so none reaches a terminal raw.

use serde_json::{Map, Value, json};

use crate::display::escape::{body_field, escape};
use crate::message::record::Record;
use crate::message::{LogOffset, properties};
use crate::store::catalog::Change;
use crate::store::deferred::Kind;
use crate::store::format::archive::ArchiveChange;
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
        let more = if body.len() > PREVIEW_BYTES { "..." } else { "" };
        preview = format!(" body={}{more}", json!(start));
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
        Listed::Change(change) => describe_change(change),
        Listed::Offset { group, topic, queue, offset, pop } => {
            let mut fields = vec![
                ("group", group.into()),
                ("topic", topic.into()),
                ("queue", queue.into()),
                ("queue_offset", offset.0.into()),
            ];
            let Some(pop) = pop else { return ("offset", fields) };
            let offsets = |is_acknowledged| {
                let marks = pop.marks().filter(|(_, it)| it.is_none() == is_acknowledged);
                marks.map(|(offset, _)| offset.0).collect()
            };
            let next = pop.advance.end.0.into();
            fields.extend([("next", next), ("hidden", offsets(false)), ("acked", offsets(true))]);
            ("pop", fields)
        }
        Listed::Damage(fault) => ("damage", vec![("fault", fault.to_string().into())]),
    }
}

fn describe_change(change: &Change) -> (&'static str, Fields) {
    match change {
        Change::Finish(id) => ("finish", vec![("held_at", id.log_offset.0.into())]),
        Change::Checked(id) => ("check", vec![("held_at", id.log_offset.0.into())]),
        Change::PutTopic(topic) => {
            let fields = vec![
                ("topic", json!(topic.name)),
                ("read_queues", topic.read_queues.into()),
                ("write_queues", topic.write_queues.into()),
                ("perm", topic.perm.into()),
                ("attributes", json!(topic.attributes)),
            ];
            ("topic", fields)
        }
        Change::DeleteTopic { name, .. } => ("delete-topic", vec![("topic", json!(name))]),
        Change::DeleteGroup { name, keep_offsets, .. } => {
            ("delete-group", vec![("group", json!(name)), ("keep_offsets", json!(keep_offsets))])
        }
        Change::Withhold(bits) => ("permission", vec![("withheld", json!(bits))]),
        Change::Roster(roster) => {
            let fields = vec![
                ("term", roster.term.into()),
                ("sync", roster.is_sync.into()),
                ("addresses", json!(roster.addresses)),
            ];
            ("replicas", fields)
        }
        Change::PutGroup(group) => {
            let fields = vec![
                ("group", json!(group.name)),
                ("may_consume", group.may_consume.into()),
                ("may_broadcast", group.may_broadcast.into()),
                ("retry_queues", group.retry_queues.into()),
                ("max_retries", group.max_retries.into()),
            ];
            ("group", fields)
        }
        Change::Locks(changes) => {
            let taken = changes.iter().filter(|it| it.holder.is_some()).count();
            ("locks", vec![("taken", taken.into()), ("freed", (changes.len() - taken).into())])
        }
        Change::Archive(change) => ("archive", archive(change)),
        Change::Account(name, user) => {
            ("account", vec![("account", json!(name)), ("removed", user.is_none().into())])
        }
        Change::Tagged(kind) => {
            ("tagged", vec![("name", json!(kind.name)), ("bytes", kind.value.len().into())])
        }
        Change::Defer(_) | Change::Offsets(_) | Change::Pop(_) => {
            unreachable!("each has a listing of its own")
        }
    }
}

fn archive(change: &ArchiveChange) -> Fields {
    match change {
        ArchiveChange::Loose(names) => vec![("begun", names.len().into())],
        ArchiveChange::Put(objects) => vec![("copied", objects.len().into())],
        ArchiveChange::Floors { topic, offsets, .. } => {
            vec![("topic_id", topic.0.into()), ("floors", offsets.len().into())]
        }
        ArchiveChange::Expire { topic, until } => {
            vec![("topic_id", topic.0.into()), ("expired_until", until.0.into())]
        }
        ArchiveChange::Deleted(names) => vec![("deleted", names.len().into())],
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
