//! Histograms and counters.

mod distribution;
mod interval_log;
mod packed;
mod page;
mod stages;

pub use distribution::Distribution;
pub use interval_log::{IntervalLog, Unit};
pub use packed::Packed;
pub use page::{Metric, Page};
pub use stages::{ALL_THREADS, Measurements, Recorder, Stage, histogram};

pub type Histogram = hdrhistogram::Histogram<u64>;
