use std::fs;

use rustix::process::Signal;

use super::*;
use crate::support::wall_clock;

fn kept_aside(node: &Server) -> String {
    let files = fs::read_dir(node.launch.dir().join("cut")).unwrap();
    let bytes = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap());
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
}

#[test]
fn a_planned_switch_loses_nothing_even_without_sync_and_the_roles_outlast_restarts() {
    let site = Site::new("");
    let (old, new) = site.pair();
    let mut client = old.broker();
    let sender = std::thread::spawn(move || {
        let mut is_taken = |n: &u64| {
            client.try_call(send("T", 0, n.to_string())).is_ok_and(|it| it.head.code == 0)
        };
        (0..).take_while(&mut is_taken).count()
    });
    let promoted = site.cluster("promote a --json").expect(0).json();
    assert_eq!((promoted["term"].as_u64(), promoted["risks"].to_string()), (Some(1), "[]".into()));
    assert_eq!(texts(&new).len(), sender.join().unwrap());
    send_all(&new, &["after"]);
    await_level(&new, &old);
    assert!(!old.launch.dir().join("cut").exists());

    let (new, old) = (new.kill(), old.kill());
    let (old, new) = (old.start(), new.start());
    site.await_route(0, &new);
    site.await_route(1, &old);
    site.cluster("promote a --id 1").expect(0);
    send_all(&old, &["back"]);
    await_level(&old, &new);
    assert_eq!(texts(&new), texts(&old));
}

#[test]
fn an_old_master_rejoins_without_the_tail_that_it_never_committed() {
    for is_checkpointed in [false, true] {
        let site = Site::new(SYNC);
        let (old, new) = site.pair();
        send_all(&old, &["a"]);
        let new = new.kill();
        assert_ne!(old.broker().call(send("T", 0, "never committed")).head.code, 0);
        let old = if is_checkpointed { old.terminate() } else { old.kill() };

        let new = new.start();
        site.cluster("promote a").expect(0);
        new.broker().call(send("T", 0, "b")).expect(11);
        assert_eq!(texts(&new), ["a"]);
        let old = old.start();
        await_level(&new, &old);
        send_all(&new, &["c"]);
        assert_eq!(texts(&old), ["a", "b", "c"]);
        assert!(kept_aside(&old).contains("never committed"));
        assert!(!old.process.log().contains("copying a seed"), "an older checkpoint will do");
    }
}

#[test]
fn a_frozen_master_acknowledges_nothing_once_it_has_been_replaced() {
    let site = Site::new(SYNC);
    let (old, new) = site.pair();
    let mut client = old.broker();
    old.process.signal(Signal::STOP);
    let stale = client.post(send("T", 0, "stale"));
    site.cluster("promote a").expect(0);
    old.process.signal(Signal::CONT);
    assert!(!client.try_reply_to(stale).is_ok_and(|reply| reply.head.code == 0));
    await_level(&new, &old);
    send_all(&new, &["a"]);
    assert_eq!(texts(&old), ["a"]);
    site.await_route(0, &new);
}

#[test]
fn it_takes_force_where_acknowledged_messages_may_be_lost() {
    let site = Site::new(SYNC);
    let (master, first) = site.pair();
    let second = site.node(2).start();
    await_level(&master, &second);
    await_level(&master, &first);
    let first = first.kill();
    send_all(&master, &["a"]);
    drop(master);
    let (second, first) = (second.kill(), first.start());
    let refusal = |line: &str| site.cluster(line).expect(1).err;
    assert!(refusal("promote a").contains("slave 2 at"));
    let second = second.start();
    assert!(refusal("promote a --id 1").contains("bytes of log that the candidate lacks"));
    assert!(refusal("promote a --id 7").contains("no slave 7"));
    assert!(refusal("promote b").contains("no broker b"));
    site.cluster("promote a").expect(0);
    await_level(&second, &first);
    assert_eq!(texts(&first), ["a"]);

    let site = Site::new("");
    let (old, new) = site.pair();
    let new = new.kill();
    send_all(&old, &["given up"]);
    let (old, new) = (old.kill(), new.start());
    assert!(site.cluster("promote a").expect(1).err.contains("did not wait for slaves"));
    assert!(site.cluster("promote a --force").expect(0).err.contains("is lost"));
    let old = old.start();
    await_level(&new, &old);
    assert!(texts(&old).is_empty() && kept_aside(&old).contains("given up"));
}

#[test]
fn a_timer_and_a_half_message_outlive_their_segment_a_snapshot_and_a_promotion() {
    let site = Site::new("--segment-size 1MiB --retention-size 2MiB --memory 64MiB");
    let old = site.node(0).start();
    let (mut client, due) = (old.create_topic(2), wall_clock() + 6000);
    // It is too large to ride in a checkpoint.
    let body = payload(1, MIB / 4);
    client.ok(send("T", 1, body.clone()).properties(&[("TIMER_DELIVER_MS", &due.to_string())]));
    let half = [("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", "half")];
    let half = client.ok(send("T", 1, "half").with("f", 4).properties(&half));
    fill(&old, 8);
    eventually("the segment expires", || !old.launch.segment(0).exists());

    let new = site.node(1).start();
    await_level(&old, &new);
    site.cluster("promote a").expect(0);
    let commit = Request::new(37).with("producerGroup", "P").with("commitOrRollback", 8);
    let commit = commit.with("commitLogOffset", half.log_offsets()[0]);
    new.broker().ok(commit.with("tranStateTableOffset", half.number("queueOffset")));
    let records = new.broker().await_queue("T", 1, 2);
    assert!(records.iter().any(|it| it.body == body && it.stored_at >= due));
    await_level(&new, &old);
    assert_eq!(old.broker().read_queue("T", 1), records);
}
