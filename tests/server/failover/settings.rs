//! The flags and Apache's keys for failover.

use super::*;
use crate::support::assert_mentions;

fn check(server: &str, text: &str) -> Finished {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = dir.path().join("server.conf");
    fs::write(&path, text).unwrap();
    ringmq(&format!("config check {} --server {server} --json", path.display()))
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let table = [
        ("broker --controllers 127.0.0.1:1 --replication async", "remove --replication async"),
        ("broker --min-copies 2", "needs --controllers"),
        ("broker --front 127.0.0.1:1", "needs --controllers"),
        ("broker --controllers 127.0.0.1:1 --min-copies 3", "1..=2"),
        ("broker --controllers 127.0.0.1:1 --failover-after 10ms", "750ms to 60s"),
        ("controller --controllers 127.0.0.1:1;127.0.0.1:1", "twice"),
        ("controller --controllers 127.0.0.1", "with their ports"),
    ];
    for (line, cause) in table {
        let done = ringmq(line);
        assert!(done.code != Some(0) && done.err.contains(cause), "{line}: {}", done.err);
    }
}

#[test]
fn apaches_files_for_controller_mode_are_translated() {
    let mode = "enableControllerMode=true\ncontrollerAddr=127.0.0.1:1;127.0.0.1:2\n";
    let more = "brokerId=-1\nbrokerRole=SLAVE\ninSyncReplicas=2\nallAckInSyncStateSet=true\n\
                controllerHeartBeatTimeoutMills=4000\nhaMaxTimeSlaveNotCatchup=15000\n";
    let broker = check("broker", &format!("{mode}{more}")).expect(0).json();
    let values = ["controllers", "replication", "min-copies", "failover-after", "id"]
        .map(|key| broker["settings"][key]["value"].as_str().unwrap());
    assert_eq!(values, ["127.0.0.1:1;127.0.0.1:2", "sync", "2", "4000ms", "0"]);
    assert_mentions(&broker["notes"].to_string(), &["allAckInSyncStateSet"]);

    let peers = "controllerDLegerPeers=n0-127.0.0.1:1;n1-my-host:2\ncontrollerDLegerGroup=g\n";
    let controller =
        check("controller", &format!("{peers}controllerDLegerSelfId=n0\n")).expect(0).json();
    let values = ["controllers", "listen"].map(|key| &controller["settings"][key]["value"]);
    assert_eq!(values, ["127.0.0.1:1;my-host:2", "127.0.0.1:1"]);

    let jraft = "controllerType=jRaft\njRaftInitConf=127.0.0.1:11,127.0.0.1:12\n\
                 jRaftControllerRPCAddr=127.0.0.1:1,127.0.0.1:2\njRaftServerId=127.0.0.1:12\n";
    let controller = check("controller", jraft).expect(0).json();
    assert_eq!(controller["settings"]["listen"]["value"], "127.0.0.1:2");

    let table = [
        ("broker", "enableControllerMode=true\n".into(), "needs controllerAddr"),
        ("broker", format!("{mode}asyncLearner=true\n"), "joins the sync set"),
        ("broker", "enableDLegerCommitLog=true\n".into(), "ringmq controller"),
        ("namesrv", "enableControllerInNamesrv=true\n".into(), "ringmq controller"),
        ("controller", "enableElectUncleanMaster=true\n".into(), "--force"),
        ("controller", format!("{peers}controllerDLegerSelfId=n7\n"), "no such name"),
    ];
    for (server, text, cause) in table {
        assert_mentions(&check(server, &text).expect(1).err, &[cause]);
    }
}
