//! `ringmq store repair` keeps what is intact, and says what is gone.

use super::*;

/// The messages that a report gives up.
fn reported(report: &str) -> BTreeSet<Place> {
    let mut lost = BTreeSet::new();
    for line in report.lines().filter_map(|line| line.strip_prefix("lost: topic T, queue ")) {
        let (queue, offsets) = line.split_once(", queue offset ").unwrap();
        let (first, last) = offsets.split_once(" to ").unwrap_or((offsets, offsets));
        let offsets = first.parse().unwrap()..=last.parse().unwrap();
        lost.extend(offsets.map(|offset: u64| (queue.parse().unwrap(), offset)));
    }
    lost
}

/// Does `harm`, and parts `records` into those whose bytes it has left alone and the others.
fn survivors(launch: &Launch, records: &[Record], harm: impl FnOnce()) -> [Vec<Record>; 2] {
    let bytes = |record: &Record| read_log(launch, extent(record));
    let before = Vec::from_iter(records.iter().map(bytes));
    harm();
    let mut before = before.into_iter();
    let (kept, lost) = records.iter().cloned().partition(|it| before.next() == Some(bytes(it)));
    [kept, lost]
}

/// Repairs, and checks that the broker serves `kept` and takes sends, across a crash that loses
/// the index too. Returns the report, and the offsets that the sends got.
#[track_caller]
fn repair_and_serve(launch: Launch, kept: &[Record]) -> (String, Vec<u64>) {
    let report = store(&launch, "repair").expect(0).out;
    store(&launch, "verify").expect(0);
    let server = launch.start();
    let mut client = server.broker();
    assert_serves(&mut client, kept);
    let sent = (0..QUEUES).map(|queue| client.ok(send("T", queue, "new")).number("queueOffset"));
    let ends = Vec::from_iter(sent);
    let all = served(&mut client);
    assert_eq!(all.len(), kept.len() + QUEUES as usize);

    let launch = server.kill();
    fs::remove_dir_all(launch.dir().join("consumequeue")).unwrap();
    let server = launch.start();
    assert_serves(&mut server.broker(), &all);
    store(&server.terminate(), "verify").expect(0);
    (report, ends)
}

#[test]
fn one_damaged_record_costs_only_itself() {
    let (launch, mut records) = stopped(10, 1000);
    let gone = records.remove(7);
    flip_body(&launch, &gone);
    let damaged = read_log(&launch, extent(&gone));
    let before = contents(launch.dir());
    let Range { start, end } = extent(&gone);
    let bytes = format!("lost: log offset {start} to {}, {} bytes", end - 1, end - start);
    let verified = store(&launch, "verify").expect(1);
    assert_mentions(&verified.out, &[&segment_name(0), &bytes]);
    assert_mentions(&store(&launch, "rebuild-index").expect(1).err, &["store repair"]);
    assert!(contents(launch.dir()) == before);

    let report = store(&launch, "repair").expect(0).out;
    assert_mentions(&report, &[&bytes, "29 message(s) kept, 1 lost"]);
    assert_eq!([reported(&verified.out), reported(&report)], [[(0, 4)], [(0, 4)]].map(Into::into));
    let aside = contents(&launch.dir().join(format!("repairs/{:020}", 0)));
    assert!(aside[Path::new("damaged-bytes")].ends_with(&damaged));
    assert_mentions(str::from_utf8(&aside[Path::new("report.txt")]).unwrap(), &[&bytes]);

    let (again, ends) = repair_and_serve(launch, &records);
    assert_mentions(&again, &["nothing was changed"]);
    assert_eq!(ends, [15, 15]);
}

#[test]
fn a_damaged_header_of_a_frame_or_a_segment_costs_no_message() {
    let (launch, records) = stopped(60, 8000);
    flip_log(&launch, frame_of(&records[9]) + 17);
    wipe_log(&launch, SEGMENT..SEGMENT + 4096);
    let (report, _) = repair_and_serve(launch, &records);
    assert_mentions(&report, &[&segment_name(SEGMENT), "180 message(s) kept, 0 lost"]);

    // No other header has the salt of a log with one segment.
    let (launch, records) = stopped(4, 200);
    flip_log(&launch, 22);
    assert_mentions(&repair_and_serve(launch, &records).0, &["12 message(s) kept, 0 lost"]);
}

#[test]
fn a_missing_or_short_segment_costs_what_it_held() {
    let (launch, records) = stopped(100, 8000);
    let intact = contents(launch.dir());
    for base in [0, SEGMENT, 2 * SEGMENT] {
        for length in [None, Some(100_001)] {
            let launch = Launch::standalone().with("--segment-size 1MiB");
            restore(&launch, &intact);
            let [kept, lost] = survivors(&launch, &records, || match length {
                Some(length) => open(&launch.segment(base)).set_len(length).unwrap(),
                None => fs::remove_file(launch.segment(base)).unwrap(),
            });
            let (report, ends) = repair_and_serve(launch, &kept);
            assert_mentions(&report, &[&segment_name(base)]);
            assert_eq!((reported(&report), ends), (places(&lost), vec![150, 150]), "{report}");
        }
    }
}

#[test]
fn retention_takes_whole_segments_after_a_repair_has_made_one_of_two() {
    let (server, mut client) = start();
    fill(&mut client, 100, 8000);
    // The first two segments are older than this, and the third will be newer.
    let between = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(2));
    fill(&mut client, 80, 8000);
    drop(client);
    let launch = server.terminate();
    [SEGMENT, 2 * SEGMENT].iter().for_each(|&base| fs::remove_file(launch.segment(base)).unwrap());
    store(&launch, "repair").expect(0);

    let server = launch.set("--retention", format!("{}ms", between.elapsed().as_millis())).start();
    eventually("the first segment is gone", || !server.launch.segment(0).exists());
    let launch = server.kill().with("--retention forever");
    store(&launch, "verify").expect(0);
    launch.start();
}

#[test]
fn groups_keep_their_offsets_and_searches_pass_over_the_lost() {
    let (server, mut client) = start();
    let records = fill(&mut client, 6, 200);
    client.ok(commit_offset("G", "T", 0, 4));
    drop(client);
    let launch = server.terminate();
    // Offsets 3 to 5 and 8 of the first queue, and 0 of the second.
    [6, 7, 8, 14, 3].iter().for_each(|&at| flip_body(&launch, &records[at]));
    store(&launch, "repair").expect(0);

    let server = launch.start();
    let mut client = server.broker();
    assert_eq!(client.offset(query_offset("G", "T", 0)), 4);
    assert!(client.ok(pull("T", 0, 4)).records() == records[12..14]);
    let filtered = client.ok(pull("T", 0, 2).by_sql("TAGS = 'tag'"));
    assert!(filtered.records() == [2, 12, 13].map(|at| records[at].clone()));
    assert_eq!(filtered.number("nextBeginOffset"), 9);
    assert_eq!(client.offset(search_offset("T", 0, 0)), 0);
    let future = search_offset("T", 0, records[17].stored_at + 1);
    assert_eq!(client.offset(future.clone()), 9);
    assert_eq!(client.offset(future.with("boundaryType", "UPPER")), 7);
    assert_eq!(client.offset(min_offset("T", 1)), 1);
    assert_eq!(client.ok(earliest_time("T", 1)).number("timestamp"), records[4].stored_at);
}

#[test]
fn after_a_crash_a_lost_topic_is_restored_and_a_lost_last_offset_is_not_used_again() {
    let (launch, mut records) = killed(4, 200);
    wipe_log(&launch, 4096..frame_of(&records[0]));
    flip_body(&launch, &records.pop().unwrap());
    let (report, ends) = repair_and_serve(launch, &records);
    assert_mentions(&report, &["restored: topic T with 2 queue(s)", "no checkpoint covers"]);
    assert_eq!((reported(&report), ends), ([(1, 5)].into(), vec![6, 6]));
}

#[test]
fn a_repair_that_stopped_before_its_checkpoints_is_asked_for_again() {
    let (launch, mut records) = killed(4, 200);
    flip_body(&launch, &records.remove(4));
    store(&launch, "repair").expect(0);
    fs::remove_dir_all(launch.dir().join("checkpoint")).unwrap();
    assert_mentions(&launch.spawn().into_failure(), &["mended", "ringmq store repair"]);
    assert_eq!(reported(&repair_and_serve(launch, &records).0), [(1, 1)].into());
}

#[test]
fn the_rest_of_a_torn_write_is_not_brought_back() {
    let (launch, records) = with_leftover();
    wipe_log(&launch, extent(&records[1]).end..extent(&records[1]).end + 8192);
    assert_mentions(&repair_and_serve(launch, &records).0, &["3 message(s) kept, 0 lost"]);
}

/// Flips a bit, or puts zeros, noise or another part of the log over a stretch before `end`.
fn harm_at_random(launch: &Launch, random: &mut fastrand::Rng, end: u64) {
    let at = random.u64(4096..end);
    let most = 1 << random.u32(1..18);
    let length = random.u64(1..=most).min(end - at).min(SEGMENT - at % SEGMENT);
    let from = random.u64(..SEGMENT - length);
    match random.u8(..4) {
        0 => flip_log(launch, at),
        1 => wipe_log(launch, at..at + length),
        2 => write_log(launch, at, &payload(random.u64(..), length as usize)),
        _ => write_log(launch, at, &read_log(launch, from..from + length)),
    }
}

#[test]
fn after_any_damage_exactly_the_untouched_messages_are_served() {
    const SEEDS: u64 = 8;
    for (clean, (launch, records)) in [(true, stopped(300, 1500)), (false, killed(40, 12_000))] {
        let intact = contents(launch.dir());
        // The last two frames stay, so that each queue's end is known without a checkpoint.
        let end = frame_of(&records[records.len() - 6]);
        for seed in 0..SEEDS {
            println!("seed {seed}, stopped cleanly: {clean}");
            let (launch, mut random) = (Launch::standalone(), fastrand::Rng::with_seed(seed));
            restore(&launch, &intact);
            let [kept, lost] = survivors(&launch, &records, || {
                (0..random.u8(1..20)).for_each(|_| harm_at_random(&launch, &mut random, end));
            });
            let (report, ends) = repair_and_serve(launch, &kept);
            assert_eq!(reported(&report), places(&lost), "{report}");
            assert_eq!(ends, [records.len() as u64 / 2; 2]);
        }
    }
}

#[test]
fn a_large_timer_right_behind_damage_is_kept() {
    let (server, mut client) = start();
    let before = client.ok(send("T", 0, "before")).log_offsets()[0];
    let timer = send("T", 0, payload(0, 100_000)).properties(&[("DELAY", "18")]);
    let held_at = client.ok(timer).log_offsets()[0];
    client.ok(send("T", 0, "later"));
    let launch = server.terminate();
    wipe_log(&launch, before - ENVELOPE - FRAME_HEADER..held_at - ENVELOPE);
    store(&launch, "repair").expect(0);
    assert_mentions(&store(&launch, "dump").expect(0).out, &["timer"]);
}
