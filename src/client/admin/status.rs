//! What needs attention in a cluster, each thing with its cause and its cure.

use std::collections::BTreeSet;
use std::time::Duration;

use humantime::format_duration;
use serde::Serialize;

use super::cluster::{Broker, Cluster, NameServer, gather};
use super::group::{GroupState, Progress};
use super::node::Result;
use super::nodes::NodeState;
use super::summaries::GroupSummary;
use crate::client::Error;
use crate::display::format::counted;
use crate::display::times::span;
use crate::message::Timestamp;
use crate::store::replica::{Failover, Replication, Role};

// The alerts in deploy/prometheus have the same thresholds.
pub(crate) const CERTIFICATE_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);
const SLAVE_LAG: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Problem {
    /// For scripts. docs/runbook.md has a section for each.
    pub kind: &'static str,
    /// Such as `broker a` or `group billing`.
    pub subject: String,
    pub cause: String,
    pub cure: String,
}

/// Collects the problems of one subject after another.
#[derive(Default)]
struct Findings {
    subject: String,
    problems: Vec<Problem>,
}

impl Findings {
    fn add(&mut self, kind: &'static str, cause: impl Into<String>, cure: impl Into<String>) {
        let (subject, cause, cure) = (self.subject.clone(), cause.into(), cure.into());
        self.problems.push(Problem { kind, subject, cause, cure });
    }

    fn of_group(name: &str) -> Self {
        Self { subject: format!("group {name}"), problems: Vec::new() }
    }

    fn add_offline(&mut self, group: &str, lag: u64, age: Duration) {
        let (waiting, oldest) = (counted(lag, "message"), span(age.as_secs()));
        let cause = format!("it has no members, and is {waiting} behind, the oldest for {oldest}");
        self.add("offline", cause, format!("start it, or run `ringmq group delete {group}`"));
    }

    fn add_dead_letters(&mut self, group: &str, count: u64) {
        if count > 0 {
            let cause = format!("it has given up on {}", counted(count, "message"));
            let cure =
                format!("`ringmq group dead-letters {group}` lists them, to resend or discard");
            self.add("dead_letters", cause, cure);
        }
    }
}

impl Cluster {
    /// A group needs attention once one of its messages has waited for `max_lag`.
    pub(crate) async fn problems(&self, nodes: &[NodeState], max_lag: Duration) -> Vec<Problem> {
        let groups = self.groups(false).await;
        let groups = self.group_problems(groups.as_ref().map(|it| &it.0[..]), max_lag).await;
        self.server_problems(nodes).into_iter().chain(groups).collect()
    }

    pub(crate) fn server_problems(&self, nodes: &[NodeState]) -> Vec<Problem> {
        let mut found = Findings::default();
        for server in &self.name_servers {
            found.subject = format!("name server {}", server.address);
            self.examine_name_server(server, &mut found);
        }
        for broker in &self.brokers {
            found.subject = format!("broker {}", broker.name);
            let own = Vec::from_iter(nodes.iter().filter(|it| it.broker == broker.name));
            examine_broker(broker, &own, &mut found);
        }
        found.problems
    }

    /// That the groups cannot be listed is a problem too.
    pub(crate) async fn group_problems(
        &self,
        groups: std::result::Result<&[GroupSummary], &Error>,
        max_lag: Duration,
    ) -> Vec<Problem> {
        let examined = match groups {
            Ok(groups) => gather(groups.iter().map(|it| self.examine_summary(it, max_lag))).await,
            Err(error) => Err(error.clone()),
        };
        examined.map(|all| all.concat()).unwrap_or_else(|error| {
            let mut found = Findings { subject: "groups".into(), problems: Vec::new() };
            found.add("unknown", format!("they cannot be examined: {error}"), "remove that cause");
            found.problems
        })
    }

    fn examine_name_server(&self, server: &NameServer, found: &mut Findings) {
        let listed = match &server.brokers {
            Ok(listed) => listed,
            Err(error) => return found.add("name_server", error.to_string(), "start it"),
        };
        for Broker { name, .. } in self.brokers.iter().filter(|it| !it.is_lost) {
            if !listed.contains(name) {
                let cause = format!("it does not list {name}, so its clients miss that broker");
                found.add("name_server", cause, format!("add it to the --namesrv of {name}"));
            }
        }
    }

    /// Only a running group that is late or divided takes more questions.
    async fn examine_summary(
        &self,
        group: &GroupSummary,
        max_lag: Duration,
    ) -> Result<Vec<Problem>> {
        let GroupSummary { name, lag, dead_letters, .. } = group;
        let late_by = group.age(Timestamp::now()).filter(|age| *lag > 0 && *age >= max_lag);
        if !group.members.is_empty() && (late_by.is_some() || group.is_divided) {
            return Ok(self.group_state(name).await?.problems(*dead_letters, max_lag));
        }
        let mut found = Findings::of_group(name);
        late_by.into_iter().for_each(|age| found.add_offline(name, *lag, age));
        found.add_dead_letters(name, *dead_letters);
        Ok(found.problems)
    }
}

impl GroupState {
    pub(crate) fn problems(&self, dead_letters: u64, max_lag: Duration) -> Vec<Problem> {
        let mut found = Findings::of_group(&self.name);
        examine_group(self, max_lag, &mut found);
        found.add_dead_letters(&self.name, dead_letters);
        found.problems
    }
}

impl NodeState {
    /// A disk that is fuller needs attention.
    pub(crate) const FULL_PERCENT: f64 = 85.0;

    /// What is wrong with the node's part in replication.
    pub(crate) fn replication_problem(&self) -> Option<Problem> {
        let mut found = Findings::default();
        examine_replication(self, &mut found);
        found.problems.into_iter().next()
    }

    fn name(&self) -> String {
        let at = self.address.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
        if self.id == 0 { format!("the master{at}") } else { format!("slave {}{at}", self.id) }
    }
}

fn examine_broker(broker: &Broker, nodes: &[&NodeState], found: &mut Findings) {
    let name = &broker.name;
    let answers = |it: &&&NodeState| it.state() != "no answer";
    if !nodes.iter().any(|it| answers(&it)) {
        let cause = "no node answers, so its messages and its groups' lag are out of sight";
        return found.add("broker_down", cause, broker.cure());
    }
    let has_master = nodes.iter().filter(answers).any(|it| it.id == 0);
    let reports = || nodes.iter().flat_map(|it| &it.report);
    let is_controlled = reports().any(|it| it.under_controllers().is_some());
    let is_blocked = examine_controllers(reports().flat_map(|it| &it.failover), found);
    for node in nodes {
        let who = node.name();
        match &node.figures {
            Err(_) if node.id == 0 && is_blocked => {}
            Err(_) if node.id == 0 && !has_master && is_controlled => {
                let cause = format!("{who} does not answer, so {name} takes no sends");
                found.add("no_master", cause, "wait a moment for the controllers to elect another");
            }
            Err(error) if error.code().is_some() => {
                let cure = "give --credentials of an account with admin = true";
                found.add("unknown", format!("{who} cannot be examined: {error}"), cure);
            }
            Err(_) if node.id == 0 && !has_master => {
                let cause = format!("{who} does not answer, so {name} takes no sends");
                found.add("no_master", cause, broker.cure());
            }
            Err(_) if node.id == 0 => {
                let cause = format!("{who} has been replaced, and does not answer");
                found.add("slave_down", cause, "start it, and it becomes a slave");
            }
            Err(_) => {
                let id = node.id;
                let cure = format!("start it, or run `ringmq cluster retire {name} --id {id}`");
                found.add("slave_down", format!("{who} does not answer"), cure);
            }
            Ok(_) => {
                // That a slave has no master is said once.
                if has_master && !is_blocked {
                    examine_replication(node, found);
                }
                examine_host(node, found);
            }
        }
    }
    if nodes.iter().any(|it| it.is_drained) {
        let cure = format!("switch it off, or run `ringmq cluster drain {name} --undo`");
        found.add("drained", "it is drained, so producers pass it over", cure);
    }
}

/// True if no election can finish.
fn examine_controllers<'a>(
    views: impl Iterator<Item = &'a Failover> + Clone,
    found: &mut Findings,
) -> bool {
    let obstacles = BTreeSet::from_iter(views.clone().flat_map(|it| &it.obstacle));
    for obstacle in &obstacles {
        let (cause, cure) =
            obstacle.split_once("; ").unwrap_or((obstacle, "see the controllers' logs"));
        found.add("no_election", cause, cure);
    }
    if views.clone().all(|it| it.has_quorum) {
        for address in BTreeSet::from_iter(views.flat_map(|it| &it.lost)) {
            let cure = "start it; `ringmq cluster controllers` shows them all";
            found.add(
                "controller_down",
                format!("the controller at {address} does not answer"),
                cure,
            );
        }
    } else if obstacles.is_empty() {
        let cause = "no majority of its controllers answers, so losing a node would stop its sends";
        found.add("no_controllers", cause, "start them; `ringmq cluster controllers` shows which");
    }
    !obstacles.is_empty()
}

fn examine_replication(node: &NodeState, found: &mut Findings) {
    let (Some(report), name, who) = (&node.report, &node.broker, node.name()) else { return };
    let behind = node.lag.as_ref().map_or(Duration::ZERO, |it| seconds(it.lag_ms / 1000));
    let controlled = report.under_controllers();
    let lacks_member = |it: &Failover| {
        let is_member =
            |address| it.nodes.iter().any(|(id, at)| at == address && it.members.contains(id));
        it.min_copies > 1 && !report.slaves.iter().any(|slave| is_member(&slave.address))
    };
    if report.role() == Role::Fenced && controlled.is_some() {
        let cause = format!("{who} is fenced, while the controllers elect a master");
        found.add("no_master", cause, "wait a moment");
    } else if report.role() == Role::Master && controlled.is_some_and(lacks_member) {
        let cause =
            format!("{who} must wait for a second copy and has no slave, so sends get code 14");
        let cure = "start a slave, or `ringmq cluster retire` one that is gone for good";
        found.add("no_slave", cause, cure);
    } else if report.role() == Role::Fenced {
        let cause = format!("{who} is fenced, and takes no writes");
        found.add("no_master", cause, format!("run `ringmq cluster promote {name}`"));
    } else if report.lacks_slave() {
        let cause = format!("{who} has no slave to wait for, so every send gets code 11");
        let cure = format!("start a slave, or run `ringmq cluster go-alone {name}`");
        found.add("no_slave", cause, cure);
    } else if report.replication == Some(Replication::Alone) {
        let cause = format!("{who} goes on alone, so new messages have one copy");
        found.add("alone", cause, "start a slave; the master waits for it once it has caught up");
    } else if let Some(why) = &report.upstream.problem {
        let (why, cure) = why.split_once("; ").unwrap_or((why, "see its log"));
        found.add("not_following", format!("{who} does not follow: {why}"), cure);
    } else if behind > SLAVE_LAG {
        let cause = format!("{who} is {} behind", format_duration(behind));
        found.add("slave_behind", cause, "look at its disk, and at the network to its master");
    }
}

fn examine_host(node: &NodeState, found: &mut Findings) {
    let who = node.name();
    if let Some(why) = node
        .figure("ringmqNotReady")
        .filter(|it| !it.starts_with("fenced") && !it.starts_with("no master"))
    {
        found.add("not_ready", format!("{who} is not ready: {why}"), "see its log");
    }
    if let Some(percent) = node.disk_used_percent().filter(|it| *it > NodeState::FULL_PERCENT) {
        let cause = format!("the disk of {who} is {percent:.0}% full");
        found.add("disk", cause, "free some of it, or lower --retention-size");
    }
    if let Some(expiry) = node.figure("ringmqCertificateExpiry").and_then(|it| it.parse().ok()) {
        let left = seconds((Timestamp(expiry) - Timestamp::now()) / 3_600_000 * 3600);
        let cause = match left {
            _ if Timestamp(expiry) < Timestamp::now() => Some("has expired".into()),
            left if left < CERTIFICATE_NOTICE => {
                Some(format!("has {} left", format_duration(left)))
            }
            _ => None,
        };
        if let Some(cause) = cause {
            let cause = format!("the certificate of {who} {cause}");
            found.add("certificate", cause, "renew it, and send the broker SIGHUP");
        }
    }
    if let Some(why) = node.figure("ringmqArchiveFailure") {
        let cure = "mend that before the log is full; until then it keeps the messages";
        found.add("archive", format!("{who} cannot archive: {why}"), cure);
    }
    if let Some(why) = node.figure("ringmqReloadFailure") {
        let cause = format!("{who} has kept an old file: {why}");
        found.add("reload", cause, "mend the file, and send the broker SIGHUP");
    }
}

fn examine_group(group: &GroupState, max_lag: Duration, found: &mut Findings) {
    let (name, lag) = (&group.name, group.lag().unwrap_or(0));
    let age = |it: &Progress| it.age().unwrap_or_default();
    let late = Vec::from_iter(group.queues.iter().filter(|it| it.lag > 0 && age(it) >= max_lag));
    let place = |it: &Progress| format!("queue {} of {}", it.position.queue, it.position.topic);
    let whole = |time: Duration| span(time.as_secs());
    let describe = format!("`ringmq group describe {name}`");
    let stuck =
        late.iter().filter(|it| it.stuck_for() >= Some(max_lag)).max_by_key(|it| it.stuck_for());
    // Only RingMQ tells a member's subscriptions, and with them its queues.
    let knows_shares = group.members.values().all(|it| it.subscriptions.is_some());
    let unread = late.iter().find(|it| knows_shares && it.members.is_empty() && it.pull.is_none());
    if let Some(longest) = late.iter().map(|it| age(it)).max() {
        let (waiting, oldest) = (counted(lag, "message"), whole(longest));
        if group.members.is_empty() {
            found.add_offline(name, lag, longest);
        } else if let Some(queue @ Progress { next: Some(next), .. }) = stuck {
            let (place, time) = (place(queue), whole(queue.stuck_for().unwrap_or_default()));
            let who = queue.pull.as_ref().map_or("it", |pull| &pull.member);
            let cause = format!("{who} has been on the message {} in {place} for {time}", next.id);
            found.add(
                "stuck",
                cause,
                format!("{describe} shows how to read the message, and to skip it"),
            );
        } else if late.iter().all(|it| it.pull.is_none()) && (!knows_shares || unread.is_none()) {
            let cause = format!("it is stuck or slow: {waiting} behind, the oldest for {oldest}");
            found.add("behind", cause, format!("run {describe} twice, to see if its offsets move"));
        } else if let Some(queue) = unread {
            let cause = format!(
                "no member reads {}, which is {} behind",
                place(queue),
                counted(queue.lag, "message")
            );
            found.add("unread", cause, format!("{describe} shows who has which queue"));
        } else {
            let cause = format!("it is {waiting} behind, the oldest for {oldest}");
            found.add(
                "behind",
                cause,
                format!("add members or queues; {describe} shows the shares"),
            );
        }
    }
    if !group.disagreement().is_empty() {
        let cause = "its members' subscriptions disagree, so messages can be missed";
        found.add("disagreeing", cause, format!("give them all the same; {describe} names them"));
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
