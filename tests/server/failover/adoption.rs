//! From a manual cluster to one under controllers, and back.

use super::*;

fn with_flag(site: &Site, node: Server) -> Server {
    node.terminate().set("--controllers", &site.addresses).start()
}

#[test]
fn a_manual_pair_is_adopted_and_released_with_no_failed_send() {
    let site = Site::new(1, "");
    let (master, slave) = (site.manual().start(), site.manual().set("--id", 7).start());
    master.create_topic(1);
    let on = format!("cluster failover on {BROKER}");
    assert!(site.run(&on).expect(1).err.contains("--controllers"));
    let master = with_flag(&site, master);
    eventually("the slave is missed", || site.run(&on).err.contains(&address(&slave)));
    let slave = with_flag(&site, slave);
    eventually("the pair takes sends", || master.broker().call(send("T", 0, "x")).head.code == 0);
    // The flag alone leaves the way back open.
    assert!(
        serde_json::from_slice::<Value>(&fs::read(slave.launch.dir().join("replica")).unwrap())
            .is_ok()
    );

    forwarding::send_during(&master, || {
        eventually("the pair is adopted", || site.run(&on).code == Some(0));
        let off = format!("cluster failover off {BROKER}");
        eventually("the pair is released", || site.run(&off).code == Some(0));
        eventually("the pair is adopted again", || site.run(&on).code == Some(0));
    });
    let Nodes { master, slaves } = settle(vec![master, slave]);
    assert_eq!(state(&slaves[0])["standing"]["id"], 7);
    master.broker().refused(Request::new(30_017).with("term", 99), 1, "controllers choose");
    let old = master.kill();
    let new = settle(slaves).master;
    let old = old.without("--controllers");
    assert!(old.spawn().into_failure().contains("needs --controllers"));
    send_all(&new, &["on"]);
}

#[test]
fn nodes_refuse_a_new_group_of_controllers_until_they_are_released_by_force() {
    let mut site = Site::new(1, "");
    let Nodes { master, slaves } = site.start(2);
    send_all(&master, &["kept"]);
    let lost = wipe(site.controllers.remove(0).kill());
    site.controllers.push(lost.start());
    master.process.await_line(&["another group"]);
    site.await_problem("no_controllers");
    assert!(
        site.run(&format!("cluster failover on {BROKER}"))
            .expect(1)
            .err
            .contains("no manual master")
    );

    site.run(&format!("cluster failover off {BROKER} --force")).expect(0);
    eventually("they are adopted", || {
        site.run(&format!("cluster failover on {BROKER}")).code == Some(0)
    });
    let Nodes { master, slaves } = settle(with(slaves, master));
    master.kill();
    assert_eq!(texts(&settle(slaves).master, 1), ["kept"]);
}

#[test]
fn controllers_that_return_after_a_forced_release_leave_the_broker_alone() {
    let mut site = Site::new(1, "");
    let nodes = site.start(2);
    let away = site.controllers.remove(0).kill();
    site.run(&format!("cluster failover off {BROKER} --force")).expect(0);
    site.controllers.push(away.start());
    site.controllers[0].process.await_line(&["failover is off"]);
    send_all(&nodes.master, &["manual"]);
    assert_eq!(term(&nodes.master), 1);

    site.run(&format!("cluster failover on {BROKER}")).expect(0);
    let Nodes { master, slaves } = settle(with(nodes.slaves, nodes.master));
    master.kill();
    assert_eq!(texts(&settle(slaves).master, 1), ["manual"]);
}

#[test]
fn a_manual_promotion_does_not_undo_a_forced_release() {
    let mut site = Site::new(1, "");
    let Nodes { master, slaves } = site.start(2);
    let (away, _lost) = (site.controllers.remove(0).kill(), master.kill());
    site.run(&format!("cluster failover off {BROKER} --force")).expect(0);
    site.run(&format!("cluster promote {BROKER} --force")).expect(0);
    site.controllers.push(away.start());
    site.controllers[0].process.await_line(&["failover is off"]);
    assert!(state(&slaves[0])["standing"]["control"].is_null());
}
