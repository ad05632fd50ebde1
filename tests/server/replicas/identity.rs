//! Ids, the roster and terms.

use std::fs;

use serde_json::json;

use super::*;

impl Site {
    /// A master and two slaves that know of each other.
    fn trio(&self) -> [Server; 3] {
        let (master, first) = self.pair();
        let second = self.node(2).start();
        await_level(&master, &second);
        await_level(&master, &first);
        [master, first, second]
    }
}

fn fence(term: u32) -> Request {
    Request::new(30_017).with("term", term)
}

/// Changes a stopped node's file `replica`.
fn rewrite(node: &Launch, key: &str, value: u32) {
    let path = node.dir().join("replica");
    let mut saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    saved[key] = value.into();
    fs::write(path, saved.to_string()).unwrap();
}

#[test]
fn promotions_in_turn_leave_the_id_of_a_slave_that_is_away() {
    let site = Site::new("");
    let [a, b, c] = site.trio();
    site.cluster("promote a --id 1").expect(0);
    await_level(&b, &a);
    await_level(&b, &c);
    let a = a.terminate();
    site.cluster("promote a --id 2").expect(0);
    await_level(&c, &b);
    assert_eq!(state(&b)["standing"]["id"], 2);
    let a = a.start();
    send_all(&c, &["x"]);
    for (id, slave) in [(1, &a), (2, &b)] {
        await_level(&c, slave);
        site.await_route(id, slave);
        assert_eq!(texts(slave), ["x"]);
    }
}

#[test]
fn a_slave_whose_id_came_from_a_promotion_gives_way_to_its_holder() {
    let site = Site::new("");
    let [master, first, second] = site.trio();
    let second = second.terminate();
    rewrite(&second, "id", 1);
    let second = second.start();
    second.process.await_line(&["has the id 1; taking 2"]);
    for (id, slave) in [(1, &first), (2, &second)] {
        await_level(&master, slave);
        site.await_route(id, slave);
    }
}

#[test]
fn a_second_slave_with_the_same_flag_stays_out_of_the_routes_until_the_first_has_gone() {
    let site = Site::new("");
    let [master, first, second] = site.trio();
    let twin = second.terminate().set("--id", 1).start();
    twin.process.await_line(&["has the id 1", "choose another --id"]);
    site.await_route(1, &first);
    assert!(!site.name_server.process.log().contains("both claim"));
    drop(first);
    await_level(&master, &twin);
    site.await_route(1, &twin);
}

#[test]
fn a_second_slave_with_the_same_flag_can_be_promoted_once_the_first_and_the_master_have_gone() {
    let site = Site::new("");
    let [master, first, second] = site.trio();
    let twin = second.terminate().set("--id", 1).watched().start();
    twin.launch.http().await_readiness(503, "another slave has its id");
    drop((master, first));
    site.await_route(1, &twin);
    site.cluster("promote a --force").expect(0);
    site.await_route(0, &twin);
}

#[test]
fn a_retired_slave_is_not_waited_for_by_a_promotion() {
    let site = Site::new(SYNC);
    let [master, first, second] = site.trio();
    let refusal = |line: &str| site.cluster(line).expect(1).err;
    assert!(refusal("retire a --id 2").contains("stop it first"));
    assert!(refusal("retire a --id 0").contains("is the master"));
    assert!(refusal("retire a --id 7").contains("no slave 7"));
    first.broker().refused(Request::new(30_019).with("id", 2), 14, "only the master");
    let (address, second) = (second.launch.broker_address().to_string(), second.terminate());
    eventually("the master misses it", || state(&master)["slaves"][1].is_null());
    let retired = site.cluster("retire a --id 2 --json").expect(0).json();
    assert_eq!(retired, json!({ "broker": "a", "id": 2, "address": address }));
    assert!(!site.cluster("replicas").expect(0).out.contains(&address));

    send_all(&master, &["a"]);
    drop(master);
    assert!(refusal("retire a --id 1").contains("no master that answers"));
    site.cluster("promote a").expect(0);
    let second = second.start();
    await_level(&first, &second);
    assert_eq!(texts(&second), ["a"]);
}

#[test]
fn no_fence_uses_up_the_terms() {
    let site = Site::new("");
    let (master, slave) = site.pair();
    for node in [&master, &slave] {
        for term in [u32::MAX, u32::MAX - 1, 65_537] {
            node.broker().refused(fence(term), 1, "more than 65536 past");
        }
    }
    send_all(&master, &["a"]);
    await_level(&master, &slave);
    // Fences that are allowed may still leave one node far ahead of another.
    for step in 1..=3 {
        master.broker().ok(fence(step * 65_536));
    }
    assert_eq!(site.cluster("promote a --id 1 --json").expect(0).json()["term"], 3 * 65_536 + 1);
    send_all(&slave, &["b"]);
    await_level(&slave, &master);
    assert_eq!(texts(&master), ["a", "b"]);
}

#[test]
fn a_slave_in_the_last_term_does_not_pass_it_on_and_can_be_lowered() {
    let site = Site::new("");
    let (master, slave) = site.pair();
    let slave = slave.terminate();
    rewrite(&slave, "term", u32::MAX);
    let slave = slave.start();
    eventually("the master is fenced", || state(&master)["standing"]["term"] != 0);
    assert_eq!(state(&master)["standing"]["term"], 65_536);
    assert!(site.cluster("promote a --force").expect(1).err.contains("the last there is"));

    let slave = slave.terminate();
    rewrite(&slave, "term", 0);
    let slave = slave.start();
    site.cluster("promote a --id 0").expect(0);
    send_all(&master, &["a"]);
    await_level(&master, &slave);
}

#[test]
fn a_greeting_has_a_long_name_taken_and_the_masters_own_address_refused() {
    let site = Site::new("");
    let (master, slave) = site.pair();
    let outline = state(&slave)["outline"].take();
    let greeting = |address: &str, long_address: Option<&str>| {
        let hello = json!({
            "name": "a", "id": 5, "term": 0, "outline": outline,
            "address": address, "long_address": long_address,
        });
        Request::new(30_011).body(hello.to_string())
    };
    let own = master.launch.broker_address().to_string();
    master.broker().refused(greeting(&own, None), 29, "no slave");
    // The master calls those on its roster, so this is the slave's address with many zeros.
    let address = slave.launch.broker_address();
    let long = format!("{}:{:0100}", address.ip(), address.port());
    master.broker().refused(greeting("", Some(&long.repeat(3))), 29, "no slave");
    master.broker().ok(greeting("", Some(&long)));
    assert_eq!(state(&master)["roster"]["addresses"]["5"], long);
}
