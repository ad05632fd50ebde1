//! The traces that clients write of their sends and their consumption.
//!
//! A trace message has several entries, which end with U+0002. U+0001 separates their fields, of
//! which the first names the kind. Newer clients add fields at the end.

use std::collections::HashMap;

use serde::Serialize;

use crate::client::Received;
use crate::message::Timestamp;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct TraceEvent {
    pub at: Timestamp,
    /// `sent`, `decided`, `recalled` or `consumed`.
    pub event: &'static str,
    pub group: String,
    /// Where the trace came from.
    pub client: String,
    /// `ok`, `failed` or a transaction's verdict. A consumer that has not finished has none.
    pub outcome: Option<String>,
    pub millis: Option<u64>,
}

/// What these trace messages say of the message with this id, oldest first.
pub(super) fn events(traces: &[Received], id: &str) -> Vec<TraceEvent> {
    let texts = traces.iter().filter_map(|it| {
        Some((it.producer_host(), String::from_utf8_lossy(&it.body().ok()?).into_owned()))
    });
    read(&Vec::from_iter(texts), id)
}

fn read(texts: &[(String, String)], id: &str) -> Vec<TraceEvent> {
    let outcome = |is_ok: &str| Some(if is_ok == "false" { "failed" } else { "ok" }.to_owned());
    // A consumer's two entries for one attempt share a request id.
    let (mut events, mut endings) = (Vec::new(), HashMap::new());
    for (client, text) in texts {
        for entry in text.split('\u{2}') {
            let fields = Vec::from_iter(entry.split('\u{1}'));
            let (event, outcome, millis, request) = match fields[..] {
                ["Pub", _, _, _, _, about, _, _, _, _, millis, _, ref rest @ ..] if about == id => {
                    ("sent", outcome(rest.get(1).or(rest.first()).unwrap_or(&"")), millis, None)
                }
                ["EndTransaction", _, _, _, _, about, _, _, _, _, _, verdict, ..]
                    if about == id =>
                {
                    ("decided", Some(verdict.to_lowercase()), "", None)
                }
                ["Recall", _, _, _, _, about, is_ok, ..] if about == id => {
                    ("recalled", outcome(is_ok), "", None)
                }
                ["SubBefore", _, _, _, request, about, ..] if about == id => {
                    ("consumed", None, "", Some(request))
                }
                ["SubAfter", request, about, millis, is_ok, ..] if about == id => {
                    endings.insert(request, (outcome(is_ok), millis.parse().ok()));
                    continue;
                }
                _ => continue,
            };
            let Ok(at) = fields[1].parse().map(Timestamp) else { continue };
            let (group, client, millis) = (fields[3].into(), client.clone(), millis.parse().ok());
            events.push((request, TraceEvent { at, event, group, client, outcome, millis }));
        }
    }
    for (request, event) in &mut events {
        if let Some(ending) = request.and_then(|it| endings.remove(it)) {
            (event.outcome, event.millis) = ending;
        }
    }
    events.sort_by_key(|(_, it)| it.at);
    events.into_iter().map(|(_, event)| event).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_is_put_together_and_what_is_foreign_or_cut_short_is_passed_over() {
        let text = "SubAfter|r1|ID|12|false|k|0;SubBefore|20|region|G|r1|ID|0|k;\
                    SubBefore|30|region|G|r2|ID|1|k;SubBefore|25|region|G|r3|OTHER|0|k;\
                    Pub|10|region|P|T|ID|tag|k|host|5|3|0|OFFSET|true;Pub|11|region|P|T|ID;Pub;;\
                    SubBefore|soon|region|G|r4|ID|0|k";
        let texts = [("h".into(), text.replace('|', "\u{1}").replace(';', "\u{2}"))];
        let shown = read(&texts, "ID").into_iter().map(|it| {
            format!("{} {} {} {:?} {:?}", it.at, it.event, it.group, it.outcome, it.millis)
        });
        let expected = [
            r#"10 sent P Some("ok") Some(3)"#,
            r#"20 consumed G Some("failed") Some(12)"#,
            "30 consumed G None None",
        ];
        assert_eq!(Vec::from_iter(shown), expected);
    }
}
