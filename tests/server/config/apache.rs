//! Apache's broker.conf, and its store.

use serde_json::json;

use super::{assert_refused, check, chosen, savings, scratch, snapshot, write};
use crate::support::request::{put_topic, route, send};
use crate::support::{Launch, Request, ringmq};

const BROKER_CONF: &str = "\
brokerClusterName=Shop
brokerName:broker-b
brokerId 0
brokerRole=SYNC_MASTER
namesrvAddr=127.0.0.1:1;\\
    127.0.0.1\\:2
deleteWhen=04
brokerIP1=192.0.2.7
listenPort=10921
storePathRootDir=/nowhere/store
storePathCommitLog=/nowhere/log
fileReservedTime=48
flushDiskType=ASYNC_FLUSH
messageDelayLevel=1s 5s 1d
transactionTimeOut=3000
autoCreateTopicEnable=FALSE
aclEnable=false
initAuthenticationUser={\"password\":\"hidden\"}
";

#[test]
fn keys_are_mapped_or_listed_however_the_file_is_saved() {
    let expected = json!({
        "cluster": "Shop", "name": "broker-b", "id": "0", "replication": "sync",
        "namesrv": "127.0.0.1:1;127.0.0.1:2", "advertise": "192.0.2.7", "listen": "0.0.0.0:10921",
        "data-dir": "/nowhere/store", "commitlog-dir": "/nowhere/log",
        "retention": "48h", "flush": "async",
        "delay-levels": "1s 5s 1d", "transaction-timeout": "3000ms", "auto-create-topics": "false",
    });
    for saved in savings(BROKER_CONF) {
        let checked = check("broker.conf", saved, "", &[]).expect(0);
        let ignored = checked.json()["ignored"].as_array().unwrap().clone();
        let ignored = Vec::from_iter(ignored.iter().map(|it| &it["key"]));
        assert_eq!(ignored, ["deleteWhen", "initAuthenticationUser"]);
        assert!(!checked.out.contains("hidden"));
        assert_eq!(chosen(checked), expected);
    }
}

#[test]
fn roles_and_addresses_keep_their_meaning() {
    for (words, expected) in [
        ("brokerRole=ASYNC_MASTER", json!({ "replication": "async" })),
        ("brokerRole=SYNC_MASTER inSyncReplicas=1", json!({ "replication": "sync" })),
        ("brokerRole=SLAVE brokerId=2", json!({ "id": "2" })),
        (
            "brokerRole=SLAVE brokerId=1 inSyncReplicas=2",
            json!({ "id": "1", "replication": "sync" }),
        ),
        ("listenPort=7 listenPort=2000", json!({ "listen": "127.0.0.1:2000" })),
        ("brokerIP1=localhost", json!({ "listen": "127.0.0.1:10911", "advertise": "localhost" })),
        ("namesrvAddr=a:1 namesrvAddr= brokerIP1= listenPort= traceOn=", json!({})),
        ("storePathRootDir=/a/ storePathCommitLog=/a/commitlog", json!({ "data-dir": "/a/" })),
        ("brokerIP1=::1", json!({ "listen": "[::1]:10911", "advertise": "::1" })),
    ] {
        assert_eq!(chosen(check("a.conf", words.replace(' ', "\n"), "", &[])), expected, "{words}");
    }
    let name_server = check("n.properties", "bindAddress=0.0.0.0", "--server namesrv", &[]);
    assert_eq!(chosen(name_server), json!({ "listen": "0.0.0.0:9876" }));
}

#[test]
fn safety_that_would_not_be_given_is_an_error_and_so_is_doubt() {
    for (content, cause) in [
        ("aclEnable=true", "--access"),
        ("authenticationEnabled = TRUE ", "--access"),
        ("authorizationEnabled:true", "--access"),
        ("enableDLegerCommitLog=true", "ringmq controller"),
        ("enableControllerMode=true", "needs controllerAddr"),
        ("allAckInSyncStateSet=true", "one slave"),
        ("inSyncReplicas=3\nbrokerRole=SYNC_MASTER", "one slave"),
        ("inSyncReplicas=2", "SYNC_MASTER"),
        ("brokerPermission=4", "drain"),
        ("brokerId=1", "does not fit"),
        ("brokerRole=SLAVE", "does not fit"),
        ("aclEnable=yes", "true or false"),
        ("aclenable=true", "aclEnable"),
        ("aclEnable＝true", "U+FF1D"),
        ("storePathRootDir=/data # 数据", "comment"),
        ("storePathRootDir=${user.home}/store", "expanded"),
        ("storePathRootDir=/data ; old", "comment"),
        ("storePathRootDir=", "no value"),
        ("brokerName=", "no value"),
        ("fileReservedTime=", "no value"),
        ("aclEnable=", "no value"),
        ("brokerIP1=127.0.0.1:10911", "listenPort"),
        ("flush = 'async'", "*.toml"),
    ] {
        assert_refused(check("a.conf", content, "", &[]), &["a.conf: line 1", cause]);
    }
    let after_gbk = check("a.conf", b"note=\xd5\x5c\naclEnable=true", "", &[]);
    assert_refused(after_gbk, &["line 2: aclEnable"]);
}

#[test]
fn a_key_with_no_effect_is_listed_with_its_own_reason() {
    let table = [
        ("sendMessageThreadPoolNums=128", "only tunes"),
        ("diskMaxUsedSpaceRatio=88", "--retention-size"),
        ("brokerIP2=192.0.2.1", "replicas"),
        ("slaveReadEnable=false", "always on"),
        ("rejectTransactionMessage=FALSE", "always served"),
        ("timerMaxDelaySec=2592000", "366 days"),
        ("metricsExporterType=PROM", "--http"),
        ("orderMessageEnable=true", "a name server's key"),
        ("messageStorePlugIn=", "unset"),
        (";brokerRole=SLAVE", "comment"),
        ("sendMesageThreadPoolNums=1", "no such key"),
        ("owner=payments", "no such key"),
    ];
    let file = table.map(|(line, _)| line).join("\n");
    let report = check("a.conf", file, "-- --http 127.0.0.1:1", &[]).expect(0).json();
    for (at, (line, reason)) in table.into_iter().enumerate() {
        let listed = &report["ignored"][at];
        assert!(listed["reason"].as_str().unwrap().contains(reason), "{line}: {listed}");
    }
}

#[test]
fn a_send_creates_a_topic_with_the_files_queues_at_most() {
    let (dir, mut launch) = (scratch(), Launch::standalone());
    for (topic, limit, asked, expected) in [("A", 1, 4, 1), ("B", 16, 12, 12)] {
        let file = write(dir.path(), "a.conf", format!("defaultTopicQueueNums={limit}"));
        let server = launch.set("--config", file).start();
        server.broker().ok(send(topic, 0, "a").with("d", asked));
        let queues = |topic| {
            server.name_server().ok(route(topic)).json()["queueDatas"][0]["writeQueueNums"].clone()
        };
        assert_eq!([queues(topic), queues("TBW102"), queues("A")], [expected, limit, 1]);
        launch = server.terminate();
    }
}

#[test]
fn routes_carry_a_host_name_as_it_is_written() {
    let (dir, launch) = (scratch(), Launch::standalone());
    let port = launch.broker_address().port();
    let server = launch.set("--config", write(dir.path(), "a.conf", "brokerIP1=localhost")).start();
    let settings = server.create_topic(1).ok(Request::new(26));
    assert!(settings.text().contains("brokerIP1=localhost\n"));
    let route = server.name_server().ok(route("T"));
    assert!(route.text().contains(&format!("\"localhost:{port}\"")), "{}", route.text());
}

#[test]
fn a_server_obeys_the_file_and_warns_of_the_rest() {
    let (dir, launch) = (scratch(), Launch::standalone().without("--listen"));
    let port = launch.broker_address().port();
    let content = format!("brokerIP1=127.0.0.1\r\nlistenPort={port} \r\ndeleteWhen=04\r\n");
    let server = launch.set("--config", write(dir.path(), "a.conf", content)).start();
    server.create_topic(1);
    server.process.await_line(&["WARN", "no effect", "deleteWhen"]);
    let launch = server.terminate().set("--config", write(dir.path(), "a.conf", "aclEnable=true"));
    assert!(launch.spawn().into_failure().contains("aclEnable"));
    let rules = write(
        dir.path(),
        "rules.toml",
        "[accounts.ops]\nsecret = 'a long random text'\nadmin = true",
    );
    let locked = launch.set("--access", rules).set("--listen", format!("127.0.0.1:{port}")).start();
    locked.broker().call(put_topic("U", 1)).expect(16);
}

#[test]
fn apaches_store_is_refused_and_stays_as_it_is() {
    const SEGMENT: &str = "commitlog/00000000000000000000";
    let (record, zeros) = ([0, 0, 0, 99, 0xda, 0xa3, 0x20, 0xa7], [0; 4096]);
    let stores: [&[(&str, &[u8])]; 4] = [
        &[(SEGMENT, &record), ("consumequeue/T/0/00000000000000000000", &zeros)],
        &[(SEGMENT, &zeros), ("checkpoint", &zeros)],
        &[("config/topics.json", b"{}"), ("consumequeue/T/0/00000000000000000000", &zeros)],
        &[("00000000001073741824", &record)],
    ];
    let name_server = Launch::name_server().start();
    let broker = || Launch::broker(&[name_server.launch.name_server_address()]);
    for files in stores {
        let store = scratch();
        for (name, content) in files {
            write(store.path(), name, content);
        }
        let (before, path) = (snapshot(store.path()), store.path().display());
        for launch in [Launch::standalone(), broker(), broker().with("--id 1")] {
            let message = launch.set("--data-dir", &path).spawn().into_failure();
            assert!(message.contains("Apache RocketMQ's store"), "{message}");
            assert!(message.contains("docs/moving.md"), "{message}");
        }
        let checked = check("a.conf", format!("storePathRootDir={path}"), "", &[]);
        assert_refused(checked, &["docs/moving.md"]);
        ringmq(&format!("store repair --data-dir {path}")).expect(1);
        assert_eq!(snapshot(store.path()), before);
    }
}
