//! Clients that keep to an old route, through hand-overs and restarts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::*;
use crate::groups::lock;
use crate::support::pop::pop;
use crate::transactions::{answer, half, next_check};

/// Pipelines numbered sends over one connection while `change` runs. Returns how many there were.
pub fn send_during(node: &Server, change: impl FnOnce()) -> usize {
    let (mut client, is_over) = (node.broker(), AtomicBool::new(false));
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut count = 0;
            while !is_over.load(Relaxed) || count == 0 {
                client.call_all((count..count + 100).map(|it| send("T", 0, it.to_string())));
                count += 100;
            }
            count
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(change));
        is_over.store(true, Relaxed);
        outcome.unwrap();
        sender.join().unwrap()
    })
}

#[test]
fn hand_overs_fail_no_send_and_keep_their_order() {
    for flush in ["sync", "async"] {
        let site = Site::new(1, &format!("--flush {flush}"));
        let Nodes { master, slaves } = site.start(3);
        let id = |node: &Server| state(node)["standing"]["control"]["slave_id"].take();
        let turns = [&slaves[0], &slaves[1], &master, &slaves[1]].map(|it| (id(it), address(it)));
        let count = send_during(&master, || {
            for (id, address) in turns {
                let promote = format!("cluster promote {BROKER} --id {id} --json");
                eventually("the node takes over", || {
                    let done = site.run(&promote);
                    done.code == Some(0) && done.json()["address"] == address
                });
            }
        });
        let expected = Vec::from_iter((0..count).map(|it| it.to_string()));
        assert!(texts(&slaves[1], count) == expected, "a send is lost, doubled or out of order");
    }
}

#[test]
fn a_master_that_is_stopped_hands_over_and_forwards_until_a_second_signal() {
    let site = Site::new(1, "");
    let Nodes { master: mut old, slaves } = site.start(2);
    let (mut consumer, mut popper) = (old.broker(), old.broker());
    let parked = popper.post(pop("P", "T").parking());
    assert!(!popper.is_answered(parked));
    old.process.signal(Signal::TERM);
    old.process.await_line(&["forwarding for up to"]);
    // The POP is told that there is nothing, and so asks again at once.
    popper.reply_to(parked).expect(210);
    assert_eq!(site.routed_master(), address(&slaves[0]));

    let waiting = consumer.post(pull("T", 0, 0).waiting(60_000));
    let mut producer = old.broker();
    producer.ok(send("T", 0, "passed on"));
    let record = consumer.reply_to(waiting).expect(0).records().remove(0);
    assert_eq!((record.text(), record.born_host), ("passed on", producer.local_address()));
    let held = popper.await_popped(&pop("P", "T"), 1);
    popper.ok(held[0].ack());
    assert_eq!(slaves[0].broker().offset(query_offset("P", "T", 0)), 1);
    assert_eq!(lock(&mut consumer, "G", "first", &[0]), [0]);
    assert!(lock(&mut slaves[0].broker(), "G", "second", &[0]).is_empty());

    old.process.signal(Signal::TERM);
    assert!(old.process.await_exit().success());
    send_all(&slaves[0], &["alone"]);
}

#[test]
fn a_master_without_clients_stops_as_soon_as_it_has_handed_over() {
    let site = Site::new(1, "");
    let Nodes { master, slaves } = site.start(2);
    let old = master.terminate();
    let Nodes { master, slaves: _slaves } = settle(with(slaves, old.start()));
    assert_eq!(term(&master), 2);
}

#[test]
fn the_masters_check_of_a_transaction_reaches_a_producer_behind_a_slave() {
    let site = Site::new(1, "--transaction-timeout 100ms");
    let Nodes { master, slaves } = site.start(2);
    let mut producer = slaves[0].broker();
    producer.ok(half("checked"));
    let (check, _) = next_check(&mut producer);
    producer.post(answer(&check, 8).one_way());
    assert_eq!(texts(&master, 1), ["checked"]);
}

#[test]
fn a_forwarded_send_needs_the_clients_own_right() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (rules, credentials) = (dir.path().join("rules.toml"), dir.path().join("node"));
    let accounts = "[accounts.node]\nsecret = 'node-secret'\nadmin = true\n\
                    [accounts.shop]\nsecret = 'shop-secret'\ntopics.T = ['publish']\n\
                    [accounts.guest]\nsecret = 'guest-secret'\n";
    fs::write(&rules, accounts).unwrap();
    fs::write(&credentials, "access-key = 'node'\nsecret = 'node-secret'\n").unwrap();
    let flags = format!("--access {} --credentials {}", rules.display(), credentials.display());
    let (controllers, addresses) = start_controllers(vec![Launch::controller().with(&flags)]);
    let site = Site { name_server: Launch::name_server().start(), controllers, addresses, flags };
    let (master, slave) = (site.node().start(), site.node().start());
    eventually("the first node leads", || leads(&master));
    master.broker().signing("node", "node-secret").ok(put_topic("T", 1));

    slave.broker().signing("shop", "shop-secret").ok(send("T", 0, "allowed"));
    slave.broker().signing("guest", "guest-secret").refused(send("T", 0, "x"), 16, "guest");
    let stand_in = Request::new(30_022).with("client", "10.0.0.1:1").with("hops", 1);
    master.broker().signing("shop", "shop-secret").refused(stand_in.clone(), 16, "admin");
    // Replies are not signed, and must be no way round that.
    let mut forger = master.broker().signing("guest", "guest-secret");
    forger.call(send("T", 0, "x"));
    forger.post(stand_in.marked_as_reply());
    forger.refused(put_topic("U", 1), 16, "guest");
    master.process.await_line(&["denied request 17 from 127."]);
    let mut stranger = site.controllers[0].name_server().signing("shop", "shop-secret");
    stranger.refused(Request::new(30_033), 16, "admin");
}
