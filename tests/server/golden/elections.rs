//! The golden directories of a broker whose controller has been through every stage and every kind of
//! election. The node has left its controller, and its log has a freed lock and a removed account.

use std::collections::BTreeSet;

use ringmq::election::{Intent, Record, Stage};

use super::*;
use crate::failover::{BROKER, Nodes, Site, send_all, settle, with};
use crate::groups::{lock, locking};

pub const NODE: &str = "v2-released";
pub const CONTROLLER: &str = "v2-elections";
const FLAGS: &str = "--segment-size 1MiB --retention forever --failover-after 750ms";
const UNLOCK: i32 = 42;
const AWAIT_RECORD: i32 = 30_031;

/// Returns the master, once it has left the controllers.
fn live(site: &mut Site) -> Server {
    let order = |site: &Site, line: &str| {
        eventually(line, || site.run(&format!("cluster {line}")).code == Some(0));
    };
    let Nodes { master, slaves } = site.start(2);
    send_all(&master, &["kept"]);
    lock(&mut master.broker(), "G", "client", &[0]);
    master.broker().ok(locking(UNLOCK, "G", "client", &[0]));
    order(site, &format!("promote {BROKER}"));
    let Nodes { master, slaves } = settle(with(slaves, master));
    let (old, heir) = (master.kill(), settle(slaves).master);
    let Nodes { master, mut slaves } = settle(vec![heir, old.start()]);

    let slave = slaves.remove(0).kill();
    send_all(&master, &["given up"]);
    let (old, slave) = (master.kill(), slave.start());
    order(site, &format!("promote {BROKER} --force"));
    let Nodes { master, slaves } = settle(vec![slave, old.start()]);
    order(site, &format!("failover off {BROKER}"));
    order(site, &format!("failover on {BROKER}"));
    let nodes = settle(with(slaves, master));

    let second = Launch::controller().set("--controllers", &site.addresses).start();
    for change in ["add", "remove"] {
        order(site, &format!("controllers {change} {}", second.launch.name_server_address()));
    }
    order(site, &format!("failover off {BROKER}"));
    let is_released = || replica_state(&nodes.master)["standing"]["control"].is_null();
    eventually("the master has left the controllers", is_released);
    let id = replica_state(&nodes.slaves[0])["standing"]["id"].take();
    drop(nodes.slaves);
    order(site, &format!("retire {BROKER} --id {id}"));
    nodes.master
}

/// By itself, with access rules.
fn start_alone(files: &Files) -> (Server, Client) {
    let launch = Launch::standalone().with("--segment-size 1MiB --retention forever");
    write_files(files, launch.dir());
    let rules = launch.dir().join("rules.toml");
    fs::write(&rules, "[accounts.root]\nsecret = 'root'\nadmin = true\n").unwrap();
    let node = launch.set("--access", rules.display()).start();
    let client = node.broker().signing("root", "root");
    (node, client)
}

#[test]
#[ignore = "writes tests/golden; it is how the directories with every kind of election were made"]
fn write_version_2_with_every_election() {
    let mut site = Site::new(1, FLAGS);
    let (node, mut client) = start_alone(&read_files(live(&mut site).terminate().dir()));
    for edits in [json!([{ "add": "secret" }]), json!(["remove"])] {
        client.ok(Request::new(30_040).with("name", "gone").body(edits.to_string()));
    }
    for (name, server) in [(NODE, node), (CONTROLLER, site.controllers.remove(0))] {
        let mut files = read_files(server.kill().dir());
        files.retain(|path, _| !path.ends_with("spare-segment") && !path.ends_with("rules.toml"));
        writing::write_once(&directory(name), || files).unwrap();
    }
}

#[test]
fn the_released_node_has_its_messages_and_neither_the_lock_nor_the_account() {
    let (node, mut client) = start_alone(&read_files(&directory(NODE)));
    assert_eq!(client.ok(pull("T", 0, 0)).texts(), ["kept"]);
    assert!(client.ok(Request::new(30_010)).json()["standing"]["released_in"].as_u64() > Some(1));
    assert_eq!(lock(&mut client, "G", "other", &[0]), [0]);
    assert_eq!(node.broker().signing("gone", "secret").call(max_offset("T", 0)).head.code, 16);
}

kinds!(STAGES, stage_of, Stage, [Stage::Founding, Stage::Adopting(_), Stage::On, Stage::Off]);
kinds!(INTENTS, intent_of, Intent, [Intent::HandOver(_), Intent::Replace, Intent::Force(_)]);

#[test]
fn the_controller_has_every_kind_of_entry_and_each_is_encoded_as_it_was_written() {
    let text = fs::read_to_string(directory(CONTROLLER).join("raft-log")).unwrap();
    let log: Value = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
    let payloads =
        Vec::from_iter(log["entries"].as_array().unwrap().iter().map(|it| &it["payload"]));
    assert!(payloads.contains(&&json!("blank")));
    assert!(payloads.iter().any(|it| it["members"]["voters"][0][1].is_u64()), "a second voter");
    let mut found = BTreeSet::new();
    for written in payloads.iter().filter_map(|it| it["put"].get("record")) {
        let record: Record = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(json!(record), *written);
        found.extend(record.intent.iter().map(intent_of).chain([stage_of(&record.stage)]));
    }
    assert_eq!(found, STAGES.iter().chain(INTENTS).copied().collect());

    let launch = Launch::controller();
    write_files(&read_files(&directory(CONTROLLER)), launch.dir());
    let controller = launch.start();
    let request =
        Request::new(AWAIT_RECORD).with("broker", BROKER).with("quorum", 0).with("version", 0);
    let record = || controller.name_server().ok(request.clone()).json()["record"].take();
    eventually("the last record is applied", || {
        record() == payloads.last().unwrap()["put"]["record"]
    });
}
