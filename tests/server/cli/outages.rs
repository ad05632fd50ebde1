//! No command passes a part off as the whole, whichever server is down.

use rustix::process::Signal;

use super::site::*;
use super::*;

const READS: [&str; 9] = [
    "group list",
    "group describe G",
    "group dead-letters G",
    "topic list",
    "topic describe T",
    "consume T --no-wait",
    "consume T --last 1",
    "timer count",
    "transaction list T",
];
const CHANGES: [&str; 7] = [
    "group reset G --to latest --yes",
    "group delete G --yes",
    "topic create U",
    "topic update T --queues 3",
    "topic delete T --yes",
    "timer cancel T --all --yes",
    "cluster drain c",
];

fn states(site: &Site) -> Value {
    column(&site.run("cluster --json").json(), "state")
}

#[track_caller]
fn assert_nothing_can_change(site: &Site, cure: &str) {
    for line in CHANGES {
        let cure = if line.contains("drain") { "--ignore a" } else { cure };
        assert_eq!(
            site.fails(line, &["a has no master", "nothing was changed", cure]),
            "",
            "{line}"
        );
    }
    let mut c = site.node(C).broker();
    assert_eq!((c.offset(query_offset("G", "T", 0)), c.offset(max_offset("T", 0))), (0, 10));
    assert_eq!(site.name_servers[0].name_server().call(route("U")).head.code, 17);
}

#[test]
fn with_a_master_down_its_slave_answers_and_changes_are_refused() {
    let mut site = Site::new().with_lag();
    bury(&mut site.node(A).broker(), "dead", "k");
    let address = site.kill(A).broker_address().to_string();
    for line in READS.iter().chain(&["message get T --key k"]) {
        mentions(&site.run(line).expect(0).err, &["the master of a does not answer"]);
    }
    let group = site.run("group describe G --json").json();
    assert_eq!(
        json!([group["lag"], group["dead_letters"], group["missing"]]),
        json!([1011, 1, []])
    );
    assert_nothing_can_change(&site, "ringmq cluster promote a");
    site.fails("group dead-letters G --resend --yes", &["nothing was changed"]);
    site.fails("produce T x --queue a/0", &["a takes no sends: it has no master"]);
    site.ok("group reset G --queue c/0 --offset 4 --yes");
    site.ok("topic create U --broker c");

    let rows = site.run("cluster --json").expect(1).json();
    assert_eq!(json!([rows[0]["address"], rows[0]["state"]]), json!([address, "no answer"]));
    let replicas = site.ok("cluster replicas");
    mentions(&replicas, &[&address, "does not answer", "ringmq cluster promote a"]);
    assert!(!replicas.contains("credentials"), "{replicas}");
    assert_eq!(site.problems(), ["broker a no_master", "group G dead_letters"]);
}

#[test]
fn a_frozen_master_counts_as_down() {
    let site = Site::new().with_lag();
    site.node(A).process.signal(Signal::STOP);
    assert_eq!(site.ok("consume T --no-wait").lines().count(), 1010);
    site.fails("group delete G --yes", &["a has no master", "nothing was changed"]);
}

#[test]
fn with_a_whole_broker_down_answers_say_that_they_are_partial_until_it_is_forgotten() {
    let mut site = Site::new().with_lag();
    let _ports = [site.kill(A), site.kill(A_SLAVE)];
    for line in READS.iter().chain(&["message get T --key k", "consume T --group H --no-wait"]) {
        site.fails(line, &["partial", "no node of a answers", "ringmq cluster forget a"]);
    }
    let group = site.run("group describe G --json").json();
    assert_eq!(json!([group["lag"], group["missing"]]), json!([10, ["a"]]));
    mentions(&site.run("group describe G").out, &["at least 10"]);
    assert_nothing_can_change(&site, "ringmq cluster forget a");
    assert_eq!(site.problems(), ["broker a broker_down"]);
    assert_eq!(states(&site), json!(["no answer", "no answer", "up", "up"]));

    site.fails("cluster forget c", &["still registered"]);
    site.ok("cluster forget a");
    assert_eq!(site.problems(), [""; 0]);
    site.ok("group reset G --to latest --yes");
}

#[test]
fn a_missing_slave_or_name_server_is_named_and_stops_nothing_else() {
    let mut site = Site::new().with_lag();
    let slave = site.kill(C_SLAVE);
    eventually("the master misses it", || {
        site.problems() == ["broker c no_slave", "broker c slave_down"]
    });
    assert_eq!(states(&site), json!(["up", "up", "no slave", "no answer"]));
    READS.iter().for_each(|line| drop(site.ok(line)));
    site.fails("produce T x --queue c/0", &["code 11", "has no slave", "go-alone"]);
    site.fails("timer cancel T --all --yes", &["nothing was changed", "c has no slave"]);
    site.start(C_SLAVE, slave);
    site.await_code("status", 0);

    let gone = site.name_servers.remove(0).kill();
    let address = gone.name_server_address().to_string();
    for line in READS.iter().chain(&["topic create U", "group reset G --to latest --yes"]) {
        mentions(&site.run(line).expect(0).err, &["without a name server", &address]);
    }
    assert_eq!(site.problems(), [format!("name server {address} name_server")]);
    let left = format!("not done on the name server {address}");
    site.fails("topic delete U --yes", &[&left, "done on a, c, the name server"]);
}

#[test]
fn a_drained_broker_shows_and_is_not_missed_once_it_is_switched_off() {
    let mut site = Site::new();
    site.ok("cluster drain c --quiet-period 100ms --wait 10s");
    eventually("its slave knows", || states(&site) == json!(["up", "up", "drained", "drained"]));
    assert_eq!(site.problems(), ["broker c drained"]);
    mentions(&site.ok("topic describe T"), &["no sends to  c (it is drained"]);
    let queues = &site.run("topic describe T --json").json()["queues"];
    assert_eq!(column(queues, "takes_sends"), json!([true, true, false, false]));
    site.fails("produce T x --queue c/0", &["c takes no sends: it is drained"]);
    let _ports = [site.kill(C), site.kill(C_SLAVE)];
    assert_eq!(site.problems(), [""; 0]);
}

#[track_caller]
fn assert_changes_reach_both(site: &Site) {
    site.ok("group reset G --to latest --yes");
    assert_eq!(site.node(C).broker().offset(query_offset("G", "T", 0)), 10);
    mentions(&site.ok("topic create U"), &["on a, c"]);
    mentions(&site.ok("topic update T --queues 3"), &["on a, c"]);
    site.ok("group delete G --yes");
    site.ok("topic delete T --yes");
    let stats = crate::support::Request::new(202).with("topic", "T");
    assert_eq!(site.node(C).broker().call(stats).head.code, 17);
}

#[test]
fn with_a_broker_drained_every_command_still_reaches_it() {
    let site = Site::new().with_lag();
    site.ok("cluster drain c --quiet-period 100ms --wait 10s --ignore G");
    READS.iter().for_each(|line| drop(site.ok(line)));
    assert_eq!(site.run("group describe G --json").json()["lag"], 1010);
    site.ok("produce T --spread 1 2 3 4");
    site.ok("timer cancel T --all --yes");
    assert_changes_reach_both(&site);
    assert_eq!(site.problems(), ["broker c drained"]);
}

#[test]
fn topics_and_groups_can_be_changed_with_a_slave_down() {
    let mut site = Site::new().with_lag();
    let _ports = site.kill(C_SLAVE);
    assert_changes_reach_both(&site);
}

#[test]
fn a_change_that_fails_half_way_says_what_is_left() {
    let site = Site::new();
    site.node(C).broker().ok(crate::support::Request::new(30_017).with("term", 1));
    site.fails("topic create U", &["not done on c", "fenced", "it is done on a"]);
    assert!(site.problems().contains(&"broker c no_master".into()));
    site.ok("cluster promote c");
    eventually("the rest is done", || {
        site.run("topic create U").out == "Created U with 4 queues on c.\n"
    });
}
