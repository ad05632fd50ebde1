//! Which queues a member is given, and whether it is to pull or to POP them.

use serde_json::Value;

use super::*;

fn query(client: &str, topic: &str, strategy: &str) -> Request {
    let body = json!({
        "clientId": client, "consumerGroup": "G", "messageModel": "CLUSTERING",
        "strategyName": strategy, "topic": topic,
    });
    Request::new(400).body(body.to_string())
}

/// Such as `POP a0 a1`: the mode, and the last letter of each queue's broker with the queue's id.
fn assigned(client: &mut Client, request: Request) -> String {
    let Value::Array(all) = client.ok(request).json()["messageQueueAssignments"].take() else {
        return "unknown".into();
    };
    let queues = all.iter().map(|it| {
        let queue = &it["messageQueue"];
        format!("{}{}", &queue["brokerName"].as_str().unwrap()["broker-".len()..], queue["queueId"])
    });
    let mode = all.first().map(|it| it["mode"].as_str().unwrap().to_owned());
    Vec::from_iter(mode.into_iter().chain(queues)).join(" ")
}

#[test]
fn an_assignment_covers_every_broker_of_the_route_and_follows_the_mode() {
    let (a, mut client) = Server::with_topic("", 3);
    let b = Launch::broker(&[a.launch.name_server_address()]).set("--name", "broker-b").start();
    b.create_topic(3);
    let mut members = ["c1", "c2", "c3"].map(|id| (id, a.broker()));
    members.iter_mut().for_each(|(id, member)| _ = member.ok(heartbeat(id, "G")));
    eventually("the route has both", || {
        assigned(&mut client, query("c2", "T", "AVG")) == "PULL a2 b0"
    });
    assert_eq!(assigned(&mut client, query("c2", "T", "AVG_BY_CIRCLE")), "PULL a1 b1");
    for request in [query("c9", "T", "AVG"), query("c2", "U", "AVG"), query("c2", "T", "ROOM")] {
        assert_eq!(assigned(&mut client, request), "unknown");
    }

    members[0].1.discard_notices();
    for (shares, expected) in [(1, "POP a0 a1 b1 b2"), (0, "POP a-1 b-1"), (2, "POP a-1 b-1")] {
        client.ok(set_mode("G", "T", "POP", shares));
        assert_eq!(assigned(&mut client, query("c3", "T", "AVG")), expected);
        assert_eq!(members[0].1.notice().head.code, 40);
    }
    eventually("retries are pulled", || {
        assigned(&mut client, query("c1", "%RETRY%G", "AVG")) == "PULL a0"
    });
}

#[test]
fn a_mode_outlasts_a_restart_and_a_change_of_its_groups_settings() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(heartbeat("c", "G"));
    client.refused(set_mode("G", "Nowhere", "POP", 0), 17, "Nowhere");
    client.refused(set_mode("G", "%RETRY%G", "POP", 0), 16, "retry");
    client.refused(set_mode("G", "T", "PUSH", 0), 29, "neither PULL nor POP");
    client.ok(set_mode("G", "T", "POP", 3));
    client.ok(limit_retries("G", 5));
    let modes = server.kill().start().broker().ok(Request::new(402)).json();
    let expected =
        json!({ "consumerGroup": "G", "topic": "T", "mode": "POP", "popShareQueueNum": 3 });
    assert_eq!(modes, json!({ "messageRequestModeMap": { "T": { "G": expected } } }));
}

#[test]
fn the_default_mode_is_a_setting() {
    let (_server, mut client) = Server::with_topic("--consume-mode pop", 2);
    client.ok(heartbeat("c", "G"));
    eventually("it POPs", || assigned(&mut client, query("c", "T", "AVG")) == "POP a-1");
    client.ok(set_mode("G", "T", "PULL", 0));
    assert_eq!(assigned(&mut client, query("c", "T", "AVG")), "PULL a0 a1");
}
