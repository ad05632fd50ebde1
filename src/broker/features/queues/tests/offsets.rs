use super::*;

const NONE: &str = "the group has no offset in this queue";
const FULL: &str = "this shard has its limit of 2 group offsets, set by --memory";

#[test]
fn a_commit_counts_at_once_up_to_the_end_of_the_queue() {
    let table = [
        ("commit 2; offset", "Done; 2"),
        ("commit 3; commit 1; offset", "Done; Done; 1"),
        ("commit 9; offset", "Done; 4"),
        ("pull 4 commit=3 wait=100; offset", "3"),
        // A slave may have its master's offset before the messages, and a commit does not lower it.
        ("copy 7; commit 9; offset; commit 6; offset", "Done; 7; Done; 6"),
        (
            "commit 1 for 2; commit 1 for 3; pull 0 commit=1; commit 2 for 3",
            &format!("Done; Done; {FULL}; Done"),
        ),
    ];
    check(0, "send a a a a", &table);
}

#[test]
fn changed_offsets_are_logged_once_within_half_a_second() {
    let table = [
        ("commit 1; sleep 499", "Done"),
        ("commit 1; sleep 400; commit 2; sleep 100", "Done; Done; log [2]"),
        ("commit 1; flush; commit 1; sleep 9000", "Done; log [1]; Done"),
        ("copy 2; sleep 9000; offset", "2"),
        ("raise 9; offset", "log [4] and answer; 4"),
        ("copy 3; raise 3", "log [3] and answer"),
        ("copy 3; raise 2; offset", "log [] and answer; 3"),
        ("commit 1; delete group; sleep 500; offset", &format!("Done; log []; {NONE}")),
        ("commit 1; delete topic; sleep 500; offset", &format!("Done; log []; {NONE}")),
    ];
    check(0, "send a a a a", &table);
}

#[test]
fn a_new_group_starts_at_0_only_in_a_queue_that_has_lost_nothing() {
    let table = [
        ("offset", NONE),
        ("offset or 0", "0"),
        ("send a; offset or 0", "read 0 if since 5 with 1"),
        ("send a a; expire 1; offset or 0", NONE),
        ("send a a; commit 2; expire 1; offset or 0", "Done; 2"),
    ];
    check(0, "sleep 0", &table);
}

/// The queue has 6 messages, and the group is at 4.
fn check_resets(table: &[(&str, &str)]) {
    check(0, "send a a a a a a; commit 4; flush", table);
}

#[test]
fn a_reset_of_an_idle_group_is_only_a_logged_commit() {
    check_resets(&[
        ("reset idle 1; offset", "log [1] and answer; 1"),
        ("reset idle 4", "log [4] and answer"),
        ("reset idle 1; pull 5 commit=5; offset", "log [1] and answer; [5] then 6; 5"),
        (
            "reset running 1; reset idle 2; commit 5; offset",
            "log [1] and answer; log [2] and answer; Done; 5",
        ),
        (
            "delete group; commit 1 for 2; commit 1 for 3; reset idle 1",
            &format!("Done; Done; refuse: {FULL}"),
        ),
    ]);
}

#[test]
fn a_running_consumers_commits_count_again_once_it_has_followed_a_reset() {
    let table = [
        ("commit 5; offset", "Done; 1"),
        ("commit 1; commit 5; offset", "Done; Done; 1"),
        ("pull 5 commit=5; commit 5; offset", "Moved 1; Done; 1"),
        ("pull 5; commit 1; commit 2; offset", "Moved 1; Done; Done; 2"),
        (
            "pull 5; pull 1 most=1 commit=5; offset; commit 2; offset",
            "Moved 1; [1] then 2; 1; Done; 2",
        ),
        ("pull 1 most=1; commit 2; offset", "[1] then 2; Done; 2"),
        ("delete group; pull 5", "[5] then 6"),
        ("change role; pull 5 commit=5; offset", "[5] then 6; 5"),
    ];
    check(0, "send a a a a a a; commit 4; reset running 1", &table);
}

#[test]
fn a_reset_moves_the_pulls_that_may_have_other_messages() {
    check_resets(&[
        ("reset running 5; pull 5; pull 5", "log [5] and answer; Moved 5; [5] then 6"),
        ("pull 6 wait=100; reset running 5; pull 5", "Moved 5; log [5] and answer; [5] then 6"),
        ("pull 6 wait=100; reset running 6", "Moved 6; log [6] and answer"),
        (
            "pull 6 wait=100 commit=6; reset running 6; send a; pull 7",
            "log [6] and answer; [6] then 7; Nothing 7",
        ),
        ("pull 6 wait=100; close; reset running 1; pull 6", "log [1] and answer; Moved 1"),
    ]);
}

#[test]
fn stats_show_a_groups_progress_and_how_long_it_has_stood() {
    let mut bench = Bench::new(0);
    bench.run("send a a a a a; expire 1; pull 3 commit=2");
    let stats = bench.queues.stats(QUEUE, Some(GROUP), bench.now.instant);
    let messages = [stats.first, stats.consumed, stats.waiting, stats.last];
    assert_eq!(messages.map(|it| it.unwrap().offset.0), [1, 1, 2, 4]);
    assert_eq!((stats.committed, stats.pulled), (Some(QueueOffset(2)), Some(QueueOffset(3))));
    let mut puller_after = |script| {
        bench.run(script);
        let [it] = bench.queues.pullers(GROUP, bench.now.instant)[..] else { panic!("not one") };
        assert_eq!((it.queue, it.peer), (QUEUE, PeerId(1)));
        (it.idle.as_secs(), it.unmoved.as_secs(), it.has_pulled_lately())
    };
    assert_eq!(puller_after("sleep 5000; pull 4 commit=2; sleep 1000"), (1, 6, true));
    assert_eq!(puller_after("pull 4 commit=3; sleep 60000"), (60, 60, false));
}
