//! When no election can finish, everything says why and what to do.

use super::*;

#[track_caller]
fn await_said_everywhere(site: &Site, node: &Server, words: &str) -> String {
    node.launch.http().await_readiness(503, words);
    node.process.await_line(&["ERROR", words]);
    assert_eq!(node.launch.http().scrape().one("ringmq_failover_blocked", ""), 1.0);
    assert!(site.run("cluster replicas").out.contains(words));
    let said = site.await_problem("no_election");
    assert!(said.contains(words), "{said}");
    said
}

#[test]
fn a_slave_outside_the_sync_set_leads_only_by_force() {
    let site = Site::new(1, "--failover-after 750ms");
    let Nodes { master, mut slaves } = site.start(2);
    send_all(&master, &["both"]);
    let slave = slaves.remove(0).kill();
    send_all(&master, &["one copy"]);
    let (missing, old, slave) = (address(&master), master.kill(), slave.start());
    let said = await_said_everywhere(&site, &slave, &format!("without {missing}"));
    assert!(said.contains("--force"), "{said}");
    site.controllers[0].process.await_line(&["ERROR", &missing]);
    slave.broker().refused(send("T", 0, "x"), 14, "master");
    assert!(site.run(&format!("cluster promote {BROKER}")).expect(1).err.contains("--force"));

    assert!(
        site.run(&format!("cluster promote {BROKER} --force")).expect(0).err.contains("warning")
    );
    send_all(&slave, &["forced"]);
    let old = old.start();
    let nodes = settle(vec![slave, old]);
    assert_eq!(texts(&nodes.slaves[0], 2), ["both", "forced"]);
    site.run("status").expect(0);
}

#[test]
fn the_last_master_ends_the_wait_by_returning() {
    let site = Site::new(1, "--failover-after 750ms");
    let Nodes { master, mut slaves } = site.start(3);
    send_all(&master, &["kept"]);
    // Either of the two that go may be the only one to have a message.
    master.process.signal(Signal::STOP);
    let (gone, old) = (slaves.remove(0).kill(), master.kill());
    await_said_everywhere(&site, &slaves[0], "no election can finish");
    let master = settle(with(slaves, old.start())).master;
    assert_eq!(texts(&master, 1), ["kept"]);
    drop(gone);
}

#[test]
fn without_a_majority_of_controllers_traffic_goes_on_and_no_master_is_elected() {
    let mut site = Site::new(3, "");
    let Nodes { master, slaves } = site.start(3);
    let first = site.controllers.remove(0).kill();
    assert!(
        site.await_problem("controller_down").contains(&first.name_server_address().to_string())
    );
    let second = site.controllers.remove(0).kill();
    site.await_problem("no_controllers");
    site.controllers[0].launch.http().await_readiness(503, "no leader");
    // `ringmq status` reports the first node that notices, which may be a slave.
    eventually("the master misses the majority", || {
        master.launch.http().scrape().one("ringmq_controller_quorum", "") == 0.0
    });
    send_all(&master, &["no quorum"]);

    master.kill();
    await_said_everywhere(&site, &slaves[0], "no majority of the controllers");
    site.controllers.push(second.start());
    assert_eq!(texts(&settle(slaves).master, 1), ["no quorum"]);
}

#[test]
fn a_copy_of_a_running_node_is_kept_out() {
    let site = Site::new(1, "");
    let Nodes { master, mut slaves } = site.start(2);
    let (original, copy) = (slaves.remove(0).terminate(), site.node());
    copy_dir(original.dir(), copy.dir());
    let nodes = settle(vec![master, original.start()]);
    copy.start().launch.http().await_readiness(503, "is a copy of");
    assert_eq!(term(&nodes.master), 1);
}

#[test]
fn a_node_from_a_backup_wins_no_election_against_a_longer_log() {
    for restores_master in [true, false] {
        let site = Site::new(1, "--failover-after 750ms");
        let Nodes { master, mut slaves } = site.start(2);
        let slave = slaves.remove(0);
        let (backed_up, other) = if restores_master { (master, slave) } else { (slave, master) };
        send_all(&backed_up, &["old"]);
        let (backup, own) = (tempfile::tempdir().unwrap(), backed_up.launch.dir().to_owned());
        copy_dir(&own, backup.path());
        send_all(&backed_up, &["new"]);
        texts(&other, 2);
        // The controllers hear of a commit with the next status.
        std::thread::sleep(std::time::Duration::from_millis(500));

        other.process.signal(Signal::STOP);
        backed_up.process.signal(Signal::STOP);
        let (restored, other) = (wipe(backed_up.kill()), other.kill());
        copy_dir(backup.path(), &own);
        let restored = restored.start();
        await_said_everywhere(&site, &restored, "no election can finish");
        let nodes = settle(vec![restored, other.start()]);
        assert_eq!(texts(&nodes.master, 2), ["old", "new"]);
    }
}

#[test]
fn a_broker_that_has_lost_every_log_begins_again_on_an_order() {
    let site = Site::new(1, "--failover-after 750ms");
    let Nodes { master, mut slaves } = site.start(2);
    send_all(&master, &["lost"]);
    let forget = format!("cluster controllers forget {BROKER} --controllers {}", site.addresses);
    assert!(site.run(&forget).expect(1).err.contains("has a log"));
    let wiped = [master.kill(), slaves.remove(0).kill()].map(wipe);
    let starting = wiped.map(|launch| Server { process: launch.spawn(), launch });
    site.controllers[0].process.await_line(&["ERROR", "controllers forget"]);
    site.run(&forget).expect(0);
    let nodes = settle(starting.into());
    nodes.master.create_topic(1).ok(send("T", 0, "anew"));
    assert_eq!(texts(&nodes.slaves[0], 1), ["anew"]);
}

fn copy_dir(from: &std::path::Path, to: &std::path::Path) {
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-a").args([&from.join("."), to]).status().unwrap().success());
}

#[test]
fn a_backup_without_its_replica_state_starts_and_leads_by_force() {
    for flags in ["", "--id 1"] {
        let site = Site::new(1, "--failover-after 750ms");
        let Nodes { master, mut slaves } = site.start(2);
        send_all(&master, &["backed up"]);
        master.process.signal(Signal::STOP);
        let (backup, _) = (slaves.remove(0).kill(), master.kill());
        fs::remove_file(backup.dir().join("replica")).unwrap();
        let restored = backup.with(flags).start();
        await_said_everywhere(&site, &restored, "--force");
        site.run(&format!("cluster promote {BROKER} --force")).expect(0);
        assert_eq!(texts(&settle(vec![restored]).master, 1), ["backed up"]);
    }
}

#[test]
fn a_node_that_was_paused_does_not_blame_the_controllers() {
    let site = Site::new(1, "");
    let master = site.start(1).master;
    for (signal, millis) in [(Signal::STOP, 3500), (Signal::CONT, 1500)] {
        master.process.signal(signal);
        std::thread::sleep(std::time::Duration::from_millis(millis));
    }
    assert!(!master.process.log().contains("no majority"));
}
