//! Starts and ends the store's threads: the indexer, maintenance, the readers, read-ahead, and
//! with an archive its readers and the archiver.
//!
//! The log sends durable frames to the indexer, and requests for segments to maintenance. Frames
//! count against a pool of memory until they are indexed, and the log takes no batch while that
//! pool is used up. While a checkpoint is overdue they count until maintenance has ended a round,
//! so slow file work holds back new writes in the end, but never the indexing of durable ones.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Receiver, Sender, select};
use tokio::sync::watch;

use super::archiver;
use super::readers::{self, Jobs};
use crate::broker::features::queues::{Job, Update};
use crate::broker::inboxes::{LogEvent, LogInbox, ShardEvent, Shards};
use crate::broker::{Now, halt};
use crate::runtime::memory::{Charge, Pool};
use crate::store::commit_log::SegmentRequest;
use crate::store::{Applied, Archiver, Indexer, Maintenance, Pace, Reader, Report, Urgency};

const READER_THREADS: usize = 4;
/// They mostly wait. One has 30 ms for each pull of a consumer that reads here and there.
const ARCHIVE_READER_THREADS: usize = 16;
const READ_AHEAD_THREADS: usize = 2;

type Frames = (Vec<Arc<Applied>>, Charge);
/// Nothing is ever sent on this channel. The threads end when its sender is dropped.
type Stop = Receiver<()>;

enum MaintenanceEvent {
    Prepare(SegmentRequest),
    /// A round is due. An overdue one brings the charge for the frames that were indexed.
    Indexed(Option<Charge>),
    Close,
}

/// The log's end of the channels to the store's threads.
pub struct StoreInbox {
    indexer: Sender<Frames>,
    maintenance: Sender<MaintenanceEvent>,
    unapplied: &'static Pool,
    pace: Arc<Pace>,
}

/// The other end, for [`start`]. It outlasts the threads, for a store that is opened again.
#[derive(Clone)]
pub struct Channels {
    frames: Receiver<Frames>,
    maintenance: (Sender<MaintenanceEvent>, Receiver<MaintenanceEvent>),
    unapplied: &'static Pool,
    pace: Arc<Pace>,
}

pub fn channels(unapplied: &'static Pool, pace: Arc<Pace>) -> (StoreInbox, Channels) {
    let ((indexer, frames), maintenance) = (channel::unbounded(), channel::unbounded());
    let inbox =
        StoreInbox { indexer, maintenance: maintenance.0.clone(), unapplied, pace: pace.clone() };
    (inbox, Channels { frames, maintenance, unapplied, pace })
}

impl Channels {
    /// Drops what was meant for threads that have ended.
    pub fn clear(&self) {
        self.frames.try_iter().for_each(drop);
        self.maintenance.1.try_iter().for_each(drop);
    }
}

// A send fails only when the process is about to end.
impl StoreInbox {
    /// With `is_urgent`, the log will soon have to wait for the segment that it has asked for.
    pub fn index(&self, frames: Vec<Arc<Applied>>, is_urgent: bool) {
        let charge = self.unapplied.charge(frames.iter().map(|frame| frame.weight()).sum());
        if is_urgent || !self.unapplied.is_ample() {
            self.pace.set_hurried(true);
        }
        _ = self.indexer.send((frames, charge));
    }

    pub fn prepare(&self, request: SegmentRequest) {
        _ = self.maintenance.send(MaintenanceEvent::Prepare(request));
    }
}

/// What the store's threads may use of the others.
#[derive(Clone)]
pub struct Handles {
    pub log: LogInbox,
    pub shards: Shards,
    /// Jobs that the readers have not taken when they end stay in this channel.
    pub jobs: Receiver<Job>,
    /// Changes whenever frames have been indexed, or have stopped counting against their pool.
    pub progress: watch::Sender<()>,
    pub archiver: Option<archiver::Handles>,
}

impl Handles {
    fn release(&self, charge: Charge) {
        let (pool, bytes) = (charge.pool(), charge.bytes());
        drop(charge);
        // Only a pool that was short can have made the log wait.
        if !pool.stays_ample(bytes) {
            self.log.0.bell().ring();
        }
        self.progress.send_replace(());
    }

    fn pass_on(&self, report: Report) {
        match report {
            Report::Segment(segment) => self.log.post(LogEvent::Segment(segment)),
            Report::Admission(admission) => self.log.post(LogEvent::Admission(admission)),
            Report::EndSegment(base) => self.log.post(LogEvent::EndSegment(base)),
            Report::Minimums(minimums) => {
                let lots = self.shards.owners().deal(minimums.into_iter(), |(queue, _)| *queue);
                self.shards.post_each(lots, |lot| ShardEvent::Update(Update::Minimums(lot)));
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// Waits until the log has dropped its [`StoreInbox`], and leaves nothing to replay.
    WithCheckpoint,
    /// Finishes only the round of file work that has begun, and leaves the rest as a kill would.
    AsKilled,
}

/// Dropping this ends the threads as [`Closing::AsKilled`] does, without waiting for them.
pub struct StoreThreads {
    indexer: JoinHandle<()>,
    maintenance: (JoinHandle<()>, Sender<MaintenanceEvent>),
    readers: Vec<JoinHandle<()>>,
    /// The archive's readers, and the jobs that they have not taken.
    archive_readers: (Vec<JoinHandle<()>>, Receiver<Job>),
    stop: Sender<()>,
}

/// The threads inherit the caller's CPUs.
pub fn start(
    (indexer, maintenance, reader): (Indexer, Maintenance, Arc<Reader>),
    Channels { frames, maintenance: (wake, events), unapplied, pace }: Channels,
    handles: Handles,
) -> io::Result<StoreThreads> {
    let (stop, stopped) = channel::bounded(0);
    let (jobs, mut readers) = (Arc::new(Jobs::new(handles.jobs.clone(), stopped.clone())), vec![]);
    let ((to_archive, for_archive), mut archive_readers) = (channel::unbounded(), Vec::new());
    let spawn_reader = |name, jobs: &Arc<Jobs>, reader: &Arc<Reader>| {
        let (jobs, reader, shards) = (jobs.clone(), reader.clone(), handles.shards.clone());
        let to_archive = to_archive.clone();
        spawn(name, move || readers::run(&jobs, &reader, &shards, &to_archive))
    };
    for index in 0..READER_THREADS {
        readers.push(spawn_reader(format!("reader-{index}"), &jobs, &reader)?);
    }
    if let Some((archiver, own)) = Archiver::new(&reader).zip(handles.archiver.clone()) {
        let (jobs, patient) =
            (Jobs::new(for_archive.clone(), stopped.clone()).into(), reader.patient().into());
        for index in 0..ARCHIVE_READER_THREADS {
            archive_readers.push(spawn_reader(format!("archive-read-{index}"), &jobs, &patient)?);
        }
        // Nothing waits for its end, which a slow archive could put off. It logs nothing after that.
        let stopped = stopped.clone();
        spawn("archiver".into(), move || archiver::run(archiver, &patient, own, stopped))?;
    }
    for index in 0..READ_AHEAD_THREADS {
        let (reader, stopped) = (reader.clone(), stopped.clone());
        readers.push(spawn(format!("read-ahead-{index}"), move || reader.read_ahead(&stopped))?);
    }
    let (ends, own_handles) = ((frames, wake.clone(), stopped.clone()), handles.clone());
    let indexer = spawn("indexer".into(), move || run_indexer(indexer, ends, &own_handles))?;
    let maintenance = spawn("maintenance".into(), move || {
        run_maintenance(maintenance, (events, stopped), (unapplied, &pace), &handles)
    })?;
    Ok(StoreThreads {
        indexer,
        maintenance: (maintenance, wake),
        readers,
        archive_readers: (archive_readers, for_archive),
        stop,
    })
}

impl StoreThreads {
    /// Returns once every thread has ended, and has dropped its part of the store. A last closing does
    /// not wait for the archive. The jobs that are returned were left waiting for that.
    pub async fn close(self, closing: Closing) -> Receiver<Job> {
        let Self {
            indexer,
            maintenance: (maintenance, events),
            mut readers,
            archive_readers,
            stop,
        } = self;
        let (archive_readers, left) = archive_readers;
        let join = |thread: JoinHandle<()>| thread.join().expect("a panic ends the process");
        let closed = tokio::task::spawn_blocking(move || {
            if closing == Closing::WithCheckpoint {
                join(indexer);
                _ = events.send(MaintenanceEvent::Close);
                join(maintenance);
            } else {
                readers.extend([indexer, maintenance].into_iter().chain(archive_readers));
            }
            drop(stop);
            readers.into_iter().for_each(join);
        });
        closed.await.expect("a panic ends the process");
        left
    }
}

pub fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(work)
}

fn run_indexer(
    mut indexer: Indexer,
    (frames, maintenance, stop): (Receiver<Frames>, Sender<MaintenanceEvent>, Stop),
    handles: &Handles,
) {
    let next = || select! { recv(frames) -> it => it.ok(), recv(stop) -> _ => None };
    while let Some((frames, charge)) = next() {
        let now = Now::read();
        match indexer.apply(&frames, now.instant, now.wall).unwrap_or_else(|error| halt(error)) {
            Urgency::Low => handles.release(charge),
            Urgency::Due => {
                handles.release(charge);
                _ = maintenance.send(MaintenanceEvent::Indexed(None));
            }
            Urgency::Overdue => {
                handles.progress.send_replace(());
                _ = maintenance.send(MaintenanceEvent::Indexed(Some(charge)));
            }
        }
    }
}

fn run_maintenance(
    mut maintenance: Maintenance,
    (events, stop): (Receiver<MaintenanceEvent>, Stop),
    (unapplied, pace): (&Pool, &Pace),
    handles: &Handles,
) {
    let mut charges = Vec::new();
    loop {
        let now = Now::read();
        let again_at = maintenance.work(now.instant, now.wall, &mut |it| handles.pass_on(it));
        charges.drain(..).for_each(|charge| handles.release(charge));
        pace.set_hurried(!unapplied.is_ample());
        let first = channel::select_biased! {
            recv(stop) -> _ => return,
            recv(events) -> event => event.ok(),
            recv(channel::at(again_at.unwrap_or_else(|error| halt(error)))) -> _ => None,
        };
        // A segment that is asked for does not wait behind a round for each older event.
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                MaintenanceEvent::Prepare(request) => maintenance.prepare(request),
                MaintenanceEvent::Indexed(charge) => charges.extend(charge),
                MaintenanceEvent::Close => {
                    pace.set_hurried(true);
                    return maintenance.close().unwrap_or_else(|error| halt(error));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::inbox::{Doorbell, Inbox};
    use crate::store::disk::{Directory, Disk};
    use crate::store::{self, Config, FlushMode};

    #[tokio::test]
    async fn either_closing_ends_every_thread_and_only_one_writes_a_checkpoint() {
        static UNAPPLIED: Pool = Pool::new(1 << 20);
        let root = tempfile::tempdir().unwrap();
        for (closing, checkpoints) in [(Closing::AsKilled, 0), (Closing::WithCheckpoint, 1)] {
            let disk = Arc::new(Directory::lock(root.path()).unwrap());
            let config = Config::new(FlushMode::Sync, 1 << 20);
            let opened = store::open(disk.clone(), config, &mut || 7).unwrap();
            let (inbox, channels) = channels(&UNAPPLIED, disk.pace.clone());
            let (bell, (_to_readers, jobs)) = (Doorbell::new().unwrap(), channel::unbounded());
            let (log, shards) = (LogInbox(Inbox::new(bell).into()), Shards(Arc::new([])));
            let handles =
                Handles { log, shards, jobs, progress: watch::Sender::new(()), archiver: None };
            let parts = (opened.indexer, opened.maintenance, opened.reader.into());
            let threads = start(parts, channels, handles).unwrap();
            drop(opened.deferred);

            let _kept_by_the_log = Some(inbox).filter(|_| closing == Closing::AsKilled);
            threads.close(closing).await;
            assert_eq!(disk.list("checkpoint").unwrap().len(), checkpoints);
            assert_eq!(Arc::strong_count(&disk), 1, "a thread still has the store");
        }
    }
}
