//! The files of a run, in the formats of the standard HdrHistogram tools.

use std::io;
use std::path::{Path, PathBuf};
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
            let path = |ending| PathBuf::from(format!("{prefix}-{kind}.{ending}"));
            write_file(&path("hlog"), &log.text)?;
            write_file(&path("hgrm"), percentile_table(total).as_bytes())?;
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
    let mut text = String::from("       Value     Percentile TotalCount 1/(1-Percentile)\n\n");
    let (mut count, unit) = (0, Unit::Microseconds.per_millisecond());
    for step in histogram.iter_quantiles(5) {
        let (value, quantile) =
            (step.value_iterated_to() as f64 / unit, step.quantile_iterated_to());
        count += step.count_since_last_iteration();
        text += &format!("{value:12.3} {quantile:.12} {count:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text.push('\n');
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|it| it / unit);
    text += &format!("#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n");
    text + &format!("#[Max     = {max:12.3}, Total count    = {count:12}]\n")
}
