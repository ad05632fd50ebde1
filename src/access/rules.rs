//! Accounts and their rights.

use std::collections::BTreeMap;
use std::sync::Arc;

use hmac::Mac;
use rustc_hash::FxHashMap;

use super::user::{Grant, Profile, Right, Secret, User};
use crate::limit::Limiter;
use crate::message::Timestamp;
use crate::message::names::{DEAD_LETTER_PREFIX, HANDLED_PREFIX, RETRY_PREFIX};
use crate::protocol::signature::{ACCESS_KEY, Credentials};
use crate::protocol::{Command, Refusal, RequestCode, Status};

/// Grants by name. For each right the name itself decides, and otherwise its longest prefix.
#[derive(Debug, Default)]
struct Grants {
    names: FxHashMap<Box<[u8]>, Grant>,
    /// Of the prefixes of one name, the longest comes last.
    prefixes: BTreeMap<Box<[u8]>, Grant>,
}

impl Grants {
    fn new(patterns: &BTreeMap<String, Grant>) -> Self {
        let mut grants = Self::default();
        for (pattern, grant) in patterns {
            match pattern.strip_suffix('*') {
                Some(prefix) => grants.prefixes.insert(prefix.as_bytes().into(), *grant),
                None => grants.names.insert(pattern.as_bytes().into(), *grant),
            };
        }
        grants
    }

    fn allow(&self, right: Right, name: &[u8]) -> bool {
        let by_prefix = self.prefixes.iter().rev().filter(|it| name.starts_with(it.0));
        let mut undecided = right as u8;
        for grant in self.names.get(name).into_iter().chain(by_prefix.map(|it| it.1)) {
            if grant.allowed & undecided != 0 {
                return true;
            }
            undecided &= !grant.denied;
        }
        false
    }
}

/// A user under one of its secrets, ready for requests to be checked.
#[derive(Debug)]
pub struct Account {
    user: Arc<User>,
    credentials: Credentials,
    /// Only the secret before a rotation has an end.
    until: Option<Timestamp>,
    pub(super) is_admin: bool,
    topics: Grants,
    groups: Grants,
    pub send_limiter: Option<Arc<Limiter>>,
}

impl Account {
    /// One for each secret. `old` is the account as it was, whose limiter may go on.
    fn all_of(user: &Arc<User>, old: Option<&Arc<Self>>) -> Vec<Arc<Self>> {
        let (profile, old) = (&user.profile, old.and_then(|it| it.send_limiter.as_ref()));
        let send_limiter = profile.send_limit.map(|rate| Limiter::keep_or_new(old, rate));
        let account = |(Secret(secret), until): (&Secret, _)| {
            Some(Arc::new(Self {
                user: user.clone(),
                credentials: Credentials::new(&profile.name, secret).ok()?,
                until,
                is_admin: profile.is_admin,
                topics: Grants::new(&profile.topics),
                groups: Grants::new(&profile.groups),
                send_limiter: send_limiter.clone(),
            }))
        };
        let former = user.old_secret.as_ref().zip(profile.old_secret_until.map(Some));
        [(&user.secret, None)].into_iter().chain(former).filter_map(account).collect()
    }

    pub fn name(&self) -> &str {
        self.credentials.access_key()
    }

    pub fn profile(&self) -> &Profile {
        &self.user.profile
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

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// A name has several during a rotation, and at a name server whose brokers differ.
    accounts: FxHashMap<Box<[u8]>, Vec<Arc<Account>>>,
    /// A name server tells anyone a topic's route, for clients that do not sign that request.
    pub(super) allows_unsigned_routes: bool,
}

impl Rules {
    /// These rules, and those of `users` whose names they do not have. The accounts that have not
    /// changed are taken from `before`.
    pub fn with<'a>(&self, users: impl IntoIterator<Item = &'a Arc<User>>, before: &Self) -> Self {
        let mut rules = self.clone();
        for user in users.into_iter().filter(|it| !it.profile.is_disabled) {
            let name = user.profile.name.as_bytes();
            let known = rules.accounts.entry(name.into()).or_default();
            if self.accounts.contains_key(name) || known.iter().any(|it| it.user == *user) {
                continue;
            }
            let old = before.accounts.get(name).map_or(&[][..], Vec::as_slice);
            match Vec::from_iter(old.iter().filter(|it| it.user == *user).cloned()) {
                same if same.is_empty() => known.extend(Account::all_of(user, old.first())),
                same => known.extend(same),
            }
        }
        rules
    }

    /// One for each name.
    pub fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.accounts.values().filter_map(|all| all.first())
    }

    pub fn account(&self, access_key: &[u8]) -> Option<&Arc<Account>> {
        self.accounts.get(access_key)?.first()
    }

    #[inline]
    fn signer(
        &self,
        access_key: &[u8],
        fits: impl Fn(&Credentials) -> bool,
    ) -> Option<&Arc<Account>> {
        let is_valid = |it: &Account| it.until.is_none_or(|until| Timestamp::now() < until);
        self.accounts.get(access_key)?.iter().find(|it| fits(&it.credentials) && is_valid(it))
    }

    /// What has become of an account of earlier rules, while its secret is valid.
    pub fn successor(&self, old: &Account) -> Option<&Arc<Account>> {
        self.signer(old.name().as_bytes(), |it| it.has_secret_of(&old.credentials))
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
        self.signer(key, |it| it.has_signed(request)).ok_or_else(unknown)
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
        let has_signed =
            |it: &Credentials| it.digest_of(date.as_bytes()).verify_slice(&signature).is_ok();
        let signer = |key: &str| self.signer(key.as_bytes(), has_signed);
        signer(credential).or_else(|| signer(key)).ok_or_else(unknown)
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
