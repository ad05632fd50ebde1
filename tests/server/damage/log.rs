//! A broker tells a torn tail from damage, and serves neither.

use super::*;

#[test]
fn a_torn_tail_is_cut_with_a_warning_and_is_no_damage() {
    let (server, mut client) = start();
    let records = fill(&mut client, 5, 1000);
    let launch = server.kill();
    // The last write loses all from its second record on, and so any mark that followed it.
    wipe_log(&launch, records[13].log_offset..SEGMENT);
    let cut = format!("byte {}", frame_of(&records[12]));
    assert_mentions(&store(&launch, "verify").expect(0).out, &["torn tail", &cut, "no damage"]);

    let server = launch.start();
    server.process.await_line(&["WARN", "torn", &segment_name(0), &cut]);
    let mut client = server.broker();
    assert_serves(&mut client, &records[..12]);
    assert_eq!(client.ok(send("T", 0, "next")).number("queueOffset"), 6);
    let server = server.kill().start();
    assert!(!server.process.log().contains("torn"));
    assert_eq!(server.broker().ok(pull("T", 0, 6)).texts(), ["next"]);
}

#[test]
fn damage_below_the_durable_mark_stops_a_start_and_nothing_is_cut() {
    let (launch, records) = killed(60, 8000);
    // The first of a frame in each segment, and of the last frame, which only the mark vouches for.
    for first in [&records[6], &records[150], &records[177]] {
        let frame = frame_of(first);
        for at in [frame + 20, first.log_offset + 100] {
            flip_log(&launch, at);
            let before = contents(&launch.dir().join("commitlog"));
            let place = format!("byte {} (log offset {frame})", frame % SEGMENT);
            let failure = launch.spawn().into_failure();
            assert_mentions(&failure, &[&segment_name(frame), &place, "ringmq store repair"]);
            assert!(contents(&launch.dir().join("commitlog")) == before);
            flip_log(&launch, at);
        }
    }
    assert_serves(&mut launch.start().broker(), &records);
}

#[test]
fn a_damaged_record_is_named_and_not_served_and_those_around_it_are() {
    let (launch, records) = stopped(60, 8000);
    let (in_body, wiped) = (&records[7], &records[154]);
    flip_body(&launch, in_body);
    wipe_log(&launch, extent(wiped));

    let server = launch.start();
    let mut client = server.broker();
    for record in [in_body, wiped] {
        let (queue, offset, at) = (record.queue, record.queue_offset, record.log_offset);
        let cause = format!("{} is damaged at byte {}", segment_name(at), at % SEGMENT);
        client.refused(pull("T", queue, offset), 1, &cause);
        let before = client.ok(pull("T", queue, offset - 1));
        assert_eq!((before.records().len(), before.number("nextBeginOffset")), (1, offset));
        let unmatched = |offset| pull("T", queue, offset).by_sql("TAGS = 'other'");
        client.refused(unmatched(offset), 1, &cause);
        assert_eq!(client.call(unmatched(offset - 1)).expect(20).number("nextBeginOffset"), offset);
        assert_eq!(client.ok(pull("T", queue, offset + 1)).records()[0].queue_offset, offset + 1);
    }
}

#[test]
fn a_missing_or_short_segment_stops_a_start() {
    let (launch, _) = stopped(100, 8000);
    open(&launch.segment(SEGMENT)).set_len(5000).unwrap();
    assert_mentions(&launch.spawn().into_failure(), &[&segment_name(SEGMENT), "5000"]);
    fs::remove_file(launch.segment(SEGMENT)).unwrap();
    assert_mentions(&launch.spawn().into_failure(), &[&segment_name(SEGMENT), "missing"]);
}
