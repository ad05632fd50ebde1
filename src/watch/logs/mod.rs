//! Sets up `tracing-subscriber`. A command writes its lines itself. A server queues them for a
//! thread that does nothing else, and drops lines rather than wait.
//!
//! `tracing-appender` cannot be that queue: it keeps no room for errors, cannot tell which call
//! site lost a line, and prints to standard output when its queue is full at the exit.

mod line;
mod sites;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use tracing::{Event, Level, Metadata};
use tracing_subscriber::filter::{dynamic_filter_fn, filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::Registry;

pub use self::line::{Format, escape};
use self::sites::Site;
pub use self::sites::dropped_lines;

const QUEUED_LINES: usize = 1024;
/// Further places in the queue, so that a flood cannot push out the cause of a stop.
const KEPT_FOR_ERRORS: usize = 128;
const PERIOD: Duration = Duration::from_secs(5);
/// A standard error that nobody reads holds up an exit for this long.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// The target of the lines that no rate limit drops.
const AUDIT: &str = "ringmq::audit";

static QUEUE: OnceLock<Queue> = OnceLock::new();

struct Queue {
    format: Format,
    level: Level,
    entries: Sender<Entry>,
}

enum Entry {
    Line(Vec<u8>),
    /// The writer drops this sender once all earlier lines are written.
    Flush(Sender<()>),
}

/// Sends events to standard error, and makes a panic end the process.
pub fn install() {
    // The default field formatter has escapes of its own, which JSON would not decode.
    let fields = debug_fn(|writer, field, value| match field.name() {
        "message" => write!(writer, "{value:?}"),
        name => write!(writer, " {name}={value:?}"),
    });
    let output = tracing_subscriber::fmt::layer().fmt_fields(fields);
    tracing_subscriber::registry()
        .with(output.event_format(Stderr).with_writer(Stderr).log_internal_errors(false))
        .with(dynamic_filter_fn(|call, _| {
            QUEUE.get().is_none() || call.target() == AUDIT || Site::of(call).admits_line()
        }))
        .with(filter_fn(|call| call.is_event() && is_wanted(call)))
        .init();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The usual report would wait for standard error.
        match (QUEUE.get(), Backtrace::capture()) {
            (None, _) => report_panic(panic),
            (_, trace) if trace.status() == BacktraceStatus::Captured => {
                tracing::error!("{panic}\n{trace}")
            }
            _ => tracing::error!("thread {} {panic}", std::thread::current().name().unwrap_or("?")),
        }
        flush();
        // A thread that has panicked leaves its connections or the log unattended.
        std::process::abort();
    }));
}

/// Starts the writer thread. No other thread then waits for standard error, and the process must
/// [`flush`] before it ends.
pub fn detach(format: Format, level: Level) -> io::Result<()> {
    let (entries, queued) = bounded(QUEUED_LINES + KEPT_FOR_ERRORS);
    std::thread::Builder::new().name("stderr".into()).spawn(move || write_all(&queued, format))?;
    QUEUE.get_or_init(|| Queue { format, level, entries });
    tracing::callsite::rebuild_interest_cache();
    Ok(())
}

/// Logs an administrative change, with who has made it.
pub fn audit(what: fmt::Arguments, by: &str) {
    tracing::info!(target: AUDIT, "audit: {by} {what}");
}

/// Waits until all that has been logged is written.
pub fn flush() {
    let (deadline, (done, written)) = (Instant::now() + FLUSH_LIMIT, bounded(0));
    if QUEUE.get().is_some_and(|it| it.entries.send_deadline(Entry::Flush(done), deadline).is_ok())
    {
        let _ = written.recv_deadline(deadline);
    }
}

/// Reports the error with which the process ends.
pub fn fail(error: impl Display) {
    let Some(queue) = QUEUE.get() else { return write(format!("error: {error}\n")) };
    let line = match queue.format {
        Format::Text => escape(&format!("error: {error}")) + "\n",
        Format::Json => Format::Json.line(Level::ERROR, error.to_string()),
    };
    let _ = queue.entries.try_send(Entry::Line(line.into()));
}

/// Unlike `eprint!`, this does not panic on a closed pipe.
fn write(line: impl AsRef<[u8]>) {
    let _ = io::stderr().write_all(line.as_ref());
}

/// The writer thread. A period of the rate limit begins with its first line, so an idle server is not woken.
fn write_all(queued: &Receiver<Entry>, format: Format) {
    while let Ok(first) = queued.recv() {
        let (end, mut next) = (Instant::now() + PERIOD, Some(first));
        while let Some(Entry::Line(line)) = &next {
            write(line);
            next = if Instant::now() < end { queued.recv_deadline(end).ok() } else { None };
        }
        sites::end_period().for_each(|loss| write(format.line(Level::WARN, loss)));
        if let Some(Entry::Flush(done)) = next {
            drop(done);
        }
    }
}

fn level() -> Level {
    QUEUE.get().map_or(Level::INFO, |queue| queue.level)
}

/// The format and the destination of the lines.
struct Stderr;

impl<F: for<'a> FormatFields<'a> + 'static> FormatEvent<Registry, F> for Stderr {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, F>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let format = QUEUE.get().map_or(Format::Text, |queue| queue.format);
        writer.write_str(&format.line(*event.metadata().level(), message))
    }
}

impl MakeWriter<'_> for Stderr {
    type Writer = Box<dyn Write>;

    fn make_writer(&self) -> Self::Writer {
        Box::new(io::stderr())
    }

    fn make_writer_for(&self, call: &Metadata<'_>) -> Self::Writer {
        let Some(queue) = QUEUE.get() else { return self.make_writer() };
        Box::new(Enqueue { queue, site: Site::of(call), level: *call.level() })
    }
}

/// Takes one event's line, which the subscriber writes in one piece.
struct Enqueue {
    queue: &'static Queue,
    site: &'static Site,
    level: Level,
}

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let has_room = self.level == Level::ERROR || self.queue.entries.len() < QUEUED_LINES;
        if !has_room || self.queue.entries.try_send(Entry::Line(line.into())).is_err() {
            self.site.drop_line();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// openraft narrates each vote, and object_store each retry. The server says itself what that comes to.
fn is_wanted(call: &tracing::Metadata) -> bool {
    let is_library = ["openraft", "object_store"].iter().any(|it| call.target().starts_with(it));
    *call.level() <= level() && (level() >= Level::DEBUG || !is_library)
}
