//! How one result differs from another, and whether it is worse by more than a threshold.

use super::result::{Latency, Results, Run};
use super::sweep::kept_up;
use crate::display::format;
use crate::metrics::Stage;

/// What a threshold can be set on. A percentile stands for that to the ack and that to the consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Figure {
    Rate,
    P50,
    P99,
    P999,
    Cpu,
}

/// How much worse a figure may be, as a share of the base.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    /// `None` stands for the rate, the p50 and the p99.
    pub figure: Option<Figure>,
    pub share: f64,
}

impl Threshold {
    fn covers(&self, figure: Option<Figure>) -> bool {
        let is_usual = matches!(figure, Some(Figure::Rate | Figure::P50 | Figure::P99));
        self.figure.map_or(is_usual, |own| Some(own) == figure)
    }
}

pub struct Difference {
    pub name: String,
    /// `None` for a stage inside the broker, which only explains the others.
    figure: Option<Figure>,
    base: f64,
    new: f64,
}

impl Difference {
    /// The base, the new value and the change, as text.
    pub fn cells(&self) -> [String; 3] {
        let unit = if self.figure == Some(Figure::Rate) { format::grouped } else { format::micros };
        let change = (self.new / self.base - 1.0) * 100.0;
        let change =
            if change.is_finite() { format!("{change:+.1}%") } else { format::ABSENT.into() };
        [unit(self.base), unit(self.new), change]
    }

    /// Whether the new value is worse by more than this share of the base.
    pub fn is_worse_by(&self, share: f64) -> bool {
        let loss =
            if self.figure == Some(Figure::Rate) { -1.0 } else { 1.0 } * (self.new - self.base);
        loss > share * self.base
    }
}

/// Two runs at one offered rate.
pub struct Pair<'a> {
    pub base: &'a Run,
    pub new: &'a Run,
}

impl Pair<'_> {
    pub fn title(&self) -> String {
        load(self.base)
    }

    /// The figures that both runs have.
    pub fn differences(&self) -> Vec<Difference> {
        let new = figures(self.new);
        let paired = figures(self.base).into_iter().filter_map(|(name, figure, base)| {
            let new = new.iter().find(|(other, ..)| *other == name)?.2;
            Some(Difference { name, figure, base, new })
        });
        paired.collect()
    }

    fn failures(&self, thresholds: &[Threshold]) -> Vec<String> {
        // A threshold that names the figure wins over the general one.
        let share = |figure: Option<Figure>| {
            let covering = thresholds.iter().filter(|it| it.covers(figure));
            covering.max_by_key(|it| it.figure.is_some()).map(|it| it.share)
        };
        let (differences, mut failures) = (self.differences(), Vec::new());
        if kept_up(self.base) && !kept_up(self.new) {
            failures.push("sends failed or were left unsent".into());
        }
        for (name, figure, _) in figures(self.base) {
            if share(figure).is_some() && differences.iter().all(|it| it.name != name) {
                failures.push(format!("the new run lacks {name}"));
            }
        }
        for difference in differences {
            if share(difference.figure).is_some_and(|share| difference.is_worse_by(share)) {
                failures.push(format!("{} {}", difference.name, difference.cells()[2]));
            }
        }
        failures
    }

    /// A sentence for each condition that the runs do not share.
    pub fn changed_conditions(&self) -> Vec<String> {
        let both = conditions(self.base).into_iter().zip(conditions(self.new));
        let changed = both.filter(|(base, new)| base != new);
        changed.map(|((name, base), (_, new))| format!("{name}: {base}, then {new}")).collect()
    }
}

pub struct Comparison<'a> {
    pub pairs: Vec<Pair<'a>>,
    /// The loads that only the base has, and only the new result.
    pub unpaired: [Vec<String>; 2],
    new: &'a Results,
}

impl<'a> Comparison<'a> {
    /// Two single runs are a pair whatever their loads. Others are paired by their offered rates.
    pub fn of(base: &'a Results, new: &'a Results) -> Self {
        if let (Results::Run(base), Results::Run(only)) = (base, new) {
            let pairs = vec![Pair { base, new: only }];
            return Self { pairs, unpaired: Default::default(), new };
        }
        let twin = |run: &Run, among: &'a Results| {
            among.runs().iter().find(|other| other.settings.rate == run.settings.rate)
        };
        let pairs =
            base.runs().iter().filter_map(|base| Some(Pair { base, new: twin(base, new)? }));
        let unpaired = [(base, new), (new, base)].map(|(own, other)| {
            own.runs().iter().filter(|run| twin(run, other).is_none()).map(load).collect()
        });
        Self { pairs: pairs.collect(), unpaired, new }
    }

    /// Why the new result fails. What cannot be judged fails too.
    pub fn failures(&self, thresholds: &[Threshold]) -> Vec<String> {
        let missing = self.unpaired[0].iter();
        let mut failures =
            Vec::from_iter(missing.map(|load| format!("{load}: the new result has no such run")));
        for run in self.new.runs().iter().filter(|run| run.faults.lost > 0) {
            failures.push(format!("{}: acknowledged messages were lost", load(run)));
        }
        for pair in &self.pairs {
            let title = pair.title();
            failures.extend(pair.failures(thresholds).iter().map(|it| format!("{title}: {it}")));
        }
        let measured = Vec::from_iter(self.pairs.iter().flat_map(|pair| figures(pair.base)));
        for threshold in thresholds {
            if !measured.iter().any(|(_, figure, _)| threshold.covers(*figure)) {
                failures.push("a threshold is on a figure that no pair of runs has".into());
            }
        }
        failures
    }
}

fn load(run: &Run) -> String {
    run.settings.rate.map_or("Peak".into(), |rate| format!("{}/s", format::grouped(rate as f64)))
}

/// Each figure has a name, and is a rate or a time in microseconds.
fn figures(run: &Run) -> Vec<(String, Option<Figure>, f64)> {
    let mut all = vec![("Messages/s".into(), Some(Figure::Rate), run.messages_per_second)];
    if let Some(replay) = &run.replay {
        all.push(("Replayed bytes/s".into(), Some(Figure::Rate), replay.bytes_per_second));
    }
    for (side, latency) in [("Ack", &run.ack_us), ("To consumer", &run.end_to_end_us)] {
        let Some(Latency { figures: it, .. }) = latency else { continue };
        all.push((format!("{side} p50"), Some(Figure::P50), it.p50 as f64));
        all.push((format!("{side} p99"), Some(Figure::P99), it.p99 as f64));
        all.push((format!("{side} p99.9"), Some(Figure::P999), it.p999 as f64));
    }
    if let Some(us) = run.broker.cpu_us_per_message {
        all.push(("CPU a message".into(), Some(Figure::Cpu), us));
    }
    all.extend(Stage::OF_SEND.iter().filter_map(|stage| {
        let p99 = run.broker.stages_ns.get(stage)?.p99;
        Some((format!("Stage {} p99", stage.name()), None, p99 as f64 / 1000.0))
    }));
    all
}

fn conditions(run: &Run) -> Vec<(&'static str, String)> {
    let (settings, broker) = (&run.settings, &run.broker);
    let known = |fact: &Option<String>| fact.clone().unwrap_or("unknown".into());
    vec![
        ("Offered", load(run)),
        ("Size", format::bytes(settings.size as f64)),
        ("Batch", settings.batch.to_string()),
        ("Topics", settings.topics.to_string()),
        ("Queues", settings.queues.to_string()),
        ("Connections", settings.connections.to_string()),
        ("Protocol", settings.protocol().into()),
        ("Consumers by POP", settings.pop.map_or("none".into(), |it| it.to_string())),
        ("In flight", settings.in_flight.to_string()),
        ("Groups", settings.groups.to_string()),
        ("Broker", known(&broker.version)),
        ("Flush", known(&broker.flush)),
        ("Replication", known(&broker.replication)),
        ("Processor", run.hardware.cpu.clone()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::result::Sweep;

    fn run(offered: Option<u64>, rate: f64, p99: u64) -> Run {
        let (mut run, mut ack) = (Run::default(), Latency::default());
        (run.settings.rate, ack.figures.p50, ack.figures.p99) = (offered, 100, p99);
        Run { messages_per_second: rate, ack_us: Some(ack), ..run }
    }

    fn failures(base: Vec<Run>, new: Vec<Run>, thresholds: &[(Option<Figure>, f64)]) -> String {
        let [base, new] = [base, new].map(|runs| Results::Sweep(Sweep::new(None, runs)));
        let thresholds = thresholds.iter().map(|&(figure, share)| Threshold { figure, share });
        Comparison::of(&base, &new).failures(&Vec::from_iter(thresholds)).join("; ")
    }

    #[test]
    fn only_what_is_worse_by_more_than_its_threshold_fails() {
        let judge =
            |new, thresholds: &[_]| failures(vec![run(None, 1000.0, 200)], vec![new], thresholds);
        assert_eq!(judge(run(None, 901.0, 219), &[(None, 0.1)]), "");
        assert_eq!(judge(run(None, 5000.0, 20), &[(None, 0.0)]), "");
        assert_eq!(
            judge(run(None, 800.0, 300), &[(None, 0.1)]),
            "Peak: Messages/s -20.0%; Peak: Ack p99 +50.0%"
        );
        assert_eq!(judge(run(None, 1000.0, 300), &[(Some(Figure::P99), 0.6), (None, 0.1)]), "");
        assert_eq!(judge(run(None, 1.0, 200), &[(Some(Figure::P99), 0.1)]), "");
    }

    #[test]
    fn what_cannot_be_judged_does_not_pass() {
        let (low, high, any) = (run(Some(10), 10.0, 200), run(Some(20), 20.0, 200), [(None, 0.1)]);
        let judge = |new, thresholds: &[_]| failures(vec![low.clone()], vec![new], thresholds);
        let short = failures(vec![low.clone(), high.clone()], vec![low.clone()], &any);
        assert_eq!(short, "20/s: the new result has no such run");
        assert_eq!(failures(vec![low.clone()], vec![low.clone(), high.clone()], &any), "");
        let mut lossy = high;
        lossy.faults.lost = 1;
        let unpaired_loss = failures(vec![low.clone()], vec![low.clone(), lossy], &any);
        assert_eq!(unpaired_loss, "20/s: acknowledged messages were lost");
        assert!(judge(low.clone(), &[(Some(Figure::Cpu), 0.1)]).contains("no pair of runs has"));
        assert!(judge(Run { ack_us: None, ..low.clone() }, &any).contains("lacks Ack p99"));
        let mut faulty = low.clone();
        (faulty.faults.lost, faulty.faults.errors) = (1, 1);
        assert_eq!(judge(faulty, &any).matches("10/s: ").count(), 2);
    }
}
