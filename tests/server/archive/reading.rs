//! Consumers cannot tell that a message comes from the archive.

use super::*;
use crate::support::grpc::receive;
use crate::support::pop::pop;

const COUNT: u64 = 10 * PER_SEGMENT;

#[test]
fn pulls_filters_and_look_ups_give_what_the_log_gave_across_a_kill() {
    let archive = Archive::new();
    let (mut server, mut client) = archive.server();
    let mut log_offsets = fill(&mut client, "T", 0..100);
    let early = read_all(&mut client, "T", 100);
    log_offsets.extend(fill(&mut client, "T", 100..COUNT));
    for _ in 0..2 {
        assert!(!server.launch.segment(5 << 20).exists());
        let all = read_all(&mut client, "T", COUNT);
        assert_eq!(
            (&all[..100], Vec::from_iter(all.iter().map(|it| it.log_offset))),
            (&early[..], log_offsets.clone())
        );
        for (n, record) in all.iter().enumerate().step_by(97) {
            let (same, time) = (std::slice::from_ref(record), record.stored_at);
            assert_eq!(client.ok(view(record.log_offset)).records(), same);
            assert_eq!(client.ok(by_key(&format!("key-{n}"))).records(), same);
            assert_eq!(client.ok(by_unique_key(&format!("id-{n}"))).records(), same);
            let first =
                all.iter().find(|it| it.queue == record.queue && it.stored_at >= time).unwrap();
            assert_eq!(client.offset(search_offset("T", record.queue, time)), first.queue_offset);
        }
        let newest_of_lot = Vec::from_iter(all[200..300].iter().rev().take(64).cloned());
        assert_eq!(client.ok(by_key("lot-2")).records(), newest_of_lot);
        client.refused(view(log_offsets[3] + 1), 1, "no message");
        client.refused(by_key("key-none"), 22, "no message");
        let odd = client.ok(pull("T", 0, 0).with("subscription", "odd")).records();
        assert!(odd.len() > 8 && odd.iter().zip(0..).all(|(it, n)| it.queue_offset == 2 * n + 1));
        assert_eq!(
            client.ok(pull("T", 1, 0).by_sql("KEYS = 'key-41 lot-0'")).records(),
            [all[41].clone()]
        );
        assert_eq!(client.ok(earliest_time("T", 1)).number("timestamp"), all[1].stored_at);
        server = server.kill().start();
        client = server.broker();
    }
    assert!(!server.process.log().contains("ERROR"), "{}", server.process.log());
    assert!(verify(&server.terminate(), &archive).expect(0).out.contains("object(s) with"));
}

#[tokio::test]
async fn pop_grpc_retries_and_tools_reach_the_archive() {
    let archive = Archive::new();
    let server =
        Launch::standalone().with(&archive.flags()).with("--grpc-listen 127.0.0.1:0").start();
    let mut client = server.broker();
    run(&server, "topic create T --retention 90d").expect(0);
    let log_offsets = fill(&mut client, "T", 0..COUNT);

    let from_start = pop("P", "T").with("initMode", 0);
    let returning = client.take(from_start.clone().most(1).hiding(300)).remove(0);
    let popped = client.await_popped(&from_start, COUNT as usize);
    assert_eq!(
        popped.iter().filter(|it| it.record.log_offset == returning.record.log_offset).count(),
        1
    );
    let mut offsets = Vec::from_iter(popped.iter().map(|it| it.record.log_offset));
    offsets.sort_unstable();
    assert_eq!(offsets, log_offsets);

    client.ok(commit_offset("H", "T", 0, 0));
    run(&server, "group reset H --topic T --to earliest --yes").expect(0);
    let group = run(&server, "group describe H --json").expect(0).json();
    assert_eq!((&group["lag"], &group["queues"][0]["next"]["id"]), (&COUNT.into(), &"id-0".into()));
    let got = server.grpc().await.receive(&receive("H", "T")).await;
    assert!(
        (0..4).any(|n| got[0].system.message_id == format!("id-{n}")
            && got[0].body == payload(n, BODY_BYTES))
    );

    let back = crate::support::Request::new(36).with("group", "H").with("delayLevel", -1);
    client.ok(back.with("offset", log_offsets[7]));
    assert_eq!(client.await_queue("%DLQ%H", 0, 1)[0].body, payload(7, BODY_BYTES));
    let topic = run(&server, "topic describe T --json").expect(0).json();
    assert_eq!((&topic["messages"], &topic["retention"]), (&COUNT.into(), &"90d".into()));
}

#[test]
fn a_quiet_topic_gets_few_objects_and_other_topics_none() {
    let archive = Archive::new();
    let launch = Launch::standalone().with(&archive.flags()).with("--retention-size 8MiB");
    let server = launch.start();
    let mut client = server.broker();
    client.call_all([kept("quiet", "forever"), put_topic("busy", QUEUES)]);
    for round in 0..20 {
        fill(&mut client, "quiet", round..round + 1);
        fill(&mut client, "busy", 0..PER_SEGMENT);
    }
    read_all(&mut client, "quiet", 20);
    assert!(client.offset(min_offset("busy", 0)) > 0);
    assert!((2..=6).contains(&archive.objects().len()), "{:?}", archive.objects());
}

#[test]
fn a_replay_of_one_queue_reads_little_more_than_it_delivers() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    fill(&mut client, "T", 0..2 * COUNT);
    let delivered: usize = client.read_queue("T", 2).iter().map(|it| it.size).sum();
    let read = metric(&server, "read_bytes_total", "");
    assert!((0.5..1.2).contains(&(read / delivered as f64)), "{read} for {delivered}");
}
