//! The statistics of timers that the scheduler publishes, so that a tool need not wait for it.

use std::collections::VecDeque;

use crate::message::Timestamp;

/// Rates are averages over this many seconds.
const RATE_SECONDS: u64 = 10;

/// What has happened to timers since the scheduler's last report. Retries count too.
#[derive(Clone, Copy, Default)]
pub struct TimerReport {
    /// None if the store could not count them.
    pub pending: Option<u64>,
    pub next_due: Option<Timestamp>,
    pub set: u64,
    pub ended: u64,
}

#[derive(Default)]
pub struct TimerStats {
    pending: u64,
    next_due: Option<Timestamp>,
    /// The newest seconds since the Unix epoch, each with the timers that were set and that ended.
    seconds: VecDeque<(u64, [u64; 2])>,
}

impl TimerStats {
    pub fn note(&mut self, report: TimerReport, now: Timestamp) {
        (self.pending, self.next_due) = (report.pending.unwrap_or(self.pending), report.next_due);
        match self.seconds.back_mut() {
            Some((second, [set, ended])) if *second == now.0 / 1000 => {
                (*set, *ended) = (*set + report.set, *ended + report.ended);
            }
            _ => self.seconds.push_back((now.0 / 1000, [report.set, report.ended])),
        }
        if self.seconds.len() > RATE_SECONDS as usize {
            self.seconds.pop_front();
        }
    }

    /// Apache's keys of the runtime info.
    pub fn table(&self, now: Timestamp) -> [(&'static str, String); 5] {
        let is_recent = |second: u64| (second..second + RATE_SECONDS).contains(&(now.0 / 1000));
        let [set, ended] = [0, 1].map(|which| {
            let recent = self.seconds.iter().filter(|(second, _)| is_recent(*second));
            let count: u64 = recent.map(|(_, counts)| counts[which]).sum();
            format!("{:.1}", count as f64 / RATE_SECONDS as f64)
        });
        [
            ("timerCongestNum", self.pending.to_string()),
            ("timerReadBehind", self.next_due.map_or(0, |due| (now - due) / 1000).to_string()),
            // A timer is scheduled by the write that stores it, so none waits to be.
            ("timerOffsetBehind", "0".into()),
            ("timerEnqueueTps", set),
            ("timerDequeueTps", ended),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lateness_grows_and_rates_fall_while_the_scheduler_is_silent() {
        let mut stats = TimerStats::default();
        let report =
            TimerReport { pending: Some(7), next_due: Some(Timestamp(5000)), set: 20, ended: 5 };
        [1000, 1500, 4000].into_iter().for_each(|now| stats.note(report, Timestamp(now)));
        let values = |now| stats.table(Timestamp(now)).map(|(_, value)| value);
        assert_eq!(values(4500), ["7", "0", "0", "6.0", "1.5"]);
        assert_eq!(values(11_000), ["7", "6", "0", "2.0", "0.5"]);
        assert_eq!(values(14_000), ["7", "9", "0", "0.0", "0.0"]);
    }
}
