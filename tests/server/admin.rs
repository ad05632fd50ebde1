//! The requests of Apache's tools, over raw sockets.

mod clients;
mod definitions;
mod name_server;
mod progress;
mod resets;

use ringmq::protocol::queue_map;
use serde_json::Value;

use crate::support::{Reply, Request};

fn about(code: i32, topic: &str, group: &str) -> Request {
    Request::new(code).with("topic", topic).with("group", group).with("consumerGroup", group)
}

/// The values of a reply's `offsetTable`, which must have the queues of `T` in order.
#[track_caller]
fn offset_table(reply: &Reply) -> Vec<Value> {
    let entries = queue_map::read(&reply.body, "offsetTable").expect("a table of queues");
    let checked = entries.into_iter().zip(0..).map(|((queue, value), id)| {
        assert_eq!((&*queue.broker_name, &*queue.topic, queue.queue_id), ("broker-a", "T", id));
        value
    });
    checked.collect()
}
