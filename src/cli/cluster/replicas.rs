//! `ringmq cluster replicas`: each broker's master and slaves, with their terms and their lag.

use serde_json::{Value, json};

use crate::cli::session::{Outcome, Session};
use crate::cli::table::{grouped, listing};
use crate::client::admin::{NodeState, Problem};

pub async fn list(session: Session) -> Outcome {
    let objects = Vec::from_iter(session.cluster.nodes().await?.iter().map(describe));
    let rows = objects.iter().map(|object| {
        let text = |key| object[key].as_str().unwrap_or("-").to_string();
        let count = |key| object[key].as_u64().map_or("-".into(), grouped);
        let seconds = object["lag_seconds"].as_f64().map_or("-".into(), |it| format!("{it:.1}"));
        let names = [text("broker"), count("id"), text("address"), text("role")];
        let figures = [count("term"), count("log_end"), count("lag_bytes"), seconds];
        [&names[..], &figures, &[text("problem")]].concat()
    });
    let headings = [
        "broker",
        ">id",
        "address",
        "role",
        ">term",
        ">log end",
        ">lag bytes",
        ">lag s",
        "problem",
    ];
    let text = listing(&headings, rows);
    session.report(objects.into(), text)
}

fn describe(node: &NodeState) -> Value {
    let (report, lag) = (node.report.as_ref(), node.lag.as_ref());
    let problem = match (report, &node.figures) {
        (Some(_), _) => {
            node.replication_problem().map(|Problem { cause, cure, .. }| format!("{cause}; {cure}"))
        }
        (None, Err(error)) if error.code().is_some() => Some(error.to_string()),
        (None, Err(_)) => Some("it does not answer".into()),
        (None, Ok(_)) => Some("it does not answer as a RingMQ broker".into()),
    };
    json!({
        "broker": node.broker,
        "id": node.id,
        "address": node.address,
        "role": report.map(|it| it.role()),
        "term": report.map(|it| it.state.term),
        "log_start": report.map(|it| it.outline.start),
        "log_end": report.map(|it| it.outline.end.offset),
        "lag_bytes": lag.map(|it| it.lag_bytes),
        "lag_seconds": lag.map(|it| it.lag_ms as f64 / 1000.0),
        "problem": problem,
    })
}
