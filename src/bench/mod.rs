//! The load generator, which drives any Remoting broker, and its reports.

pub mod report;
pub mod result;
