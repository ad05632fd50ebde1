//! The heartbeats by which brokers know a client's connection.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::request::Request;
use super::{Filter, Start};
use crate::message::Timestamp;
use crate::protocol::RequestCode;

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);

pub(super) fn of_producer(id: &str, group: &str) -> Request {
    let groups = json!([{"groupName": group}]);
    let body = json!({"clientID": id, "producerDataSet": groups, "consumerDataSet": []});
    Request::new(RequestCode::HEARTBEAT).json(&body)
}

pub(super) fn of_member(
    id: &str,
    group: &str,
    topics: &BTreeMap<String, Filter>,
    start: Start,
    is_broadcasting: bool,
) -> Request {
    let version = Timestamp::now().0;
    let subscriptions = topics.iter().map(|(topic, filter)| filter.subscription(topic, version));
    let consumer = json!({
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": if is_broadcasting { "BROADCASTING" } else { "CLUSTERING" },
        "consumeFromWhere": match start {
            Start::First | Start::Offset(_) => "CONSUME_FROM_FIRST_OFFSET",
            Start::Last => "CONSUME_FROM_LAST_OFFSET",
            Start::Time(_) => "CONSUME_FROM_TIMESTAMP",
        },
        "subscriptionDataSet": Vec::from_iter(subscriptions),
        "unitMode": false,
    });
    let body = json!({"clientID": id, "producerDataSet": [], "consumerDataSet": [consumer]});
    Request::new(RequestCode::HEARTBEAT).json(&body)
}
