//! The golden store of what teams add to format 2: retentions, limits, accounts, and in `archive/` the
//! objects. The first round is in a checkpoint, and the second only in the log.

use super::*;
use crate::archive::kept;
use crate::support::Request;

pub const NAME: &str = "v2-sharing";
const TOPICS: [&str; 2] = ["checkpointed", "replayed"];
const BODY_BYTES: usize = 100_000;
const MESSAGES: u64 = 40;

fn start(launch: Launch) -> (Server, Client) {
    let [archive, rules] = ["archive", "rules.toml"].map(|name| launch.dir().join(name));
    fs::write(&rules, "[accounts.root]\nsecret = 'root'\nadmin = true\n").unwrap();
    let launch = launch.set("--archive", archive.display()).set("--access", rules.display());
    let node = launch.with("--segment-size 1MiB --retention forever --retention-size 1MiB").start();
    let client = node.broker().signing("root", "root");
    (node, client)
}

fn write_settings(client: &mut Client, name: &str) {
    let edits = json!([{ "add": "old" }, { "rotate": ["new", 3_000_000_000_000_u64] }, { "send_limit": "3/s" },
        { "grant": ["topic", name, { "allowed": 2, "denied": 5 }] }]);
    client.call_all([
        put_topic(name, 4).with("attributes", "+retention=forever,+send.limit=50MiB/s"),
        put_group(json!({ "groupName": name, "attributes": { "+read.limit": "7000/s" } })),
        Request::new(30_040).with("name", name).body(edits.to_string()),
    ]);
}

#[test]
#[ignore = "writes tests/golden; it is how the store with an archive was made"]
fn write_version_2_with_an_archive() {
    let make = || {
        let (node, mut client) = start(Launch::standalone());
        write_settings(&mut client, TOPICS[0]);
        client.ok(kept("deleted", "forever"));
        for n in 0..MESSAGES {
            let request = send(TOPICS[0], n % 2, long_body(n, BODY_BYTES))
                .properties(&[("KEYS", &format!("key-{n}"))]);
            eventually("the log has room", || client.call(request.clone()).head.code == 0);
            client.call(send("deleted", 0, "x"));
        }
        let (node, mut client) = start(node.terminate());
        write_settings(&mut client, TOPICS[1]);
        client.ok(delete_topic("deleted"));
        std::thread::sleep(std::time::Duration::from_secs(2));
        let mut files = read_files(node.kill().dir());
        files.retain(|path, _| !path.ends_with("spare-segment") && !path.ends_with("rules.toml"));
        files
    };
    writing::write_once(&directory(NAME), make).unwrap();
}

#[test]
fn objects_limits_and_accounts_are_as_they_were_written() {
    let launch = Launch::standalone();
    write_files(&read_files(&directory(NAME)), launch.dir());
    let verify = format!("verify --archive {}", launch.dir().join("archive").display());
    assert_eq!(store_tool(&launch, &verify).matches("no damage").count(), 2);
    let (node, mut client) = start(launch);
    assert!(!node.launch.segment(0).exists());
    let all = client.read_queue(TOPICS[0], 1);
    assert!(
        all.iter()
            .map(|it| it.text().to_string())
            .eq((1..MESSAGES).step_by(2).map(|n| long_body(n, BODY_BYTES)))
    );
    assert_eq!(client.ok(by_key("key-1").with("topic", TOPICS[0])).records(), all[..1]);
    assert_eq!(client.ok(view(all[0].log_offset)).records(), all[..1]);
    for name in TOPICS {
        let topic = client.ok(Request::new(351).with("topic", name)).json();
        assert_eq!(topic["attributes"], json!({ "retention": "forever", "send.limit": "50MiB/s" }));
        let group = client.ok(Request::new(352).with("group", name)).json();
        assert_eq!(group["attributes"]["read.limit"], "7000/s");
        for secret in ["old", "new"] {
            let mut client = node.broker().signing(name, secret);
            client.ok(max_offset(name, 0));
            client.refused(send(name, 0, "x"), 16, "may not publish");
        }
    }
}
