//! Whole pages, from ordinary results and from odd ones.

use super::{render, roster};
use crate::bench::result::{Interval, Latency, Results, Run, Sweep};
use crate::metrics::{Distribution, Histogram, Stage};

fn run(label: &str, rate: Option<u64>) -> Run {
    let mut histogram = Histogram::new(3).unwrap();
    (100..1100).for_each(|us| histogram.record(us).unwrap());
    let mut run = Run { label: label.into(), ack_us: Latency::of(&histogram), ..Run::default() };
    run.settings.rate = rate;
    run
}

fn sweep(runs: Vec<Run>, knee: Option<u64>) -> [Results; 1] {
    [Results::Sweep(Sweep::new(knee, runs))]
}

#[test]
fn only_charts_with_data_are_drawn() {
    let charts = |runs| render(&sweep(runs, None)).matches("<figure>").count();
    assert!(render(&[]).contains("0 runs"));
    assert_eq!(charts(vec![Run::default()]), 0);
    assert_eq!(charts(vec![run("a", None), run("a", Some(10)), run("b", Some(20))]), 1);
    assert_eq!(charts(vec![run("a", Some(10)), run("a", Some(20))]), 2);
}

#[test]
fn a_sweep_leads_with_its_curve_and_marks_only_a_knee_that_it_has_passed() {
    let page = |knee| render(&sweep(vec![run("a", Some(1000)), run("a", Some(2000))], knee));
    assert!(page(None).find("against rate").unwrap() < page(None).find("<table").unwrap());
    assert!(page(Some(1000)).contains("knee at 1k/s") && !page(Some(1000)).contains("not reached"));
    assert!(
        page(Some(2000)).contains("not reached at 2k/s") && !page(Some(2000)).contains("knee at")
    );
    assert!(!page(None).contains("knee"));
}

#[test]
fn two_results_get_their_differences_and_a_run_its_stages() {
    let (base, mut new) = (run("a", None), run("b", None));
    new.ack_us.as_mut().unwrap().figures.p99 *= 2;
    for (stage, p99) in [(Stage::Slave, 1_089_000), (Stage::Send, 1_500_000)] {
        new.broker.stages_ns.insert(stage, Distribution { p99, ..Distribution::default() });
    }
    let results = [base, new].map(|run| Results::Run(run.into()));
    let (one, both) = (render(&results[..1]), render(&results));
    assert!(!one.contains("Differences") && !one.contains("Where the p99 went"));
    assert!(both.contains(r#"<td class="worse">+100.0%"#), "{both}");
    assert!(both.contains(">slave<") && both.contains(r#"--share:50%">1.09 ms"#), "{both}");
}

#[test]
fn runs_have_names_and_pens_of_their_own() {
    let runs = [("a", None), ("a", Some(5000)), ("a", Some(5000)), ("", None)];
    let results = sweep(runs.map(|(label, rate)| run(label, rate)).into(), None);
    let names: Vec<_> = roster::entries(&results).into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, ["a · peak", "a · 5k/s #1", "a · 5k/s #2", "unnamed"]);
    for labels in 1..=12 {
        let runs = (0..12).map(|at| run(&(at % labels).to_string(), None));
        let results = sweep(runs.collect(), None);
        let pens = roster::entries(&results).into_iter().map(|entry| entry.pen);
        assert_eq!(roster::distinct(pens).len(), 12, "with {labels} labels");
    }
}

#[test]
fn text_from_the_results_is_escaped() {
    let text = "\"><script>&";
    let mut run = run(text, None);
    (run.started_at, run.hardware.cpu, run.warnings) =
        (text.into(), text.into(), vec![text.into()]);
    (run.broker.flush, run.settings.topic) = (Some(text.into()), Some(text.into()));
    let other = Results::Run(Run::default().into());
    let page = render(&[Results::Run(run.into()), other]);
    assert!(!page.contains("<script"));
    assert!(page.contains("&quot;&gt;&lt;script&gt;&amp;"));
}

#[test]
fn odd_numbers_never_reach_the_page() {
    let odd = [0.0, -1.0, 1e-300, f64::MAX, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let runs = odd.map(|number| {
        let whole = number as u64;
        let mut run = run("odd", Some(whole));
        let curve = vec![(number, whole), (1.0, whole)];
        run.end_to_end_us = Some(Latency { curve, ..Latency::default() });
        (run.messages_per_second, run.broker.cpu_us_per_message) = (number, Some(number));
        run.timeline = Vec::from(odd.map(|second| Interval {
            second,
            messages_per_second: number,
            ack_p99_us: Some(whole),
            ..Interval::default()
        }));
        run
    });
    for runs in runs.chunks(1).chain([&runs[..]]) {
        let page = render(&sweep(runs.into(), Some(0)));
        assert!(page.contains("<polyline"));
        assert!(!page.contains("NaN") && !page.contains("inf"), "{page}");
    }
}
