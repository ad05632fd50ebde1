//! Histograms and counters.

mod distribution;
mod stages;

pub use distribution::Distribution;
pub use stages::{Recorder, Snapshot, Stage};

pub type Histogram = hdrhistogram::Histogram<u64>;
