//! How old each segment is, by a wall clock that may be wrong. There is no I/O here.
//!
//! An age is the time of a segment's newest message. When the clock jumps forward the ages move
//! with it, so that the jump expires nothing. An age that is ahead of the clock counts as unknown.

use std::collections::BTreeMap;
use std::time::Duration;

use super::applied::Applied;
use super::clock::{Jump, Reading, distance, is_far_ahead};
use super::format::v1::{self, stored_as};
use crate::message::{LogOffset, Timestamp};

/// A start doubts the clock if the time without messages exceeds both the retention and this.
const DOUBTFUL_GAP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default)]
pub(super) struct Ages {
    /// Each segment's age, by its end. A segment without an age expires only along with a later
    /// one, so a lost age never costs a message.
    segments: BTreeMap<LogOffset, Timestamp>,
    last_stored_at: Timestamp,
    /// What the ages that a jump has moved would be without it. No jump back takes them lower.
    unmoved: BTreeMap<LogOffset, Timestamp>,
    /// The last jump, if it was forward. Frames that were stamped without it may still come.
    forward: Option<Jump>,
    /// How long this process has had no message, by the monotonic clock.
    idle: Duration,
    last_reading: Option<Reading>,
    /// When the clock was last found far ahead of the time before, with that earlier time.
    doubt: Option<Reading>,
    /// The ages have moved with the clock, and no checkpoint has them yet.
    pub has_moved: bool,
}

stored_as!(v1::Ages, Ages {
    segments, last_stored_at; unmoved, forward, idle, last_reading, doubt, has_moved
});

impl Ages {
    pub fn note(&mut self, frame: &Applied) {
        if !frame.messages.is_empty() {
            self.last_stored_at = frame.stored_at;
            self.note_time(frame.segment_end, frame.stored_at);
        }
        // A deferred message gives its segment an age too, or a log of timers would never expire.
        if let Some(time) = frame.last_deferred_at() {
            self.note_time(frame.segment_end, time);
        }
    }

    fn note_time(&mut self, end: LogOffset, mut time: Timestamp) {
        self.idle = Duration::ZERO;
        let age = self.segments.entry(end).or_default();
        self.unmoved.entry(end).and_modify(|unmoved| *unmoved = time.max(*unmoved));
        if let Some(jump) = self.forward.filter(|jump| is_far_ahead(jump.to, time)) {
            self.unmoved.entry(end).or_insert(time.max(*age));
            time += jump.to - jump.from;
        }
        *age = time.max(*age);
    }

    /// The store time of the last message, even if the message has expired.
    pub fn last_stored_at(&self) -> Timestamp {
        self.last_stored_at
    }

    pub fn forget_before(&mut self, log_start: LogOffset) {
        self.segments.retain(|&end, _| end > log_start);
        self.unmoved.retain(|&end, _| end > log_start);
    }

    /// The time of the last reading, which is the only one that the ages are sure to agree with.
    pub fn now(&self) -> Timestamp {
        self.last_reading.map_or(Timestamp(0), |reading| reading.wall)
    }

    pub fn last_reading(&self) -> Option<Reading> {
        self.last_reading
    }

    /// The time, unless the clock has leapt forward within `patience`. Then it is the time without that.
    fn steady_time(&self, patience: Duration) -> Timestamp {
        let doubt = self.doubt.zip(self.last_reading);
        let doubt = doubt.map(|(then, now)| (then.wall, now.instant - then.instant));
        doubt
            .filter(|it| it.1 < patience)
            .map_or(self.now(), |(wall, since)| wall.after(since).min(self.now()))
    }

    /// A topic's messages from before this time are past its `retention`. A leap of the clock counts
    /// only after a day, or after `retention`, when all that preceded the leap is due anyway.
    pub fn horizon(&self, retention: Duration) -> Timestamp {
        self.steady_time(retention.min(DOUBTFUL_GAP)).before(retention)
    }

    /// Sees to it that no jump of the wall clock expires anything, and logs each jump.
    pub fn follow_clock(&mut self, now: Reading, retention: Option<Duration>, log_end: LogOffset) {
        match self.last_reading {
            None => {
                self.check_clock_at_start(retention, now.wall);
                let last = self.last_stored_at;
                let is_doubtful = last.0 > 0 && last.after(DOUBTFUL_GAP) < now.wall;
                self.doubt = is_doubtful.then_some(Reading { wall: last, ..now });
            }
            // Two threads read the clocks, and one may overtake the other.
            Some(earlier) if now.instant < earlier.instant => return,
            Some(earlier) => self.idle += now.instant - earlier.instant,
        }
        let earlier = self.last_reading.replace(now);
        if let Some(jump) = earlier.and_then(|earlier| now.jump_since(earlier)) {
            tracing::warn!("the clock has jumped {jump}; no message expires sooner for that");
            self.follow(jump, log_end);
            let wall = self.steady_time(DOUBTFUL_GAP).min(jump.from);
            self.doubt = (jump.to > jump.from).then_some(Reading { wall, ..now });
            self.has_moved = true;
        }
        let had_future = retention.is_some_and(|it| self.drop_future(it, now.wall));
        // A slave whose master's clock is ahead finds such an age at every reading.
        self.has_moved |= had_future && earlier.is_none();
    }

    fn check_clock_at_start(&mut self, retention: Option<Duration>, now: Timestamp) {
        if is_far_ahead(self.last_stored_at, now) {
            tracing::warn!(
                "the last message's store time is {} ahead of the clock; one of them is wrong, \
                 and new messages get the clock's time",
                distance(self.last_stored_at, now)
            );
        }
        if let Some(since) = retention.and_then(|it| self.skip_gap(it, now)) {
            tracing::warn!(
                "by the clock, messages from {} ago are all overdue; the clock may have jumped \
                 forward, so --retention does not count that time",
                distance(since, now)
            );
            self.has_moved = true;
        }
    }

    /// Keeps each segment as old as it was.
    fn follow(&mut self, jump: Jump, log_end: LogOffset) {
        self.forward = Some(jump).filter(|jump| jump.to > jump.from);
        if self.forward.is_none() {
            for (end, &unmoved) in &self.unmoved {
                let back = |age: Timestamp| Timestamp(age.0.saturating_sub(jump.from - jump.to));
                self.segments.entry(*end).and_modify(|age| *age = back(*age).max(unmoved));
            }
            return;
        }
        self.move_forward(jump);
        // The segment in use may have frames on their way, and a replay would not know of the jump.
        self.segments.range_mut(log_end..).for_each(|(_, age)| *age = jump.to.max(*age));
    }

    fn move_forward(&mut self, Jump { from, to }: Jump) {
        let mut next_is_ahead = false;
        for (&end, age) in self.segments.iter_mut().rev() {
            let is_ahead = is_far_ahead(*age, from);
            if !is_ahead {
                self.unmoved.entry(end).or_insert(*age);
                *age += to - from;
            } else if !next_is_ahead {
                // The clock went back in this segment, so its age may hide newer messages.
                *age = to.max(*age);
            }
            next_is_ahead = is_ahead;
        }
    }

    /// No message is newer than the present. So an age that is far in the future becomes `now`,
    /// and no longer hides the messages that its segment gets later. If the clock itself is
    /// wrong, its correction is a jump or a doubtful gap, and moves the age along.
    fn drop_future(&mut self, retention: Duration, now: Timestamp) -> bool {
        let (limit, mut has_changed) = (now.after(retention.max(DOUBTFUL_GAP)), false);
        for (end, age) in self.segments.iter_mut().filter(|(_, age)| **age > limit) {
            (*age, has_changed) = (now, true);
            self.unmoved.remove(end);
        }
        has_changed
    }

    /// A start cannot tell a long stop from a clock that is far ahead. So if the ages leave a gap
    /// that no running broker does, the time since the gap began is not counted. Returns its start.
    fn skip_gap(&mut self, retention: Duration, now: Timestamp) -> Option<Timestamp> {
        let mut times = Vec::from_iter(self.segments.values().copied().filter(|&age| age < now));
        times.push(now);
        times.sort_unstable();
        let is_gap = |pair: &&[Timestamp]| pair[0].after(retention.max(DOUBTFUL_GAP)) < pair[1];
        let from = times.windows(2).rfind(is_gap)?[0];
        self.move_forward(Jump { from, to: now });
        Some(from)
    }

    /// The end of the segments whose messages are all too old at `now`.
    pub fn too_old(&self, retention: Option<Duration>, now: Timestamp) -> LogOffset {
        let (mut old_end, Some(retention)) = (LogOffset(0), retention) else { return LogOffset(0) };
        let is_old = |time: Timestamp| time.after(retention) < now;
        if self.idle > retention {
            return self.segments.keys().next_back().copied().unwrap_or_default();
        }
        for (&end, &age) in &self.segments {
            if is_old(age) {
                old_end = end;
            } else if !is_far_ahead(age, now) {
                return old_end;
            }
        }
        old_end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000;
    const YEAR: u64 = 8760;
    const RETENTION: Duration = Duration::from_secs(72 * 3600);

    /// Hours after a day in 2023.
    fn at(hours: u64) -> Timestamp {
        Timestamp(1_700_000_000_000 + hours * HOUR)
    }

    /// Segment `n` ends at `n`, counted from 1.
    fn ages(times: &[Timestamp]) -> Ages {
        let segments = (1..).map(LogOffset).zip(times.iter().copied()).collect();
        Ages { segments, last_stored_at: times[times.len() - 1], ..Ages::default() }
    }

    fn expired(ages: &Ages, now: Timestamp) -> u64 {
        ages.too_old(Some(RETENTION), now).0
    }

    #[test]
    fn a_jump_forward_and_its_correction_change_no_segments_time_to_live() {
        let mut ages = ages(&[at(0), at(10), at(20)]);
        ages.follow(Jump { from: at(20), to: at(YEAR + 20) }, LogOffset(3));
        assert_eq!([20, 73, 83, 93].map(|it| expired(&ages, at(YEAR + it))), [0, 1, 2, 3]);
        ages.follow(Jump { from: at(YEAR + 21), to: at(21) }, LogOffset(3));
        assert_eq!([21, 73, 83, 93].map(|it| expired(&ages, at(it))), [0, 1, 2, 3]);
    }

    #[test]
    fn a_clock_that_falls_to_1970_and_returns_expires_nothing_early() {
        let mut ages = ages(&[at(0), at(10)]);
        ages.follow(Jump { from: at(10), to: Timestamp(0) }, LogOffset(2));
        ages.note_time(LogOffset(3), Timestamp(HOUR));
        assert_eq!(expired(&ages, Timestamp(HOUR)), 0);
        ages.follow(Jump { from: Timestamp(HOUR), to: at(11) }, LogOffset(4));
        assert_eq!([11, 73, 83, 84].map(|it| expired(&ages, at(it))), [0, 1, 1, 3]);
    }

    #[test]
    fn a_segment_from_the_future_goes_with_the_next_or_after_a_retention_without_messages() {
        let mut ages = ages(&[at(0), at(YEAR), at(20), at(YEAR)]);
        assert_eq!([73, 92, 93, 999].map(|it| expired(&ages, at(it))), [1, 1, 3, 3]);
        ages.idle = RETENTION + Duration::from_secs(1);
        assert_eq!(expired(&ages, at(93)), 4);
    }

    #[test]
    fn an_age_far_in_the_future_counts_from_when_it_is_noticed() {
        let mut ages = ages(&[at(0), at(YEAR)]);
        assert!(ages.drop_future(RETENTION, at(5)) && !ages.drop_future(RETENTION, at(5)));
        ages.note_time(LogOffset(2), at(10));
        assert_eq!([73, 82, 83].map(|it| expired(&ages, at(it))), [1, 1, 2]);
        ages.drop_future(RETENTION, Timestamp(0));
        assert_eq!(
            (ages.skip_gap(RETENTION, at(20)), expired(&ages, at(92))),
            (Some(Timestamp(0)), 0)
        );
    }

    #[test]
    fn a_second_jump_forward_spares_what_was_stored_since_the_first() {
        let mut ages = ages(&[at(YEAR)]);
        ages.note_time(LogOffset(1), at(70));
        ages.note_time(LogOffset(2), at(71));
        ages.follow(Jump { from: at(73), to: at(YEAR + 73) }, LogOffset(2));
        assert_eq!(expired(&ages, at(YEAR + 73)), 0);
    }

    #[test]
    fn a_clock_that_is_corrected_only_in_part_expires_nothing() {
        let mut ages = ages(&[at(0)]);
        ages.follow(Jump { from: at(0), to: at(YEAR) }, LogOffset(1));
        assert_eq!(expired(&ages, at(YEAR - 1)), 0);
    }

    #[test]
    fn a_topics_retention_heeds_a_leap_of_the_clock_only_after_a_day() {
        let (mut ages, start) = (ages(&[at(99)]), std::time::Instant::now());
        let mut horizon = |hours: u64, wall| {
            let instant = start + Duration::from_secs(hours * 3600);
            ages.follow_clock(Reading { instant, wall: at(wall) }, None, LogOffset(1));
            ages.horizon(RETENTION)
        };
        let readings = [(0, 100), (1, YEAR), (2, YEAR + 1), (3, 103), (4, YEAR), (29, YEAR + 25)];
        let expected = [28, 29, 30, 31, 32, YEAR + 25 - 72];
        assert_eq!(readings.map(|(hours, wall)| horizon(hours, wall)), expected.map(at));
    }

    #[test]
    fn a_start_skips_only_a_gap_longer_than_the_retention_and_than_a_day() {
        let table = [
            (&[at(0), at(10)][..], at(82), None, 1),
            (&[at(0), at(10)], at(83), Some(at(10)), 0),
            (&[at(0), at(80), at(YEAR)], at(YEAR + 1), Some(at(80)), 1),
            (&[at(0), at(70), at(YEAR)], at(80), None, 1),
        ];
        for (times, now, gap_start, count) in table {
            let mut ages = ages(times);
            assert_eq!((ages.skip_gap(RETENTION, now), expired(&ages, now)), (gap_start, count));
        }
        let gaps = [24, 25].map(|now| ages(&[at(0)]).skip_gap(Duration::from_secs(60), at(now)));
        assert_eq!(gaps, [None, Some(at(0))]);
    }
}
