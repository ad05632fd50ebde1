//! The load generator, which drives any Remoting broker, and its reports.

pub mod result;
