//! Accounts that are changed on a running cluster.

use serde_json::{Value, json};

use super::*;
use crate::support::{Finished, Request, assert_mentions};

struct Site {
    files: Files,
    name_server: Server,
}

impl Site {
    fn new() -> Self {
        let files = Files::new();
        Self {
            name_server: Launch::name_server().with(&files.flags("--access @rules")).start(),
            files,
        }
    }

    fn node(&self, flags: &str) -> Server {
        let launch = Launch::broker(&[self.name_server.launch.name_server_address()]).watched();
        launch
            .with(&self.files.flags("--shards 1 --access @rules --credentials @root"))
            .with(flags)
            .start()
    }

    fn run_as(&self, account: &str, line: &str) -> Finished {
        let address = self.name_server.launch.name_server_address();
        ringmq(&self.files.flags(&format!("{line} -n {address} --credentials @{account}")))
    }

    fn run(&self, line: &str) -> Finished {
        self.run_as("root", line).expect(0)
    }

    fn secret(&self, file: &str) -> String {
        std::fs::read_to_string(self.files.path(file)).unwrap().split('"').nth(3).unwrap().into()
    }
}

#[test]
fn an_account_reaches_every_broker_and_name_server_and_outlasts_them_all() {
    let mut site = Site::new();
    let (master, slave, other) = (site.node(""), site.node("--id 1"), site.node("--name b"));
    slave.process.await_line(&["following"]);
    site.run("topic create T --queues 1");
    site.run("user add team --file @team");
    assert_mentions(&site.run_as("team", "produce T x").expect(1).err, &["may not publish"]);
    site.run("user grant team publish,subscribe --topic T* --group G");
    site.run("user grant team none --topic Taboo");
    site.run_as("team", "produce T x").expect(0);
    site.run_as("team", "user list").expect(1);
    let secret = site.secret("team");
    for node in [&master, &slave, &other] {
        let mut client = node.broker().signing("team", &secret);
        eventually("the node has the grants", || client.call(max_offset("T", 0)).head.code == 0);
        eventually("all of them", || client.call(max_offset("Taboo", 0)).head.code == DENIED);
    }
    let listed = site.run("user list").out;
    assert_mentions(
        &listed,
        &["topic T*: publish, subscribe; topic Taboo: none; group G: subscribe", "file"],
    );
    master
        .process
        .await_line(&["audit: the account root at 127.0.0.1:", "changed the account team (added)"]);
    master.process.await_line(&["audit: the account root at", "set the topic T"]);

    let (stopped, log) = (master.process.log(), master.terminate());
    let dump =
        ringmq(&format!("store dump --json --data-dir {}", log.dir().display())).expect(0).out;
    assert!(dump.contains("account"));
    for text in [
        listed,
        site.run_as("root", "user list --json").out,
        stopped,
        dump,
        site.name_server.process.log(),
    ] {
        assert!(!text.contains(&secret) && !text.contains("-secret"), "{text}");
    }
    site.name_server = site.name_server.kill().start();
    let (_master, _other) = (log.start(), other.kill().start());
    eventually("the account works again", || site.run_as("team", "produce T x").code == Some(0));

    let new = site.node("--name c");
    assert_mentions(&site.run("user list").out, &["differs on c"]);
    assert!(!site.run("cluster copy-config broker-a c").out.contains(&secret));
    new.broker().signing("team", &secret).ok(send("T", 0, "x"));
    site.run("user remove team --yes");
    let mut client = site.name_server.name_server().signing("team", &secret);
    eventually("the name server denies it", || client.call(route("T")).head.code == DENIED);
    new.broker().signing("team", &secret).refused(send("T", 0, "x"), DENIED, "unknown");
}

#[test]
fn both_secrets_work_during_a_rotation_and_only_the_new_one_after_it() {
    let site = Site::new();
    let node = site.node("");
    site.run("user add team --file @old --admin");
    site.run("user rotate team --file @new --overlap 1h");
    let node = node.kill().start();
    ["old", "new"].iter().for_each(|file| drop(site.run_as(file, "topic list").expect(0)));
    assert_mentions(&site.run("user list").out, &["old secret until"]);
    let mut client = node.broker().signing("team", &site.secret("old"));
    site.run("user rotate team --file @new --overlap 1s");
    eventually("the overlap ends", || client.call(max_offset("T", 0)).head.code == DENIED);
    site.run_as("old", "topic list").expect(1);
    site.run_as("new", "user update team --disabled").expect(0);
    site.run_as("new", "topic list").expect(1);
}

#[test]
fn what_cannot_be_done_to_an_account_is_refused_with_its_cause() {
    let site = Site::new();
    let _node = site.node("");
    site.run("user add team --file @team");
    site.run("user add team --file @team");
    for (line, cause) in [
        ("add team --file @second", "exists already, with another secret"),
        ("add stranger --file @team", "for another access key"),
        ("add root --file @root", "in the file of --access"),
        ("remove shop --yes", "in the file of --access"),
        ("remove nobody --yes", "there is no account nobody"),
        ("remove team", "--yes"),
        ("grant nobody publish --topic T", "there is no account nobody"),
        ("grant team publish --group G", "no right to publish"),
        ("grant team publish,none --topic T", "none alone"),
        ("revoke team --topic T", "has no grant on the topic T"),
    ] {
        assert_mentions(&site.run_as("root", &format!("user {line}")).expect(1).err, &[cause]);
    }
    let open = Launch::standalone().start();
    open.broker().refused(user(3001, json!({ "password": "x" })), 29, "--access");
}

#[test]
fn an_accounts_limit_holds_across_its_topics() {
    let site = Site::new();
    let node = site.node("");
    site.run("user add team --file @team --admin --send-limit 1KiB/s");
    let mut client = node.broker().signing("team", &site.secret("team"));
    client.call_all([put_topic("T", 1), put_topic("U", 1)]);
    client.ok(send("T", 0, vec![b'x'; 100_000]));
    client.refused(send("U", 0, "x"), 14, "the account is so far over its send limit of 1KiB/s");
    signed(&node, "root").ok(send("U", 0, "x"));
    assert_eq!(node.launch.http().scrape().one("ringmq_limit_refused_total", "name=\"team\""), 1.0);
}

fn user(code: i32, info: Value) -> Request {
    Request::new(code).with("username", "team").body(info.to_string())
}

fn acl(resource: &str, actions: &[&str], decision: &str) -> Request {
    let entries = json!([{ "resource": resource, "actions": actions, "decision": decision }]);
    Request::new(3007)
        .with("subject", "User:team")
        .body(json!({ "policies": [{ "entries": entries }] }).to_string())
}

#[test]
fn apaches_policies_decide_action_by_action_and_what_has_no_match_is_refused() {
    let files = Files::new();
    let server = files.server("");
    let mut root = signed(&server, "root");
    root.ok(user(3001, json!({ "password": "team-secret", "userType": "normal" })));
    root.call_all([
        acl("*", &["Pub", "Sub"], "Allow"),
        acl("Topic:T", &["Pub"], "Deny"),
        acl("Topic:U*", &["Create", "Update", "Delete", "Get"], "Allow"),
    ]);
    let mut team = signed(&server, "team");
    team.refused(send("T", 0, "x"), DENIED, "publish");
    team.call_all([commit_offset("G", "T", 0, 0), put_topic("U", 1)]);
    team.ok(send("U", 0, "x"));
    team.refused(delete_topic("T"), DENIED, "administer");

    let entries =
        root.ok(Request::new(3009).with("subject", "User:team")).json()["policies"][0]["entries"]
            .take();
    assert_eq!(
        entries[1],
        json!({ "resource": "Topic:T", "actions": ["Pub"], "decision": "Deny", "sourceIps": [] })
    );
    let users = root.ok(Request::new(3005).with("filter", "tea")).json();
    assert_eq!(
        users,
        json!([{ "username": "team", "userType": "Normal", "userStatus": "enable" }])
    );
    root.ok(Request::new(3008).with("subject", "User:team").with("resource", "Topic:T"));
    team.ok(send("T", 0, "x"));

    let by_address = r#"{"policies":[{"entries":[{"resource":"*","sourceIps":["10.0.0.1"]}]}]}"#;
    for (request, cause) in [
        (acl("Cluster:x", &["All"], "Allow"), "a resource is"),
        (acl("Topic", &["All"], "Allow"), "a resource is"),
        (acl("Topic:T", &["Pub", "Create"], "Allow"), "together"),
        (acl("Topic:T", &["Pub"], "Maybe"), "Allow or Deny"),
        (acl("", &[], "").body(by_address), "by address"),
        (user(3002, json!({ "userType": "root" })), "Super or Normal"),
        (user(3002, json!({ "password": 12345 })), "malformed at column"),
        (user(3002, json!({ "password": "x".repeat(257) })), "at most 256"),
    ] {
        root.refused(request, 29, cause);
    }
    root.ok(user(3002, json!({ "password": "other" })));
    team.refused(send("T", 0, "x"), DENIED, "signature");
}

#[test]
fn a_copy_of_an_acl_gives_no_more_rights_than_its_source() {
    let site = Site::new();
    let node = site.node("");
    site.run("user add source --file @source");
    site.run("user grant source publish,subscribe --topic *");
    site.run("user grant source subscribe --topic T");
    let mut root = signed(&node, "root");
    root.call_all([put_topic("T", 1), user(3001, json!({ "password": "team-secret" }))]);
    let listed = root.ok(Request::new(3009).with("subject", "User:source"));
    root.ok(Request::new(3006).with("subject", "User:team").body(listed.text()));
    signed(&node, "team").refused(send("T", 0, "x"), DENIED, "publish");
    signed(&node, "team").ok(max_offset("T", 0));
}

#[test]
fn only_an_administrator_of_all_changes_a_limit() {
    let files = Files::new();
    let server = files.server("");
    let mut keeper = signed(&server, "keeper");
    keeper.ok(put_topic("Own", 1).with("attributes", "+retention=1h"));
    keeper.refused(put_topic("Own", 1).with("attributes", "-send.limit"), DENIED, "change a limit");
    let group = json!({ "groupName": "H", "attributes": { "-read.limit": "" } });
    keeper.refused(put_group(group), DENIED, "change a limit");
}
