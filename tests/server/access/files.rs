//! Reloading, bad files, and the conversion of Apache's.

use rustix::process::Signal;

use super::{DENIED, Files, RULES, signed};
use crate::support::request::*;
use crate::support::{Launch, Request, ringmq};

const PLAIN_ACL: &str = "\u{feff}# 账户\r
globalWhiteRemoteAddresses:\r
accounts:\r
  - accessKey: shop\r
    secretKey: 00123456\r
    whiteRemoteAddress:\r
    defaultTopicPerm: PUB\r
    topicPerms:\r
      - T=PUB|SUB\r
      - Taboo=DENY\r
    groupPerms: [G=SUB]\r
  - accessKey: root\r
    secretKey: root-secret\r
    admin: true\r
";

#[test]
fn a_hangup_reloads_the_rules_unless_they_are_bad() {
    let files = Files::new();
    let server = files.server("");
    let mut shop = signed(&server, "shop");
    files.write("rules", RULES.replace("\"shop-secret\"", "shop-secret"));
    server.process.signal(Signal::HUP);
    server.process.await_line(&["keeping the old access rules", "line 7"]);
    shop.ok(send("T", 0, "a"));
    files.write("rules", RULES.replace("Taboo", "T"));
    server.process.signal(Signal::HUP);
    server.process.await_line(&["reloaded the access rules"]);
    shop.refused(send("T", 0, "a"), DENIED, "may not publish");
    let config = signed(&server, "root").ok(Request::new(26));
    assert!(!(server.process.log() + config.text()).contains("-secret"));
    server.terminate();

    let open = Launch::name_server().start();
    open.process.signal(Signal::HUP);
    open.process.await_line(&["nothing to reload"]);
    open.terminate();
}

#[test]
fn rules_may_be_utf_16_and_a_file_that_is_not_text_is_named_with_the_cause() {
    let files = Files::new();
    let utf_16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    files.write("rules", utf_16(&format!("\u{feff}{RULES}")));
    signed(&files.server(""), "shop").ok(send("T", 0, "a"));

    let latin_1 = b"[accounts.a]\nsecret = 's\xe9cret'\n".to_vec();
    for (bytes, cause) in [(latin_1, "it is not UTF-8"), (utf_16(RULES), "it has zero bytes")] {
        files.write("bad", bytes);
        let failure =
            Launch::name_server().with(&files.flags("--access @bad")).spawn().into_failure();
        assert!(failure.contains(&format!("bad: {cause}")), "{failure}");
    }
}

#[test]
fn a_bad_file_is_named_by_its_line_and_never_quoted() {
    let files = Files::new();
    let table = [
        ("secret = \"hunter2", "line 2: not TOML"),
        ("secret\u{a0}= 'hunter2'", "line 2 has '\\u{a0}' (U+00A0)"),
        ("secret = 2222", "line 2: text in quotes"),
        ("hunter2 = 'a'", "line 2: the key is unknown"),
        ("admin = true", "line 1: the account has no secret"),
        ("secret = 'a'\ntopics.T = ['hunter2']", "line 3: the rights on a topic"),
        ("secret = 'a'\ntopics.'%RETRY%G' = []", "line 3: topics of retries"),
        ("secret = 'a'\nadmin = true\ntopics.T = []", "line 4: admin = true allows"),
    ];
    for (text, cause) in table {
        files.write("bad", format!("[accounts.a]\n{text}\n"));
        let launch = Launch::name_server().with(&files.flags("--access @bad"));
        let failure = launch.spawn().into_failure();
        assert!(failure.contains(cause), "{failure}");
        assert!(!failure.contains("hunter2") && !failure.contains("2222"), "{failure}");
    }
}

#[test]
fn apaches_rules_are_converted_or_refused() {
    let files = Files::new();
    let convert = |text: &str| {
        files.write("acl", text);
        ringmq(&files.flags("access convert @acl"))
    };
    files.write("rules", convert(PLAIN_ACL).expect(0).out);
    let server = files.server("");
    let mut shop = server.broker().signing("shop", "00123456");
    shop.ok(send("T", 0, "a"));
    shop.ok(send("Other", 0, "a"));
    shop.ok(pull("T", 0, 0));
    shop.refused(pull("Other", 0, 0), DENIED, "subscribe");
    shop.refused(send("Taboo", 0, "a"), DENIED, "publish");
    let table = [
        ("Taboo=DENY", "Tab*=DENY", "line 10: the entry cannot"),
        ("Taboo=DENY", "Taboo=ANY", "line 10: a permission"),
        ("admin: true", "admin: true\n    topicPerms: [T=DENY]", "an admin with limits"),
        ("accessKey: root", "accessKey: shop", "an earlier account"),
        ("secretKey: root", "secretKey:root", "not YAML"),
        ("secretKey: root", "secretKey：root", "line 13 has '：'"),
    ];
    for (old, new, cause) in table {
        let failed = convert(&PLAIN_ACL.replace(old, new)).expect(1);
        assert!(failed.err.contains(cause) && failed.out.is_empty(), "{}", failed.err);
        assert!(!failed.err.contains("-secret"));
    }
}

#[test]
fn white_lists_are_left_out_with_a_warning_and_traces_stay_allowed() {
    let files = Files::new();
    let listed = PLAIN_ACL
        .replace("Addresses:", "Addresses: [127.0.0.*]")
        .replace("Address:", "Address: 127.0.0.1")
        .replace("Perm: PUB", "Perm: DENY");
    let gbk = b"\xd5\xcb\xbb\xa7 \xd5\x5c\n";
    files.write("acl", [listed.as_bytes(), b"# ", gbk].concat());
    let converted = ringmq(&files.flags("access convert @acl")).expect(0);
    for list in ["line 2: globalWhiteRemoteAddresses is left", "line 6: whiteRemoteAddress is left"]
    {
        assert!(converted.err.contains(list), "{}", converted.err);
    }
    files.write("rules", converted.out);
    let server = files.server("");
    server.broker().refused(send("T", 0, "a"), DENIED, "not signed");
    let mut shop = server.broker().signing("shop", "00123456");
    shop.ok(send("RMQ_SYS_TRACE_TOPIC", 0, "a"));
    shop.refused(pull("RMQ_SYS_TRACE_TOPIC", 0, 0), DENIED, "subscribe");
    shop.refused(send("Other", 0, "a"), DENIED, "publish");

    files.write("acl", [b"accounts:\n- accessKey: shop\n  secretKey: ".as_slice(), gbk].concat());
    let failure = ringmq(&files.flags("access convert @acl")).expect(1).err;
    assert!(failure.contains("line 3: a key or value is not UTF-8"), "{failure}");
}
