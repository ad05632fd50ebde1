//! Reads the rules and the credentials. An error names the line and never quotes it, because any
//! piece of a mistyped file may be a secret.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::rules::Rules;
use super::user::{Grant, Profile, Resource, Secret, User, check_pattern};
use crate::limit::Rate;
use crate::protocol::signature::Credentials;
use crate::runtime::user_file::{self, Malformed};

pub const MAX_FILE_MIB: u64 = 16;

type Value<'a> = Spanned<DeValue<'a>>;

/// What is wrong, and at which byte.
struct Flaw(usize, String);

fn flaw<T>(at: &Spanned<T>, what: impl Display) -> Flaw {
    Flaw(at.span().start, what.to_string())
}

pub fn rules(path: &Path) -> io::Result<Rules> {
    read_toml(path, |root| {
        let mut rules = Rules::default();
        let [accounts, unsigned_routes] = keys(root, ["accounts", "allow-unsigned-routes"])?;
        rules.allows_unsigned_routes = switch(unsigned_routes, "allow-unsigned-routes")?;
        let accounts = accounts.map(table).transpose()?.filter(|it| !it.is_empty());
        let none = || Flaw(0, "there is no account; each starts with [accounts.ACCESS_KEY]".into());
        let users = accounts.ok_or_else(none)?.iter().map(|(name, it)| user(name.get_ref(), it));
        Ok(rules.with(&users.collect::<Result<Vec<_>, _>>()?, &rules))
    })
}

pub fn credentials(path: &Path) -> io::Result<Credentials> {
    let (key, Secret(secret)) = key_and_secret(path)?;
    Credentials::new(&key, &secret).map_err(io::Error::other)
}

/// What a file of credentials says.
pub fn key_and_secret(path: &Path) -> io::Result<(String, Secret)> {
    read_toml(path, |root| match keys(root, ["access-key", "secret"])? {
        [Some(key), Some(secret)] => {
            Credentials::new(text(key)?, text(secret)?).map_err(|why| flaw(key, why))?;
            Ok((text(key)?.into(), Secret(text(secret)?.into())))
        }
        _ => Err(Flaw(0, "both access-key and secret are needed".into())),
    })
}

pub fn at_line(path: &Path, line: usize, what: impl Display) -> io::Error {
    io::Error::other(format!("{}, line {line}: {what}", path.display()))
}

/// For an error of syntax: the first line with a sign that looks like one of the syntax, and is not.
pub fn typeset_sign(text: &str) -> String {
    let is_typeset = |it: &char| !it.is_ascii() && it.is_whitespace() || "：＝＃“”‘’".contains(*it);
    let found = text.lines().zip(1..).find_map(|(line, number)| {
        Some((line.split('#').next()?.chars().find(is_typeset)?, number))
    });
    found.map_or(String::new(), |(sign, line)| {
        format!("; line {line} has {sign:?} (U+{:04X}), which is not ASCII", sign as u32)
    })
}

fn read_toml<T>(path: &Path, read: impl FnOnce(&DeTable) -> Result<T, Flaw>) -> io::Result<T> {
    let text = user_file::text(path, MAX_FILE_MIB, Malformed::Refuse)?;
    let root = DeTable::parse(&text).map_err(|error| {
        Flaw(
            error.span().map_or(0, |it| it.start),
            format!("not TOML: {}{}", error.message(), typeset_sign(&text)),
        )
    });
    root.and_then(|root| read(root.get_ref())).map_err(|Flaw(at, what)| {
        at_line(path, 1 + text.bytes().take(at).filter(|it| *it == b'\n').count(), what)
    })
}

fn user(name: &str, settings: &Value) -> Result<Arc<User>, Flaw> {
    let [secret, admin, topics, groups, send_limit] =
        keys(table(settings)?, ["secret", "admin", "topics", "groups", "send-limit"])?;
    let secret = text(secret.ok_or_else(|| flaw(settings, "the account has no secret"))?)?;
    let is_admin = switch(admin, "admin")?;
    if let Some(limit) = topics.or(groups).filter(|_| is_admin) {
        return Err(flaw(limit, "admin = true allows everything, so it takes no topics or groups"));
    }
    Credentials::new(name, secret).map_err(|why| flaw(settings, why))?;
    let rate = |value| Rate::parse_or_none(text(value)?).map_err(|why| flaw(value, why));
    let profile = Profile {
        name: name.into(),
        is_admin,
        topics: grants(topics, Resource::Topic)?,
        groups: grants(groups, Resource::Group)?,
        send_limit: send_limit.map(rate).transpose()?.flatten(),
        ..Profile::default()
    };
    Ok(User { profile, secret: Secret(secret.into()), old_secret: None }.into())
}

fn grants(listed: Option<&Value>, on: Resource) -> Result<BTreeMap<String, Grant>, Flaw> {
    let mut grants = BTreeMap::new();
    let expected = match on {
        Resource::Topic => {
            r#"the rights on a topic are a list out of "publish", "subscribe" and "admin""#
        }
        Resource::Group => r#"the rights on a group are a list out of "subscribe" and "admin""#,
    };
    for (pattern, rights) in listed.map(table).transpose()?.into_iter().flatten() {
        check_pattern(pattern.get_ref()).map_err(|why| flaw(pattern, why))?;
        let list = rights.get_ref().as_array();
        let names =
            list.map(|list| list.iter().map(|it| it.get_ref().as_str().unwrap_or_default()));
        let grant = names.and_then(|names| Grant::only(on, names));
        grants.insert(pattern.get_ref().to_string(), grant.ok_or_else(|| flaw(rights, expected))?);
    }
    Ok(grants)
}

/// The values of these keys, which must be all that the table has.
fn keys<'a, const N: usize>(
    table: &'a DeTable<'a>,
    names: [&str; N],
) -> Result<[Option<&'a Value<'a>>; N], Flaw> {
    let mut values = [None; N];
    for (key, value) in table {
        let at = names.iter().position(|name| name == key.get_ref()).ok_or_else(|| {
            flaw(key, format_args!("the key is unknown; here may stand: {}", names.join(", ")))
        })?;
        values[at] = Some(value);
    }
    Ok(values)
}

fn table<'a>(value: &'a Value<'a>) -> Result<&'a DeTable<'a>, Flaw> {
    value.get_ref().as_table().ok_or_else(|| flaw(value, "a table is expected"))
}

/// A switch that is not given is off.
fn switch(value: Option<&Value>, name: &str) -> Result<bool, Flaw> {
    let Some(value) = value else { return Ok(false) };
    value.get_ref().as_bool().ok_or_else(|| flaw(value, format_args!("{name} is true or false")))
}

fn text<'a>(value: &'a Value) -> Result<&'a str, Flaw> {
    value.get_ref().as_str().ok_or_else(|| flaw(value, "text in quotes is expected"))
}
