//! Histograms and counters.

mod distribution;

pub use distribution::Distribution;

pub type Histogram = hdrhistogram::Histogram<u64>;
