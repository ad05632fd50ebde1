//! Histograms and counters.

mod distribution;
mod interval_log;
mod page;
mod stages;

pub use distribution::Distribution;
pub use interval_log::{IntervalLog, Unit};
pub use page::{Metric, Page};
pub use stages::{Measurements, Recorder, Stage, histogram};

pub type Histogram = hdrhistogram::Histogram<u64>;
