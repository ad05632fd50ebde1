//! `ringmq cluster replicas`: each broker's master and slaves, with their terms and their lag.

use serde_json::{Value, json};

use crate::cli::session::{Outcome, Session};
use crate::cli::table::{grouped, listing};
use crate::client::admin::{NodeState, Problem};
use crate::store::replica::{Failover, Report};

pub async fn list(session: Session) -> Outcome {
    let objects = Vec::from_iter(session.cluster.nodes().await?.iter().map(describe));
    // A manual cluster's table has no column for the sync set.
    let is_controlled = objects.iter().any(|it| !it["in_sync_set"].is_null());
    let rows = objects.iter().map(|object| {
        let sync_set = match (object["in_sync_set"].as_bool(), object["sound"].as_bool()) {
            (None, _) => "-",
            (Some(true), Some(false)) => "in, unsound",
            (Some(true), _) => "in",
            (Some(false), _) => "out",
        };
        let sync_set = Vec::from_iter(is_controlled.then(|| sync_set.into()));
        let text = |key| object[key].as_str().unwrap_or("-").to_string();
        let count = |key| object[key].as_u64().map_or("-".into(), grouped);
        let seconds = object["lag_seconds"].as_f64().map_or("-".into(), |it| format!("{it:.1}"));
        let names = [text("broker"), count("id"), text("address"), text("role")];
        let figures = [count("term"), count("log_end"), count("lag_bytes"), seconds];
        [&names[..], &figures, &sync_set, &[text("problem")]].concat()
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
        "sync set",
        "problem",
    ];
    let headings =
        Vec::from_iter(headings.into_iter().filter(|it| is_controlled || *it != "sync set"));
    let text = listing(&headings, rows);
    session.report(objects.into(), text)
}

fn describe(node: &NodeState) -> Value {
    let (report, lag) = (node.report.as_ref(), node.lag.as_ref());
    let problem = match (report, &node.figures) {
        (Some(Report { failover: Some(Failover { obstacle: Some(why), .. }), .. }), _) => {
            Some(why.clone())
        }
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
        "in_sync_set": node.is_member(),
        "sound": node.is_member().and(report.map(|it| it.state.is_sound())),
        "problem": problem,
    })
}
