//! The thread that runs the store's [`Archiver`] while this node is the master.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError};
use futures_util::FutureExt;

use crate::broker::inboxes::{ArchiveState, ControlInbox, Published, RoleWatch, ServiceCommand};
use crate::message::Timestamp;
use crate::store::catalog::Catalog;
use crate::store::format::archive::ArchiveChange;
use crate::store::{Archiver, Journal, Reader};

/// Nothing announces that a segment is sealed, or that an object has expired.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A shard that shares the CPU gets it this often. A yield would starve the archiver beside a busy one.
const PAUSE: Duration = Duration::from_micros(20);
/// A failure that lasts is logged this often.
const REMIND_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Handles {
    pub archive: Arc<ArchiveState>,
    pub control: ControlInbox,
    pub catalog: Published<Catalog>,
    pub role: RoleWatch,
}

struct Thread {
    handles: Handles,
    /// Disconnected when the store closes.
    stop: Receiver<()>,
}

impl Thread {
    fn is_leading(&self) -> bool {
        let is_stopped = self.stop.try_recv().is_err_and(|error| error.is_disconnected());
        !is_stopped && self.handles.role.check_is_master().is_ok()
    }

    fn ask(&self, command: ServiceCommand) -> io::Result<()> {
        let outcome = self.handles.control.serve(command).map(|it| it.map_err(io::Error::other));
        self.handles.archive.bucket.wait(outcome)
    }
}

impl Journal for Thread {
    fn catalog(&self) -> Arc<Catalog> {
        self.handles.catalog.load_full()
    }

    fn log(&self, change: ArchiveChange) -> io::Result<()> {
        self.is_leading().then_some(()).ok_or(io::ErrorKind::Interrupted)?;
        self.ask(ServiceCommand::Archive(change))
    }

    fn await_commit(&self) -> io::Result<()> {
        self.ask(ServiceCommand::Commit)
    }

    fn pause(&self, is_behind: bool) -> bool {
        if !is_behind {
            std::thread::sleep(PAUSE);
        }
        self.is_leading()
    }
}

pub fn run(mut archiver: Archiver, reader: &Reader, handles: Handles, stop: Receiver<()>) {
    let (thread, mut pause) = (Thread { handles, stop }, Duration::ZERO);
    let (archive, mut failed_at) = (&thread.handles.archive, None::<Instant>);
    while thread.stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let outcome = thread.is_leading().then(|| archiver.work(&thread, Timestamp::now()));
        let outcome = outcome.filter(|_| thread.is_leading());
        let done_until = if outcome.is_some() { archiver.done_until() } else { reader.sealed() };
        archive.done_until.store(done_until.0, Relaxed);
        pause = match outcome {
            None => {
                archiver.resign();
                archive.failure.store(None);
                LOOK_EVERY
            }
            Some(Ok(has_more)) => {
                if archive.failure.swap(None).is_some() {
                    tracing::info!("the archive works again");
                }
                if has_more { Duration::ZERO } else { LOOK_EVERY }
            }
            Some(Err(error)) => {
                let is_new = archive.failure.swap(Some(error.to_string().into())).is_none();
                if is_new || failed_at.is_none_or(|at| at.elapsed() >= REMIND_EVERY) {
                    tracing::error!(
                        "cannot archive: {error}; the log keeps the messages meanwhile"
                    );
                    failed_at = Some(Instant::now());
                }
                RETRY_AFTER
            }
        };
    }
}
