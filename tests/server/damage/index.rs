//! The index and the checkpoints come from the log, so their damage loses nothing.

use super::*;

const ENTRY: u64 = 20;

#[test]
fn a_flipped_bit_in_any_byte_of_an_entry_is_reported_and_does_no_harm() {
    let (launch, records) = stopped(60, 8000);
    let file = index_file(&launch, 0);
    // Every other entry from the first on, each in another byte.
    (0..ENTRY).for_each(|byte| flip(&file, 2 * byte * ENTRY + byte));
    let verified = store(&launch, "verify").expect(1);
    assert_eq!(verified.out.matches("damage: consumequeue/T/0/").count(), 20);
    let findings = [
        "at byte 0 (queue offset 0) has the wrong log offset",
        "at byte 320 (queue offset 16) has the wrong size",
        "at byte 760 (queue offset 38) has the wrong tag hash",
    ];
    assert_mentions(&verified.out, &findings);
    assert_mentions(&verified.err, &["rebuild-index"]);

    let server = launch.start();
    assert_serves(&mut server.broker(), &records);
    server.process.await_line(&["WARN", "consumequeue/T/0/", "byte 320", "corrected"]);
    // The upper half of a tag hash only repeats its sign, and the broker does not read it.
    let launch = server.terminate();
    assert_eq!(store(&launch, "verify").expect(1).out.matches("damage:").count(), 4);
    store(&launch, "rebuild-index").expect(0);
    store(&launch, "verify").expect(0);
}

#[test]
fn zeroed_shifted_or_foreign_entries_are_healed_as_they_are_read() {
    let (mut launch, records) = stopped(60, 8000);
    let file = index_file(&launch, 0);
    let right = fs::read(&file).unwrap();
    let shifted = [&right[ENTRY as usize..], &right[..ENTRY as usize]].concat();
    let foreign = fs::read(index_file(&launch, 1)).unwrap();
    for wrong in [vec![0; right.len()], shifted, foreign, payload(1, right.len())] {
        fs::write(&file, wrong).unwrap();
        let server = launch.start();
        assert_serves(&mut server.broker(), &records);
        launch = server.terminate();
        assert!(fs::read(&file).unwrap() == right);
    }
}

#[test]
fn a_zeroed_entry_hides_nothing_from_a_tag_filter() {
    let (launch, _) = stopped(2, 200);
    open(&index_file(&launch, 0)).write_all_at(&[0; ENTRY as usize], ENTRY).unwrap();
    let reply = launch.start().broker().ok(pull("T", 0, 0).with("subscription", "tag"));
    assert_eq!(reply.records().len(), 3);
}

#[test]
fn healing_does_not_take_the_rest_of_a_torn_write_for_the_message() {
    let (launch, records) = with_leftover();
    open(&index_file(&launch, 0)).write_all_at(&[0; ENTRY as usize], 2 * ENTRY).unwrap();
    assert_serves(&mut launch.start().broker(), &records);
}

#[test]
fn expiry_is_not_misled_by_an_entry_that_points_back() {
    // A search of 150 entries looks at this one first.
    expire_past_damage(75, &5000_u64.to_be_bytes());
}

#[test]
fn expiry_is_not_held_up_by_entries_that_point_forward_or_nowhere() {
    // The search looks at this one second.
    expire_past_damage(37, &(2 * SEGMENT).to_be_bytes());
    expire_past_damage(0, &[0; 150 * ENTRY as usize]);
}

/// Writes `bytes` over the index from `entry` on, and lets the first segment expire.
fn expire_past_damage(entry: u64, bytes: &[u8]) {
    let (launch, records) = stopped(100, 8000);
    open(&index_file(&launch, 0)).write_all_at(bytes, entry * ENTRY).unwrap();
    let server = launch.with("--retention-size 2MiB").start();
    let mut client = server.broker();
    while server.launch.segment(0).exists() {
        client.ok(send("T", 1, payload(0, 8000)));
    }
    let first = records.iter().find(|it| it.queue == 0 && it.log_offset > SEGMENT).unwrap();
    assert!(first.queue_offset < 75);
    eventually("the minimum moves", || client.offset(min_offset("T", 0)) > 0);
    assert_eq!(client.offset(min_offset("T", 0)), first.queue_offset);
    assert!(client.ok(pull("T", 0, first.queue_offset)).records()[0] == *first);
}

#[test]
fn missing_or_short_files_and_a_damaged_checkpoint_are_made_up_for() {
    let (launch, records) = stopped(60, 8000);
    let (launch, newest) = (launch.start().terminate(), format!("checkpoint/{:020}", 1));
    let intact = contents(launch.dir());
    type Harm<'a> = &'a dyn Fn(&Launch);
    let harms: [(&str, Harm); 4] = [
        ("consumequeue/T/1/", &|it| fs::remove_file(index_file(it, 1)).unwrap()),
        ("at byte 100 (queue offset 5 to 89)", &|it| {
            open(&index_file(it, 0)).set_len(110).unwrap()
        }),
        ("consumequeue/T/0/", &|it| fs::remove_dir_all(it.dir().join("consumequeue")).unwrap()),
        (&newest, &|it| flip(&it.dir().join(&newest), 30)),
    ];
    for (finding, harm) in harms {
        for by_tool in [false, true] {
            let launch = Launch::standalone();
            restore(&launch, &intact);
            harm(&launch);
            assert_mentions(&store(&launch, "verify").expect(1).out, &[finding]);
            if by_tool {
                assert_mentions(&store(&launch, "rebuild-index").expect(0).out, &["180 message"]);
                store(&launch, "verify").expect(0);
            }
            let server = launch.start();
            assert_serves(&mut server.broker(), &records);
            store(&server.terminate(), "verify").expect(0);
        }
    }
}
