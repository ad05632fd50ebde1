//! SQL92 expressions over a message's properties.
//!
//! An expression becomes a flat list of steps, so only the parser recurses, and to a fixed depth.

mod lexer;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod value;

use std::fmt::Display;

pub use program::Program;

/// Why an expression is refused.
#[derive(Debug, thiserror::Error)]
#[error("at character {position}: {problem}")]
pub struct Mistake {
    /// Counts from 1. One past the last character stands for the end.
    pub position: usize,
    problem: String,
}

impl Mistake {
    #[cold]
    fn new(source: &str, byte: usize, problem: impl Display) -> Self {
        let before = source.char_indices().take_while(|(at, _)| *at < byte).count();
        Self { position: before + 1, problem: problem.to_string() }
    }
}
