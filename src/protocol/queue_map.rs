//! Maps whose keys are queues. Java writes each key as an object, which is not JSON:
//! `{{"brokerName":"b","queueId":0,"topic":"T"}:5}`. Go cuts such text up, so it has no spaces.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::bodies::MessageQueue;

/// Each value displays as JSON.
pub fn write(entries: impl IntoIterator<Item = (MessageQueue, impl Display)>) -> String {
    let entries = entries.into_iter().map(|(queue, value)| format!("{}:{value}", json!(queue)));
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

/// Reads the map that `body` has under `field`.
pub fn read<T: DeserializeOwned>(body: &[u8], field: &str) -> Option<Vec<(MessageQueue, T)>> {
    let name = format!("\"{field}\"");
    let mut rest = &body[memchr::memmem::find(body, name.as_bytes())? + name.len()..];
    let mut entries = Vec::new();
    sign(&mut rest, b':')?;
    sign(&mut rest, b'{')?;
    while sign(&mut rest, b'}').is_none() {
        if !entries.is_empty() {
            sign(&mut rest, b',')?;
        }
        let queue = value(&mut rest)?;
        sign(&mut rest, b':')?;
        entries.push((queue, value(&mut rest)?));
    }
    Some(entries)
}

fn sign(rest: &mut &[u8], sign: u8) -> Option<()> {
    *rest = rest.trim_ascii_start().strip_prefix(&[sign])?;
    Some(())
}

fn value<T: DeserializeOwned>(rest: &mut &[u8]) -> Option<T> {
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let value = values.next()?.ok()?;
    *rest = &rest[values.byte_offset()..];
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_reads_back_whole_or_not_at_all() {
        let queue = |id| MessageQueue { broker_name: "b}".into(), queue_id: id, topic: "T".into() };
        let entries = vec![(queue(0), 5i64), (queue(1), -1)];
        let body = format!(r#"{{"other":{{}},"table":{}"#, write(entries.clone()));
        assert_eq!(read(body.as_bytes(), "table"), Some(entries));
        assert_eq!(read::<i64>(body.as_bytes(), "other"), Some(Vec::new()));
        for end in 0..body.len() {
            assert_eq!(read::<i64>(&body.as_bytes()[..end], "table"), None);
        }
    }
}
