//! Accounts, as `ringmq user` and Apache's user and ACL commands change and list them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::access::{Grant, Listed, Profile, Resource, Right, Secret, UserEdit, check_pattern};
use crate::broker::Config;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::protocol::{Command, Refusal, RequestCode as Code};
use crate::watch::logs::audit;

const USER_PREFIX: &str = "User:";
const RESOURCES: [(&str, Resource); 2] = [("Topic", Resource::Topic), ("Group", Resource::Group)];
/// Apache's actions that make up each right. `Get` comes with any of them.
const ACTIONS: [(&[&str], Right); 3] = [
    (&["Pub"], Right::Publish),
    (&["Sub"], Right::Subscribe),
    (&["Create", "Update", "Delete"], Right::Admin),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UserInfo {
    password: Option<Secret>,
    user_type: Option<String>,
    user_status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AclInfo {
    policies: Vec<Policy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    policy_type: Option<String>,
    entries: Vec<PolicyEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicyEntry {
    resource: String,
    actions: Vec<String>,
    source_ips: Vec<String>,
    decision: String,
}

pub async fn change(catalog: &CatalogService, asker: &str, request: &Command<'_>) -> Served {
    let (name, edits) = match request.code() {
        Code::EDIT_ACCOUNT => (request.text("name")?, body(request)?),
        Code::CREATE_USER | Code::UPDATE_USER => (request.text("username")?, user_edits(request)?),
        Code::DELETE_USER => (request.text("username")?, vec![UserEdit::Remove]),
        Code::DELETE_ACL => (subject(request)?, revocations(request)?),
        _ => (subject(request)?, grants(body(request)?)?),
    };
    catalog.edit_user(name, &edits).await?;
    let edits = UserEdit::describe(&edits);
    audit(format_args!("changed the account {name} ({edits})"), asker);
    Ok(Response::default())
}

/// The parser's own words could quote a secret.
fn body<T: DeserializeOwned>(request: &Command) -> Result<T, Refusal> {
    serde_json::from_slice(request.body).map_err(|error| {
        Refusal::invalid(format_args!("the body is malformed at column {}", error.column()))
    })
}

fn subject<'a>(request: &Command<'a>) -> Result<&'a str, Refusal> {
    let name = request.text("subject")?.trim().strip_prefix(USER_PREFIX);
    name.ok_or_else(|| Refusal::invalid("a subject is User:NAME"))
}

/// True for the first of `words`, and false for the second. Tools send blanks for what they lack.
fn choice(text: Option<String>, what: &str, words: [&str; 2]) -> Result<Option<bool>, Refusal> {
    let Some(text) = text.filter(|it| !it.trim().is_empty()) else { return Ok(None) };
    let at = words.iter().position(|it| it.eq_ignore_ascii_case(text.trim()));
    let [one, other] = words;
    at.map(|at| Some(at == 0))
        .ok_or_else(|| Refusal::invalid(format_args!("{what} is {one} or {other}")))
}

fn user_edits(request: &Command) -> Result<Vec<UserEdit>, Refusal> {
    let UserInfo { password, user_type, user_status } = body(request)?;
    let secret = match (password.filter(|it| !it.0.is_empty()), request.code()) {
        (None, Code::CREATE_USER) => {
            let cure = "no listing has one, so copy accounts with `ringmq cluster copy-config`";
            return Err(Refusal::invalid(format_args!("a new user needs a password; {cure}")));
        }
        (secret, Code::CREATE_USER) => secret.map(UserEdit::Add),
        (secret, _) => secret.map(|it| UserEdit::Rotate(it, 0)),
    };
    let admin = choice(user_type, "userType", ["Super", "Normal"])?.map(UserEdit::Admin);
    let disable = choice(user_status, "userStatus", ["disable", "enable"])?.map(UserEdit::Disable);
    let edits = Vec::from_iter([secret, admin, disable].into_iter().flatten());
    if edits.is_empty() { Err(Refusal::invalid("the request changes nothing")) } else { Ok(edits) }
}

/// `*` alone stands for every topic and every group.
fn patterns(resource: &str) -> Result<Vec<(Resource, String)>, Refusal> {
    let (kind, pattern) = resource.trim().split_once(':').unwrap_or((resource.trim(), "*"));
    let kinds = RESOURCES.iter().filter(|it| kind == "*" || it.0.eq_ignore_ascii_case(kind));
    let all = Vec::from_iter(kinds.map(|it| (it.1, pattern.to_string())));
    if all.is_empty() || (kind != "*" && !resource.contains(':')) {
        let cure = "a user of the type Super may do everything";
        return Err(Refusal::invalid(format_args!(
            "a resource is Topic:NAME, Group:NAME or *; {cure}"
        )));
    }
    check_pattern(pattern).map(|()| all).map_err(Refusal::invalid)
}

fn rights(actions: &[String]) -> Result<u8, Refusal> {
    let has = |name: &str| actions.iter().any(|it| it.trim().eq_ignore_ascii_case(name));
    let whole =
        Vec::from_iter(ACTIONS.iter().filter(|it| has("All") || it.0.iter().all(|it| has(it))));
    let covered = whole.iter().flat_map(|it| it.0).chain(&["All", "Get"]);
    let is_covered =
        |action: &String| covered.clone().any(|it| it.eq_ignore_ascii_case(action.trim()));
    if whole.is_empty() || !actions.iter().all(is_covered) {
        return Err(Refusal::invalid(
            "the actions are Pub, Sub, All, and Create, Update and Delete together; \
             Get comes with each, and List is for users of the type Super",
        ));
    }
    Ok(whole.iter().fold(0, |all, it| all | it.1 as u8))
}

fn grants(AclInfo { policies }: AclInfo) -> Result<Vec<UserEdit>, Refusal> {
    let mut all = BTreeMap::<_, Grant>::new();
    for Policy { policy_type, entries } in policies {
        if choice(policy_type, "policyType", ["Default", "Custom"])? == Some(true) {
            return Err(Refusal::invalid(
                "a Default policy is not supported; grant on Topic:* instead",
            ));
        }
        for PolicyEntry { resource, actions, source_ips, decision } in entries {
            if source_ips.iter().any(|it| !it.trim().is_empty()) {
                return Err(Refusal::invalid(
                    "rights by address are not supported; leave out the source IP",
                ));
            }
            let (rights, allows) =
                (rights(&actions)?, choice(Some(decision), "decision", ["Allow", "Deny"])?);
            let allows = allows.ok_or_else(|| Refusal::missing("decision"))?;
            for target in patterns(&resource)? {
                let Grant { allowed, denied } = all.entry(target).or_default();
                *if allows { allowed } else { denied } |= rights;
            }
        }
    }
    if all.is_empty() {
        return Err(Refusal::invalid("the request names no resource"));
    }
    let edit = |((on, pattern), it): (_, Grant)| {
        UserEdit::Grant(on, pattern, Grant { allowed: it.allowed & !it.denied, ..it })
    };
    Ok(all.into_iter().map(edit).collect())
}

fn revocations(request: &Command) -> Result<Vec<UserEdit>, Refusal> {
    Ok(match request.text("resource").unwrap_or_default().trim() {
        "" => vec![UserEdit::RevokeAll],
        resource => {
            patterns(resource)?.into_iter().map(|(on, it)| UserEdit::Revoke(on, it)).collect()
        }
    })
}

pub fn list(config: &Config, catalog: &CatalogService, asker: &str, request: &Command) -> Served {
    let (current, file) = (catalog.current(), config.security.file_rules());
    if request.code() == Code::ACCOUNTS && request.bool_or("forCopy", false) {
        if current.accounts.is_empty() {
            return Ok(Response::json(json!([])));
        }
        // Without rules, anyone could ask.
        config.security.rules().ok_or_else(|| {
            Refusal::invalid("this broker has no --access, so it gives out no secrets")
        })?;
        audit(format_args!("read the accounts' secrets, for another broker"), asker);
        return Ok(Response::json(Vec::from_iter(current.accounts.values().map(Arc::as_ref))));
    }
    let logged = current.accounts.values().map(|it| (&it.profile, false));
    let both = logged.chain(file.accounts().map(|it| (it.profile(), true)));
    let all = BTreeMap::from_iter(both.map(|it| (&*it.0.name, it)));
    let filter = |name| request.text(name).unwrap_or_default().trim();
    let one = |name: &str| all.get(name).map(|it| it.0);
    let profiles = all.values().map(|it| it.0);
    Ok(match request.code() {
        // Apache's tools take an empty body for "there is none".
        Code::USER => one(request.text("username")?)
            .map(user_info)
            .map_or_else(Response::default, Response::json),
        Code::ACL => one(subject(request)?)
            .and_then(|it| acl_info(it, ""))
            .map_or_else(Response::default, Response::json),
        Code::USERS => Response::json(Vec::from_iter(
            profiles.filter(|it| it.name.contains(filter("filter"))).map(user_info),
        )),
        Code::ACLS => {
            let chosen = profiles
                .filter(|it| format!("{USER_PREFIX}{}", it.name).contains(filter("subjectFilter")));
            Response::json(Vec::from_iter(
                chosen.filter_map(|it| acl_info(it, filter("resourceFilter"))),
            ))
        }
        _ => {
            let listed = |&(profile, is_in_file): &(&Profile, _)| Listed {
                profile: profile.clone(),
                is_in_file,
            };
            Response::json(Vec::from_iter(all.values().map(listed)))
        }
    })
}

fn user_info(profile: &Profile) -> Value {
    json!({
        "username": profile.name,
        "userType": if profile.is_admin { "Super" } else { "Normal" },
        "userStatus": if profile.is_disabled { "disable" } else { "enable" },
    })
}

/// What a grant denies beside what it allows is shown only where a wider pattern makes that matter.
fn acl_info(profile: &Profile, resource_filter: &str) -> Option<Value> {
    let mut entries = Vec::new();
    for (on, pattern, grant) in profile.grants() {
        let is_wider = |(other_on, other, it): (Resource, &str, Grant)| {
            let covers = other.strip_suffix('*').is_some_and(|prefix| pattern.starts_with(prefix));
            other_on == on && covers && it.allowed & grant.denied != 0
        };
        let denied =
            if grant.allowed == 0 || profile.grants().any(is_wider) { grant.denied } else { 0 };
        let resource = format!("{}:{pattern}", RESOURCES[on as usize].0);
        let both = [(grant.allowed, "Allow"), (denied, "Deny")].into_iter();
        entries.extend(both.filter(|it| it.0 != 0 && resource.contains(resource_filter)).map(|(rights, decision)| {
            json!({ "resource": resource, "actions": actions(rights), "sourceIps": [], "decision": decision })
        }));
    }
    let subject = format!("{USER_PREFIX}{}", profile.name);
    let policy =
        (!entries.is_empty()).then(|| json!({ "policyType": "Custom", "entries": entries }));
    Some(json!({ "subject": subject, "policies": [policy?] }))
}

fn actions(rights: u8) -> Vec<&'static str> {
    let some = ACTIONS.iter().filter(|it| rights & it.1 as u8 != 0).flat_map(|it| it.0);
    if rights == Right::Any as u8 { vec!["All"] } else { some.copied().collect() }
}
