//! Signed requests and TLS.

mod files;
mod grpc;
mod rights;
mod tls;
mod users;
mod version_1;

use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::request::*;
use crate::support::{Client, Launch, Server, eventually, ringmq};

const DENIED: i32 = 16;

/// Each secret is the access key followed by `-secret`.
const RULES: &str = r#"
[accounts.root]
secret = "root-secret"
admin = true

[accounts.shop]
secret = "shop-secret"
topics."T*" = ["publish", "subscribe"]
topics."Top*" = ["publish"]
topics.Taboo = []
groups.G = ["subscribe"]

[accounts.keeper]
secret = "keeper-secret"
topics.Own = ["admin"]
groups.H = ["admin"]

[accounts.guest]
secret = "guest-secret"
"#;

/// A directory with the rules, and the credentials of each account under its name.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        files.write("rules", RULES);
        for name in ["root", "shop", "guest"] {
            files.write(name, format!("access-key = '{name}'\nsecret = '{name}-secret'\n"));
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Replaces each `@` with the directory.
    fn flags(&self, line: &str) -> String {
        line.replace('@', &format!("{}/", self.0.path().display()))
    }

    /// A standalone server under the rules, with the topic `T`.
    fn server(&self, flags: &str) -> Server {
        let server = Launch::standalone().with(&self.flags("--access @rules")).with(flags).start();
        signed(&server, "root").ok(put_topic("T", 1));
        server
    }
}

fn signed(server: &Server, account: &str) -> Client {
    server.broker().signing(account, &format!("{account}-secret"))
}

#[test]
fn a_cluster_replicates_and_promotes_with_credentials_and_client_certificates() {
    let files = Files::new();
    tls::issue(&files, "");
    let guard = files.flags("--access @rules --tls-cert @cert --tls-key @key --tls-client-ca @ca");
    let name_server = Launch::name_server().with(&guard).start();
    let address = name_server.launch.name_server_address();
    let node = |id: u32, account: &str| {
        let own = files.flags(&format!("--shards 1 --tls-ca @ca --credentials @{account}"));
        Launch::broker(&[address]).with(&guard).with(&own).set("--id", id)
    };
    let run = |line: &str| {
        let own = files.flags("--credentials @root --tls-ca @ca --tls-cert @cert --tls-key @key");
        ringmq(&format!("{line} -n {address} {own}"))
    };
    let stranger = node(0, "shop").set("--name", "stranger").start();
    stranger.process.await_line(&["cannot register", "needs admin = true"]);
    let _master = node(0, "root").start();
    run("topic create T --queues 1").expect(0);
    run("produce T before").expect(0);
    let slave = node(1, "root").start();
    slave.process.await_line(&["following"]);
    run("cluster promote broker-a").expect(0);
    eventually("the new master takes a send", || run("produce T after").code == Some(0));
    assert_eq!(run("consume T --offset 0 --count 2").expect(0).out, "before\nafter\n");
    assert!(!run("cluster").expect(0).out.contains("stranger"));
}

#[test]
fn a_subscriber_may_describe_its_group_and_denials_and_resets_are_logged_with_their_account() {
    let files = Files::new();
    let server = Launch::standalone().watched().with(&files.flags("--access @rules")).start();
    let mut root = signed(&server, "root");
    root.ok(put_topic("T", 1));
    let sent = root.ok(send("T", 0, "x").properties(&[("UNIQ_KEY", "id")]));
    root.ok(commit_offset("G", "T", 0, 0));
    let back = crate::support::Request::new(36).with("group", "G").with("delayLevel", -1);
    root.ok(back.with("offset", sent.log_offsets()[0]));
    let run = |account: &str, line: &str| {
        let address = server.launch.name_server_address();
        ringmq(&files.flags(&format!("{line} -n {address} --credentials @{account}")))
    };
    let denials = || server.launch.http().scrape().one("ringmq_denied_requests_total", "broker-a");

    let group = run("shop", "group describe G --json").expect(0).json();
    assert_eq!(
        (&group["queues"][0]["next"]["id"], &group["dead_letters"]),
        (&"id".into(), &1.into())
    );
    assert_eq!(run("shop", "consume T --no-wait").expect(0).out, "x\n");
    assert!(run("shop", "message get T --id id").expect(0).out.contains("may not know"));
    assert_eq!(denials(), 0.0);
    let as_tools = || pull("T", 0, 0).with("consumerGroup", "TOOLS_CONSUMER");
    signed(&server, "shop").refused(as_tools().with("sysFlag", 5), DENIED, "TOOLS_CONSUMER");
    signed(&server, "guest").refused(as_tools(), DENIED, "topic");
    signed(&server, "shop").refused(send("%DONE%G", 0, "[0]"), DENIED, "administer the group");
    assert_eq!(denials(), 3.0);
    server.process.await_line(&["WARN denied request 11 from 127.0.0.1:", "as guest", "may not"]);
    assert!(run("guest", "group describe G").expect(1).err.contains("may not subscribe"));
    run("shop", "group dead-letters G").expect(1);

    run("root", "group reset G --to latest --yes").expect(0);
    server.process.await_line(&["group G is reset in T, by the account root at 127.0.0.1:"]);
    run("root", "group dead-letters G --resend --yes").expect(0);
    server.process.await_line(&["are to be sent again, by the account root at"]);

    let before = denials();
    ringmq(&format!("topic list -n {}", server.launch.name_server_address())).expect(1);
    assert!(denials() > before, "a command without credentials is denied, and that counts");
}
