//! The subscriber of `tracing`. A command writes its lines itself. A server queues them for a
//! thread that does nothing else, and drops them rather than wait.

mod line;
mod sites;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

pub use self::line::{Format, escape};
use self::sites::Site;
pub use self::sites::dropped_lines;

const QUEUED_LINES: usize = 1024;
/// Further places in the queue, so that a flood cannot push out the cause of a stop.
const KEPT_FOR_ERRORS: usize = 128;
const PERIOD: Duration = Duration::from_secs(5);
/// A standard error that nobody reads holds up an exit for this long.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

static QUEUE: OnceLock<Queue> = OnceLock::new();

struct Queue {
    format: Format,
    level: Level,
    entries: Sender<Entry>,
}

enum Entry {
    Line(String),
    /// It is dropped once all before it is written.
    Flush(Sender<()>),
}

/// Sends events to standard error, and makes a panic end the process.
pub fn install() {
    tracing::subscriber::set_global_default(Logger).expect("it is installed once");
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

/// From now on no thread waits for a line, and the process must [`flush`] before it ends.
pub fn detach(format: Format, level: Level) -> io::Result<()> {
    let (entries, queued) = bounded(QUEUED_LINES + KEPT_FOR_ERRORS);
    std::thread::Builder::new().name("stderr".into()).spawn(move || write_all(&queued, format))?;
    QUEUE.get_or_init(|| Queue { format, level, entries });
    tracing::callsite::rebuild_interest_cache();
    Ok(())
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
    let Some(queue) = QUEUE.get() else { return write(&format!("error: {error}\n")) };
    let line = match queue.format {
        Format::Text => escape(&format!("error: {error}")) + "\n",
        Format::Json => Format::Json.line(Level::ERROR, &error.to_string()),
    };
    let _ = queue.entries.try_send(Entry::Line(line));
}

/// Unlike `eprint!`, this does not panic on a closed pipe.
fn write(line: &str) {
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A period begins with its first line, so an idle server is not woken.
fn write_all(queued: &Receiver<Entry>, format: Format) {
    while let Ok(first) = queued.recv() {
        let (end, mut next) = (Instant::now() + PERIOD, Some(first));
        while let Some(Entry::Line(line)) = &next {
            write(line);
            next = if Instant::now() < end { queued.recv_deadline(end).ok() } else { None };
        }
        sites::end_period().for_each(|loss| write(&format.line(Level::WARN, &loss)));
        if let Some(Entry::Flush(done)) = next {
            drop(done);
        }
    }
}

fn level() -> Level {
    QUEUE.get().map_or(Level::INFO, |queue| queue.level)
}

struct Logger;

impl Subscriber for Logger {
    fn enabled(&self, call: &Metadata<'_>) -> bool {
        call.is_event() && *call.level() <= level()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(level().into())
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let line = |format: Format| format.line(level, &line::message(event));
        let Some(Queue { format, entries, .. }) = QUEUE.get() else {
            return write(&line(Format::Text));
        };
        let site = Site::of(event.metadata());
        let is_queued = site.admits_line()
            && (level == Level::ERROR || entries.len() < QUEUED_LINES)
            && entries.try_send(Entry::Line(line(*format))).is_ok();
        if !is_queued {
            site.drop_line();
        }
    }

    // No span is ever enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
