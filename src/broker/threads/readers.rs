//! The threads that answer from the disk what a shard cannot answer from memory. Their number is
//! the I/O budget of backlogs, which therefore cannot crowd out the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;

use crate::broker::api::{Error, PeerId};
use crate::broker::features::queues::Job;
use crate::broker::features::round_robin::RoundRobin;
use crate::broker::inboxes::Shards;
use crate::broker::services::lookups::AWAIT_INDEX;
use crate::store::Reader;

pub const READER_THREADS: usize = 4;
pub const READ_AHEAD_THREADS: usize = 2;
/// Nothing announces that the index has grown, so a job that waits for it looks this often.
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
        let give_up_at = Instant::now() + AWAIT_INDEX;
        let answer = loop {
            match job.run(reader) {
                Some(answer) => break answer,
                None if give_up_at <= Instant::now() => break Error::index_is_behind().into(),
                None => std::thread::sleep(LOOK_EVERY),
            }
        };
        shards.reply(job.caller.answer(answer));
    }
}
