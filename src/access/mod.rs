//! Who may do what: the rules, the gate that applies them, and the files that they come from.

pub mod apache;
mod certificates;
mod files;
pub mod gate;
mod rules;
mod security;
mod user;
mod version_1;

pub use certificates::{Identity, Validity};
pub use files::key_and_secret;
pub use gate::asker;
pub use rules::{Account, Denied, Rules};
pub use security::{Outgoing, Paths, Security};
pub use user::{Grant, Listed, Profile, Resource, Right, Secret, User, UserEdit, check_pattern};
