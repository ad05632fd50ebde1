//! The rules for changing the accounts that the log keeps.

use std::sync::Arc;

use super::topics::Decision;
use crate::access::{Rules, User, UserEdit};
use crate::broker::api::Error;
use crate::message::Timestamp;
use crate::store::catalog::{Catalog, Change};

/// All accounts go to a name server in one frame.
const MAX_ACCOUNTS: usize = 5000;
const MAX_GRANTS: usize = 50_000;

/// Makes all of the `edits`, or none. `file` has the accounts of `--access`.
pub fn edit(
    catalog: &Catalog,
    file: &Rules,
    name: &str,
    edits: &[UserEdit],
    now: Timestamp,
) -> Decision {
    let old = catalog.accounts.get(name);
    let is_removal = matches!(edits, [UserEdit::Remove]) && old.is_some();
    if file.account(name.as_bytes()).is_some() && !is_removal {
        let why = format_args!("the account {name} is in the file of --access; change it there");
        return Err(Error::invalid(why));
    }
    let apply = |user, edit: &UserEdit| edit.apply(name, user, now).map_err(Error::invalid);
    let new = edits.iter().try_fold(old.map(|it| User::clone(it)), apply)?.map(Arc::new);
    let grants = |user: &Arc<User>| user.profile.topics.len() + user.profile.groups.len();
    let others = || catalog.accounts.values().filter(|it| it.profile.name != name);
    match &new {
        Some(_) if others().count() >= MAX_ACCOUNTS => {
            Err(Error::at_limit("accounts", MAX_ACCOUNTS))
        }
        Some(user) if others().chain([user]).map(grants).sum::<usize>() > MAX_GRANTS => {
            Err(Error::at_limit("grants", MAX_GRANTS))
        }
        _ => Ok((new.as_ref() != old).then(|| Change::Account(name.into(), new))),
    }
}
