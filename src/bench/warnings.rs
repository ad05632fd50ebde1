//! What a reader must know before trusting a run's figures.

use super::result::Run;

/// The generator counts as the limit when a thread of it is this busy.
const SATURATED: f64 = 0.9;
/// Lateness counts when it is this long, and over half of the latency that it is part of.
const LATE_MICROS: u64 = 1000;
/// Pauses that add up to this share of the time decide the 99th percentile.
const STOLEN: f64 = 0.02;

pub fn about(run: &Run, first_error: Option<String>, expired: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    let (lag, ack) = (run.generator_lag_us.as_ref(), run.ack_us.as_ref());
    if run.generator_load >= SATURATED {
        warnings.push(format!(
            "The generator could not keep up: a thread of it was {:.0}% busy, so the broker may \
             do better. Give it more --threads and --cores.",
            run.generator_load * 100.0
        ));
    } else if let Some((lag, ack)) = lag.zip(ack)
        && lag.p99 >= LATE_MICROS.max(ack.figures.p99 / 2)
    {
        warnings.push(format!(
            "The generator could not keep up: 1% of its sends left {} µs late or more, which the \
             latencies include. Give it --cores of its own.",
            lag.p99
        ));
    }
    if run.stolen_share >= STOLEN {
        warnings.push(format!(
            "The hypervisor withheld {:.0}% of this machine's CPU time. The latencies include \
             those pauses.",
            run.stolen_share * 100.0
        ));
    }
    if run.faults.unsent > 0 {
        warnings.push(format!(
            "The rate was not reached: {} messages were due and never sent. Each counts with the \
             time that it had waited at the end.",
            run.faults.unsent
        ));
    }
    if expired > 0 {
        warnings.push(format!(
            "The broker's retention dropped {expired} messages before they were read."
        ));
    }
    if run.broker.flush.as_deref() == Some("sync") && run.broker.durable == Some(false) {
        warnings.push(
            "The data was in memory, not on a disk, so these are not figures of durable writes. \
             Choose another --data-dir."
                .into(),
        );
    }
    if cfg!(debug_assertions) {
        warnings.push("This is a debug build. Measure with --release.".into());
    }
    warnings.extend(first_error.map(|error| format!("The first error: {error}.")));
    warnings
}
