//! `ringmq cluster replicas`: each broker's master and slaves, with their terms and their lag.

use std::collections::BTreeMap;

use serde_json::json;

use crate::broker::features::replication::{Report, Role, election};
use crate::broker::services::replication::discovery::Discovery;
use crate::cli::session::{Outcome, Session, fail};
use crate::cli::table::{grouped, listing};

/// The replicas of the broker of this name.
pub fn discovery(session: &Session, name: &str) -> Outcome<Discovery> {
    let found = session.brokers.iter().find(|it| it.broker.name == name).ok_or_else(|| {
        fail(format!("no broker {name} is registered; `ringmq cluster` lists those that are"))
    })?;
    Ok(Discovery::new(
        session.client.name_servers(),
        &found.cluster,
        name,
        session.client.dialer(),
    )?)
}

pub async fn list(session: Session) -> Outcome {
    let mut names = Vec::from_iter(session.brokers.iter().map(|it| &it.broker.name));
    names.dedup();
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for name in names {
        let registered = session.brokers.iter().filter(|it| it.broker.name == *name);
        let mut expected =
            BTreeMap::from_iter(registered.map(|it| (it.broker.address.clone(), it.id)));
        let nodes =
            discovery(&session, name)?.search(expected.keys().cloned().collect(), None).await;
        let roster = election::longest(&nodes).into_iter().flat_map(|it| &it.roster.addresses);
        expected.extend(roster.map(|(&id, address)| (address.clone(), id.into())));
        expected.retain(|address, _| nodes.iter().all(|node| !node.is_at(address)));

        objects.extend(nodes.iter().map(|node| describe(node, &nodes)));
        objects.extend(expected.into_iter().map(|(address, id)| {
            let (lag_bytes, lag_seconds) = lag(|it| it == address, &nodes);
            json!({
                "broker": name, "id": id, "address": address, "role": null, "term": null,
                "log_start": null, "log_end": null, "lag_bytes": lag_bytes, "lag_seconds": lag_seconds,
                "problem": "it does not answer as a RingMQ broker",
            })
        }));
    }
    for object in &objects {
        let text = |key| object[key].as_str().unwrap_or("-").to_string();
        let count = |key| object[key].as_u64().map_or("-".into(), grouped);
        let seconds = object["lag_seconds"].as_f64().map_or("-".into(), |it| format!("{it:.1}"));
        let names = [text("broker"), count("id"), text("address"), text("role")];
        let figures = [count("term"), count("log_end"), count("lag_bytes"), seconds];
        rows.push([&names[..], &figures, &[text("problem")]].concat());
    }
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
    session.report(objects.into(), listing(&headings, rows))
}

/// In bytes and in seconds, as the master says of the slave whose address `is_at` picks.
fn lag(is_at: impl Fn(&str) -> bool, nodes: &[Report]) -> (Option<u64>, Option<f64>) {
    let found = nodes.iter().flat_map(|master| &master.slaves).find(|it| is_at(&it.address));
    found.map(|slave| (slave.lag_bytes, slave.lag_ms as f64 / 1000.0)).unzip()
}

fn describe(node: &Report, nodes: &[Report]) -> serde_json::Value {
    let (lag_bytes, lag_seconds) = lag(|it| node.is_at(it), nodes);
    let problem = match node.role() {
        Role::Fenced => Some("it takes no writes until `ringmq cluster promote` has succeeded"),
        _ => node.upstream.problem.as_deref(),
    };
    json!({
        "broker": node.name,
        "id": node.state.id,
        "address": node.address,
        "role": node.role(),
        "term": node.state.term,
        "log_start": node.outline.start,
        "log_end": node.outline.end.offset,
        "lag_bytes": lag_bytes,
        "lag_seconds": lag_seconds,
        "problem": problem,
    })
}
