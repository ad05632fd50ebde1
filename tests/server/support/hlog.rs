//! Reads `.hlog` files back.

use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

/// How many values the intervals with this tag have.
pub fn logged(log: &[u8], tag: Option<&str>) -> u64 {
    let counts = IntervalLogIterator::new(log).map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) if interval.tag().map(|it| it.as_str()) == tag => {
            use base64::prelude::*;
            let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
            let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &*bytes).unwrap();
            histogram.len()
        }
        _ => 0,
    });
    counts.sum()
}
