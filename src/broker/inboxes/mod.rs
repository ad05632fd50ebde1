//! How the broker's threads reach each other.

mod events;
mod handles;
mod published;

pub use events::*;
pub use handles::*;
pub use published::*;
