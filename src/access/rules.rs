//! Accounts and their rights.

use std::collections::BTreeMap;
use std::sync::Arc;

use hmac::Mac;
use rustc_hash::FxHashMap;

use crate::message::names::{DEAD_LETTER_PREFIX, HANDLED_PREFIX, RETRY_PREFIX};
use crate::protocol::signature::{ACCESS_KEY, Credentials};
use crate::protocol::{Command, Refusal, RequestCode, Status};

/// A right's value has a bit for each grant that is enough for that right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish = 0b101,
    Subscribe = 0b110,
    Admin = 0b100,
    /// Whichever of the three.
    Any = 0b111,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Granted(u8);

impl Granted {
    /// With the right of this name too, if there is one.
    pub fn and(self, name: &str) -> Option<Self> {
        let bit = ["publish", "subscribe", "admin"].iter().position(|it| *it == name)?;
        Some(Self(self.0 | 1 << bit))
    }
}

/// Rights by name. The name itself decides if it is listed, and otherwise its longest prefix.
#[derive(Debug, Default)]
pub struct Grants {
    names: FxHashMap<Box<[u8]>, Granted>,
    /// Of the prefixes of one name, the longest comes last.
    prefixes: BTreeMap<Box<[u8]>, Granted>,
}

impl Grants {
    pub fn insert(&mut self, pattern: &str, granted: Granted) {
        match pattern.strip_suffix('*') {
            Some(prefix) => self.prefixes.insert(prefix.as_bytes().into(), granted),
            None => self.names.insert(pattern.as_bytes().into(), granted),
        };
    }

    fn allow(&self, right: Right, name: &[u8]) -> bool {
        let by_prefix = || Some(self.prefixes.iter().rfind(|it| name.starts_with(it.0))?.1);
        self.names.get(name).or_else(by_prefix).is_some_and(|it| it.0 & right as u8 != 0)
    }
}

#[derive(Debug)]
pub struct Account {
    pub(super) credentials: Credentials,
    /// An administrator may do everything.
    pub(super) is_admin: bool,
    pub(super) topics: Grants,
    pub(super) groups: Grants,
}

impl Account {
    pub(super) fn admin(credentials: Credentials) -> Self {
        Self { credentials, is_admin: true, topics: Grants::default(), groups: Grants::default() }
    }

    pub fn name(&self) -> &str {
        self.credentials.access_key()
    }

    /// As at Apache's broker, a topic of retries goes by its group, and one of dead letters does
    /// not. Both are deleted with their group, whose members may count its dead letters.
    pub fn check_topic(&self, right: Right, topic: &[u8]) -> Result<(), Refusal> {
        let group = |prefix: &str| topic.strip_prefix(prefix.as_bytes());
        let may_count = |group| right == Right::Any && self.groups.allow(Right::Subscribe, group);
        match [RETRY_PREFIX, DEAD_LETTER_PREFIX, HANDLED_PREFIX].map(group) {
            [Some(group), ..] | [_, Some(group), _] | [.., Some(group)]
                if right == Right::Admin =>
            {
                self.check_group(right, group)
            }
            [.., Some(group)] if right == Right::Publish => self.check_group(Right::Admin, group),
            [Some(group), ..] | [.., Some(group)] => self.check_group(Right::Subscribe, group),
            [_, Some(group), _] if may_count(group) => Ok(()),
            _ if self.is_admin || self.topics.allow(right, topic) => Ok(()),
            _ => Err(self.lacks(right, "topic", topic)),
        }
    }

    pub fn check_group(&self, right: Right, group: &[u8]) -> Result<(), Refusal> {
        let may = self.is_admin || self.groups.allow(right, group);
        if may { Ok(()) } else { Err(self.lacks(right, "group", group)) }
    }

    /// For a message that a request names by its offset. The refusal does not tell its topic.
    pub fn check_found(&self, right: Right, topic: &str) -> Result<(), Denied> {
        let (name, verb) = (self.name(), verb(right));
        self.check_topic(right, topic.as_bytes())
            .map_err(|_| Denied(format!("the account {name} may not {verb} that message's topic")))
    }

    #[cold]
    fn lacks(&self, right: Right, kind: &str, name: &[u8]) -> Refusal {
        let name = String::from_utf8_lossy(&name[..name.len().min(256)]);
        self.denial(format_args!("may not {} the {kind} {name:?}", verb(right)))
    }

    pub(super) fn denial(&self, what: std::fmt::Arguments) -> Refusal {
        Refusal::new(Status::NO_PERMISSION, format_args!("the account {} {what}", self.name()))
    }
}

/// An account lacks a right. The text names both.
#[derive(Debug)]
pub struct Denied(pub String);

fn verb(right: Right) -> &'static str {
    match right {
        Right::Publish => "publish to",
        Right::Subscribe => "subscribe to",
        Right::Admin => "administer",
        Right::Any => "use",
    }
}

#[derive(Debug, Default)]
pub struct Rules {
    accounts: FxHashMap<Box<[u8]>, Arc<Account>>,
    /// A name server tells anyone a topic's route, for clients that do not sign that request.
    pub(super) allows_unsigned_routes: bool,
}

impl Rules {
    pub(super) fn insert(&mut self, account: Account) {
        self.accounts.insert(account.name().as_bytes().into(), account.into());
    }

    pub fn account(&self, access_key: &[u8]) -> Option<&Arc<Account>> {
        self.accounts.get(access_key)
    }

    /// What has become of an account of earlier rules, unless its secret has changed.
    pub fn successor(&self, old: &Account) -> Option<&Arc<Account>> {
        let current = self.account(old.name().as_bytes());
        current.filter(|it| it.credentials.has_secret_of(&old.credentials))
    }

    /// Whether a name server serves `request` without asking who has sent it.
    pub fn is_public(&self, request: &Command) -> bool {
        self.allows_unsigned_routes && request.code() == RequestCode::ROUTE
    }

    pub fn is_from_admin(&self, request: &Command) -> bool {
        self.authenticate(request).is_ok_and(|account| account.is_admin)
    }

    /// The account that has signed `request`.
    pub fn authenticate(&self, request: &Command) -> Result<&Arc<Account>, Refusal> {
        let key = request.field(ACCESS_KEY).ok_or_else(unsigned)?;
        self.account(key).filter(|it| it.credentials.has_signed(request)).ok_or_else(unknown)
    }

    /// The account that has signed a gRPC call, from its headers `authorization` and
    /// `x-mq-date-time`. Clients write the date in their local time, so its age says nothing.
    pub fn authenticate_call(
        &self,
        authorization: &str,
        date: &str,
    ) -> Result<&Arc<Account>, Refusal> {
        let part = |name| authorization.split([' ', ',']).find_map(|it| it.strip_prefix(name));
        let credential = part("Credential=").unwrap_or_default();
        // Go and C++ add a region and a service after slashes.
        let key = credential.split('/').next().filter(|it| !it.is_empty()).ok_or_else(unsigned)?;
        let signature = part("Signature=").and_then(|it| hex::decode(it).ok()).unwrap_or_default();
        let has_signed = |it: &&Arc<Account>| {
            it.credentials.digest_of(date.as_bytes()).verify_slice(&signature).is_ok()
        };
        let account = self.account(credential.as_bytes()).or_else(|| self.account(key.as_bytes()));
        account.filter(has_signed).ok_or_else(unknown)
    }
}

fn unsigned() -> Refusal {
    Refusal::new(
        Status::NO_PERMISSION,
        "the request is not signed, and this server needs credentials",
    )
}

pub(super) fn unknown() -> Refusal {
    Refusal::new(Status::NO_PERMISSION, "the access key is unknown, or the signature is wrong")
}
