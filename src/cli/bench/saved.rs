//! `ringmq bench report` and `ringmq bench compare`, which read the results of earlier runs.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Subcommand, ValueEnum};

use crate::bench::comparison::{Comparison, Figure, Threshold};
use crate::bench::result::Results;
use crate::bench::{report, write_file};
use crate::cli::session::note;
use crate::cli::table::{listing, print, unless_reader_left};
use crate::display::escape::escape;

#[derive(Debug, Subcommand)]
pub enum Saved {
    /// Turn the JSON of one or several runs into one HTML page
    Report {
        /// Files written by --output or --json
        #[arg(value_name = "RUN.json", required = true)]
        runs: Vec<PathBuf>,

        /// The page to write
        #[arg(short, long, value_name = "FILE", default_value = "report.html")]
        output: PathBuf,
    },
    /// Print how a run or a sweep differs from an earlier one
    #[command(after_help = "\
Examples:
  ringmq bench compare before.json after.json
  ringmq bench compare before.json after.json --threshold 10%,p99=25%")]
    Compare {
        /// The result to compare with, as written by --output or --json
        #[arg(value_name = "BASE.json")]
        base: PathBuf,

        /// The result to judge
        #[arg(value_name = "NEW.json")]
        new: PathBuf,

        /// Exit with 1 if the rate, p50 or p99 is worse by more than this. As in p99=25%, it applies
        /// to one of rate, p50, p99, p999 and cpu
        #[arg(long, value_name = "[FIGURE=]N%", value_delimiter = ',', value_parser = threshold)]
        threshold: Vec<Threshold>,
    },
}

impl Saved {
    pub fn run(self) -> io::Result<()> {
        match self {
            Self::Report { runs, output } => {
                let results = runs.iter().map(|it| read(it)).collect::<io::Result<Vec<_>>>()?;
                write_file(&output, report::render(&results).as_bytes())?;
                note(&format!("wrote {}", output.display()));
                Ok(())
            }
            Self::Compare { base, new, threshold } => {
                compare(&read(&base)?, &read(&new)?, &threshold)
            }
        }
    }
}

fn read(path: &Path) -> io::Result<Results> {
    let failed = |error| io::Error::other(format!("cannot read a benchmark's result from {error}"));
    Results::read(path).map_err(failed)
}

fn threshold(text: &str) -> Result<Threshold, &'static str> {
    let (name, percent) = text.split_once('=').map_or((None, text), |it| (Some(it.0), it.1));
    let figure = name.map(|name| Figure::from_str(&name.trim().replace('.', ""), true)).transpose();
    let figure = figure.map_err(|_| "the figures are rate, p50, p99, p999 and cpu")?;
    let percent = percent.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    let percent = percent.filter(|it| (0.0..=1e6).contains(it));
    Ok(Threshold {
        figure,
        share: percent.ok_or("write a percentage, such as 10% or p99=2.5%")? / 100.0,
    })
}

fn compare(base: &Results, new: &Results, thresholds: &[Threshold]) -> io::Result<()> {
    let comparison = Comparison::of(base, new);
    if comparison.pairs.is_empty() {
        return Err(io::Error::other(
            "the two results have no offered rate in common; give both sweeps the same rates, as in \
             --sweep 10k,50k",
        ));
    }
    let mut text = String::new();
    for pair in &comparison.pairs {
        let rows = pair.differences().into_iter();
        let rows = rows.map(|it| [vec![it.name.clone()], it.cells().into()].concat());
        text += &listing(&[&pair.title(), ">Base", ">New", ">Change"], rows);
        text.extend(pair.changed_conditions().iter().map(|line| escape(line) + "\n"));
        text.push('\n');
    }
    for (side, loads) in ["base", "new result"].iter().zip(&comparison.unpaired) {
        if !loads.is_empty() {
            text += &format!("Only the {side} has a run at {}.\n", loads.join(", "));
        }
    }
    unless_reader_left(print(&text))?;
    match &comparison.failures(thresholds)[..] {
        failures @ [_, ..] if !thresholds.is_empty() => {
            Err(io::Error::other(format!("the new result fails: {}", failures.join("; "))))
        }
        _ => Ok(()),
    }
}
