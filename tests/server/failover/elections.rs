//! What a failover keeps, and when one takes place.

use super::*;
use crate::groups::lock;
use crate::support::ledger::PopLedger;
use crate::support::wall_clock;
use crate::transactions::{decide, half};

#[test]
fn a_killed_master_is_replaced_with_its_messages_timers_decisions_and_locks() {
    let site = Site::new(3, "");
    let Nodes { master, slaves } = site.start(3);
    let (mut client, due) = (master.broker(), (wall_clock() + 1500).to_string());
    client.ok(send("T", 0, "plain"));
    client.ok(send("T", 0, "timer").properties(&[("TIMER_DELIVER_MS", &due)]));
    let halves = ["committed", "rolled back", "open"].map(|body| client.ok(half(body)));
    client.call_all([decide(&halves[0], 8), decide(&halves[1], 12)]);
    assert_eq!(lock(&mut client, "G", "first", &[0]), [0]);
    let old = master.kill();

    let Nodes { master, slaves } = settle(slaves);
    assert_eq!((site.routed_master(), term(&master)), (address(&master).into(), 2));
    let mut client = master.broker();
    assert!(lock(&mut client, "G", "second", &[0]).is_empty());
    assert_eq!(lock(&mut client, "G", "first", &[0]), [0]);
    // A second decision changes nothing.
    halves.iter().for_each(|it| drop(client.call(decide(it, 8))));
    let nodes = settle(with(with(slaves, master), old.start()));
    for node in nodes.slaves.iter().chain([&nodes.master]) {
        let mut all = texts(node, 4);
        all.sort();
        assert_eq!(all, ["committed", "open", "plain", "timer"]);
    }
    assert_eq!(term(&nodes.master), 2);
}

#[test]
fn a_lock_outlasts_a_restart_of_all_nodes_and_a_freed_one_does_not_return() {
    let site = Site::new(1, "");
    let master = site.start(1).master;
    let mut client = master.broker();
    assert_eq!(lock(&mut client, "G", "first", &[0, 1]), [0, 1]);
    client.ok(crate::groups::locking(42, "G", "first", &[1]));
    let master = settle(vec![master.terminate().start()]).master;
    assert_eq!(lock(&mut master.broker(), "G", "second", &[0, 1]), [1]);
}

#[test]
fn a_new_master_repeats_no_acknowledged_pop_and_every_other() {
    let (site, mut ledger) = (Site::new(1, ""), PopLedger::new(1));
    let mut nodes = site.start(2);
    for _ in 0..2 {
        let old = ledger.load_until(nodes.master, 1000, Server::kill);
        let survivor = settle(nodes.slaves).master;
        nodes = settle(vec![survivor, old.start()]);
    }
    ledger.audit(&nodes.master);
}

#[test]
fn a_frozen_master_is_replaced_and_on_waking_acknowledges_and_renews_nothing_of_its_own() {
    let site = Site::new(3, "");
    let Nodes { master: old, slaves } = site.start(2);
    let mut stale = old.broker();
    stale.ok(send("T", 0, "before"));
    old.process.signal(Signal::STOP);
    let opaque = stale.post(send("T", 0, "during"));
    let new = settle(slaves).master;
    send_all(&new, &["after"]);
    old.process.signal(Signal::CONT);

    // The send was either passed on, or is not acknowledged and has been cut.
    let expected = match stale.reply_to(opaque).head.code {
        0 => &["before", "after", "during"][..],
        _ => &["before", "after"],
    };
    let Nodes { master, slaves } = settle(vec![new, old]);
    assert_eq!(term(&master), 2);
    assert_eq!([texts(&master, expected.len()), texts(&slaves[0], expected.len())], [expected; 2]);
}

#[test]
fn of_three_nodes_a_lost_slave_fails_no_send_and_a_second_stops_them_before_they_are_stored() {
    let site = Site::new(1, "--failover-after 750ms");
    let Nodes { master, mut slaves } = site.start(3);
    let mut client = master.broker();
    slaves[0].process.signal(Signal::STOP);
    eventually("the frozen slave is dropped", || {
        client.ok(send("T", 0, "x"));
        state(&master)["failover"]["members"].as_array().unwrap().len() == 2
    });
    let second = slaves.pop().unwrap().kill();
    eventually("sends are refused", || client.call(send("T", 0, "x")).head.code == 14);
    let end = state(&master)["outline"]["end"]["offset"].take();
    client.refused(send("T", 0, "x"), 14, "sync set");
    assert_eq!(state(&master)["outline"]["end"]["offset"], end);
    // A master that may have been replaced renews no lock, and confirms no change.
    assert_eq!(client.call(crate::groups::locking(41, "G", "c", &[0])).head.code, 12);
    drop(slaves);
    assert!(site.await_problem("no_slave").contains("code 14"));

    let nodes = settle(vec![master, second.start()]);
    send_all(&nodes.master, &["again"]);
    assert_eq!(term(&nodes.master), 1);
}

#[test]
fn a_pair_goes_on_with_one_copy_and_says_so() {
    let site = Site::new(1, "");
    let Nodes { master, mut slaves } = site.start(2);
    let slave = slaves.remove(0).kill();
    send_all(&master, &["alone"]);
    assert!(site.await_problem("alone").contains("one copy"));
    master.process.await_line(&["WARN", "one copy"]);
    let page = master.launch.http().scrape();
    let gauges = ["ringmq_sync_set_members", "ringmq_failover_nodes"].map(|it| page.one(it, ""));
    assert_eq!(gauges, [1.0, 2.0]);
    assert_eq!(texts(&settle(vec![master, slave.start()]).slaves[0], 1), ["alone"]);
}

#[test]
fn a_wiped_master_joins_as_a_new_node_and_a_retired_one_lowers_the_copies() {
    let site = Site::new(1, "");
    let Nodes { master, slaves } = site.start(3);
    send_all(&master, &["kept"]);
    let id = |node: &Server| state(node)["standing"]["control"].take();
    let (before, wiped) = (id(&master), wipe(master.kill()).start());
    assert_ne!(id(&wiped)["node"], before["node"]);
    assert_eq!(id(&wiped)["slave_id"], before["slave_id"]);
    assert_eq!(texts(&wiped, 1), ["kept"]);

    let Nodes { master, mut slaves } = settle(with(slaves, wiped));
    let retire = format!("cluster retire {BROKER} --id {}", id(&slaves[0])["slave_id"]);
    assert!(site.run(&retire).expect(1).err.contains("still runs"));
    slaves.remove(0).kill();
    eventually("the slave is retired", || site.run(&retire).code == Some(0));
    drop(slaves);
    eventually("one copy is enough", || master.broker().call(send("T", 0, "x")).head.code == 0);
}

#[test]
fn a_route_waits_for_the_next_master_and_carries_the_front_address() {
    let site = Site::new(1, "--front 127.0.0.1:1");
    let Nodes { master, slaves } = site.start(2);
    assert_eq!(site.routed_master(), "127.0.0.1:1");
    assert!(!leads(&slaves[0]));
    master.kill();
    // The name server is asked all through the election.
    eventually("the slave leads", || {
        assert_eq!(site.routed_master(), "127.0.0.1:1");
        leads(&slaves[0])
    });
    assert_eq!(site.routed_master(), "127.0.0.1:1");
}
