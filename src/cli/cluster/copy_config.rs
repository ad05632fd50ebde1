//! `ringmq cluster copy-config`.

use std::collections::BTreeMap;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::access::UserEdit;
use crate::cli::session::{Outcome, Session, fail};
use crate::cli::table::{counted, listing};
use crate::client::Error;
use crate::client::admin::{Node, TopicSettings, is_system_group, open_with_offsets};
use crate::protocol::bodies::ModeSetting;

#[derive(Debug, Args)]
#[command(after_help = "\
It copies no messages, deletes nothing, and can be run again.

Examples:
  ringmq cluster copy-config broker-a broker-b --dry-run
  ringmq cluster copy-config broker-a broker-b")]
pub struct CopyConfig {
    /// The name of the broker that has the topics, groups and accounts
    from: String,

    /// The name of the broker that gets them. Producers then begin to send to it
    to: String,

    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

/// What becomes of one account, topic, group or consume mode.
#[derive(Serialize)]
struct Step {
    kind: &'static str,
    name: String,
    action: Action,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Change,
    Skip,
    Refused,
}

impl Step {
    fn plan<T: Serialize>(kind: &'static str, name: &str, old: Option<&T>, new: &T) -> Self {
        let (action, detail) = match old.map(|old| differences(old, new)) {
            None => (Action::Create, String::new()),
            Some(changes) if changes.is_empty() => (Action::Skip, "it is the same".into()),
            Some(changes) => (Action::Change, changes.join(", ")),
        };
        Self { kind, name: name.into(), action, detail }
    }

    fn skip(&mut self, why: &str) {
        (self.action, self.detail) = (Action::Skip, why.into());
    }

    /// A refusal concerns this step alone. Any other failure would only repeat itself.
    fn record(&mut self, result: Result<(), Error>) -> Outcome {
        match result {
            Err(error) if error.code().is_some() => {
                (self.action, self.detail) = (Action::Refused, error.to_string());
                Ok(())
            }
            result => Ok(result?),
        }
    }
}

fn differences<T: Serialize>(old: &T, new: &T) -> Vec<String> {
    let (old, new) = (json!(old), json!(new));
    let changed = new.as_object().into_iter().flatten().filter(|(key, it)| old[key] != **it);
    changed.map(|(key, it)| format!("{key} {} -> {it}", old[key])).collect()
}

impl CopyConfig {
    pub async fn run(&self, session: &Session) -> Outcome {
        let (from, to) =
            (session.cluster.reader_of(&self.from)?, session.cluster.master_of(&self.to)?);
        if self.from == self.to {
            return Err(fail("FROM and TO are the same broker"));
        }
        // Accounts and groups go first, since a topic's route brings its clients.
        let mut steps = self.copy_accounts(from, to).await?;
        steps.extend(self.copy_groups(from, to).await?);
        steps.extend(self.copy_topics(session, from, to).await?);
        steps.extend(self.copy_modes(from, to).await?);

        let count = |action| steps.iter().filter(|it| it.action == action).count() as u64;
        let [created, changed, skipped, refused] =
            [Action::Create, Action::Change, Action::Skip, Action::Refused].map(count);
        let summary = if self.dry_run {
            format!("This would create {created}, change {changed} and skip {skipped}")
        } else {
            format!("Created {created}, changed {changed} and skipped {skipped}")
        };
        let rows = steps.iter().map(|it| {
            let action = json!(it.action).as_str().unwrap_or_default().into();
            vec![action, it.kind.into(), it.name.clone(), it.detail.clone()]
        });
        let table = listing(&["action", "kind", "name", "detail"], rows);
        let printed = session.report(json!(steps), format!("{table}\n{summary} on {}.\n", to.name));
        if refused == 0 {
            return printed;
        }
        let refused = counted(refused, "item");
        Err(fail(format!("{} refused {refused}; the others have been copied", to.name)))
    }

    async fn copy_accounts(&self, from: &Node, to: &Node) -> Outcome<Vec<Step>> {
        let (all, mut steps) = (from.accounts_for_copy().await?, Vec::new());
        let present = if all.is_empty() { Vec::new() } else { to.accounts_for_copy().await? };
        let present = BTreeMap::from_iter(present.iter().map(|it| (&it.profile.name, it)));
        for user in all {
            let (name, old) = (user.profile.name.clone(), present.get(&user.profile.name));
            let mut step = Step::plan("account", &name, old.map(|it| &it.profile), &user.profile);
            if step.action == Action::Skip && old.is_some_and(|old| **old != user) {
                (step.action, step.detail) = (Action::Change, "its secret".into());
            }
            if step.action != Action::Skip && !self.dry_run {
                step.record(to.edit_account(&name, &[UserEdit::Copy(user)]).await)?;
            }
            steps.push(step);
        }
        Ok(steps)
    }

    async fn copy_groups(&self, from: &Node, to: &Node) -> Outcome<Vec<Step>> {
        let (present, mut steps) = (to.all_group_settings().await?, Vec::new());
        for (name, group) in from.all_group_settings().await? {
            let old = present.get(&name);
            let mut step = Step::plan("group", &name, old, &group);
            if is_system_group(&name) {
                step.skip("each broker makes its own");
            }
            if step.action != Action::Skip && !self.dry_run {
                let attributes = old.map(|it| it.attributes.clone()).unwrap_or_default();
                step.record(to.replace_group(&attributes, &group).await)?;
            }
            steps.push(step);
        }
        Ok(steps)
    }

    /// A member asks any broker how to consume, so all must give the same answer.
    async fn copy_modes(&self, from: &Node, to: &Node) -> Outcome<Vec<Step>> {
        let name = |it: &ModeSetting| format!("{} of {}", it.consumer_group, it.topic);
        let present = BTreeMap::from_iter(to.modes().await?.into_iter().map(|it| (name(&it), it)));
        let (topics, mut steps) = (from.all_topic_settings().await?, Vec::new());
        for mode in from.modes().await? {
            let mut step = Step::plan("mode", &name(&mode), present.get(&name(&mode)), &mode);
            if !topics.contains_key(&mode.topic) {
                step.skip("its topic has been deleted");
            }
            if step.action != Action::Skip && !self.dry_run {
                step.record(to.set_mode(&mode).await)?;
            }
            steps.push(step);
        }
        Ok(steps)
    }

    async fn copy_topics(&self, session: &Session, from: &Node, to: &Node) -> Outcome<Vec<Step>> {
        let (present, mut steps) = (to.all_topic_settings().await?, Vec::new());
        let (offsets, groups) = (from.all_offsets().await?, to.all_group_settings().await?);
        for (name, topic) in from.all_topic_settings().await? {
            let old = present.get(&name);
            let topic = TopicSettings { is_drained: old.is_some_and(|it| it.is_drained), ..topic };
            let mut step = Step::plan("topic", &name, old, &topic);
            if session.cluster.is_built_in(&name) {
                step.skip("each broker makes its own");
            } else if old.is_some_and(|it| it.read_queue_nums > topic.read_queue_nums) {
                step.skip("it has more queues here, and their messages would be out of reach");
            }
            if step.action != Action::Skip && !self.dry_run {
                let readers = offsets.get(&name).into_iter().flat_map(BTreeMap::keys);
                let readers = readers.filter(|it| groups.contains_key(*it) && !is_system_group(it));
                step.record(
                    open_with_offsets(to, &name, old, &topic, &Vec::from_iter(readers)).await,
                )?;
            }
            steps.push(step);
        }
        Ok(steps)
    }
}
