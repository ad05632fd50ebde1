use super::*;

fn await_offset(node: &Server, group: &str, offset: u64) {
    eventually("the group has the offset", || {
        let reply = node.broker().call(query_offset(group, "T", 0));
        reply.head.code == 0 && reply.number("offset") == offset
    });
}

#[test]
fn a_lone_slave_serves_groups_old_and_new_whose_offsets_then_reach_the_master() {
    let site = Site::new(SYNC);
    let (master, slave) = site.pair();
    send_all(&master, &["a", "b", "c"]);
    for group in ["G", "ahead", "reset"] {
        master.broker().ok(commit_offset(group, "T", 0, if group == "ahead" { 3 } else { 1 }));
    }
    await_offset(&slave, "reset", 1);
    let stopped = master.terminate();

    let mut client = slave.broker();
    client.refused(delete_topic("T"), 14, "slave");
    client.refused(Request::new(41).body("{}"), 14, "master");
    client.ok(heartbeat("c", "new"));
    assert_eq!(
        client.ok(pull("T", 0, 0).with("consumerGroup", "new").by_heartbeat()).texts().len(),
        3
    );
    assert_eq!(client.call(pull("T", 0, 9)).expect(19).number("nextBeginOffset"), 9);
    for group in ["G", "new", "ahead", "reset"] {
        client.ok(commit_offset(group, "T", 0, 2));
    }
    let slave = slave.terminate().start();
    assert_eq!(slave.broker().offset(query_offset("new", "T", 0)), 2);
    site.await_route(1, &slave);

    let slave = slave.terminate();
    let master = stopped.start();
    master
        .broker()
        .ok(Request::new(222).with("topic", "T").with("group", "reset").with("timestamp", 0));
    let (stopped, slave) = (master.terminate(), slave.start());
    let master = stopped.start();
    for (group, offset) in [("G", 2), ("new", 2), ("ahead", 3), ("reset", 0)] {
        await_offset(&master, group, offset);
    }
    await_offset(&slave, "new", 2);
    let master = master.kill().start();
    assert_eq!(master.broker().offset(query_offset("new", "T", 0)), 2);
}

#[test]
fn a_promoted_slave_keeps_the_offsets_that_were_committed_on_it() {
    let site = Site::new(SYNC);
    let (master, slave) = site.pair();
    send_all(&master, &["a", "b"]);
    drop(master);
    slave.broker().ok(commit_offset("new", "T", 0, 1));
    site.cluster("promote a").expect(0);
    await_offset(&slave, "new", 1);
}

#[test]
fn offsets_committed_on_a_slave_outlive_a_cut_and_do_not_reach_into_it() {
    let site = Site::new("");
    let (master, behind) = site.pair();
    let ahead = site.node(2).start();
    send_all(&master, &["a"]);
    await_level(&master, &behind);
    let behind = behind.kill();
    send_all(&master, &["cut", "cut"]);
    await_level(&master, &ahead);
    drop(master);
    ahead.broker().ok(commit_offset("G", "T", 0, 3));
    eventually("the offset is saved", || ahead.launch.dir().join("replica-offsets").exists());

    let (ahead, new) = (ahead.kill(), behind.start());
    site.cluster("promote a --force").expect(0);
    send_all(&new, &["b", "c", "d"]);
    let _ahead = ahead.start();
    await_offset(&new, "G", 1);
}
