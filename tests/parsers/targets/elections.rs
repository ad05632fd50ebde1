//! What a controller hears about one broker. Each line of an input is a node's status or an
//! operator's order, and takes half a second.

use std::time::{Duration, Instant};

use ringmq::election::{ConnectionId, Decision, MAX_NODES, Order, Record, Status, Supervisor};
use serde_json::{Value, json};

const BROKER: &str = "a";
const TICKS_PER_LINE: u32 = 10;

fn status(node: u64, term: u32, changes: Value) -> Value {
    let mut status = json!({
        "broker": BROKER, "node": node, "incarnation": node, "quorum": 1, "released_in": 0,
        "enrolment": { "slave_id": node, "address": format!("n{node}") },
        "failover_after": Duration::from_secs(1), "log_id": 7, "is_empty": false,
        "may_found": false, "term": term, "leads": false, "roster": [], "is_sound": true,
        "committed": 0, "hears_master": false,
        "ballot": { "term": term, "end": { "term": 1, "offset": 4096 } },
    });
    status.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    status
}

/// A broker that is founded and changes masters, and a manual one that is adopted and released.
pub fn seeds() -> Vec<Vec<u8>> {
    let proposal = json!({ "term": 1, "replaces_version": 0, "members": [1, 2] });
    let founded = vec![
        status(1, 0, json!({ "is_empty": true, "may_found": true, "log_id": null })),
        status(1, 1, json!({})),
        status(2, 1, json!({ "is_empty": true, "hears_master": true })),
        status(1, 1, json!({ "leads": true, "proposal": proposal })),
        json!({ "promote": { "id": 2, "force": true } }),
        status(2, 2, json!({})),
        json!({ "retire": { "id": 1 } }),
    ];
    let adopted = vec![
        status(1, 0, json!({ "quorum": null, "leads": true, "roster": ["n1"] })),
        json!("adopt"),
        status(1, 1, json!({ "trouble": "full" })),
        json!({ "release": { "force": true } }),
        json!("forget"),
    ];
    let text = |lines: Vec<Value>| String::from_iter(lines.iter().map(|it| format!("{it}\n")));
    Vec::from([founded, adopted].map(|lines| text(lines).into()))
}

/// True if the broker has got a record.
pub fn check(input: &[u8]) -> bool {
    let (mut now, mut record) = (Instant::now(), None);
    let mut supervisor = Supervisor::new(now);
    for line in input.split_inclusive(|&byte| byte == b'\n') {
        if let Ok(status) = serde_json::from_slice::<Status>(line) {
            let connection = ConnectionId(status.incarnation.0);
            _ = supervisor.hear(status, connection, now);
        } else if let Ok(order) = serde_json::from_slice::<Order>(line)
            && let Ok(next) = supervisor.obey(BROKER, record.as_ref(), order, now)
        {
            replace(&mut record, next);
        }
        for _ in 0..TICKS_PER_LINE {
            if let Decision::Change(next, _) = supervisor.decide(BROKER, record.as_ref(), now) {
                replace(&mut record, next);
            }
            now += Supervisor::TICK;
        }
    }
    record.is_some()
}

/// Terms never fall, and a record stays small enough to be stored and sent.
fn replace(record: &mut Option<Record>, next: Record) {
    assert!(record.as_ref().is_none_or(|old| old.version <= next.version && old.term <= next.term));
    assert!(next.nodes.len() <= MAX_NODES);
    assert_eq!(serde_json::from_value::<Record>(json!(next)).unwrap(), next);
    *record = Some(next);
}
