//! The threads that answer from the disk what a shard cannot answer from memory. Their number is
//! the I/O budget of backlogs, which therefore cannot crowd out the log.

use std::sync::Mutex;
use std::time::Instant;

use crossbeam::channel::{Receiver, select_biased};

use crate::broker::api::{Error, PeerId};
use crate::broker::features::queues::Job;
use crate::broker::features::round_robin::RoundRobin;
use crate::broker::inboxes::Shards;
use crate::broker::services::lookups::AWAIT_INDEX;
use crate::store::Reader;

/// The jobs that wait for a reader. Connections take turns. Only readers take the lock, so a shard
/// never waits for one.
pub struct Jobs {
    waiting: Mutex<(Receiver<Job>, RoundRobin<PeerId, Job>)>,
    /// Once this is disconnected, the readers finish the jobs that they have taken, and end.
    stop: Receiver<()>,
}

impl Jobs {
    pub fn new(arrivals: Receiver<Job>, stop: Receiver<()>) -> Self {
        Self { waiting: Mutex::new((arrivals, RoundRobin::default())), stop }
    }

    fn next(&self) -> Option<Job> {
        let (arrivals, turns) = &mut *self.waiting.lock().expect("a panic ends the process");
        if self.stop.try_recv().is_err_and(|error| error.is_disconnected()) {
            return turns.pop();
        }
        let wait =
            || select_biased! { recv(arrivals) -> it => it.ok(), recv(self.stop) -> _ => None };
        let awaited = if turns.is_empty() { wait() } else { None };
        for job in awaited.into_iter().chain(arrivals.try_iter()) {
            turns.push(job.caller.peer.id, job);
        }
        turns.pop()
    }
}

pub fn run(jobs: &Jobs, reader: &Reader, shards: &Shards) {
    for mut job in std::iter::from_fn(|| jobs.next()).filter(Job::is_wanted) {
        let give_up_at = Instant::now() + AWAIT_INDEX;
        let answer = loop {
            let (indexed, now) = (reader.indexed(), Instant::now());
            match job.run(reader) {
                Some(answer) => break answer,
                None if give_up_at <= now => break Error::index_is_behind().into(),
                None => reader.await_indexed(indexed + 1, give_up_at - now),
            }
        };
        shards.conclude(job, answer);
    }
}
