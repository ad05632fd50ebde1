//! What a topic's retention hides, keeps and deletes.

use super::*;
use crate::support::assert_mentions;

#[test]
fn a_longer_retention_than_the_logs_is_refused_without_an_archive() {
    let server = Launch::standalone().start();
    for retention in ["73h", "forever"] {
        let refused = run(&server, &format!("topic create T --retention {retention}")).expect(1);
        assert_mentions(&refused.err, &["outlasts the log", "--retention 3d", "--archive DIR"]);
    }
    run(&server, "topic describe T").expect(1);
    run(&server, "topic create T --retention 72h").expect(0);
    assert_mentions(&run(&server, "topic update T --retention 7").expect(2).err, &["its unit"]);
    server.broker().refused(kept("T", "soon"), 29, "retention is \"soon\"");
}

#[test]
fn a_shorter_retention_hides_messages_across_a_kill_until_it_is_raised() {
    let server = Launch::standalone().start();
    let mut client = server.broker();
    client.call_all([put_topic("T", QUEUES), put_topic("other", QUEUES)]);
    client.ok(commit_offset("G", "T", 0, 0));
    let log_offsets = fill(&mut client, "T", 0..40);
    fill(&mut client, "other", 0..4);
    run(&server, "topic update other --retention 1h").expect(0);
    assert_mentions(&run(&server, "topic update T --retention 1ms").expect(1).err, &["--yes"]);
    run(&server, "topic update T --retention 2s --yes").expect(0);
    eventually("the messages are hidden", || client.offset(min_offset("T", 0)) == 10);
    server.process.await_line(&["a topic's retention dropped", "(G: "]);

    let server = server.kill().start();
    let mut client = server.broker();
    assert_eq!(client.call(pull("T", 0, 0)).expect(21).number("nextBeginOffset"), 10);
    client.refused(view(log_offsets[0]), 1, "no message");
    client.refused(by_key("key-0"), 22, "no message");
    read_all(&mut client, "other", 4);
    run(&server, "topic update T --retention 1h").expect(0);
    eventually("they are back", || client.offset(min_offset("T", 3)) == 0);
    read_all(&mut client, "T", 40);
}

#[test]
fn objects_go_when_they_expire_or_lose_their_topic() {
    let archive = Archive::new();
    let launch = Launch::standalone().with(&archive.flags()).without("--retention-size");
    let server = launch.with("--retention 1s").watched().start();
    let mut client = server.broker();
    client.call_all([kept("T", "forever"), kept("U", "forever")]);
    fill(&mut client, "U", 0..8);
    fill(&mut client, "T", 0..400);
    eventually("an idle log empties into the archive", || !server.launch.segment(1 << 20).exists());
    std::thread::sleep(std::time::Duration::from_secs(3));
    let later = crate::support::wall_clock();
    fill(&mut client, "T", 400..800);
    eventually("again", || !server.launch.segment(3 << 20).exists());
    read_all(&mut client, "T", 800);

    let retention =
        format!("topic update T --retention {}ms", crate::support::wall_clock() - later + 3000);
    assert_mentions(&run(&server, &retention).expect(1).err, &["drop what is older", "--yes"]);
    run(&server, &format!("{retention} --yes")).expect(0);
    eventually("the first lot has gone", || client.offset(min_offset("T", 1)) >= 100);
    assert_eq!(client.ok(pull("T", 1, 100)).records()[0].body, payload(401, BODY_BYTES));
    eventually("and the second", || {
        client.offset(min_offset("T", 1)) == 200 && archive.objects().len() == 1
    });
    read_all(&mut client, "U", 8);

    archive.toggle_outage();
    client.ok(delete_topic("U"));
    let launch = server.kill();
    archive.toggle_outage();
    let server = launch.start();
    eventually("a later start deletes them", || archive.objects().is_empty());
    assert_eq!([metric(&server, "objects", ""), metric(&server, "bytes", "")], [0.0; 2]);
}

#[test]
fn a_start_without_the_archive_keeps_the_log_and_skips_nothing() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    fill(&mut client, "T", 0..6 * PER_SEGMENT);
    let server = server.terminate().without("--archive").start();
    server.process.await_line(&["ERROR", "the topic T keeps the log from expiring", "--archive"]);
    let mut client = server.broker();
    assert_eq!(client.offset(min_offset("T", 0)), 0);
    client.refused(pull("T", 0, 0), 1, "started without --archive");
    eventually("the log fills", || client.call(numbered("T", 0)).head.code == UNAVAILABLE);
}

#[test]
fn a_size_limit_takes_no_message_that_is_within_its_topics_retention() {
    let archive = Archive::new();
    let server = Launch::standalone().with(&archive.flags()).with("--retention-size 12MiB").start();
    let mut client = server.broker();
    client.ok(kept("T", "1h"));
    fill(&mut client, "T", 0..3 * PER_SEGMENT);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(archive.objects().is_empty(), "nothing is copied while the log has room");
    fill(&mut client, "T", 3 * PER_SEGMENT..16 * PER_SEGMENT);
    assert!(!server.launch.segment(0).exists());
    read_all(&mut client, "T", 16 * PER_SEGMENT);
}
