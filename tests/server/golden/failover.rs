//! The golden directories of what failover adds to format 2: a controller's, with a snapshot, and a
//! node's, with one queue lock in a checkpoint and one only in the log.

use super::*;
use crate::groups::lock;

pub const NODE: &str = "v2-failover";
pub const CONTROLLER: &str = "v2-controller";
const FLAGS: &str = "--segment-size 1MiB --retention forever --shards 1";
/// The controller's files name it so, and no other test listens there.
const ADDRESS: &str = "127.0.0.77:9878";
/// Each start of the master takes two entries of the controller's log.
const RESTARTS: u64 = 32;

fn node(name_server: &Server, controller: impl std::fmt::Display) -> Launch {
    let launch = Launch::broker(&[name_server.launch.name_server_address()]);
    launch.with(FLAGS).set("--controllers", controller).watched()
}

fn lead(launch: Launch) -> Server {
    let node = launch.start();
    let leads = || node.launch.http().get("/readyz?master").is_some_and(|it| it.0 == 200);
    eventually("the node leads", leads);
    node
}

#[test]
#[ignore = "writes tests/golden; it is how the directories for failover were made"]
fn write_version_2_with_failover() {
    let name_server = Launch::name_server().start();
    let controller = Launch::controller().set("--listen", ADDRESS).start();
    let mut master = lead(node(&name_server, ADDRESS));
    master.create_topic(2).ok(send("T", 0, "kept"));
    assert_eq!(lock(&mut master.broker(), "G", "checkpointed", &[0]), [0]);
    for _ in 0..RESTARTS {
        master = lead(master.terminate());
    }
    assert_eq!(lock(&mut master.broker(), "G", "replayed", &[1]), [1]);
    for (name, server) in [(NODE, master), (CONTROLLER, controller)] {
        let mut files = read_files(server.kill().dir());
        files.retain(|path, _| !path.ends_with("spare-segment"));
        writing::write_once(&directory(name), || files).unwrap();
    }
}

#[test]
fn the_node_is_elected_again_with_its_messages_and_locks() {
    let (name_server, controller) = (Launch::name_server().start(), Launch::controller());
    let launch = node(&name_server, controller.name_server_address());
    write_files(&read_files(&directory(NODE)), launch.dir());
    write_files(&read_files(&directory(CONTROLLER)), controller.dir());
    assert!(controller.dir().join("raft-snapshot").exists());
    assert!(store_tool(&launch, "verify").contains("no damage"));
    let (_controller, master) = (controller.start(), lead(launch));
    let mut client = master.broker();
    assert_eq!(client.ok(Request::new(30_010)).json()["standing"]["term"], RESTARTS + 2);
    assert_eq!(client.await_queue("T", 0, 1)[0].text(), "kept");
    assert!(lock(&mut client, "G", "other", &[0, 1]).is_empty());
    assert_eq!(lock(&mut client, "G", "checkpointed", &[0, 1]), [0]);
}
