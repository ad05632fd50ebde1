//! POP across a promotion.

use super::*;
use crate::support::ledger::PopLedger;
use crate::support::pop::pop;

#[test]
fn a_new_master_repeats_no_acknowledged_message_and_every_other() {
    let (site, mut ledger) = (Site::new(&format!("{SYNC} --name broker-a")), PopLedger::new(1));
    let (mut master, mut slave) = site.pair();
    slave.broker().refused(pop("G", "T"), 14, "master");
    for _ in 0..2 {
        let old = ledger.load_until(master, 1500, Server::kill);
        site.cluster("promote broker-a").expect(0);
        (master, slave) = (slave, old.start());
        await_level(&master, &slave);
    }
    ledger.audit(&master);
}

#[test]
fn a_handle_outlasts_a_planned_switch_and_an_ack_needs_the_slave() {
    let site = Site::new(&format!("{SYNC} --name broker-a"));
    let (old, new) = site.pair();
    send_all(&old, &["a", "b"]);
    let held = old.broker().take(pop("G", "T"));
    site.cluster("promote broker-a").expect(0);
    await_level(&new, &old);
    assert_ne!(old.broker().call(held[0].ack()).head.code, 0);
    assert!(new.broker().take(pop("G", "T")).is_empty());
    assert!(!new.broker().ok(held[0].ack()).fields.contains_key("stale"));
    assert_eq!(new.broker().offset(query_offset("G", "T", 0)), 1);
    old.kill();
    assert_ne!(new.broker().call(held[1].ack()).head.code, 0);
}
