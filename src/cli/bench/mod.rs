//! `ringmq bench`.

mod flags;
mod own_broker;
mod saved;
mod text;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use self::flags::BenchFlags;
use self::own_broker::OwnBroker;
use self::saved::Saved;
use super::table::{grouped, print};
use crate::bench::result::{Results, Run, Settings, Sweep};
use crate::bench::{Bench, sweep, write_file};
use crate::cli::session::note;
use crate::protocol::dialer::Dialer;
use crate::runtime::backend::Selector;

#[derive(Debug, Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  ringmq bench                                   peak throughput of a broker of its own
  ringmq bench --rate 10000 --size 1KiB          latency at a fixed rate
  ringmq bench --namesrv 127.0.0.1:9876 --sweep --output knee
  ringmq bench report knee.json
  ringmq bench compare before.json after.json --threshold 10%

It exits with 1 if a message was lost, or if none was acknowledged."
)]
pub struct BenchCommand {
    #[command(subcommand)]
    saved: Option<Saved>,
    #[command(flatten)]
    flags: BenchFlags,
}

impl BenchCommand {
    pub fn run(self) -> io::Result<()> {
        self.saved.map_or_else(|| bench(&self.flags), Saved::run)
    }
}

fn bench(flags: &BenchFlags) -> io::Result<()> {
    crate::runtime::host::raise_file_limit();
    let broker_cores = flags.broker_cores()?;
    let mut settings = flags.settings(broker_cores.as_ref())?;
    let json_path = flags.output.as_ref().map(|prefix| PathBuf::from(format!("{prefix}.json")));
    // A mistyped path should not cost a whole run.
    json_path.as_deref().map_or(Ok(()), check_directory)?;
    // The benchmark's own broker needs neither credentials nor TLS.
    let dialer =
        if broker_cores.is_some() { Dialer::default() } else { flags.security.dialer()? };
    let interrupted = interruption()?;
    let start = |cores| OwnBroker::start(&flags.own_broker, cores, settings.grpc_port.is_some());
    let own = broker_cores.map(start).transpose()?;
    let mut label = settings.namesrv.clone();
    if let Some(own) = &own {
        settings.namesrv.clone_from(&own.name_server);
        label = format!("RingMQ --flush {}", flags.own_broker.flush);
        label.extend(flags.own_broker.io.backend().map(|backend| format!(" --io {backend}")));
    }
    let bench = Bench {
        label: flags.label.clone().unwrap_or(label),
        broker: own.as_ref().map(|own| own.facts.clone()).unwrap_or_default(),
        broker_pid: own.as_ref().map(OwnBroker::pid).or(flags.broker_pid),
        dialer,
        interrupted,
        selector: Selector::default(),
        progress: |interval| note(&text::live_line(interval)),
    };
    let prefix = flags.output.as_deref();
    let results = match &flags.sweep {
        None => Results::Run(run_once(&bench, &settings, prefix)?.into()),
        Some(rates) => Results::Sweep(run_sweep(&bench, &settings, rates, prefix)?),
    };

    let json = serde_json::to_string_pretty(&results)? + "\n";
    json_path.map_or(Ok(()), |path| write_file(&path, json.as_bytes()))?;
    let printed = if flags.json {
        text::closing(&results).lines().for_each(note);
        print(&json)
    } else {
        print(&text::closing(&results))
    };
    results.runs().iter().try_for_each(verdict).and(printed)
}

fn check_directory(file: &Path) -> io::Result<()> {
    let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty());
    let Some(missing) = parent.filter(|parent| !parent.is_dir()) else { return Ok(()) };
    Err(io::Error::other(format!("--output: there is no directory {}", missing.display())))
}

/// The first signal ends the run in good order, and the second at once.
fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 128 + signal, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

fn run_once(bench: &Bench, settings: &Settings, prefix: Option<&str>) -> io::Result<Run> {
    let (run, recording) = bench.run(settings)?;
    prefix.map_or(Ok(()), |prefix| recording.write(prefix))?;
    run.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    Ok(run)
}

/// A sweep stops after the first rate that the broker does not keep up with.
fn run_sweep(
    bench: &Bench,
    settings: &Settings,
    rates: &[u64],
    prefix: Option<&str>,
) -> io::Result<Sweep> {
    let run_at = |rate: Option<u64>| {
        let name = rate.map_or("peak".into(), |rate| rate.to_string());
        note(&format!("rate: {name}"));
        let prefix = prefix.map(|it| format!("{it}-{name}"));
        run_once(bench, &Settings { rate, ..settings.clone() }, prefix.as_deref())
    };
    let (mut runs, mut rates) = (Vec::new(), rates.to_vec());
    if rates.is_empty() {
        runs.push(run_at(None)?);
        rates = sweep::rates_up_to(&runs[0]);
    }
    rates.sort_unstable();
    for rate in rates {
        let overloaded =
            runs.last().is_some_and(|run| run.settings.rate.is_some() && !sweep::kept_up(run));
        if overloaded || bench.interrupted.load(Ordering::Relaxed) {
            break;
        }
        runs.push(run_at(Some(rate))?);
    }
    Ok(Sweep::new(sweep::knee(&runs), runs))
}

fn verdict(run: &Run) -> io::Result<()> {
    if run.faults.lost > 0 {
        let lost = grouped(run.faults.lost);
        return Err(io::Error::other(format!("{lost} acknowledged messages were lost")));
    }
    if run.messages == 0 && run.settings.connections > 0 {
        return Err(io::Error::other("no message was acknowledged in the measured period"));
    }
    Ok(())
}
