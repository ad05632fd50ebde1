//! What the address asks to see of the history: a node, a core, a stage, a window and two intervals.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::client::admin::NodeState;
use crate::console::address::Fields;
use crate::console::failure::Failure;
use crate::console::html::chart::TimeAxis;
use crate::console::html::heat_map::Column;
use crate::console::html::parts::clock;
use crate::console::typed::moment;
use crate::console::visit::Visit;
use crate::console::watcher::Interval;
use crate::display::times;
use crate::message::Timestamp;
use crate::metrics::{ALL_THREADS, Histogram, Stage};

/// Each as it is written, and in milliseconds.
pub const WINDOWS: [(&str, u64); 6] = [
    ("1m", 60_000),
    ("5m", 300_000),
    ("15m", 900_000),
    ("1h", 3_600_000),
    ("6h", 21_600_000),
    ("24h", 86_400_000),
];
const MAX_COLUMNS: u64 = 150;
const OVERDUE_MILLIS: u64 = 4000;

/// A stretch of time, with the intervals that lie mostly in it.
pub struct Span {
    pub time: Range<Timestamp>,
    pub intervals: Vec<Arc<Interval>>,
}

impl Span {
    fn within(all: &[Arc<Interval>], time: Range<Timestamp>) -> Self {
        let middle = |it: &Interval| it.time.start + (it.time.end - it.time.start) / 2;
        Self {
            intervals: all.iter().filter(|it| time.contains(&middle(it))).cloned().collect(),
            time,
        }
    }

    pub fn sum(&self, thread: &str, stage: Stage) -> Histogram {
        Interval::sum(&self.intervals, thread, stage)
    }

    /// The time that it has figures of.
    pub fn label(&self) -> String {
        match self.intervals.first().zip(self.intervals.last()) {
            Some((first, last)) => format!("{}–{}", clock(first.time.start), clock(last.time.end)),
            None => format!("{}–{}, not recorded", clock(self.time.start), clock(self.time.end)),
        }
    }
}

pub struct View {
    /// Each node's address and its name.
    pub nodes: Vec<(String, String)>,
    pub node: String,
    pub threads: Vec<String>,
    pub thread: String,
    pub stage: Stage,
    pub axis: TimeAxis,
    window: Span,
    /// What the figures are of: the chosen interval, or else the window.
    pub span: Span,
    pub is_chosen: bool,
    /// What they are compared with.
    pub other: Option<Span>,
    /// The node's last reading, if later ones are overdue.
    pub silent_since: Option<Timestamp>,
}

impl View {
    /// `None` while no node has given histograms.
    pub async fn of(visit: &Visit) -> Result<Option<Self>, Failure> {
        let (survey, given) = (visit.watcher.survey().await?, visit.query());
        survey.check_is_admin()?;
        let histories = visit.watcher.histories.lock();
        let state =
            |address: &str| survey.nodes.iter().find(|it| it.address.as_deref() == Some(address));
        let mut nodes = Vec::from_iter(
            histories.keys().map(|address| (address.clone(), name(address, state(address)))),
        );
        nodes.sort_by(|a, b| (state(&a.0).is_none(), &a.1).cmp(&(state(&b.0).is_none(), &b.1)));
        let Some(first) = nodes.first() else { return Ok(None) };
        let node = given.get("node").unwrap_or(&first.0).to_owned();
        let history = histories
            .get(&node)
            .ok_or_else(|| Failure::absent(format!("the console has no histograms of {node}")))?;
        let all = history.intervals();
        let span = |[from, to]: [&str; 2]| match given.get(from) {
            Some("start") => {
                let whole = state(&node)
                    .and_then(NodeState::started_at)
                    .and_then(|it| history.since_start(it));
                let whole = whole.ok_or_else(|| {
                    Failure::absent(format!("{node} does not say when it started"))
                })?;
                Ok(Some(Span { time: whole.time.clone(), intervals: vec![whole] }))
            }
            _ => Ok::<_, Failure>(between(given, from, to)?.map(|time| Span::within(&all, time))),
        };
        let (chosen, other) = (span(["from", "to"])?, span(["other_from", "other_to"])?);
        let marked = [("from", &chosen), ("other_from", &other)]
            .into_iter()
            .filter(|it| given.get(it.0) != Some("start"));
        let axis =
            axis(given, &all, marked.filter_map(|it| Some(it.1.as_ref()?.time.start)).min())?;
        let threads =
            BTreeSet::from_iter(all.last().iter().flat_map(|it| it.threads()).chain([ALL_THREADS]));
        let thread =
            given.get("thread").filter(|it| threads.contains(it)).unwrap_or(ALL_THREADS).into();
        let stage = |name: &str| {
            Stage::ALL
                .into_iter()
                .find(|it| it.is_time() && it.name() == name)
                .ok_or("there is no such stage")
        };
        Ok(Some(Self {
            threads: threads.into_iter().map(String::from).collect(),
            stage: given.read("stage", stage)?.unwrap_or(Stage::Send),
            window: Span::within(&all, axis.0.clone()),
            is_chosen: chosen.is_some(),
            silent_since: history.read_at().filter(|it| Timestamp::now() - *it > OVERDUE_MILLIS),
            span: chosen.unwrap_or_else(|| Span::within(&all, axis.0.clone())),
            nodes,
            node,
            thread,
            axis,
            other,
        }))
    }

    /// The window in columns. They end at round times, so that they stay as they are while it moves.
    pub fn columns(&self, stage: Stage) -> Vec<Column> {
        let step = self.axis.millis().div_ceil(MAX_COLUMNS).next_multiple_of(1000);
        let slot = |it: &Interval| it.time.end.0.div_ceil(step);
        let runs =
            self.window.intervals.chunk_by(|a, b| slot(a) == slot(b) && a.time.end == b.time.start);
        let column = |run: &[Arc<Interval>]| Column {
            time: run[0].time.start..run[run.len() - 1].time.end,
            values: Interval::sum(run, &self.thread, stage),
        };
        runs.map(column).collect()
    }
}

fn name(address: &str, node: Option<&NodeState>) -> String {
    match node {
        Some(node) if node.id == 0 => format!("{} master", node.broker),
        Some(node) => format!("{} slave {}", node.broker, node.id),
        None => format!("{address}, gone"),
    }
}

fn between(given: &Fields, from: &str, to: &str) -> Result<Option<Range<Timestamp>>, Failure> {
    match (given.read(from, moment)?, given.read(to, moment)?) {
        (None, None) => Ok(None),
        (Some(start), end) if start < end.unwrap_or(Timestamp::now()) => {
            Ok(Some(start..end.unwrap_or(Timestamp::now())))
        }
        _ => Err(Failure::invalid("an interval needs a start, and one that is before its end")),
    }
}

/// Unless it is given, the window is the shortest that has the chosen intervals, and up to five minutes
/// of the history.
fn axis(
    given: &Fields,
    all: &[Arc<Interval>],
    earliest: Option<Timestamp>,
) -> Result<TimeAxis, Failure> {
    let now = Timestamp(Timestamp::now().0 / 1000 * 1000);
    let end = given.read("end", moment)?.map_or(now, |it| it.min(now));
    let recorded = all.first().map_or(0, |it| end - it.time.start).min(WINDOWS[1].1);
    let needed = recorded.max(earliest.map_or(0, |it| end - it));
    let longest = WINDOWS[WINDOWS.len() - 1].1;
    let lengths = (1..10).map(|step| step * 30_000).chain(WINDOWS.map(|it| it.1));
    let usual = lengths.filter(|it| *it >= needed).min().unwrap_or(longest);
    let millis = given
        .read("window", times::duration)?
        .map_or(usual, |it| (it.as_millis() as u64).clamp(1000, longest));
    Ok(TimeAxis(Timestamp(end.0.saturating_sub(millis))..end))
}
