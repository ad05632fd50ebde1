//! One node's histograms over the last day, in intervals that get longer with their age.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::message::Timestamp;
use crate::metrics::{ALL_THREADS, Histogram, Measurements, Packed, Stage, histogram};

/// For each tier, in milliseconds: the length of its intervals, and the age at which they leave it.
const TIERS: [(u64, u64); 3] =
    [(1000, 5 * MINUTE), (10_000, 60 * MINUTE), (5 * MINUTE, 1440 * MINUTE)];
const MINUTE: u64 = 60_000;

/// What was recorded between two readings.
pub struct Interval {
    pub time: Range<Timestamp>,
    /// Each thread's name and its stages, after those of all threads together.
    threads: Vec<(String, [Packed; Stage::ALL.len()])>,
}

impl Interval {
    fn new(time: Range<Timestamp>, threads: &[(String, Measurements)]) -> Self {
        let all = (ALL_THREADS.into(), Measurements::sum(threads.iter().map(|it| &it.1)));
        let pack = |(name, it): &(String, Measurements)| {
            (name.clone(), Stage::ALL.map(|stage| Packed::of(&it.histogram(stage))))
        };
        Self { time, threads: [&all].into_iter().chain(threads).map(pack).collect() }
    }

    fn merge(parts: &[Arc<Self>]) -> Self {
        let names = BTreeSet::from_iter(parts.iter().flat_map(|it| it.threads()));
        let pack = |name: &str| Stage::ALL.map(|stage| Packed::of(&Self::sum(parts, name, stage)));
        let threads = names.into_iter().map(|name| (name.into(), pack(name))).collect();
        Self { time: parts[0].time.start..parts[parts.len() - 1].time.end, threads }
    }

    pub fn threads(&self) -> impl Iterator<Item = &str> {
        self.threads.iter().map(|it| &*it.0)
    }

    pub fn sum(parts: &[Arc<Self>], thread: &str, stage: Stage) -> Histogram {
        let mut sum = histogram();
        for (_, stages) in parts.iter().flat_map(|it| &it.threads).filter(|it| it.0 == thread) {
            stages[stage as usize].add_to(&mut sum);
        }
        sum
    }

    fn bytes(&self) -> usize {
        self.threads.iter().flat_map(|it| &it.1).map(Packed::bytes).sum()
    }
}

#[derive(Default)]
pub struct History {
    /// Each is oldest first, and the first has the newest intervals.
    tiers: [VecDeque<Arc<Interval>>; TIERS.len()],
    /// Each thread's totals at the latest reading.
    latest: Option<(Timestamp, Vec<(String, Measurements)>)>,
}

impl History {
    /// Takes the totals that the node has just given. The oldest intervals go until the rest fit `room`.
    pub fn note(&mut self, now: Timestamp, mut threads: Vec<(String, Measurements)>, room: usize) {
        let now = Timestamp((now.0 + 500) / 1000 * 1000);
        if self.latest.as_ref().is_some_and(|(at, _)| *at == now) {
            return;
        }
        let Some((then, before)) = self.latest.replace((now, threads.clone())) else { return };
        let pairs = || threads.iter().zip(&before);
        let is_same_run = pairs().all(|(now, then)| now.0 == then.0 && now.1.follows(&then.1));
        if now < then {
            // The clock has been set back, and intervals must stay in order.
            self.tiers.iter_mut().for_each(|tier| tier.retain(|it| it.time.end <= now));
        } else if is_same_run && threads.len() == before.len() {
            threads.iter_mut().zip(&before).for_each(|(now, then)| now.1.subtract(&then.1));
            self.tiers[0].push_back(Interval::new(then..now, &threads).into());
        }
        self.age(now);
        let mut bytes: usize = self.tiers.iter().flatten().map(|it| it.bytes()).sum();
        while bytes > room
            && let Some(oldest) = self.tiers.iter_mut().rev().find_map(VecDeque::pop_front)
        {
            bytes -= oldest.bytes();
        }
    }

    fn age(&mut self, now: Timestamp) {
        for (at, (_, kept)) in TIERS.into_iter().enumerate() {
            let length = TIERS.get(at + 1).map_or(1, |next| next.0);
            while let Some(end) =
                self.tiers[at].front().map(|it| it.time.end.0.next_multiple_of(length))
                && end + kept < now.0
            {
                let count = self.tiers[at].partition_point(|it| it.time.end.0 <= end);
                let parts = Vec::from_iter(self.tiers[at].drain(..count));
                if let Some(next) = self.tiers.get_mut(at + 1) {
                    next.push_back(Interval::merge(&parts).into());
                }
            }
        }
    }

    pub fn read_at(&self) -> Option<Timestamp> {
        Some(self.latest.as_ref()?.0)
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.read_at().is_none_or(|at| now - at > TIERS[TIERS.len() - 1].1)
    }

    /// Oldest first.
    pub fn intervals(&self) -> Vec<Arc<Interval>> {
        self.tiers.iter().rev().flatten().cloned().collect()
    }

    /// All that the node has recorded since it started at `start`.
    pub fn since_start(&self, start: Timestamp) -> Option<Arc<Interval>> {
        self.latest.as_ref().map(|(at, threads)| Interval::new(start.min(*at)..*at, threads).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Recorder;

    fn sends(history: &History) -> u64 {
        Interval::sum(&history.intervals(), ALL_THREADS, Stage::Send).len()
    }

    /// One send and one reading each second.
    fn record(history: &mut History, recorder: &mut Recorder, seconds: Range<u64>, room: usize) {
        for second in seconds {
            recorder.value(Stage::Send, 1000 + second % 3, 1);
            let threads = vec![("shard-0".into(), recorder.measurements())];
            history.note(Timestamp(second * 1000 + 3), threads, room);
        }
    }

    #[test]
    fn old_intervals_merge_and_lose_nothing() {
        let mut history = History::default();
        record(&mut history, &mut Recorder::default(), 0..4001, usize::MAX);
        assert_eq!(sends(&history), 4000);
        assert_eq!(history.tiers.each_ref().map(VecDeque::len), [310, 339, 1]);
        assert!(history.intervals().is_sorted_by(|a, b| a.time.end == b.time.start));
    }

    #[test]
    fn a_restart_leaves_a_gap_and_the_oldest_make_room() {
        let mut history = History::default();
        record(&mut history, &mut Recorder::default(), 0..11, usize::MAX);
        let mut restarted = Recorder::default();
        record(&mut history, &mut restarted, 11..22, usize::MAX);
        assert_eq!(sends(&history), 20);
        let room = history.intervals()[0].bytes() * 5;
        record(&mut history, &mut restarted, 22..23, room);
        assert_eq!((sends(&history), history.intervals()[0].time.start), (5, Timestamp(17_000)));
    }
}
