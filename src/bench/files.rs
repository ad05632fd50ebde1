//! The files of a run, in the formats of the standard HdrHistogram tools.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::tally::Tally;
use crate::metrics::{Histogram, IntervalLog, Unit};

/// The histograms of the measured period, and of each interval in it.
pub struct Recording {
    pub(super) total: Tally,
    length: Duration,
    ack_log: IntervalLog,
    end_to_end_log: IntervalLog,
}

impl Recording {
    pub(super) fn starting_now() -> Self {
        let start = SystemTime::now();
        let [ack_log, end_to_end_log] =
            [(); 2].map(|()| IntervalLog::new(Unit::Microseconds, start));
        Self { total: Tally::default(), length: Duration::ZERO, ack_log, end_to_end_log }
    }

    pub(super) fn add(&mut self, length: Duration, tally: &Tally) {
        self.total.add(tally);
        self.ack_log.add(self.length, length, None, &tally.ack.0);
        self.end_to_end_log.add(self.length, length, None, &tally.end_to_end.0);
        self.length += length;
    }

    /// Writes `<prefix>-ack` and `<prefix>-end-to-end`, each as `.hlog` and `.hgrm`.
    pub fn write(&self, prefix: &str) -> io::Result<()> {
        let kinds = [
            ("ack", &self.ack_log, &self.total.ack.0),
            ("end-to-end", &self.end_to_end_log, &self.total.end_to_end.0),
        ];
        for (kind, log, total) in kinds.into_iter().filter(|(.., total)| !total.is_empty()) {
            write_file(format!("{prefix}-{kind}.hlog").as_ref(), &log.text)?;
            write_file(
                format!("{prefix}-{kind}.hgrm").as_ref(),
                percentile_table(total).as_bytes(),
            )?;
        }
        Ok(())
    }
}

pub fn write_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    std::fs::write(path, contents).map_err(|error| cannot_write(path, error))
}

pub fn cannot_write(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write {}: {error}", path.display()))
}

fn percentile_table(histogram: &Histogram) -> String {
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let (mut count, unit) = (0, Unit::Microseconds.per_millisecond());
    for step in histogram.iter_quantiles(5) {
        let (value, quantile) =
            (step.value_iterated_to() as f64 / unit, step.quantile_iterated_to());
        count += step.count_since_last_iteration();
        let inverse = if quantile < 1.0 {
            format!(" {:14.2}", 1.0 / (1.0 - quantile))
        } else {
            String::new()
        };
        let _ = writeln!(text, "{value:12.3} {quantile:.12} {count:10}{inverse}");
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|it| it / unit);
    let _ = writeln!(text, "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]");
    let _ = writeln!(text, "#[Max     = {max:12.3}, Total count    = {count:12}]");
    text
}
