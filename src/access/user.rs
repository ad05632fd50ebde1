//! An account as it is written down, and the changes that administrators make to it.
//!
//! The log stores a [`User`] as this JSON, so no field here may be renamed or removed.

use std::collections::BTreeMap;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::limit::Rate;
use crate::message::Timestamp;
use crate::message::names::{self, RETRY_PREFIX};
use crate::protocol::signature::Credentials;
use crate::protocol::tls;

const MAX_SECRET_BYTES: usize = 256;
/// For one account, on topics and groups together.
const MAX_GRANTS: usize = 256;

/// A right's value is its bit in a [`Grant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish = 0b001,
    Subscribe = 0b010,
    Admin = 0b100,
    /// Whichever of the three.
    Any = 0b111,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Topic,
    Group,
}

impl Resource {
    pub fn name(self) -> &'static str {
        if self == Self::Topic { "topic" } else { "group" }
    }

    /// The rights that there are on it, with their names.
    pub fn rights(self) -> &'static [(&'static str, Right)] {
        const ALL: &[(&str, Right)] = &[
            ("publish", Right::Publish),
            ("subscribe", Right::Subscribe),
            ("admin", Right::Admin),
        ];
        &ALL[usize::from(self == Self::Group)..]
    }
}

/// What one pattern says of each right. A right that it neither allows nor denies is left to the
/// next wider pattern, as Apache's tools expect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub allowed: u8,
    pub denied: u8,
}

impl Grant {
    /// Allows the rights of these names, and denies the others. `admin` includes them all.
    pub fn only<'a>(on: Resource, names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let add = |allowed: u8, name| match on.rights().iter().find(|it| it.0 == name)?.1 {
            Right::Admin => Some(Right::Any as u8),
            right => Some(allowed | right as u8),
        };
        let allowed = names.into_iter().try_fold(0, add)?;
        Some(Self { allowed, denied: Right::Any as u8 & !allowed })
    }

    /// As [`only`](Self::only), for what is typed once for topics and groups alike. It may be `none`.
    pub fn parse(on: Resource, names: &[impl AsRef<str>]) -> Result<Self, &'static str> {
        let names = Vec::from_iter(names.iter().map(AsRef::as_ref));
        let grant = match names[..] {
            ["none"] => Self::only(on, []),
            ["publish"] if on == Resource::Group => return Err("a group has no right to publish"),
            _ => Self::only(
                on,
                names.into_iter().filter(|it| on == Resource::Topic || *it != "publish"),
            ),
        };
        grant.ok_or("the rights are publish, subscribe and admin, or else none alone")
    }

    /// The names of the rights that it allows, and of those that it denies.
    pub fn names(self, on: Resource) -> [Vec<&'static str>; 2] {
        [self.allowed, self.denied].map(|bits| {
            on.rights().iter().filter(|it| bits & it.1 as u8 != 0).map(|it| it.0).collect()
        })
    }

    /// Such as `publish, subscribe`, `none`, or `not publish`.
    pub fn text(self, on: Resource) -> String {
        let [allowed, denied] = self.names(on);
        match (&allowed[..], denied.len() == on.rights().len()) {
            (_, true) => "none".into(),
            ([], false) => format!("not {}", denied.join(", not ")),
            _ => allowed.join(", "),
        }
    }
}

/// Whether a grant under this pattern could ever apply.
pub fn check_pattern(pattern: &str) -> Result<(), &'static str> {
    if pattern == "*" { Ok(()) } else { check_name(pattern.strip_suffix('*').unwrap_or(pattern)) }
}

pub fn check_name(name: &str) -> Result<(), &'static str> {
    if name.starts_with(RETRY_PREFIX) {
        return Err("topics of retries go by the rights on their group");
    }
    let valid = names::topic(name.as_bytes());
    valid.map(drop).map_err(|_| "a name is 1 to 127 letters, digits and the signs % | _ -")
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl Secret {
    pub fn random() -> io::Result<Self> {
        let (mut bytes, random) = ([0; 24], tls::provider().secure_random);
        random.fill(&mut bytes).map_err(|_| io::Error::other("no random numbers"))?;
        Ok(Self(hex::encode(bytes)))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// All of an account but its secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    /// The access key.
    pub name: String,
    /// An administrator may do everything.
    pub is_admin: bool,
    pub is_disabled: bool,
    /// By pattern: a name, a prefix with `*`, or `*` alone.
    pub topics: BTreeMap<String, Grant>,
    pub groups: BTreeMap<String, Grant>,
    pub send_limit: Option<Rate>,
    /// When the secret before the last rotation stops working.
    pub old_secret_until: Option<Timestamp>,
}

impl Profile {
    /// In words, such as `topic orders: publish`.
    pub fn rights(&self) -> Vec<String> {
        let all = self
            .grants()
            .map(|(on, pattern, it)| format!("{} {pattern}: {}", on.name(), it.text(on)));
        if self.is_admin { vec!["everything".into()] } else { all.collect() }
    }

    pub fn grants(&self) -> impl Iterator<Item = (Resource, &str, Grant)> {
        let both = [(Resource::Topic, &self.topics), (Resource::Group, &self.groups)].into_iter();
        both.flat_map(|(on, all)| all.iter().map(move |(pattern, it)| (on, &**pattern, *it)))
    }
}

/// An account as a broker lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub profile: Profile,
    /// It is in the file of `--access`, and not in the log.
    pub is_in_file: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub profile: Profile,
    pub secret: Secret,
    pub old_secret: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserEdit {
    /// It changes nothing if the account exists with this secret.
    Add(Secret),
    /// Makes the account what it is on another broker.
    Copy(User),
    Remove,
    /// The secret so far works for so many milliseconds more. Any earlier one ends at once.
    Rotate(Secret, u64),
    Admin(bool),
    Disable(bool),
    SendLimit(Option<Rate>),
    Grant(Resource, String, Grant),
    Revoke(Resource, String),
    RevokeAll,
}

impl UserEdit {
    pub fn describe(all: &[Self]) -> String {
        Vec::from_iter(all.iter().map(Self::to_string)).join("; ")
    }

    /// The account of this `name` after the edit. No error quotes a secret.
    pub fn apply(
        &self,
        name: &str,
        old: Option<User>,
        now: Timestamp,
    ) -> Result<Option<User>, String> {
        let mut user = match (self, old) {
            (Self::Remove, _) => return Ok(None),
            (Self::Copy(user), _) => user.clone(),
            (Self::Add(secret), None) => {
                User { profile: Profile::default(), secret: secret.clone(), old_secret: None }
            }
            (Self::Add(secret), Some(old)) if old.secret != *secret => {
                return Err(format!("the account {name} exists already, with another secret"));
            }
            (_, old) => old.ok_or_else(|| format!("there is no account {name}"))?,
        };
        let profile = &mut user.profile;
        profile.name = name.into();
        let grants = |profile, on| {
            let Profile { topics, groups, .. }: &mut Profile = profile;
            if on == Resource::Topic { topics } else { groups }
        };
        match self {
            Self::Rotate(secret, overlap) if *secret != user.secret => {
                let old = std::mem::replace(&mut user.secret, secret.clone());
                user.old_secret = (*overlap > 0).then_some(old);
                profile.old_secret_until = Some(Timestamp(now.0.saturating_add(*overlap)));
            }
            // A repetition may end the overlap sooner, and never later.
            Self::Rotate(_, overlap) => {
                let until = Timestamp(now.0.saturating_add(*overlap));
                profile.old_secret_until = profile.old_secret_until.min(Some(until));
            }
            Self::Admin(is_admin) => profile.is_admin = *is_admin,
            Self::Disable(is_disabled) => profile.is_disabled = *is_disabled,
            Self::SendLimit(rate) => profile.send_limit = *rate,
            Self::Grant(..) if profile.is_admin => {
                return Err(format!("{name} is an administrator, and may do everything"));
            }
            Self::Grant(on, pattern, grant) => {
                _ = grants(profile, *on).insert(pattern.clone(), *grant)
            }
            Self::Revoke(on, pattern) => {
                check_pattern(pattern)?;
                grants(profile, *on).remove(pattern);
            }
            Self::RevokeAll => (profile.topics, profile.groups) = Default::default(),
            Self::Add(_) | Self::Copy(_) | Self::Remove => {}
        }
        if user.profile.old_secret_until.is_none_or(|until| until <= now) {
            (user.old_secret, user.profile.old_secret_until) = (None, None);
        }
        user.check().map(|()| Some(user))
    }
}

/// For the log.
impl fmt::Display for UserEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(_) => f.write_str("added"),
            Self::Copy(_) => f.write_str("copied from another broker"),
            Self::Remove => f.write_str("removed"),
            Self::Rotate(_, overlap) => {
                write!(f, "new secret, the old one for {} s more", overlap / 1000)
            }
            Self::Admin(is_admin) => write!(f, "admin {is_admin}"),
            Self::Disable(is_disabled) => write!(f, "disabled {is_disabled}"),
            Self::SendLimit(Some(rate)) => write!(f, "send limit {rate}"),
            Self::SendLimit(None) => f.write_str("no send limit"),
            Self::Grant(on, pattern, it) => write!(f, "{} {pattern}: {}", on.name(), it.text(*on)),
            Self::Revoke(on, pattern) => write!(f, "{} {pattern} revoked", on.name()),
            Self::RevokeAll => f.write_str("all rights revoked"),
        }
    }
}

impl User {
    fn check(&self) -> Result<(), String> {
        for Secret(secret) in [&self.secret].into_iter().chain(&self.old_secret) {
            Credentials::new(&self.profile.name, secret)?;
            if secret.len() > MAX_SECRET_BYTES {
                return Err(format!("a secret has at most {MAX_SECRET_BYTES} bytes"));
            }
        }
        if self.profile.grants().count() > MAX_GRANTS {
            return Err(format!("an account has at most {MAX_GRANTS} grants; use a prefix with *"));
        }
        Ok(self.profile.grants().try_for_each(|(_, pattern, _)| check_pattern(pattern))?)
    }
}
