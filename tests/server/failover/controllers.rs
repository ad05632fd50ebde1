//! The group of controllers: its founding, its files, and its changes.

use super::*;

fn roles(site: &Site) -> Vec<(String, String)> {
    let listed = site.run(&format!("cluster controllers --json --controllers {}", site.addresses));
    let text = |value: &Value| value.as_str().unwrap_or("-").to_string();
    listed
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (text(&it["address"]), text(&it["role"])))
        .collect()
}

fn take_leader(site: &mut Site) -> Server {
    let mut found = None;
    eventually("a controller leads", || {
        let leads =
            |it: &Server| it.launch.http().scrape().one("ringmq_controller_leader", "") == 1.0;
        found = site.controllers.iter().position(leads);
        found.is_some()
    });
    site.controllers.remove(found.unwrap())
}

#[test]
fn a_master_is_replaced_though_the_controllers_leader_goes_with_it() {
    let mut site = Site::new(3, "");
    let Nodes { master, slaves } = site.start(2);
    send_all(&master, &["kept"]);
    take_leader(&mut site).process.signal(Signal::STOP);
    master.kill();
    assert_eq!(texts(&settle(slaves).master, 1), ["kept"]);
}

#[test]
fn the_records_outlast_snapshots_and_a_restart_of_all_controllers() {
    let mut site = Site::new(3, "");
    let mut nodes = site.start(2);
    // Each hand-over takes three entries, so this one comes back behind the others' logs.
    let away = take_leader(&mut site).kill();
    for _ in 0..24 {
        eventually("the slave takes over", || {
            site.run(&format!("cluster promote {BROKER}")).code == Some(0)
        });
    }
    site.controllers.push(away.start());
    let snapshot = site.controllers[2].launch.dir().join("raft-snapshot");
    eventually("the leader has sent a snapshot", || snapshot.exists());
    let stopped = Vec::from_iter(site.controllers.drain(..).map(Server::kill));
    site.controllers.extend(stopped.into_iter().map(Launch::start));

    nodes = settle(with(nodes.slaves, nodes.master));
    let before = term(&nodes.master);
    nodes.master.kill();
    assert_eq!(term(&settle(nodes.slaves).master), before + 1);
}

#[test]
fn a_wiped_controller_has_no_vote_until_it_is_added_and_nodes_learn_of_a_new_one() {
    let mut site = Site::new(3, "");
    let Nodes { master, slaves } = site.start(2);
    let wiped = wipe(take_leader(&mut site).kill()).start();
    let at = wiped.launch.name_server_address();
    wiped.launch.http().await_readiness(503, "cluster controllers add");
    assert!(roles(&site).contains(&(at.to_string(), "-".into())));
    site.run(&format!("cluster controllers add {at}")).expect(0);
    wiped.launch.http().await_readiness(200, "ok");
    assert!(site.run(&format!("cluster controllers add {at}")).expect(1).err.contains("already"));

    // In the end, only a controller is left that no node's flag names.
    let new = Launch::controller().set("--controllers", &site.addresses).watched().start();
    let own = new.launch.name_server_address().to_string();
    site.run(&format!("cluster controllers add {own}")).expect(0);
    eventually("the slave knows of it", || {
        state(&slaves[0])["failover"].to_string().contains(&own)
    });
    for old in site.controllers.iter().chain([&wiped]) {
        let remove = format!("cluster controllers remove {}", old.launch.name_server_address());
        site.run(&remove).expect(0);
    }
    assert!(
        site.run(&format!("cluster controllers remove {own}")).expect(1).err.contains("majority")
    );
    drop((std::mem::take(&mut site.controllers), wiped));
    eventually("nothing is amiss", || site.run("status").code == Some(0));
    master.kill();
    settle(slaves);
}

#[test]
fn a_damaged_file_or_a_brokers_directory_stops_the_start_with_the_cure() {
    let mut site = Site::new(1, "");
    let broker = site.start(1).master.terminate();
    let stopped = site.controllers.remove(0).terminate();
    let path = stopped.dir().join("raft-log");
    fs::write(&path, fs::read_to_string(&path).unwrap().replacen("\"term\":1", "\"term\":2", 1))
        .unwrap();
    let failure = stopped.spawn().into_failure();
    assert!(
        failure.contains("raft-log is damaged") && failure.contains("controllers add"),
        "{failure}"
    );
    let misplaced = Launch::controller().set("--data-dir", broker.dir().display());
    assert!(misplaced.spawn().into_failure().contains("another --data-dir"));
}

#[test]
fn apaches_tools_find_the_leader_read_the_sync_set_and_elect() {
    let site = Site::new(1, "");
    let Nodes { master, slaves } = site.start(2);
    let mut tool = site.controllers[0].name_server();
    assert_eq!(tool.ok(Request::new(1005)).fields["controllerLeaderAddress"], site.addresses);
    let sets = tool.ok(Request::new(1006).body(format!("[\"{BROKER}\"]"))).json();
    let set = &sets["replicasInfoTable"][BROKER];
    assert_eq!(set["masterAddress"], address(&master));
    assert_eq!(set["inSyncReplicas"].as_array().unwrap().len(), 2);
    let elected = tool.ok(Request::new(1002).with("brokerName", BROKER).with("brokerId", 2));
    assert_eq!(elected.fields["masterAddress"], address(&slaves[0]));
    send_all(&slaves[0], &["x"]);
    assert_eq!(slaves[0].broker().ok(Request::new(1007)).json()["epochList"][0]["epoch"], 2);
    tool.refused(Request::new(1009).body("a=b"), 1, "no settings to change");
    tool.refused(Request::new(1011).with("brokerName", BROKER), 29, "retire");
    tool.refused(Request::new(30_030).with("quorum", 0).with("version", 0).body("{}"), 1, "status");
}
