//! `kill -9` while producers send as fast as they can.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::request::send;
use crate::support::{Client, Server, eventually, payload};

const QUEUES: u32 = 3;
const KILLS: u64 = 4;
/// Each run writes some 5 MiB, so it rolls several segments of 1 MiB.
const ACKS_PER_RUN: u64 = 12_000;
/// A producer sends this many more while as many are still in flight.
const BURST: u64 = 100;

/// A body tells which run sent it, so one that comes back from a cut-off tail is caught.
fn body(run: u64, queue: u32, offset: u64) -> Vec<u8> {
    payload(offset << 16 | run << 8 | u64::from(queue), 100 + (offset % 200) as usize)
}

/// The only producer of one queue, which therefore knows the offset that each message must get.
struct Producer {
    queue: u32,
    /// For each message that the queue is known to hold, the run that sent it.
    history: Vec<u64>,
}

impl Producer {
    /// Sends until the connection fails.
    fn flood(&mut self, mut client: Client, run: u64, acks: &AtomicU64) -> io::Result<()> {
        let (queue, mut next, mut in_flight) = (self.queue, self.history.len() as u64, 0..0);
        loop {
            let burst = (next..next + BURST).map(|n| send("T", queue, body(run, queue, n)));
            next += BURST;
            for opaque in std::mem::replace(&mut in_flight, client.post_all(burst)?) {
                let reply = client.try_reply_to(opaque)?.expect(0);
                assert_eq!(reply.number("queueOffset"), self.history.len() as u64);
                self.history.push(run);
                acks.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// The queue must hold all that was acknowledged, and then at most a prefix of the rest.
    fn check(&mut self, client: &mut Client, run: u64) {
        let records = client.read_queue("T", self.queue);
        let (stored, acknowledged) = (records.len(), self.history.len());
        assert!(stored >= acknowledged, "{stored} of {acknowledged} are left after run {run}");
        self.history.resize(stored, run);
        for (record, &run) in records.iter().zip(&self.history) {
            assert_eq!(record.body, body(run, self.queue, record.queue_offset), "{record:?}");
        }
    }
}

fn kill_under_load(flags: &str) {
    let (mut server, _) = Server::with_topic(&format!("--segment-size 1MiB {flags}"), QUEUES);
    let mut producers =
        Vec::from_iter((0..QUEUES).map(|queue| Producer { queue, history: vec![] }));
    for run in 0..KILLS {
        let acks = &AtomicU64::new(0);
        let launch = std::thread::scope(|scope| {
            for producer in &mut producers {
                let client = server.broker();
                scope.spawn(move || producer.flood(client, run, acks));
            }
            eventually("the load is acknowledged", || acks.load(Ordering::Relaxed) > ACKS_PER_RUN);
            server.kill()
        });
        server = launch.start();
        producers.iter_mut().for_each(|producer| producer.check(&mut server.broker(), run));
    }
    assert!(server.launch.segment((3 * KILLS) << 20).exists(), "too few segments were rolled");
}

#[test]
fn sync_flush_loses_no_acknowledged_message() {
    kill_under_load("--flush sync --log-thread shared");
}

#[test]
fn async_flush_loses_no_acknowledged_message() {
    kill_under_load("--flush async --log-thread shared");
}

#[test]
fn a_log_on_its_own_thread_loses_no_acknowledged_message() {
    kill_under_load("--flush async --log-thread own");
}

#[test]
fn busy_polling_loses_no_acknowledged_message() {
    kill_under_load("--busy-poll 200us --log-thread own");
}
