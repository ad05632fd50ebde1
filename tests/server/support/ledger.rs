//! Load by POP on the topic `T`, with a record of what the broker has confirmed.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use super::pop::{Held, pop, serials};
use super::request::{put_group, send};
use super::{Client, Server, eventually};

const INVISIBLE_MS: u64 = 200;

pub struct PopLedger {
    queues: u32,
    next_serial: AtomicU32,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    sent: BTreeSet<u32>,
    /// An ack has been sent, and has been answered.
    may_be_acknowledged: BTreeSet<u32>,
    acknowledged: BTreeSet<u32>,
}

impl PopLedger {
    pub fn new(queues: u32) -> Self {
        Self { queues, next_serial: 0.into(), facts: Mutex::default() }
    }

    /// Sends, pops and acknowledges until so many more acks are answered. Then `stop` ends the broker.
    pub fn load_until<T>(
        &mut self,
        server: Server,
        acks: usize,
        stop: impl FnOnce(Server) -> T,
    ) -> T {
        server.broker().call(put_group(json!({ "groupName": "G", "retryMaxTimes": 10_000 })));
        let (ledger, count) = (&*self, || self.facts.lock().unwrap().acknowledged.len());
        let goal = count() + acks;
        std::thread::scope(|scope| {
            // A failure in here must kill the server, or the threads would never end.
            let server = server;
            let (sender, consumers) = (server.broker(), [1, 2].map(|it| (it, server.broker())));
            scope.spawn(move || ledger.produce(sender));
            let consumers =
                consumers.map(|(seed, client)| scope.spawn(move || ledger.consume(client, seed)));
            eventually("the acks are answered", || {
                count() >= goal || consumers.iter().any(|it| it.is_finished())
            });
            assert!(count() >= goal, "a consumer has failed");
            stop(server)
        })
    }

    fn produce(&self, mut client: Client) -> io::Result<()> {
        loop {
            let first = self.next_serial.fetch_add(32, Relaxed);
            let sends = (first..first + 32).map(|it| send("T", it % self.queues, it.to_string()));
            for (serial, opaque) in (first..).zip(client.post_all(sends)?) {
                succeeded(&mut client, opaque)?;
                self.facts.lock().unwrap().sent.insert(serial);
            }
        }
    }

    /// Leaves one message in four unacknowledged.
    fn consume(&self, mut client: Client, seed: u64) -> io::Result<()> {
        let mut random = fastrand::Rng::with_seed(seed);
        loop {
            let done_before = self.facts.lock().unwrap().acknowledged.clone();
            for _ in 0..16 {
                let opaque = client.post_all([pop("G", "T").hiding(INVISIBLE_MS).parking()])?.start;
                let mut held = Held::all("G", &succeeded(&mut client, opaque)?);
                assert!(
                    serials(&held).is_disjoint(&done_before),
                    "an acknowledged message is back"
                );
                held.retain(|_| random.u8(..4) > 0);
                self.facts.lock().unwrap().may_be_acknowledged.extend(serials(&held));
                for (it, opaque) in held.iter().zip(client.post_all(held.iter().map(Held::ack))?) {
                    succeeded(&mut client, opaque)?;
                    self.facts.lock().unwrap().acknowledged.extend(serials([it]));
                }
            }
        }
    }

    /// Checks that the broker has every message that is owed, and none whose ack it has answered.
    pub fn audit(self, server: &Server) {
        let (facts, mut client) = (self.facts.into_inner().unwrap(), server.broker());
        let mut owed = &facts.sent - &facts.may_be_acknowledged;
        assert!(!owed.is_empty());
        loop {
            let wait = if owed.is_empty() { 2 * INVISIBLE_MS } else { 30_000 };
            let found = serials(&client.take(pop("G", "T").with("pollTime", wait)));
            assert!(found.is_disjoint(&facts.acknowledged), "an acknowledged message is back");
            found.iter().for_each(|serial| _ = owed.remove(serial));
            if found.is_empty() {
                return assert!(owed.is_empty(), "{owed:?} are lost");
            }
        }
    }
}

fn succeeded(client: &mut Client, opaque: i32) -> io::Result<super::Reply> {
    let reply = client.try_reply_to(opaque)?;
    if reply.head.code == 0 { Ok(reply) } else { Err(io::Error::other(reply.remark)) }
}
