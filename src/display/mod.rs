//! Figures, times, axes and other people's text, for the command line, the reports and the console.

pub mod escape;
pub mod format;
pub mod scale;
pub mod times;
