//! Nothing is lost, or served damaged, when the archive or the broker fails.

use std::os::unix::fs::FileExt;

use super::*;
use crate::support::assert_mentions;

/// Sends until the log refuses, and returns the number of the refused message.
fn fill_until_refused(client: &mut Client, from: u64) -> u64 {
    let refused =
        (from..from + 10 * PER_SEGMENT).find(|n| client.call(numbered("T", *n)).head.code != 0);
    refused.expect("the log keeps to its size")
}

#[test]
fn while_the_archive_is_down_the_log_fills_and_then_refuses_with_that_cause() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    archive.toggle_outage();
    let count = fill_until_refused(&mut client, 0);
    server.process.await_line(&["ERROR cannot archive: the archive", "is down"]);
    client.refused(numbered("T", count), UNAVAILABLE, "the archive lacks messages of the topic T");
    assert_mentions(&run(&server, "status").out, &["cannot archive", "is down"]);
    server.launch.http().await_readiness(503, "mend the archive, or shorten");
    assert_eq!([metric(&server, "failing", ""), metric(&server, "holds_log", "")], [1.0; 2]);
    assert!(
        metric(&server, "faults_total", "down") > 0.0 && metric(&server, "behind_bytes", "") > 1e6
    );
    read_all(&mut client, "T", count);
    // Other changes may take all the room that is left to them.
    let group = |n| put_group(serde_json::json!({ "groupName": format!("{n:0100}") }));
    (0..5000).find(|n| client.call(group(*n)).head.code == UNAVAILABLE).unwrap();

    archive.toggle_outage();
    fill(&mut client, "T", count..2 * count);
    server.process.await_line(&["the archive works again"]);
    read_all(&mut client, "T", 2 * count);

    archive.toggle_outage();
    let count = fill_until_refused(&mut client, 2 * count);
    run(&server, "topic update T --retention default --yes").expect(0);
    fill(&mut client, "T", count..count + 5 * PER_SEGMENT);
}

#[test]
fn kills_during_uploads_lose_nothing_and_leave_no_litter() {
    let archive = Archive::new();
    let (mut server, mut count) = (archive.server().0, 0);
    let is_staged = |path: &PathBuf| path.to_string_lossy().contains('#');
    let mut kills_in_uploads = 0;
    for _ in 0..40 {
        let mut client = server.broker();
        // The archiver looks every 200 ms, so a segment that has just been sealed is yet to be copied.
        let segment = fill(&mut client, "T", count..count + 1)[0] >> 20;
        count += 1;
        while fill(&mut client, "T", count..count + 1)[0] >> 20 == segment {
            count += 1;
        }
        count += 1;
        let since = std::time::Instant::now();
        while !archive.objects().iter().any(is_staged) && since.elapsed().as_secs() < 2 {}
        let launch = server.kill();
        kills_in_uploads += u32::from(archive.objects().iter().any(is_staged));
        server = launch.start();
        eventually("the litter has gone", || !archive.objects().iter().any(is_staged));
        if kills_in_uploads == 5 {
            break;
        }
    }
    assert_eq!(kills_in_uploads, 5);
    let mut client = server.broker();
    fill(&mut client, "T", count..count + 4 * PER_SEGMENT);
    read_all(&mut client, "T", count + 4 * PER_SEGMENT);
    eventually("each file is an object that counts", || {
        metric(&server, "objects", "") == archive.objects().len() as f64
    });
}

#[test]
fn a_corrupt_or_missing_object_fails_only_its_own_messages() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    fill(&mut client, "T", 0..14 * PER_SEGMENT);
    let (launch, objects) = (server.terminate(), archive.objects());
    let intact = Vec::from_iter(objects.iter().map(|it| fs::read(it).unwrap()));
    let open = |at: usize| fs::File::options().write(true).open(&objects[at]).unwrap();
    open(1).write_at(&[!intact[1][1000]], 1000).unwrap();
    open(3).set_len(1000).unwrap();
    fs::remove_file(&objects[6]).unwrap();
    fs::write(&objects[7], &intact[8]).unwrap();
    let found = verify(&launch, &archive).expect(1);
    assert_mentions(
        &found.out,
        &["no damage", "fails its check", "ends before", "is missing", "message(s) of T"],
    );
    assert_mentions(&found.err, &["the archive has 4 fault(s)"]);

    let server = launch.start();
    let (mut client, mut served) = (server.broker(), Vec::new());
    for offset in (0..14 * PER_SEGMENT / 4).step_by(4) {
        let reply = client.call(pull("T", 0, offset));
        served.push(reply.head.code == 0);
        let records =
            if reply.head.code == 0 { reply.records() } else { reply.expect(1).records() };
        assert!(
            records.iter().zip(offset..).all(|(it, at)| it.body == payload(4 * at, BODY_BYTES))
        );
    }
    served.dedup();
    assert_eq!(served, [true, false, true, false, true, false, true]);
    server.process.await_line(&["ERROR the archive's object", "is corrupt"]);
    for key in ["key-0", "key-3499"] {
        let partial = client.ok(by_key(key));
        assert!(partial.records().len() == 1 && partial.fields.contains_key("ringmqPartial"));
    }
    assert!(
        metric(&server, "faults_total", "corrupt") > 0.0
            && metric(&server, "faults_total", "missing") > 0.0
    );

    objects.iter().zip(intact).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    eventually("restored objects are read", || {
        (0..14 * PER_SEGMENT / 4).step_by(4).all(|at| client.call(pull("T", 0, at)).head.code == 0)
    });
}

#[test]
fn an_archive_that_hangs_holds_up_no_other_pull() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    fill(&mut client, "T", 0..6 * PER_SEGMENT);
    let server = server.terminate().start();
    // Opening a pipe waits for a writer.
    let first = &archive.objects()[0];
    fs::remove_file(first).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, first, rustix::fs::Mode::RWXU).unwrap();
    let mut client = server.broker();
    let hanging = Vec::from_iter((0..40).map(|n| client.post(pull("T", n % 4, 0))));
    let from_log = client.ok(pull("T", 0, 6 * PER_SEGMENT / 4 - 10)).records();
    assert_eq!(client.ok(view(from_log[0].log_offset)).records(), from_log[..1]);
    assert!(!hanging.iter().any(|it| client.has_reply_to(*it)));
    client.reply_to(hanging[0]).expect(1);
    server.process.await_line(&["ERROR the archive", "is slow: no answer in 8 s"]);
    assert!(metric(&server, "faults_total", "slow") > 0.0);
    server.terminate();
}

#[test]
fn an_empty_mount_point_takes_no_uploads() {
    let archive = Archive::new();
    let (server, mut client) = archive.server();
    fill(&mut client, "T", 0..2 * PER_SEGMENT);
    eventually("it is copied", || {
        metric(&server, "objects", "") > 0.0 && metric(&server, "behind_bytes", "") == 0.0
    });
    fs::create_dir(archive.0.path().join("aside")).unwrap();
    archive.toggle_outage();
    let count = fill_until_refused(&mut client, 2 * PER_SEGMENT);
    server.process.await_line(&["cannot archive", "mount it"]);
    archive.toggle_outage();
    fill(&mut client, "T", count..count + 1);
    read_all(&mut client, "T", count + 1);
}

#[test]
fn a_repair_that_loses_the_record_of_an_object_has_its_messages_copied_again() {
    let archive = Archive::new();
    let server = Launch::standalone()
        .with(&archive.flags())
        .with("--retention-size 64MiB")
        .watched()
        .start();
    let mut client = server.broker();
    client.ok(kept("T", "forever"));
    fill(&mut client, "T", 0..4 * PER_SEGMENT);
    eventually("three objects count", || metric(&server, "objects", "") >= 3.0);
    fill(&mut client, "T", 4 * PER_SEGMENT..5 * PER_SEGMENT);
    let launch = server.kill();
    let store = |tool: &str| {
        ringmq(&format!("store {tool} --data-dir {}", launch.dir().display())).expect(0).out
    };
    let dump = store("dump");
    let second = dump.lines().filter(|it| it.contains("copied")).nth(1).unwrap();
    let at: u64 = second.split_whitespace().next().unwrap().parse().unwrap();
    let segment = fs::File::options().write(true).open(launch.segment(at >> 20 << 20)).unwrap();
    segment.write_at(b"damage", at % (1 << 20) + 14).unwrap();
    assert_mentions(&store("repair"), &["0 lost"]);

    let server = launch.with(SHORT_LOG).start();
    let mut client = server.broker();
    fill(&mut client, "T", 5 * PER_SEGMENT..10 * PER_SEGMENT);
    read_all(&mut client, "T", 10 * PER_SEGMENT);
}
