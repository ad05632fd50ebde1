//! `ringmq user`. Secrets come from files and go to files, and so show in no list of processes.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Map, Value, json};

use super::session::{Common, Consent, Outcome, Session, fail, joined, note};
use super::table::listing;
use super::values::{self, Limit};
use crate::access::{self, Grant, Listed, Profile, Resource, Secret, UserEdit};
use crate::display::times;
use crate::message::Timestamp;
use crate::protocol::signature::Credentials;

#[derive(Debug, Args)]
#[command(after_help = "\
The servers need --access, and these commands the --credentials of an administrator.

Examples:
  ringmq user add shop --file shop.toml
  ringmq user grant shop publish,subscribe --topic orders --group billing
  ringmq user list")]
pub struct UserCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Add an account to every broker. It has no rights until it is granted some
    #[command(
        after_help = "Examples:\n  ringmq user add shop --file shop.toml --send-limit 20000/s"
    )]
    Add {
        #[command(flatten)]
        account: WithSecret,

        /// The account may do everything
        #[arg(long)]
        admin: bool,

        /// Slow its producers down to this on each broker, such as 20000/s or 50MiB/s
        #[arg(long, value_name = "RATE", value_parser = values::limit)]
        send_limit: Option<Limit>,
    },
    /// List the accounts with their rights, and without their secrets
    #[command(after_help = "Examples:\n  ringmq user list --json")]
    List,
    /// Set an account's rights on topics and groups, in place of those that it has on them
    #[command(after_help = "\
Examples:
  ringmq user grant shop publish --topic 'shop-*'
  ringmq user grant shop none --topic shop-audit")]
    Grant {
        #[command(flatten)]
        targets: Targets,

        /// Out of publish, subscribe and admin, with commas; or `none`, to except a name from a prefix
        #[arg(index = 2, required = true, value_delimiter = ',', value_parser = ["publish", "subscribe", "admin", "none"])]
        rights: Vec<String>,
    },
    /// Take back what was granted under these very names
    #[command(after_help = "Examples:\n  ringmq user revoke shop --topic 'shop-*'")]
    Revoke(Targets),
    /// Give an account a new secret. The old one works too, until its clients have moved
    #[command(after_help = "\
Run it again with the same file and --overlap 0s to end the old secret at once.

Examples:
  ringmq user rotate shop --file shop-new.toml --overlap 2h")]
    Rotate {
        #[command(flatten)]
        account: WithSecret,

        /// How long the old secret goes on working
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::duration)]
        overlap: Duration,
    },
    /// Change an account's limit, make it an administrator, or shut it out for a while
    #[command(group = ArgGroup::new("change").required(true).multiple(true), after_help = "\
Examples:
  ringmq user update shop --send-limit 50MiB/s
  ringmq user update shop --disabled")]
    Update {
        /// The account's access key
        #[arg(value_parser = name)]
        name: String,

        /// Slow its producers down to this on each broker: 20000/s, 50MiB/s, or `none`
        #[arg(long, value_name = "RATE", group = "change", value_parser = values::limit)]
        send_limit: Option<Limit>,

        /// The account may do everything. `--admin=false` ends that
        #[arg(long, value_name = "BOOL", group = "change", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        admin: Option<bool>,

        /// Its requests are denied. `--disabled=false` ends that
        #[arg(long, value_name = "BOOL", group = "change", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        disabled: Option<bool>,
    },
    /// Remove an account. Its clients' next requests are denied
    #[command(after_help = "Examples:\n  ringmq user remove shop --yes")]
    Remove {
        /// The account's access key
        #[arg(value_parser = name)]
        name: String,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
struct WithSecret {
    /// The account's access key
    #[arg(value_parser = name)]
    name: String,

    /// The account's file of credentials. If there is none yet, it is made with a random secret
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("on").required(true).multiple(true))]
struct Targets {
    /// The account's access key
    #[arg(index = 1, value_parser = name)]
    name: String,

    /// A topic, a prefix with `*`, or `*` for all. It can be repeated
    #[arg(long, value_name = "NAME", group = "on", value_parser = pattern)]
    topic: Vec<String>,

    /// The same for consumer groups, on which `publish` means nothing
    #[arg(long, value_name = "NAME", group = "on", value_parser = pattern)]
    group: Vec<String>,
}

fn name(text: &str) -> Result<String, &'static str> {
    Credentials::new(text, "any").map(|_| text.into())
}

fn pattern(text: &str) -> Result<String, &'static str> {
    access::check_pattern(text).map(|()| text.into())
}

impl WithSecret {
    /// The file is durable before any broker hears of its secret.
    fn secret(&self) -> Outcome<Secret> {
        match create_credentials(&self.file, &self.name) {
            Ok(()) => note(&format!("{} has the new secret", self.file.display())),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => {
                return Err(fail(format!("cannot create {}: {error}", self.file.display())));
            }
        }
        let (key, secret) = access::key_and_secret(&self.file)?;
        let other = || {
            fail(format!("{} is for another access key than {}", self.file.display(), self.name))
        };
        (key == self.name).then_some(secret).ok_or_else(other)
    }
}

fn create_credentials(path: &Path, name: &str) -> io::Result<()> {
    let text = format!("access-key = \"{name}\"\nsecret = \"{}\"\n", Secret::random()?.0);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
}

impl Targets {
    fn all(&self) -> impl Iterator<Item = (Resource, String)> {
        let topics = self.topic.iter().map(|it| (Resource::Topic, it.clone()));
        topics.chain(self.group.iter().map(|it| (Resource::Group, it.clone())))
    }
}

impl UserCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect().await?;
        let (done, name, edits) = match self.action {
            Action::List => return list(&session).await,
            Action::Add { account, admin, send_limit } => {
                let (admin, limit) = (
                    admin.then_some(UserEdit::Admin(true)),
                    send_limit.map(|it| UserEdit::SendLimit(it.0)),
                );
                let edits = [Some(UserEdit::Add(account.secret()?)), admin, limit];
                ("Added", account.name, edits.into_iter().flatten().collect())
            }
            Action::Grant { targets, rights } => {
                let grant = |(on, pattern)| {
                    Ok(UserEdit::Grant(on, pattern, Grant::parse(on, &rights).map_err(fail)?))
                };
                (
                    "Set the rights of",
                    targets.name.clone(),
                    targets.all().map(grant).collect::<Outcome<_>>()?,
                )
            }
            Action::Revoke(targets) => {
                let state = session.cluster.user(&targets.name).await?;
                let has = |(on, name): &(Resource, String)| {
                    state.listed.profile.grants().any(|it| (it.0, it.1) == (*on, name))
                };
                if let Some((on, name)) =
                    targets.all().find(|it| !has(it) && state.differs_on.is_empty())
                {
                    let cure = "to except it from a prefix, grant `none` on it";
                    return Err(fail(format!(
                        "{} has no grant on the {} {name}; {cure}",
                        targets.name,
                        on.name()
                    )));
                }
                (
                    "Revoked rights of",
                    targets.name.clone(),
                    targets.all().map(|(on, it)| UserEdit::Revoke(on, it)).collect(),
                )
            }
            Action::Rotate { account, overlap } => {
                session.cluster.user(&account.name).await?;
                let edit = UserEdit::Rotate(account.secret()?, overlap.as_millis() as u64);
                ("Rotated the secret of", account.name, vec![edit])
            }
            Action::Update { name, send_limit, admin, disabled } => {
                let edits = [
                    send_limit.map(|it| UserEdit::SendLimit(it.0)),
                    admin.map(UserEdit::Admin),
                    disabled.map(UserEdit::Disable),
                ];
                ("Updated", name, edits.into_iter().flatten().collect())
            }
            Action::Remove { name, consent } => {
                session.cluster.user(&name).await?;
                consent.obtain(&format!("remove the account {name}, and shut its clients out"))?;
                ("Removed", name, vec![UserEdit::Remove])
            }
        };
        let brokers = session.cluster.edit_user(&name, &edits).await?;
        let text = format!("{done} {name} on {}.\n", joined(&brokers));
        session.report(json!({ "account": name, "brokers": brokers }), text)
    }
}

async fn list(session: &Session) -> Outcome {
    let ((users, gaps), mut objects, mut rows) = (session.cluster.users().await?, vec![], vec![]);
    for (name, state) in users {
        let (Listed { profile, is_in_file }, now) = (&state.listed, Timestamp::now());
        let (source, overlap) = (
            if *is_in_file { "file" } else { "log" },
            profile.old_secret_until.filter(|it| *it > now),
        );
        objects.push(json!({
            "account": name,
            "source": source,
            "admin": profile.is_admin,
            "disabled": profile.is_disabled,
            "topics": grants(profile, Resource::Topic),
            "groups": grants(profile, Resource::Group),
            "send_limit": profile.send_limit,
            "old_secret_until": overlap,
            "differs_on": state.differs_on,
        }));
        let notes = [
            profile.is_disabled.then(|| "disabled".into()),
            overlap.map(|until| format!("old secret until {}", times::date(until))),
            (!state.differs_on.is_empty())
                .then(|| format!("differs on {}", joined(&state.differs_on))),
        ];
        let (limit, notes) = (
            profile.send_limit.map_or("-".into(), String::from),
            Vec::from_iter(notes.into_iter().flatten()),
        );
        rows.push(vec![name, source.into(), profile.rights().join("; "), limit, notes.join("; ")]);
    }
    let text = listing(&["account", "source", "rights", "send limit", "notes"], rows);
    session.report_part(objects.into(), text, &gaps)
}

fn grants(profile: &Profile, on: Resource) -> Map<String, Value> {
    let entry = |(_, pattern, grant): (_, &str, Grant)| {
        let [allowed, denied] = grant.names(on);
        (pattern.into(), json!({ "allowed": allowed, "denied": denied }))
    };
    profile.grants().filter(|it| it.0 == on).map(entry).collect()
}
