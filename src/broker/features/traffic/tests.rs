use super::windows::DAY_SECONDS;
use super::*;

const KEY: CounterKey = (TopicId(1), Some(GroupId(1)));

fn some(messages: u64) -> Total {
    Total { messages, bytes: 100 * messages }
}

fn at(seconds: u64) -> Timestamp {
    Timestamp((100 * DAY_SECONDS + seconds) * 1000)
}

#[test]
fn messages_leave_each_window_in_turn() {
    let mut traffic = Traffic::new(1, at(0));
    traffic.delivered(TopicId(1), GroupId(1), some(30));
    let table = [
        // Seconds later, the three windows, and the three running totals.
        (60, [30, 30, 30], [0, 0, 30]),
        (70, [0, 30, 30], [0, 0, 30]),
        (5, [0, 30, 30], [0, 0, 30]),
        (4200, [0, 0, 30], [0, 0, 30]),
        (DAY_SECONDS + 7200, [0, 0, 0], [0, 30, 30]),
        (2 * DAY_SECONDS, [0, 0, 0], [30, 30, 30]),
    ];
    for (seconds, windows, totals) in table {
        traffic.set_clock(at(seconds));
        assert_eq!(traffic.tallies(KEY).unwrap().map(|tally| tally.messages), windows);
        assert_eq!(traffic.summary().delivered.totals, totals);
    }
}

#[test]
fn a_steady_rate_is_reported_and_only_idle_counters_make_room() {
    let mut traffic = Traffic::new(1, at(0));
    for second in 0..95 {
        traffic.delivered(TopicId(1), GroupId(1), some(4));
        traffic.delivered(TopicId(2), GroupId(1), some(1));
        traffic.set_clock(at(second + 1));
    }
    assert_eq!(traffic.tallies(KEY).unwrap().map(|tally| tally.per_second), [4.0; 3]);
    assert_eq!(traffic.summary().delivered.recent.map(|tally| tally.per_second), [5.0; 3]);
    let other = (TopicId(2), Some(GroupId(1)));
    assert_eq!(traffic.tallies(other), None);
    traffic.set_clock(at(2 * DAY_SECONDS));
    traffic.delivered(TopicId(2), GroupId(1), some(1));
    assert!(traffic.tallies(other).is_some() && traffic.tallies(KEY).is_none());

    assert_eq!(traffic.total(other), some(1));
    traffic.set_clock(at(4 * DAY_SECONDS));
    traffic.delivered(TopicId(1), GroupId(1), some(2));
    assert_eq!((traffic.total(other), traffic.uncounted), (some(1), 97));
}

#[test]
fn a_slow_send_leaves_the_percentiles_after_two_minutes() {
    let mut traffic = Traffic::new(1, at(0));
    traffic.acknowledged(1, Duration::from_micros(200));
    for (seconds, longest) in [(119, 200), (120, 10), (180, 10)] {
        traffic.set_clock(at(seconds));
        traffic.acknowledged(1, Duration::from_micros(10));
        assert_eq!(traffic.summary().send_latencies.max(), longest);
    }
}
