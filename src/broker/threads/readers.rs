//! The threads that answer from the disk what a shard cannot answer from memory. Their number is
//! the I/O budget of backlogs, which therefore cannot crowd out the log. A job that must wait
//! for the archive goes on to other threads, so a slow archive holds up no other pull.

use std::sync::Mutex;
use std::time::Instant;

use crossbeam::channel::{Receiver, Sender, select_biased};

use crate::broker::api::{Error, PeerId};
use crate::broker::features::queues::{Blocked, Job};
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

/// `archive` takes the jobs that `reader` is not patient enough for.
pub fn run(jobs: &Jobs, reader: &Reader, shards: &Shards, archive: &Sender<Job>) {
    for mut job in std::iter::from_fn(|| jobs.next()).filter(Job::is_wanted) {
        let give_up_at = Instant::now() + AWAIT_INDEX;
        loop {
            let (indexed, now) = (reader.indexed(), Instant::now());
            match job.run(reader) {
                Ok(answer) => break shards.conclude(job, answer),
                Err(Blocked::Archive) => {
                    break archive.send(job).expect("the channel outlasts the readers");
                }
                Err(Blocked::Index) if give_up_at <= now => {
                    break shards.conclude(job, Error::index_is_behind().into());
                }
                Err(Blocked::Index) => reader.await_indexed(indexed + 1, give_up_at - now),
            }
        }
    }
}
