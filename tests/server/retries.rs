//! Messages that a consumer sends back, and dead letters.

use serde_json::json;

use crate::support::request::*;
use crate::support::{MIB, Server, payload, wall_clock};

const LEVELS: &str = "--delay-levels 1ms,1ms,100ms,400ms";

fn send_back(group: &str, log_offset: u64, level: i32) -> Request {
    Request::new(36).with("group", group).with("offset", log_offset).with("delayLevel", level)
}

#[test]
fn a_message_is_retried_with_growing_delays_and_then_dies_once() {
    let (server, mut client) = Server::with_topic(LEVELS, 1);
    // The longest name that a group may have.
    let group = "g".repeat(120);
    let (retries, dead) = (format!("%RETRY%{group}"), format!("%DLQ%{group}"));
    let sent = client.ok(send("T", 0, "x").properties(&[("UNIQ_KEY", "U"), ("KEYS", "k")]));
    let mut offset = sent.log_offsets()[0];
    for (attempt, delay) in [(1, 100), (2, 400), (3, 400)] {
        let start = wall_clock();
        client.ok(send_back(&group, offset, 0).with("maxReconsumeTimes", 3));
        let copy = client.await_queue(&retries, 0, attempt).remove(attempt - 1);
        assert!(copy.stored_at >= start + delay && copy.reconsume_times == attempt as i32);
        offset = copy.log_offset;
    }
    client.ok(send_back(&group, offset, 0).with("maxReconsumeTimes", 3));
    server.name_server().ok(route(&dead));

    let server = server.kill().start();
    let letters = server.broker().read_queue(&dead, 0);
    let names = ["RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "UNIQ_KEY", "KEYS"];
    assert_eq!(names.map(|it| &letters[0].properties[it]), ["T", &sent.fields["msgId"], "U", "k"]);
    assert_eq!((letters.len(), letters[0].text(), letters[0].reconsume_times), (1, "x", 4));
    assert_eq!(server.broker().offset(max_offset(&retries, 0)), 3);
}

#[test]
fn the_groups_settings_and_the_consumers_level_count() {
    let (_server, mut client) = Server::with_topic(LEVELS, 1);
    let offset = client.ok(send("T", 0, "x")).log_offsets()[0];
    client.ok(put_group(json!({ "groupName": "Never", "retryMaxTimes": 0 })));
    client.ok(put_group(json!({ "groupName": "Off", "retryQueueNums": 0 })));
    let requests = [("Never", 0), ("Off", 0), ("G", -1), ("G", 1)];
    client.call_all(requests.map(|(group, level)| send_back(group, offset, level)));
    assert_eq!(client.await_queue("%RETRY%G", 0, 1)[0].properties["DELAY"], "1");
    let ends = ["%DLQ%Never", "%DLQ%G", "%RETRY%Off", "%DLQ%Off"];
    assert_eq!(ends.map(|topic| client.offset(max_offset(topic, 0))), [1, 1, 0, 0]);
}

#[test]
fn an_orderly_consumer_gives_up_by_a_send_of_its_own() {
    const JAVA_4_9: i32 = 409;
    let (_server, mut client) =
        Server::with_topic(&format!("{LEVELS} --auto-create-topics false"), 1);
    let own = |body, times| {
        send("%RETRY%G", 0, body).properties(&[("DELAY", "3")]).with("j", times).with("l", 2)
    };
    client.call_all([
        own("5.x gives up", 3),
        own("4.9 gives up", 2).version(JAVA_4_9),
        own("5.x tries again", 2),
    ]);
    let dead = client.ok(pull("%DLQ%G", 0, 0)).texts();
    assert_eq!(dead, ["5.x gives up", "4.9 gives up"]);
    assert_eq!(client.await_queue("%RETRY%G", 0, 1)[0].text(), "5.x tries again");
}

#[test]
fn only_a_delivered_message_can_be_sent_back() {
    let (_server, mut client) = Server::with_topic("--auto-create-groups false", 1);
    client.ok(put_group(json!({ "groupName": "G" })));
    let offset = client.ok(send("T", 0, "x")).log_offsets()[0];
    let held = client.ok(send("T", 0, "x").properties(&[("DELAY", "18")])).log_offsets()[0];
    for made_up in [0, offset + 1, held, held + 100_000, i64::MAX as u64] {
        client.refused(send_back("G", made_up, 0), 1, "no message at log offset");
    }
    client.refused(send_back("H", offset, 0), 26, "does not exist");
}

#[test]
fn the_largest_message_that_is_taken_back_is_also_retried() {
    let (_server, mut client) = Server::with_topic(&format!("{LEVELS} --segment-size 1MiB"), 1);
    let (mut fits, mut too_large, mut taken) = (MIB - 12_000, MIB - 8000, 0);
    while fits + 1 < too_large {
        let length = fits.midpoint(too_large);
        let sent = client.call(send("T", 0, payload(0, length)));
        let back = (sent.head.code == 0).then(|| send_back("G", sent.log_offsets()[0], 1));
        if back.is_some_and(|back| client.call(back).head.code == 0) {
            (fits, taken) = (length, taken + 1);
        } else {
            too_large = length;
        }
    }
    assert_eq!(client.await_queue("%RETRY%G", 0, taken)[taken - 1].body.len(), fits);
}
