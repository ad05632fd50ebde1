//! The accounts that brokers have registered. Like routes, they last as long as their connection.

use std::collections::HashMap;
use std::sync::Arc;

use super::table::ConnectionId;
use crate::access::{Rules, User};

#[derive(Default)]
pub struct Accounts {
    by_connection: HashMap<ConnectionId, Vec<Arc<User>>>,
    /// Where brokers differ, each one's version of an account counts.
    all: Rules,
}

impl Accounts {
    pub fn replace(&mut self, connection: ConnectionId, users: Vec<Arc<User>>) {
        let is_empty = users.is_empty();
        let old = match is_empty {
            true => self.by_connection.remove(&connection),
            false => self.by_connection.insert(connection, users),
        };
        if old.is_some() || !is_empty {
            self.all = Rules::default().with(self.by_connection.values().flatten(), &self.all);
        }
    }

    /// The rules that know this key. An account in the `file` hides its namesakes.
    pub fn rules_for<'a>(&'a self, file: &'a Rules, access_key: Option<&[u8]>) -> &'a Rules {
        if access_key.is_some_and(|key| file.account(key).is_none()) { &self.all } else { file }
    }
}
