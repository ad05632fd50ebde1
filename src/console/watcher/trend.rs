//! How one figure has moved in the last hour, in few points.

use std::collections::VecDeque;
use std::time::Duration;

use crate::message::Timestamp;

const KEPT: Duration = Duration::from_secs(3600);
/// All points but the latest are at least this far apart.
const SPACING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Trend(VecDeque<(Timestamp, u64)>);

impl Trend {
    pub fn note(&mut self, now: Timestamp, value: u64) {
        let mut latest = self.0.iter().rev();
        if let (Some(last), Some(before)) = (latest.next(), latest.next())
            && (last.0 < before.0.after(SPACING) || [last.1, before.1] == [value; 2])
        {
            self.0.pop_back();
        }
        self.0.push_back((now, value));
        // The last point before the hour stays, since it says what the hour began with.
        while self.0.get(1).is_some_and(|(at, _)| at.after(KEPT) < now) {
            self.0.pop_front();
        }
    }

    pub fn last_hour(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        let start = self.0.back().map_or(Timestamp(0), |(at, _)| at.before(KEPT));
        self.0.iter().map(move |(at, value)| (start.max(*at), *value))
    }

    /// `None` before the first point.
    pub fn at(&self, time: Timestamp) -> Option<u64> {
        let later = self.0.partition_point(|(at, _)| *at <= time);
        Some(self.0[later.checked_sub(1)?].1)
    }

    /// By how much it has grown, and since when, if it has in three steps that each take `step` or more.
    pub fn steady_growth(&self, step: Duration) -> Option<(u64, Timestamp)> {
        let mut points = self.0.iter().rev();
        let latest = points.next()?;
        let mut start = latest;
        for _ in 0..3 {
            start = points.find(|it| it.0.after(step) <= start.0).filter(|it| it.1 < start.1)?;
        }
        Some((latest.1 - start.1, start.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(seconds: u64, value: impl Fn(u64) -> u64) -> Trend {
        let mut trend = Trend::default();
        (0..=seconds).for_each(|at| trend.note(Timestamp(at * 1000), value(at)));
        trend
    }

    #[test]
    fn it_keeps_an_hour_and_nothing_of_a_flat_stretch() {
        assert_eq!(trend(10_000, |_| 7).0.len(), 2);
        let rising = trend(10_000, |at| at);
        assert!((720..=723).contains(&rising.0.len()));
        assert_eq!(rising.at(Timestamp(10_000_000)), Some(10_000));
        assert_eq!(rising.at(Timestamp(6_000_000)), None);
    }

    #[test]
    fn one_burst_is_no_steady_growth() {
        let growth = |it: Trend| it.steady_growth(Duration::from_secs(10));
        assert_eq!(growth(trend(60, |at| at * 10)), Some((300, Timestamp(30_000))));
        let seldom = Trend((0..4).map(|at| (Timestamp(at * 60_000), at)).collect());
        assert_eq!(growth(seldom), Some((3, Timestamp(0))));
        assert_eq!(growth(trend(60, |at| if at > 45 { 1000 } else { 0 })), None);
        assert_eq!(growth(trend(60, |at| 1000 - at)), None);
    }
}
