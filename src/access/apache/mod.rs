//! Converts Apache's `plain_acl.yml`. As with the rules, an error never quotes the file.

mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use self::yaml::{Flaw, Node};
use super::files;
use crate::message::names::TRACE_TOPIC;
use crate::protocol::signature::Credentials;
use crate::runtime::user_file::{self, Malformed};

const NO_ADDRESSES: &str = "is left out, as RingMQ lets nobody in by address; clients there need \
                            credentials, and get only their account's rights";

#[derive(Clone, Copy, Default)]
struct Perm {
    publish: bool,
    subscribe: bool,
}

/// By name, with the default under `*`.
type Perms<'a> = BTreeMap<&'a str, Perm>;

pub struct Converted {
    /// The text of a rules file that grants the accounts the same.
    pub rules: String,
    /// A warning for each white list, which the rules lack.
    pub warnings: Vec<String>,
}

/// Comments may be in any encoding that leaves ASCII as it is, such as GBK.
pub fn convert(path: &Path) -> io::Result<Converted> {
    let at_line = |Flaw(line, what)| files::at_line(path, line, what);
    let text = user_file::text(path, files::MAX_FILE_MIB, Malformed::Replace)?;
    let root = yaml::parse(&text)
        .map_err(|Flaw(line, what)| at_line(Flaw(line, what + &files::typeset_sign(&text))))?;
    let mut left_out = Vec::new();
    let rules = accounts(&root, &mut left_out).map_err(at_line)?;
    let warnings = left_out.into_iter().map(|flaw| at_line(flaw).to_string()).collect();
    Ok(Converted { rules, warnings })
}

fn accounts(root: &Node, left_out: &mut Vec<Flaw>) -> Result<String, Flaw> {
    let [addresses, accounts, _] =
        root.keys(["globalWhiteRemoteAddresses", "accounts", "dataVersion"])?;
    left_out
        .extend(addresses.map(|it| it.flaw(format!("globalWhiteRemoteAddresses {NO_ADDRESSES}"))));
    let accounts = accounts.ok_or_else(|| root.flaw("there is no account"))?.list()?;
    let mut seen = BTreeSet::new();
    let texts = accounts.iter().map(|node| account(node, &mut seen, left_out));
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

fn account<'a>(
    node: &'a Node,
    seen: &mut BTreeSet<&'a str>,
    left_out: &mut Vec<Flaw>,
) -> Result<String, Flaw> {
    let [key, secret, address, admin, any_topic, any_group, topics, groups] = node.keys([
        "accessKey",
        "secretKey",
        "whiteRemoteAddress",
        "admin",
        "defaultTopicPerm",
        "defaultGroupPerm",
        "topicPerms",
        "groupPerms",
    ])?;
    left_out.extend(address.map(|it| it.flaw(format!("whiteRemoteAddress {NO_ADDRESSES}"))));
    let lacking = || node.flaw("an account needs an accessKey and a secretKey");
    let (key, secret) = key.zip(secret).ok_or_else(lacking)?;
    let (name, secret) = (key.text()?, secret.text()?);
    Credentials::new(name, secret).map_err(|why| key.flaw(why))?;
    if !seen.insert(name) {
        return Err(key.flaw("an earlier account has this accessKey"));
    }
    // Apache's broker holds an administrator to the defaults only if it has a list too.
    let has_list = topics.or(groups).is_some();
    let (mut topics, groups) = (perms(any_topic, topics)?, perms(any_group, groups)?);
    allow_traces(&mut topics);
    let head = format!("[accounts.{}]\nsecret = {}\n", quoted(name), quoted(secret));
    if !admin.map_or(Ok(false), boolean)? {
        let groups = groups.into_iter().map(|(name, it)| (name, Perm { publish: false, ..it }));
        return Ok(head + &lines("topics", topics) + &lines("groups", groups.collect()));
    }
    let has_all = topics.values().all(|it| it.publish && it.subscribe)
        && groups.values().all(|it| it.subscribe);
    if has_list && !has_all {
        return Err(key.flaw(
            "an admin with limits cannot be kept, as here it may do everything; remove either \
             admin or its topicPerms and groupPerms",
        ));
    }
    Ok(head + "admin = true\n")
}

/// Apache's broker lets every account write traces, whatever its permissions say.
fn allow_traces(topics: &mut Perms) {
    let given = topics.get(TRACE_TOPIC).or(topics.get("*")).copied().unwrap_or_default();
    if !given.publish {
        topics.insert(TRACE_TOPIC, Perm { publish: true, ..given });
    }
}

fn boolean(node: &Node) -> Result<bool, Flaw> {
    match &*node.text()?.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(node.flaw("admin is true or false")),
    }
}

fn perms<'a>(default: Option<&Node>, listed: Option<&'a Node>) -> Result<Perms<'a>, Flaw> {
    let default = default.map_or(Ok(Perm::default()), |node| perm(node, node.text()?))?;
    let mut all = Perms::from([("*", default)]);
    for node in listed.map_or(Ok(&[][..]), Node::list)? {
        let entry = node.text()?.split_once('=');
        let (name, text) = entry.ok_or_else(|| node.flaw("an entry is written NAME=PUB|SUB"))?;
        super::user::check_name(name.trim())
            .map_err(|why| node.flaw(format_args!("the entry cannot be kept: {why}")))?;
        if all.insert(name.trim(), perm(node, text)?).is_some() {
            return Err(node.flaw("an earlier entry has this name"));
        }
    }
    Ok(all)
}

fn perm(node: &Node, text: &str) -> Result<Perm, Flaw> {
    match text.trim() {
        "DENY" | "PUB" | "SUB" | "PUB|SUB" | "SUB|PUB" => {
            Ok(Perm { publish: text.contains("PUB"), subscribe: text.contains("SUB") })
        }
        _ => Err(node.flaw("a permission is DENY, PUB, SUB or PUB|SUB")),
    }
}

fn lines(table: &str, perms: Perms) -> String {
    let line = |(name, perm): (&str, Perm)| {
        let rights = [(perm.publish, "publish"), (perm.subscribe, "subscribe")];
        let rights = Vec::from_iter(rights.iter().filter(|it| it.0).map(|it| quoted(it.1)));
        format!("{table}.{} = [{}]\n", quoted(name), rights.join(", "))
    };
    perms.into_iter().map(line).collect()
}

/// TOML has JSON's escapes, and needs one more.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
