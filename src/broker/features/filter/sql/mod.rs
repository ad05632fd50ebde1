//! SQL92 expressions over a message's properties.
//!
//! An expression becomes a flat list of steps, so only the parser recurses, and to a fixed depth.

mod lexer;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod value;

pub use lexer::SyntaxError;
pub use parser::compile;
pub use program::Program;
