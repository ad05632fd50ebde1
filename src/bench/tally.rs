//! What happened in a stretch of time.

use std::time::Duration;

use crate::metrics::Histogram;

/// Latencies in microseconds, to three significant digits. The histogram grows with its largest
/// value, since the time that goes into each second's histograms may be taken from the generator.
#[derive(Clone)]
pub struct Micros(pub Histogram);

impl Default for Micros {
    fn default() -> Self {
        Self(Histogram::new(3).expect("the precision is valid"))
    }
}

impl Micros {
    #[inline]
    pub fn record(&mut self, latency: Duration, count: u64) {
        const HOUR: Duration = Duration::from_secs(3600);
        let recorded = self.0.record_n(latency.min(HOUR).as_micros() as u64, count);
        recorded.expect("the histogram grows to fit");
    }

    pub fn max(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.max())
    }

    pub fn p99(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(0.99))
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub acknowledged: u64,
    pub consumed: u64,
    pub replayed: u64,
    pub replayed_bytes: u64,
    /// When the last send or replaying pull was answered, counted from the start of the run.
    pub answered_at: Duration,
    pub errors: u64,
    pub first_error: Option<String>,
    pub ack: Micros,
    pub end_to_end: Micros,
    pub generator_lag: Micros,
}

impl Tally {
    #[cold]
    pub fn refused(&mut self, what: &str, code: i32, cause: &str, count: u64) {
        self.errors += count;
        self.first_error
            .get_or_insert_with(|| format!("a {what} was answered with code {code}, {cause:?}"));
    }

    pub fn add(&mut self, other: &Self) {
        self.acknowledged += other.acknowledged;
        self.consumed += other.consumed;
        self.replayed += other.replayed;
        self.replayed_bytes += other.replayed_bytes;
        self.answered_at = self.answered_at.max(other.answered_at);
        self.errors += other.errors;
        self.first_error = self.first_error.take().or_else(|| other.first_error.clone());
        self.ack.0 += &other.ack.0;
        self.end_to_end.0 += &other.end_to_end.0;
        self.generator_lag.0 += &other.generator_lag.0;
    }
}
