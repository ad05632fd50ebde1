//! `ringmq store`: the tools for a stopped broker's data directory.

mod listing;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::broker_flags::DEFAULT_DATA_DIR;
use super::table::{grouped, print, unless_reader_left};
use crate::bucket::{Bucket, Location};
use crate::message::LogOffset;
use crate::store::catalog::Archived;
use crate::store::tools::{Inspection, Listed, Progress, Selection, Stopped, Watch};

#[derive(Debug, Args)]
pub struct StoreCommand {
    /// The data directory of a stopped broker
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    #[command(subcommand)]
    tool: Tool,
}

#[derive(Debug, Subcommand)]
enum Tool {
    /// Check every record, index entry and checkpoint. Changes nothing, and fails on damage
    Verify {
        /// Also read and check every object in the broker's archive
        #[arg(long, value_name = "PLACE")]
        archive: Option<Location>,
    },
    /// Print the records of the log
    Dump(DumpFlags),
    /// Make the index anew from the log
    RebuildIndex,
    /// Keep every intact record of a damaged store, and say what is lost
    Repair,
}

#[derive(Debug, Args)]
struct DumpFlags {
    /// Only the records of this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,

    /// Only records at or after this log offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: u64,

    /// Only records before this log offset
    #[arg(long, value_name = "OFFSET")]
    to: Option<u64>,

    /// Print a line of JSON for each record, with the whole body
    #[arg(long)]
    json: bool,
}

impl StoreCommand {
    pub fn run(self) -> io::Result<()> {
        let store = Stopped::open(&self.data_dir)?;
        let inspect = |store: Stopped| watched(|watch| store.inspect(watch));
        match &self.tool {
            Tool::Verify { archive } => {
                let bucket = archive.clone().map(Bucket::open).transpose()?;
                let inspection = inspect(store)?;
                let (of_log, of_archive) =
                    (verify(&inspection), verify_archive(&inspection, bucket));
                of_log.and(of_archive)
            }
            Tool::Dump(flags) => dump(store, flags),
            Tool::RebuildIndex => rebuild_index(inspect(store)?),
            Tool::Repair => self.repair(inspect(store)?),
        }
    }

    fn repair(&self, inspection: Inspection) -> io::Result<()> {
        say(&inspection.findings())?;
        if inspection.faults.is_empty() {
            return say("The store is intact, and nothing was changed.\n");
        }
        say(&inspection.losses())?;
        let aside = self.data_dir.join(inspection.set_aside()?);
        let (kept, lost) =
            (grouped(inspection.intact_messages()), grouped(inspection.lost_messages()));
        watched(|watch| inspection.repair(watch))?;
        say(&format!(
            "Repaired: {kept} message(s) kept, {lost} lost. This report and the damaged bytes are in {}\n",
            aside.display()
        ))
    }
}

fn verify(inspection: &Inspection) -> io::Result<()> {
    say(&inspection.findings())?;
    let (messages, entries) =
        (grouped(inspection.intact_messages()), grouped(inspection.index_entries));
    let checked = format!("Checked {messages} message(s) and {entries} index entries");
    if inspection.faults.is_empty() {
        let lost = Some(inspection.lost_messages()).filter(|&lost| lost > 0).map(grouped);
        let lost = lost.map(|lost| format!(" An earlier repair gave up {lost} message(s)."));
        return say(&format!("{checked}: no damage.{}\n", lost.unwrap_or_default()));
    }
    say(&format!("{}{checked}.\n", inspection.losses()))?;
    let cure = if inspection.log_is_intact() {
        "the log is intact, so `ringmq store rebuild-index` loses nothing"
    } else {
        "`ringmq store repair` keeps all that is intact"
    };
    Err(io::Error::other(format!("the store has {} fault(s); {cure}", inspection.faults.len())))
}

fn verify_archive(inspection: &Inspection, bucket: Option<Arc<Bucket>>) -> io::Result<()> {
    let Archived { count, bytes, .. } = inspection.archived();
    let objects = format!("{} object(s) with {}", grouped(*count as u64), ByteSize(*bytes));
    let Some(bucket) = bucket else {
        let unchecked = format!("The archive has {objects}, which only --archive checks.\n");
        return if *count == 0 { Ok(()) } else { say(&unchecked) };
    };
    let faults = watched(|watch| inspection.check_archive(bucket, watch))?;
    if faults.is_empty() {
        return say(&format!("Checked the archive's {objects}: no damage.\n"));
    }
    say(&format!("{}\nChecked the archive's {objects}.\n", faults.join("\n")))?;
    let cure = "restore those objects, or reset the groups that need them to a later time";
    Err(io::Error::other(format!("the archive has {} fault(s); {cure}", faults.len())))
}

fn rebuild_index(inspection: Inspection) -> io::Result<()> {
    say(&inspection.findings())?;
    if !inspection.log_is_intact() {
        return Err(io::Error::other(
            "the log is damaged, and nothing was changed; `ringmq store repair` keeps all that is \
             intact, and rebuilds the index too",
        ));
    }
    let messages = grouped(inspection.intact_messages());
    watched(|watch| inspection.repair(watch))?;
    say(&format!("Rebuilt the index of {messages} message(s).\n"))
}

fn dump(store: Stopped, flags: &DumpFlags) -> io::Result<()> {
    let log_offsets = LogOffset(flags.from)..LogOffset(flags.to.unwrap_or(u64::MAX));
    let selection = Selection { topic: flags.topic.clone(), log_offsets };
    // Records on a terminal are progress enough, and a bar would garble them.
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { bar() };
    let (mut out, mut faults) = (BufWriter::new(io::stdout().lock()), 0);
    let dumped =
        store.dump(&selection, &|progress| show(&bar, progress), &mut |at, listed| match listed {
            Listed::Damage(fault) => {
                faults += 1;
                out.flush()?;
                bar.suspend(|| writeln!(io::stderr(), "damage: {fault}"))
            }
            _ if flags.json => writeln!(out, "{}", listing::json(at, &listed)),
            _ => writeln!(out, "{}", listing::text(at, &listed)),
        });
    unless_reader_left(dumped.and_then(|()| out.flush()))?;
    if faults == 0 {
        return Ok(());
    }
    Err(io::Error::other(format!("passed over {faults} fault(s); see `ringmq store verify`")))
}

fn say(text: &str) -> io::Result<()> {
    unless_reader_left(print(text))
}

/// The bar draws on standard error, and only if that is a terminal.
fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    bar.with_finish(ProgressFinish::AndClear)
}

fn show(bar: &ProgressBar, progress: Progress) {
    if bar.length().is_none() {
        bar.set_length(progress.total_bytes);
        bar.set_message(progress.pass);
    }
    bar.set_position(progress.done_bytes.min(progress.total_bytes));
}

/// Runs one pass over the log under a progress bar.
fn watched<T>(pass: impl FnOnce(Watch) -> T) -> T {
    let bar = bar();
    pass(&|progress| show(&bar, progress))
}
