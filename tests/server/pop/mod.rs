//! POP over the wire.

mod assignment;
mod handles;
mod limits;
mod ordered;
mod reading;
mod restarts;
mod returns;

use serde_json::json;

use crate::support::pop::*;
use crate::support::request::*;
use crate::support::{Client, Launch, Request, Server, eventually};

/// A server whose topic `T` has these messages in its only queue.
fn with_messages(texts: &[&str]) -> (Server, Client) {
    let (server, mut client) = Server::with_topic("", 1);
    client.call_all(texts.iter().map(|text| send("T", 0, *text)));
    (server, client)
}

/// Sends the numbers below `count` to the queues of `T` in turn.
fn send_serials(client: &mut Client, count: u32, queues: u32) {
    client.call_all((0..count).map(|serial| send("T", serial % queues, serial.to_string())));
}

/// Waits until so many POPs of `G` are parked on all queues of `T`.
#[track_caller]
fn await_parked(client: &mut Client, count: u64) {
    eventually("the POPs are parked", || {
        client.ok(pop("G", "T").code(200_055)).number("pollingNum") == count
    });
}

/// The offset of `G` in the first queue of `T`, and how many messages are ready and in flight there.
fn progress(client: &mut Client) -> [u64; 3] {
    let request = Request::new(208).with("consumerGroup", "G").with("topic", "T");
    let reply = client.ok(request);
    let number = |name: &str| {
        let (_, rest) = reply.text().split_once(&format!("\"{name}\":")).unwrap();
        rest.split([',', '}']).next().unwrap().parse().unwrap()
    };
    ["consumerOffset", "ready", "inFlight"].map(number)
}

#[track_caller]
fn is_stale(client: &mut Client, request: Request) -> bool {
    client.ok(request).fields.contains_key("stale")
}

fn limit_retries(group: &str, count: u32) -> Request {
    put_group(json!({ "groupName": group, "retryMaxTimes": count }))
}
