//! The parts that pages are made of. maud escapes all text, and nothing here turns that off.

pub mod assets;
pub mod chart;
pub mod forms;
pub mod heat_map;
pub mod layout;
pub mod listing;
mod page;
pub mod parts;

pub use self::page::{Page, Section, trouble};
