//! Every topic and group, with its rate, its trend and what needs attention.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::State;
use super::survey::reads_alike;
use super::trend::Trend;
use crate::client::Error;
use crate::client::admin::{
    Cluster, DeferredKind, Gaps, GroupSummary, Problem, TopicSummary, is_system_group,
};
use crate::console::failure::Failure;
use crate::display::format::{counted, thousands};
use crate::display::times::span;
use crate::message::Timestamp;

/// So the brokers spend less than a hundredth of their time on it.
const REST_FACTOR: u32 = 100;
const LEAST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(300);
/// A failed round has mostly waited, and says nothing of what a round costs.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(4);
/// A lag needs attention once it has grown three times in this long each, and is this old, which is
/// more than the wait for a commit explains.
const GROWING: Duration = Duration::from_secs(10);
const DEFERRED_WANTED_FOR: Duration = Duration::from_secs(60);

pub struct Census {
    pub at: Timestamp,
    pub topics: Listed<TopicSummary>,
    pub groups: Listed<GroupSummary>,
    pub problems: Vec<Problem>,
}

pub struct Listed<T> {
    /// By name.
    pub all: Vec<Counted<T>>,
    pub gaps: Gaps,
}

pub struct Counted<T> {
    pub summary: T,
    /// Messages stored or consumed a second, since the census before.
    pub rate: Option<f64>,
    pub is_built_in: bool,
}

/// For each group, by its name.
#[derive(Default)]
pub struct Trends {
    pub lags: HashMap<String, Trend>,
    dead_letters: HashMap<String, Trend>,
}

impl Census {
    pub fn group(&self, name: &str) -> Option<&Counted<GroupSummary>> {
        self.groups.find(name, |it| &it.name)
    }

    pub fn topic(&self, name: &str) -> Option<&Counted<TopicSummary>> {
        self.topics.find(name, |it| &it.name)
    }
}

impl Counted<GroupSummary> {
    /// Without members, only a reset moves its offsets.
    pub fn consumed_per_second(&self) -> Option<f64> {
        let GroupSummary { members, is_broadcasting, .. } = &self.summary;
        self.rate.filter(|_| !is_broadcasting).map(|it| if members.is_empty() { 0.0 } else { it })
    }
}

impl<T> Listed<T> {
    fn find(&self, wanted: &str, name: fn(&T) -> &str) -> Option<&Counted<T>> {
        self.all.binary_search_by(|it| name(&it.summary).cmp(wanted)).ok().map(|at| &self.all[at])
    }

    /// `before` comes with its age in seconds. `total` grows by one with each message.
    fn new(
        (all, gaps): (Vec<T>, Gaps),
        before: Option<(&Self, f64)>,
        name: fn(&T) -> &str,
        total: fn(&T) -> u64,
        is_built_in: impl Fn(&str) -> bool,
    ) -> Self {
        let before = before.filter(|(it, _)| it.gaps.missing == gaps.missing);
        let counted = all.into_iter().map(|summary| {
            let rate = before.and_then(|(before, seconds)| {
                let earlier = &before.find(name(&summary), name)?.summary;
                Some(total(&summary).checked_sub(total(earlier))? as f64 / seconds)
            });
            Counted { is_built_in: is_built_in(name(&summary)), rate, summary }
        });
        Self { all: counted.collect(), gaps }
    }
}

pub async fn run(state: Arc<State>) {
    let mut pace = Pace::default();
    loop {
        let (survey, start) = (state.survey_for_admin().await, Instant::now());
        let census = take(&state, &survey.cluster).await.map_err(Failure::from);
        let rest = pace.rest_after(start, census.is_ok());
        // A node may have died since the survey. The next one makes a gap of it.
        if census.as_ref().is_err_and(Failure::is_outage) {
            state.survey_again().await;
            if has_other_readers(&state, &survey.cluster) {
                continue;
            }
        }
        state.census.publish(start, census);
        tokio::select! {
            () = state.census.rest(rest) => {}
            () = state.await_other_readers(&survey.cluster) => {}
        }
    }
}

fn has_other_readers(state: &State, cluster: &Cluster) -> bool {
    state.survey.peek().and_then(Result::ok).is_some_and(|it| !reads_alike(&it.cluster, cluster))
}

/// How long the latest round that succeeded took.
#[derive(Default)]
struct Pace(Duration);

impl Pace {
    /// The quicker of two rounds counts, so that one stall does not leave the pages old for minutes.
    fn rest_after(&mut self, start: Instant, has_succeeded: bool) -> Duration {
        if !has_succeeded {
            return REST_AFTER_FAILURE;
        }
        let before = std::mem::replace(&mut self.0, start.elapsed());
        (before.min(self.0) * REST_FACTOR).clamp(LEAST_REST, LONGEST_REST)
    }
}

async fn take(state: &State, cluster: &Cluster) -> Result<Census, Error> {
    let at = Timestamp::now();
    let (topics, groups) = (cluster.topics(true).await?, cluster.groups(true).await?);
    let own = Vec::from_iter(groups.0.iter().filter(|it| !is_system_group(&it.name)).cloned());
    let mut problems = cluster.group_problems(Ok(&own), state.max_lag).await;
    // A part of a lag would look like a fall.
    if groups.1.missing.is_empty() {
        state.trends.lock().note(at, &own, &mut problems);
    }
    let before = state.census.peek().and_then(Result::ok);
    let before = before.as_ref().map(|it| (it, (at - it.at).max(1) as f64 / 1000.0));
    let topics = Listed::new(
        topics,
        before.map(|(it, age)| (&it.topics, age)),
        |it| &it.name,
        |it| it.stored,
        |name| cluster.is_built_in(name),
    );
    let groups = Listed::new(
        groups,
        before.map(|(it, age)| (&it.groups, age)),
        |it| &it.name,
        |it| it.consumed,
        is_system_group,
    );
    Ok(Census { at, topics, groups, problems })
}

impl Trends {
    /// Adds to `problems` what only a history shows.
    fn note(&mut self, now: Timestamp, groups: &[GroupSummary], problems: &mut Vec<Problem>) {
        let Self { mut lags, mut dead_letters } = std::mem::take(self);
        let is_of_lag = |it: &&Problem| !["dead_letters", "disagreeing"].contains(&it.kind);
        let late =
            HashSet::<_>::from_iter(problems.iter().filter(is_of_lag).map(|it| it.subject.clone()));
        let mut new_letters = HashMap::new();
        for group @ GroupSummary { name, .. } in groups {
            let (mut lag, mut letters) = (
                lags.remove(name).unwrap_or_default(),
                dead_letters.remove(name).unwrap_or_default(),
            );
            lag.note(now, group.lag);
            letters.note(now, group.dead_letters);
            let subject = format!("group {name}");
            let is_old = group.age(now) >= Some(GROWING) && !late.contains(&subject);
            if let Some((growth, since)) = lag.steady_growth(GROWING).filter(|_| is_old) {
                let (growth, time) = (counted(growth, "message"), span((now - since) / 1000));
                let cause = format!("its lag has grown by {growth} in {time}");
                let cure = "add members or queues, or make its members faster".into();
                problems.push(Problem { kind: "growing", subject: subject.clone(), cause, cure });
            }
            let fewest = letters.last_hour().min_by_key(|&(at, count)| (count, Reverse(at)));
            new_letters
                .extend(fewest.map(|(at, count)| (subject, (at, group.dead_letters - count))));
            self.lags.insert(name.clone(), lag);
            self.dead_letters.insert(name.clone(), letters);
        }
        for problem in problems.iter_mut().filter(|it| it.kind == "dead_letters") {
            if let Some((since, count @ 1..)) = new_letters.get(&problem.subject) {
                let age = span((now - *since) / 1000);
                problem.cause += &format!(", {} of them in the last {age}", thousands(*count));
            }
        }
    }
}

/// By topic.
pub struct DeferredCounts {
    pub at: Timestamp,
    pub timers: BTreeMap<String, u64>,
    pub transactions: BTreeMap<String, u64>,
    pub gaps: Gaps,
}

pub async fn count_deferred(state: Arc<State>) {
    let mut pace = Pace::default();
    loop {
        let is_wanted = {
            let mut wanted_at = state.deferred_wanted_at.lock();
            wanted_at.take_if(|it| it.elapsed() > DEFERRED_WANTED_FOR);
            wanted_at.is_some()
        };
        if !is_wanted {
            state.deferred.forget();
            state.deferred.await_hurry().await;
            continue;
        }
        let (survey, start, at) =
            (state.survey_for_admin().await, Instant::now(), Timestamp::now());
        let counting = async {
            let (timers, gaps) = survey.cluster.count_deferred(DeferredKind::Timer).await?;
            let (transactions, _) = survey.cluster.count_deferred(DeferredKind::Half).await?;
            Ok(DeferredCounts { at, timers, transactions, gaps })
        };
        let counts = counting.await;
        let rest = pace.rest_after(start, counts.is_ok());
        state.deferred.publish(start, counts);
        state.deferred.rest(rest).await;
    }
}
