//! The histograms that each thread of the broker keeps for itself, with no lock and no atomic.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Distribution, Histogram};

/// The name of all of a broker's threads together.
pub const ALL_THREADS: &str = "all";

/// What is measured. Scripts rely on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// For each send, its stages in order, and their sum. Only a synchronous master has `Slave`.
    Parse,
    Ring,
    Write,
    Slave,
    Reply,
    Send,
    /// From a commit until the queue's owner has indexed the message and woken its pulls.
    Index,
    Sync,
    Pull,
    DiskPull,
    /// One turn of a thread's loop. All else on its core waits for it.
    Turn,
    /// Sizes, not times: of each write to the log.
    BatchMessages,
    BatchBytes,
}

impl Stage {
    pub const ALL: [Self; 13] = {
        use Stage::*;
        [
            Parse,
            Ring,
            Write,
            Slave,
            Reply,
            Send,
            Index,
            Sync,
            Pull,
            DiskPull,
            Turn,
            BatchMessages,
            BatchBytes,
        ]
    };

    /// The parts of [`Send`](Self::Send).
    pub const OF_SEND: [Self; 5] = [Self::Parse, Self::Ring, Self::Write, Self::Slave, Self::Reply];

    /// As in JSON.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    /// Times are in nanoseconds.
    pub fn is_time(self) -> bool {
        self < Self::BatchMessages
    }
}

/// A histogram with two significant digits. Its size follows its largest value, so an idle thread's
/// is small.
pub fn histogram() -> Histogram {
    Histogram::new(2).expect("the precision is valid")
}

#[derive(Clone)]
pub struct Recorder {
    histograms: [Histogram; Stage::ALL.len()],
    /// Messages pulled from memory, and from the disk.
    pub cache_hits: u64,
    pub cache_misses: u64,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { histograms: Stage::ALL.map(|_| histogram()), cache_hits: 0, cache_misses: 0 }
    }
}

impl Recorder {
    #[inline]
    pub fn time(&mut self, stage: Stage, time: Duration, count: u64) {
        self.value(stage, time.as_nanos() as u64, count);
    }

    #[inline]
    pub fn value(&mut self, stage: Stage, value: u64, count: u64) {
        // Recording fails only for a value of centuries.
        let _ = self.histograms[stage as usize].record_n(value, count);
    }

    pub fn measurements(&self) -> Measurements {
        let buckets = |histogram: &Histogram| {
            histogram
                .iter_recorded()
                .map(|it| (it.value_iterated_to(), it.count_at_value()))
                .collect()
        };
        let stages = Stage::ALL.into_iter().zip(self.histograms.iter().map(buckets)).collect();
        Measurements { stages, cache_hits: self.cache_hits, cache_misses: self.cache_misses }
    }
}

/// A recorder's totals since its start, as they travel to `ringmq latency`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurements {
    /// The count in each bucket, by the bucket's highest value.
    pub(super) stages: BTreeMap<Stage, BTreeMap<u64, u64>>,
    pub cache_hits: u64,
    pub cache_misses: u64,
}

impl Measurements {
    fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// False if a count has fallen, as it does when the broker restarts.
    pub fn follows(&self, earlier: &Self) -> bool {
        earlier.stages.iter().all(|(stage, buckets)| {
            let own = |value| self.stages.get(stage).and_then(|it| it.get(value));
            buckets.iter().all(|(value, count)| own(value) >= Some(count))
        })
    }

    pub fn subtract(&mut self, earlier: &Self) {
        self.combine(earlier, u64::saturating_sub);
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        for (stage, buckets) in &other.stages {
            let own = self.stages.entry(*stage).or_default();
            for (value, count) in buckets {
                let own = own.entry(*value).or_default();
                *own = operation(*own, *count);
            }
        }
        self.cache_hits = operation(self.cache_hits, other.cache_hits);
        self.cache_misses = operation(self.cache_misses, other.cache_misses);
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }

    pub fn remove(&mut self, stage: Stage) {
        self.stages.remove(&stage);
    }

    /// The figures of each stage that has any.
    pub fn distributions(&self) -> impl Iterator<Item = (Stage, Distribution)> {
        self.histograms().filter_map(|(stage, it)| Some((stage, Distribution::of(&it)?)))
    }

    pub fn histograms(&self) -> impl Iterator<Item = (Stage, Histogram)> {
        self.stages.keys().map(|stage| (*stage, self.histogram(*stage)))
    }

    pub fn histogram(&self, stage: Stage) -> Histogram {
        let (mut histogram, buckets) = (histogram(), self.stages.get(&stage).into_iter().flatten());
        for (value, count) in buckets.filter(|(_, count)| **count > 0) {
            let _ = histogram.record_n(*value, *count);
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_forgets_the_outliers_before_it() {
        let mut recorder = Recorder::default();
        recorder.value(Stage::BatchBytes, 1_000_000, 1);
        let earlier = recorder.measurements();
        recorder.value(Stage::BatchBytes, 200, 3);
        let mut interval = recorder.measurements();
        interval.subtract(&earlier);
        let found = interval.histograms().filter(|(_, histogram)| !histogram.is_empty());
        let found = Vec::from_iter(found.map(|(stage, it)| (stage, it.len(), it.max())));
        assert_eq!(found, [(Stage::BatchBytes, 3, 200)]);
    }
}
