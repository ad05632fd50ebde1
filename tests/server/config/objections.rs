//! Faults that stop a check and a first start, and only warn where a broker has run before.

use super::{assert_refused, check, scratch, write};
use crate::support::request::send;
use crate::support::{Launch, ringmq_with};

#[test]
fn an_objection_stops_a_first_start_and_is_a_warning_once_there_is_a_store() {
    let dir = scratch();
    let faults = ["brokerRoel=SYNC_MASTER", "defaultTopicQueueNums=0", "storePathCommitLog=~/log"];
    let file = write(dir.path(), "a.conf", faults.join("\n"));
    let places = ["line 1: brokerRoel", "line 2: defaultTopic", "line 3: storePathCommitLog"];

    let launch = Launch::standalone().set("--config", &file);
    let failure = launch.spawn().into_failure();
    assert!(places.iter().all(|place| failure.contains(place)), "{failure}");
    assert_eq!(launch.dir().read_dir().unwrap().count(), 0);

    let launch = launch.without("--config").start().kill();
    let server = launch.set("--config", &file).start();
    places.iter().for_each(|place| server.process.await_line(&["WARN", place]));
    server.broker().ok(send("New", 3, "a"));
    let flags = format!("-- --data-dir {}", server.launch.dir().display());
    assert_refused(check("a.conf", faults.join("\n"), &flags, &[]), &places);
}

#[test]
fn a_name_server_only_warns_since_it_need_not_have_a_directory() {
    let (dir, content) = (scratch(), "enableControllerInNamesrv=true");
    let server =
        Launch::name_server().set("--config", write(dir.path(), "n.conf", content)).start();
    server.process.await_line(&["WARN", "ringmq controller"]);
    assert_refused(check("n.conf", content, "--server namesrv", &[]), &["ringmq controller"]);
}

#[test]
fn a_key_that_was_meant_to_have_an_effect_is_objected_to() {
    for (content, cause) in [
        ("brokerRoel=SYNC_MASTER", "write brokerRole"),
        ("aclEnabled=true", "write aclEnable"),
        ("flushDiskTyp=SYNC_FLUSH", "write flushDiskType"),
        ("nameServerAddr=a:1", "write namesrvAddr"),
        ("rocketmq.brokerName=a", "write brokerName"),
        ("brokerIP=192.0.2.1", "write brokerIP1"),
        ("RejectTransactionMessage=true", "write rejectTransactionMessage"),
        ("deleteWhen=04 brokerRole=SYNC_MASTER", "brokerRole is part of its value"),
        ("export aclEnable=true", "aclEnable is part of its value"),
        ("rejectTransactionMessage=true", "always served"),
        ("enableLmq=true", "no light message queues"),
        ("timerMaxDelaySec=60", "366 days"),
        ("useTLS=true", "--tls-ca"),
        ("fetchNamesrvAddrByAddressServer=true", "--namesrv"),
        ("defaultTopicQueueNums=4 # usual", "comment"),
        ("storePathCommitLog=/a,/b", "one directory"),
        ("namesrvAddr=a:1 b:2", "a space"),
        ("namesrvAddr=a:1；b:2", "U+FF1B"),
        ("storePathRootDir=E:/store", "Windows"),
        ("storePathRootDir=/data#old", "comment"),
        ("storePathRootDir=/data flushDiskType=SYNC_FLUSH", "another key"),
    ] {
        assert_refused(check("a.conf", content, "", &[]), &["a.conf: line 1", cause]);
    }
}

#[test]
fn a_path_or_an_address_that_would_be_taken_literally_is_objected_to_in_every_layer() {
    for (key, value, cause) in [
        ("data-dir", "$HOME/x", "variables"),
        ("data-dir", "/data/broker-$(hostname)", "variables"),
        ("data-dir", "%USERPROFILE%/x", "variables"),
        ("data-dir", "/data/store$N", "variables"),
        ("data-dir", "~/x", "~"),
        ("data-dir", "～/x", "~"),
        ("data-dir", "\"/data\"", "quotes"),
        ("data-dir", "／data", "full-width"),
        ("namesrv", "a:1，b:2", "U+FF0C"),
        ("namesrv", "a:1:b:2", "semicolon"),
        ("namesrv", "$HOST:9876", "variables"),
        ("namesrv", "http://a:9876", "scheme"),
        ("namesrv", "10.0.0.256:9876", "no IP address"),
    ] {
        let variable = format!("RINGMQ_{}", key.to_uppercase().replace('-', "_"));
        assert_refused(check("a.toml", format!("{key} = '{value}'"), "", &[]), &[key, cause]);
        assert_refused(check("a.toml", "#", "", &[(&variable, value)]), &[&variable, cause]);
        assert_refused(ringmq_with(&format!("doctor --{key}={value}"), &[]), &[key, cause]);
    }
    let sound =
        "data-dir = '/mnt/my disk/数据'\nnamesrv = '[::1]:1; rmq_namesrv.svc:2;10.0.0.1:3;'";
    check("a.toml", sound, "", &[]).expect(0);
    let bracketed = check("a.conf", "brokerIP1=[::1]", "", &[]).expect(0).out;
    assert!(bracketed.contains("[::1]:10911"), "{bracketed}");
    let dir = scratch();
    let beside_a_file = write(dir.path(), "C#, old/file", "") + "-store";
    check("a.toml", format!("data-dir = '{beside_a_file}'"), "", &[]).expect(0);
    check("a.toml", "data-dir = '$HOME/x'", "-- --data-dir /nowhere", &[]).expect(0);
}
