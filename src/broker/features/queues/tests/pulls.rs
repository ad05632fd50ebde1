use super::*;

/// The queue has the offsets 10 to 13.
fn check_four(table: &[(&str, &str)]) {
    check(10, "send a b a b", table);
}

#[test]
fn a_pull_before_at_and_past_each_bound() {
    check_four(&[
        ("pull -1", "Moved 10"),
        ("pull 9", "Moved 10"),
        ("pull 9 wait=100", "Moved 10"),
        ("pull 10", "[10, 11, 12, 13] then 14"),
        ("pull 11 most=2 wait=100", "[11, 12] then 13"),
        ("pull 13", "[13] then 14"),
        ("pull 14", "Nothing 14"),
        ("pull 15", "Moved 14"),
        ("pull 15 wait=100", "Moved 14"),
        ("min; max", "10; 14"),
    ]);
    check(
        0,
        "sleep 0",
        &[("pull 0; pull 1; search 5; earliest", "Nothing 0; Moved 0; 0; StoreTime(None)")],
    );
}

#[test]
fn a_parked_pull_is_answered_once_by_a_message_or_by_its_deadline() {
    check_four(&[
        ("pull 14 wait=100; sleep 99", ""),
        ("pull 14 wait=100; sleep 100", "Nothing 14"),
        ("pull 14 wait=100; send a b; sleep 1000", "[14, 15] then 16"),
        ("pull 14 wait=100; pull 14 wait=900; send a", "[14] then 15; [14] then 15"),
        ("pull 14 wait=900; pull 14 wait=100; sleep 100; send a", "Nothing 14; [14] then 15"),
        ("pull 14 wait=100; pull 14 wait=900; sleep 900", "Nothing 14; Nothing 14"),
        ("pull 14 wait=999999; sleep 60000", "Nothing 14"),
        ("pull 14 wait=100; close; send a; sleep 1000", ""),
    ]);
}

#[test]
fn tags_and_sql92_pass_over_what_does_not_match() {
    let table = [
        ("pull 10 FILTER=a", "[10, 12] then 14"),
        ("pull 10 FILTER=b most=1", "[11] then 12"),
        ("pull 10 FILTER=c wait=100", "Again 14"),
        ("pull 14 FILTER=a wait=100; send b; send b; send a", "[16] then 17"),
        ("pull 14 FILTER=a wait=100; send b; sleep 100", "Again 15"),
        ("pull 14 FILTER=a wait=9000; send b; sleep 1999", ""),
        ("pull 14 FILTER=a wait=9000; send b; sleep 2000", "Again 15"),
    ];
    for kind in ["tag", "sql"] {
        for (script, expected) in table {
            check_four(&[(&script.replace("FILTER", kind), expected)]);
        }
    }
}

#[test]
fn sql92_does_only_so_much_work_in_a_turn() {
    check_four(&[
        ("send long long a; pull 14 sql=a", "Again 15"),
        ("pull 14 sql=a wait=100; send long long long a", "[17] then 18"),
        ("send long a; pull 14 costly=a", "read from 14 with 2"),
    ]);
    let mut bench = Bench::new(0);
    bench.run("send long long");
    (0..2).for_each(|_| bench.pull("0", &["sql=a"]));
    assert_eq!(bench.queues.effects().count(), 1);
    assert_eq!(bench.queues.deadline(bench.now.instant), Some(bench.now.instant));
    assert_eq!(bench.run("delete topic"), "the topic has been deleted");
}

#[test]
fn what_has_left_the_cache_goes_to_a_reader_with_the_entries_that_the_index_may_lack() {
    check_four(&[
        ("evict 12; pull 12", "[12, 13] then 14"),
        ("evict 12; pull 11", "read from 11 with 3"),
        ("evict 12; pull 11 most=2", "read from 11 with 2"),
        ("evict 12; pull 10 sql=a", "read from 10 with 4"),
        ("evict 11; pull 10 tag=b", "[11, 13] then 14"),
        ("search 115", "read before 10 or else 12 with 1"),
        ("index 13; search 115", "read before 13 or else 13 with 1"),
        ("evict 13; search 115", "read before 13 or else 13 with 1"),
        ("earliest", "read time with 1"),
    ]);
    let many = format!("send{}", " a".repeat(40));
    let table = [
        ("index 20; evict 30; pull 19; pull 20", "read from 19 with 0; read from 20 with 20"),
        ("index 30; evict 20; pull 19; pull 20 most=1", "read from 19 with 0; [20] then 21"),
    ];
    check(0, &many, &table);
}

#[test]
fn expiry_deletion_and_closing_move_or_end_pulls() {
    check_four(&[
        ("expire 12; pull 11; pull 12; min", "Moved 12; [12, 13] then 14; 12"),
        ("pull 14 wait=100 commit=12; close store; sleep 1000", "Again 14; log [12]"),
        ("expire 20; pull 10; min; max", "Moved 14; 14; 14"),
        ("pull 14 wait=100; expire 14; send a", "[14] then 15"),
        ("pull 14 wait=100; delete topic; sleep 1000; max", "the topic has been deleted; 0"),
    ]);
}

#[test]
fn a_replica_that_may_be_behind_moves_no_consumer_back() {
    check_four(&[
        ("behind yes; pull 16; pull 9", "Nothing 16; Moved 10"),
        ("behind yes; pull 15 wait=100; send a; send b", "[15] then 16"),
        ("behind yes; pull 16 wait=100; behind no; sleep 100", "Moved 14"),
    ]);
}

#[test]
fn a_connection_gets_only_its_share_of_memory() {
    let mut bench = Bench::new(0);
    let budget = bench.peer.budget;
    let others = budget.requests.charge(budget.requests.free() - 5 * REQUEST_BYTES);
    assert_eq!(bench.run("pull 0 wait=100; pull 0 wait=100"), "");
    assert_eq!(bench.run("pull 0 wait=100"), Error::TooManyParkedPulls.to_string());
    let more = budget.requests.charge(2 * REQUEST_BYTES);
    assert_eq!(bench.run("sleep 50; send a b"), "[0, 1] then 2; [0, 1] then 2");
    let rest = budget.requests.charge(budget.requests.free());
    assert_eq!(bench.run("evict 1; pull 0"), "read from 0 with 1");
    drop((others, more, rest));

    let _unsent = budget.output.charge(budget.output.free());
    assert_eq!(bench.run("pull 1"), "Again 1");
}

#[test]
fn the_pulls_of_a_closed_connection_give_their_memory_back_within_a_second() {
    let mut bench = Bench::new(0);
    let pool = &bench.peer.budget.requests;
    let free = pool.free();
    assert_eq!(bench.run("pull 0 wait=30000; close"), "");
    assert_eq!(pool.free(), free - REQUEST_BYTES);
    assert_eq!(bench.run("sleep 1000"), "");
    assert_eq!(pool.free(), free);
}
