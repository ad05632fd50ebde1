//! The threads that answer from the disk what a shard cannot answer from memory. Their number is
//! the I/O budget of backlogs, which therefore cannot crowd out the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;

use crate::broker::api::Error;
use crate::broker::api::{Answer, PeerId, PullResult};
use crate::broker::features::filter::Filter;
use crate::broker::features::filter::sql::Program;
use crate::broker::features::queues::filter_scan::FilterScan;
use crate::broker::features::queues::pull::{self, MAX_RECORDS, Pull, pulled};
use crate::broker::features::queues::{Job, Task, no_offset};
use crate::broker::features::round_robin::RoundRobin;
use crate::broker::inboxes::Shards;
use crate::broker::services::lookups::{AWAIT_INDEX, MAX_HEALED};
use crate::message::{QueueOffset, Timestamp};
use crate::store::consume_queue::Entry;
use crate::store::{ReadError, Reader};

pub const READER_THREADS: usize = 4;
pub const READ_AHEAD_THREADS: usize = 2;
/// A pull with an SQL92 filter that has read this much lets its client ask again.
const MAX_SIFTED_BYTES: usize = 4 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// The jobs that wait for a reader. Connections take turns. Only readers take the lock, so a shard
/// never waits for one.
pub struct Jobs(Mutex<(Receiver<Job>, RoundRobin<PeerId, Job>)>);

impl Jobs {
    pub fn new(arrivals: Receiver<Job>) -> Self {
        Self(Mutex::new((arrivals, RoundRobin::default())))
    }

    fn next(&self) -> Option<Job> {
        let (arrivals, turns) = &mut *self.0.lock().expect("a panic ends the process");
        let awaited = if turns.is_empty() { Some(arrivals.recv().ok()?) } else { None };
        for job in awaited.into_iter().chain(arrivals.try_iter()) {
            turns.push(job.caller.peer.id, job);
        }
        turns.pop()
    }
}

pub fn run(jobs: &Jobs, reader: &Reader, shards: &Shards) {
    for mut job in std::iter::from_fn(|| jobs.next()).filter(|job| !job.caller.peer.is_closed()) {
        let mut healed = 0;
        let answer = loop {
            let error = match answer(&job, reader) {
                Ok(answer) => break answer,
                Err(ReadError::Healed) if healed < MAX_HEALED => {
                    healed += 1;
                    continue;
                }
                Err(error) => error,
            };
            // Retention may have overtaken the job. If so, it starts again from the new minimum.
            let min = reader.bounds(job.queue).start;
            if !matches!(error, ReadError::Expired) || min <= job.bounds.start {
                tracing::error!("{error}");
                break Error::failed(error).into();
            }
            job.bounds = min..job.bounds.end.max(min);
        };
        shards.reply(job.caller.answer(answer));
    }
}

fn answer(job: &Job, reader: &Reader) -> Result<Answer, ReadError> {
    let (min, max) = (job.bounds.start, job.bounds.end);
    Ok(match job.task {
        Task::Pull(_, offset) if offset < min => pulled(PullResult::Moved, min, min..max),
        Task::Pull(_, offset) if !job.caller.peer.may_be_given_messages() => {
            pulled(PullResult::Again, offset, min..max)
        }
        Task::Pull(ref pull, offset) => read_messages(job, reader, pull, offset)?,
        Task::Search { time, last_before, searched_from, found } => {
            let Some(indexed) = await_index(job, reader, searched_from) else {
                return Ok(Error::index_is_behind().into());
            };
            let after = match reader.search(job.queue, min..indexed, time)? {
                earlier if earlier < indexed => earlier,
                _ => found.max(indexed),
            };
            if !last_before {
                return Ok(Answer::Offset(after));
            }
            let last = QueueOffset(after.0.saturating_sub(1)).max(min);
            Answer::Offset(match entries(job, reader, last, 1)?.pop() {
                Some(entry) => reader.last_intact(job.queue, last, entry)?.0,
                None => last,
            })
        }
        Task::EarliestTime => Answer::StoreTime(earliest_time(job, reader)?),
        Task::ZeroIfSince(horizon)
            if min.0 == 0 && earliest_time(job, reader)? >= Some(horizon) =>
        {
            Answer::Offset(min)
        }
        Task::ZeroIfSince(_) => no_offset().into(),
    })
}

/// Where the job's queue ends in the index, once that is at `least` or later. It has to wait only
/// if messages have left the cache before they were indexed.
fn await_index(job: &Job, reader: &Reader, least: QueueOffset) -> Option<QueueOffset> {
    let deadline = Instant::now() + AWAIT_INDEX;
    loop {
        let end = reader.bounds(job.queue).end.clamp(job.bounds.start, job.bounds.end);
        if end >= least || deadline <= Instant::now() {
            return (end >= least).then_some(end);
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

/// Up to `count` entries from `from` on, out of the job itself or the index.
fn entries(
    job: &Job,
    reader: &Reader,
    from: QueueOffset,
    count: usize,
) -> Result<Vec<Entry>, ReadError> {
    let brought = job.recent.get((from - job.recent_start) as usize..).unwrap_or_default();
    if from >= job.recent_start && !brought.is_empty() {
        return Ok(brought[..count.min(brought.len())].to_vec());
    }
    reader.entries(job.queue, from, (count as u64).min(job.bounds.end - from))
}

fn read_messages(
    job: &Job,
    reader: &Reader,
    pull: &Pull,
    mut offset: QueueOffset,
) -> Result<Answer, ReadError> {
    let mut ahead = entries(job, reader, offset, pull.reach())?;
    // A lost segment may have held millions, too many to pass one reply at a time.
    if let Some(&lost) = ahead.first().filter(|entry| entry.is_lost()) {
        offset = reader.end_of_loss(job.queue, offset, lost)?.min(job.bounds.end);
        ahead = entries(job, reader, offset, pull.reach())?;
    }
    if let Filter::Sql(selector) = &pull.filter {
        return sift_messages(job, reader, pull, &selector.program, offset, &ahead);
    }
    let selection = pull.select(offset, ahead.iter());
    let mut records = Vec::with_capacity(selection.messages.len());
    let next = match reader.records(job.queue, &selection.messages, |record| records.push(record)) {
        Ok(()) => selection.next,
        // The messages before a damaged one are served, and the next pull gets the error.
        Err(ReadError::Io(_)) if !records.is_empty() => selection.messages[records.len()].0,
        Err(error) => return Err(error),
    };
    Ok(pull::found(records, next, job.bounds.clone()))
}

/// Reads `ahead`, which starts at `from`, a reply's worth at a time until the sieve has enough.
fn sift_messages(
    job: &Job,
    reader: &Reader,
    pull: &Pull,
    program: &Program,
    from: QueueOffset,
    ahead: &[Entry],
) -> Result<Answer, ReadError> {
    let unfiltered = Pull { max_records: MAX_RECORDS, filter: Filter::All, ..*pull };
    let (mut scan, mut bytes) = (FilterScan::on_reader(pull, program, from), 0);
    while !scan.is_done()
        && bytes < MAX_SIFTED_BYTES
        && let rest @ [_, ..] = &ahead[(scan.next - from) as usize..]
    {
        let selection = unfiltered.select(scan.next, rest.iter());
        let mut seen = 0;
        let read = reader.records(job.queue, &selection.messages, |record| {
            bytes += record.len();
            scan.offer(selection.messages[seen].0, record);
            seen += 1;
        });
        match read {
            Ok(()) if scan.is_done() => {}
            // This passes the entries of lost messages too.
            Ok(()) => scan.next = selection.next,
            Err(ReadError::Io(_)) if scan.next > from => break,
            Err(error) => return Err(error),
        }
    }
    Ok(pull::found(scan.records, scan.next, job.bounds.clone()))
}

fn earliest_time(job: &Job, reader: &Reader) -> Result<Option<Timestamp>, ReadError> {
    let first = entries(job, reader, job.bounds.start, 1)?.pop();
    first.map(|entry| reader.stored_at(job.queue, job.bounds.start, entry)).transpose()
}
