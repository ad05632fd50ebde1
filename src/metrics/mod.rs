//! Histograms and counters.

mod distribution;
mod page;
mod stages;

pub use distribution::Distribution;
pub use page::{Metric, Page};
pub use stages::{Recorder, Snapshot, Stage};

pub type Histogram = hdrhistogram::Histogram<u64>;
