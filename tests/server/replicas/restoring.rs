//! The steps of docs/backup.md for a broker with slaves.

use super::*;

#[test]
fn a_slaves_backup_becomes_the_master_when_all_nodes_are_lost() {
    let site = Site::new("");
    let (master, slave) = site.pair();
    send_all(&master, &["saved"]);
    await_level(&master, &slave);
    let launch = slave.terminate();
    let backup = Backup::of(&launch);
    send_all(&master, &["lost"]);
    drop(master);

    backup.restore(&launch);
    let restored = launch.start();
    site.await_route(1, &restored);
    site.cluster("promote a").expect(1);
    site.cluster("promote a --force").expect(0);
    send_all(&restored, &["new"]);
    let empty = site.node(2).start();
    await_level(&restored, &empty);
    assert_eq!(texts(&empty), ["saved", "new"]);
}

#[test]
fn a_masters_backup_catches_up_as_a_slave_once_the_survivor_is_promoted() {
    let site = Site::new(SYNC);
    let (master, survivor) = site.pair();
    send_all(&master, &["saved"]);
    let backup = Backup::snapshot(&master);
    send_all(&master, &["later"]);
    let launch = master.kill();

    site.cluster("promote a").expect(0);
    backup.restore(&launch);
    let restored = launch.start();
    await_level(&survivor, &restored);
    assert_eq!(texts(&restored), ["saved", "later"]);
}

#[test]
fn going_back_to_a_backup_takes_an_empty_slave() {
    let site = Site::new("");
    let (master, slave) = site.pair();
    send_all(&master, &["saved"]);
    let backup = Backup::snapshot(&master);
    send_all(&master, &["unwanted"]);
    await_level(&master, &slave);
    let launch = master.kill();

    backup.restore(&launch);
    let restored = launch.start();
    slave.process.await_line(&["longer history"]);
    let launch = slave.terminate();
    std::fs::remove_dir_all(launch.dir()).unwrap();
    let slave = launch.start();
    send_all(&restored, &["new"]);
    await_level(&restored, &slave);
    assert_eq!(texts(&slave), ["saved", "new"]);
}

#[test]
fn a_promotion_warns_unless_the_slave_has_been_level_with_the_master_since_its_start() {
    for is_restored in [false, true] {
        let site = Site::new(SYNC);
        let (master, slave) = site.pair();
        let backup = Backup::snapshot(&slave);
        send_all(&master, &["acknowledged"]);
        drop(master);
        let slave = if is_restored {
            let launch = slave.kill();
            backup.restore(&launch);
            launch.start()
        } else {
            slave
        };
        let promoted = site.cluster("promote a --json").expect(0);
        assert_eq!(texts(&slave).is_empty(), is_restored);
        assert_eq!(promoted.err.contains("cannot be shown that nothing is lost"), is_restored);
        assert_eq!(
            promoted.json()["warnings"].to_string().contains("restored backup"),
            is_restored
        );
    }
}
