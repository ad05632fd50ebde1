//! A series of runs at rising rates, and the knee of their latency.

use super::result::Run;

/// Without a list of rates, a sweep offers these percentages of the peak.
const PERCENTAGES: [u64; 9] = [5, 15, 30, 45, 60, 70, 80, 90, 100];
/// Latency has taken off when p99 is this many times the lowest of the sweep.
const TAKE_OFF: u64 = 5;

pub fn rates_up_to(peak: &Run) -> Vec<u64> {
    let two_digits = |rate: u64| rate - rate % 10u64.pow(rate.ilog10().saturating_sub(1));
    let peak = peak.messages_per_second as u64;
    let mut rates = PERCENTAGES.map(|share| two_digits((peak * share / 100).max(1))).to_vec();
    rates.dedup();
    rates
}

/// Whether the broker took all that was offered.
pub fn kept_up(run: &Run) -> bool {
    run.faults.unsent == 0 && run.faults.errors == 0
}

/// The highest rate that the broker kept up with before its latency took off.
pub fn knee(runs: &[Run]) -> Option<u64> {
    let points = || {
        let sustained = runs.iter().filter(|run| kept_up(run));
        sustained.filter_map(|run| Some((run.settings.rate?, run.ack_us.as_ref()?.figures.p99)))
    };
    let lowest = points().map(|(_, p99)| p99).min()?;
    points().filter(|(_, p99)| *p99 <= lowest * TAKE_OFF).map(|(rate, _)| rate).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::result::Latency;

    #[test]
    fn the_knee_is_the_last_sustained_rate_with_a_low_p99() {
        let run = |(rate, p99, unsent)| {
            let (mut run, mut ack) = (Run::default(), Latency::default());
            (run.settings.rate, run.faults.unsent, ack.figures.p99) = (rate, unsent, p99);
            Run { ack_us: Some(ack), ..run }
        };
        let runs = [(None, 1, 0), (Some(1), 300, 0), (Some(2), 200, 0), (Some(3), 900, 0)];
        let overloaded = [(Some(4), 1100, 0), (Some(5), 100, 7)];
        assert_eq!(knee(&Vec::from_iter(runs.into_iter().chain(overloaded).map(run))), Some(3));
        assert_eq!(knee(&[run(overloaded[1])]), None);
    }
}
