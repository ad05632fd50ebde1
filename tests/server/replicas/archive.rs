//! Replicas share one archive.

use super::*;
use crate::archive::{Archive, fill, kept, read_all};

#[test]
fn slaves_and_a_new_master_read_the_archive_and_go_on_with_it() {
    let archive = Archive::new();
    let site = Site::new(&archive.flags());
    let (master, slave) = site.pair();
    master.broker().ok(kept("T", "forever"));
    for from in (0..2000).step_by(200) {
        fill(&mut master.broker(), "T", from..from + 200);
        await_level(&master, &slave);
    }
    // This one starts from a snapshot, and has a smaller limit than its master.
    let late = site.node(2).with("--retention-size 1MiB").start();
    await_level(&master, &late);
    for node in [&slave, &late] {
        assert!(!node.launch.segment(0).exists());
        read_all(&mut node.broker(), "T", 2000);
    }
    drop(master.kill());
    site.cluster("promote a --force").expect(0);
    let (master, slave) =
        if slave.process.log().contains("promoted") { (slave, late) } else { (late, slave) };
    for from in (2000..4000).step_by(200) {
        fill(&mut master.broker(), "T", from..from + 200);
        await_level(&master, &slave);
    }
    [&master, &slave].iter().for_each(|node| drop(read_all(&mut node.broker(), "T", 4000)));
    master.broker().ok(delete_topic("T"));
    eventually("the objects of both masters have gone", || archive.objects().is_empty());
}
