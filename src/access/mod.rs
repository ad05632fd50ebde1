//! Who may do what: the rules, the gate that applies them, and the files that they come from.

pub mod apache;
mod certificates;
mod files;
pub mod gate;
mod rules;
mod security;
mod version_1;

pub use certificates::{Identity, Validity};
pub use rules::{Account, Denied, Right, Rules};
pub use security::{Outgoing, Paths, Security};
