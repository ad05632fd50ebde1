//! HdrHistogram's `.hlog` format: a compressed histogram for each interval.

use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Histogram;
use super::stages::{ALL_THREADS, Stage};

/// What the histograms count in. The text beside each is in milliseconds, as is usual.
#[derive(Clone, Copy)]
pub enum Unit {
    Microseconds,
    Nanoseconds,
}

impl Unit {
    pub fn per_millisecond(self) -> f64 {
        match self {
            Self::Microseconds => 1e3,
            Self::Nanoseconds => 1e6,
        }
    }
}

pub struct IntervalLog {
    unit: Unit,
    /// What has been written, unless its owner has taken it.
    pub text: Vec<u8>,
}

impl IntervalLog {
    pub fn new(unit: Unit, start: SystemTime) -> Self {
        let name = match unit {
            Unit::Microseconds => "microseconds",
            Unit::Nanoseconds => "nanoseconds",
        };
        let ratio = unit.per_millisecond();
        let comment = format!("In {name}: pass -outputValueUnitRatio {ratio} for milliseconds");
        let (mut text, mut builder) = (Vec::new(), IntervalLogWriterBuilder::new());
        builder.with_start_time(start).with_base_time(start).add_comment(&comment);
        let begun = builder.begin_log_with(&mut text, &mut V2DeflateSerializer::new()).is_ok();
        assert!(begun, "writing to memory cannot fail");
        Self { unit, text }
    }

    /// Adds a stage of one of a broker's threads, or of all of them. False if the thread's name
    /// cannot be in a tag.
    pub fn add_stage(
        &mut self,
        (from, length): (Duration, Duration),
        (thread, stage): (&str, Stage),
        values: &Histogram,
    ) -> bool {
        let name = stage.name();
        let name = if thread == ALL_THREADS { name } else { format!("{thread}.{name}") };
        Tag::new(&name).map(|tag| self.add(from, length, Some(tag), values)).is_some()
    }

    /// Adds the interval that begins `from` the start. A tag has no comma or white space.
    pub fn add(&mut self, from: Duration, length: Duration, tag: Option<Tag>, values: &Histogram) {
        let (mut serializer, mut builder) =
            (V2DeflateSerializer::new(), IntervalLogWriterBuilder::new());
        let writer = builder
            .with_max_value_divisor(self.unit.per_millisecond())
            .begin_log_with(&mut self.text, &mut serializer);
        let written = writer.map(|mut it| it.write_histogram(values, from, length, tag));
        assert!(matches!(written, Ok(Ok(()))), "writing to memory cannot fail");
    }
}
