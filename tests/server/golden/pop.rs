//! The golden store of what POP adds to format 2. Each round has a topic of its name, from which one
//! group has popped in order and one has not. The first round is in a checkpoint, and the second
//! only in the log.

use super::*;
use crate::support::pop::{pop, set_mode, texts};

pub const NAME: &str = "v2-pop";
const TOPICS: [&str; 2] = ["checkpointed", "replayed"];
const FLAGS: &str = "--segment-size 1MiB --retention forever";

fn write_round(node: &Server, topic: &str) {
    let mut client = node.broker();
    client.ok(put_topic(topic, 1));
    client.call_all(["a", "b", "c", "d"].map(|text| send(topic, 0, text)));
    let attributes = json!({ "+priority.factor": "40" });
    client.ok(put_group(json!({ "groupName": topic, "attributes": attributes })));
    client.ok(set_mode(topic, topic, "POP", 3));
    // These messages return long before any test reads them.
    let request = pop(topic, topic).most(3).hiding(500);
    let ordered = request.clone().with("consumerGroup", "ordered").ordered().with("attemptId", "x");
    for request in [request, ordered] {
        let held = client.take(request);
        client.call_all([held[1].ack(), held[2].extend(500).with("suspend", true)]);
    }
}

#[test]
#[ignore = "writes tests/golden; it is how the store with POP was made"]
fn write_version_2_with_pop() {
    let make = || {
        let node = Launch::standalone().with(FLAGS).start();
        write_round(&node, TOPICS[0]);
        let node = node.terminate().start();
        write_round(&node, TOPICS[1]);
        let mut files = read_files(node.kill().dir());
        files.retain(|path, _| !path.ends_with("spare-segment"));
        files
    };
    writing::write_once(&directory(NAME), make).unwrap();
}

#[test]
fn acks_counts_and_modes_are_as_they_were_written() {
    let launch = Launch::standalone();
    write_files(&read_files(&directory(NAME)), launch.dir());
    assert!(store_tool(&launch, "verify").contains("no damage"));
    assert!(store_tool(&launch, "dump").contains(" pop "));
    let node = launch.with(FLAGS).start();
    let mut client = node.broker();
    for topic in TOPICS {
        for request in [pop(topic, topic), pop("ordered", topic).ordered()] {
            for (text, count) in [("a", 1), ("c", 0), ("d", 0)] {
                let held = client.take(request.clone().most(1));
                assert_eq!((texts(&held), held[0].record.reconsume_times), (vec![text], count));
                client.ok(held[0].ack());
            }
        }
        let modes = client.ok(Request::new(402)).json();
        assert_eq!(modes["messageRequestModeMap"][topic][topic]["popShareQueueNum"], 3);
        let group = client.ok(Request::new(352).with("group", topic)).json();
        assert_eq!(group["attributes"]["priority.factor"], "40");
    }
}
