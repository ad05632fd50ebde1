//! A broker's accounts.

use serde_json::json;

use super::{Node, Result};
use crate::access::{Listed, User, UserEdit};
use crate::client::request::Request;
use crate::protocol::{RequestCode, Status};

impl Node {
    pub(crate) async fn accounts(&self) -> Result<Vec<Listed>> {
        self.ask(Request::new(RequestCode::ACCOUNTS)).await?.json()
    }

    /// With their secrets, and without those of the file. Apache's broker gives none.
    pub(crate) async fn accounts_for_copy(&self) -> Result<Vec<User>> {
        match self.call(Request::new(RequestCode::ACCOUNTS).field("forCopy", true)).await? {
            reply if reply.status == Status::NOT_SUPPORTED => Ok(Vec::new()),
            reply => reply.ok()?.json(),
        }
    }

    pub(crate) async fn edit_account(&self, name: &str, edits: &[UserEdit]) -> Result<()> {
        let request = Request::new(RequestCode::EDIT_ACCOUNT).field("name", name);
        self.ask(request.json(&json!(edits))).await.map(drop)
    }
}
