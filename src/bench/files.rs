//! The files of a run, in the formats of the standard HdrHistogram tools.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::tally::Tally;
use crate::metrics::Histogram;

/// Histograms hold microseconds, and the text in these files is in milliseconds, as is usual.
const MICROS_PER_UNIT: f64 = 1000.0;

/// The histograms of the measured period, and of each interval in it.
#[derive(Default)]
pub struct Recording {
    pub(super) started_at: Option<SystemTime>,
    pub(super) total: Tally,
    length: Duration,
    ack_log: Vec<u8>,
    end_to_end_log: Vec<u8>,
}

impl Recording {
    pub(super) fn add(&mut self, length: Duration, tally: &Tally) {
        self.total.add(tally);
        let logs = [(&mut self.ack_log, &tally.ack), (&mut self.end_to_end_log, &tally.end_to_end)];
        for (log, micros) in logs {
            let (mut serializer, mut builder) =
                (V2DeflateSerializer::new(), IntervalLogWriterBuilder::new());
            if let (true, Some(start)) = (log.is_empty(), self.started_at) {
                builder.with_start_time(start).with_base_time(start);
                builder.add_comment(
                    "In microseconds: pass -outputValueUnitRatio 1000 for milliseconds",
                );
            }
            let writer = builder
                .with_max_value_divisor(MICROS_PER_UNIT)
                .begin_log_with(log, &mut serializer);
            let written = writer
                .map(|mut it| it.write_histogram(&micros.0, self.length, length, None::<Tag>));
            assert!(matches!(written, Ok(Ok(()))), "writing to memory cannot fail");
        }
        self.length += length;
    }

    /// Writes `<prefix>-ack` and `<prefix>-end-to-end`, each as `.hlog` and `.hgrm`.
    pub fn write(&self, prefix: &str) -> io::Result<()> {
        let kinds = [
            ("ack", &self.ack_log, &self.total.ack.0),
            ("end-to-end", &self.end_to_end_log, &self.total.end_to_end.0),
        ];
        for (kind, log, total) in kinds.into_iter().filter(|(.., total)| !total.is_empty()) {
            write_file(format!("{prefix}-{kind}.hlog").as_ref(), log)?;
            write_file(
                format!("{prefix}-{kind}.hgrm").as_ref(),
                percentile_table(total).as_bytes(),
            )?;
        }
        Ok(())
    }
}

pub fn write_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    std::fs::write(path, contents)
        .map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
}

fn percentile_table(histogram: &Histogram) -> String {
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let mut count = 0;
    for step in histogram.iter_quantiles(5) {
        let (value, quantile) =
            (step.value_iterated_to() as f64 / MICROS_PER_UNIT, step.quantile_iterated_to());
        count += step.count_since_last_iteration();
        let inverse = if quantile < 1.0 {
            format!(" {:14.2}", 1.0 / (1.0 - quantile))
        } else {
            String::new()
        };
        let _ = writeln!(text, "{value:12.3} {quantile:.12} {count:10}{inverse}");
    }
    let [mean, deviation, max] = [histogram.mean(), histogram.stdev(), histogram.max() as f64]
        .map(|it| it / MICROS_PER_UNIT);
    let _ = writeln!(text, "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]");
    let _ = writeln!(text, "#[Max     = {max:12.3}, Total count    = {count:12}]");
    text
}
