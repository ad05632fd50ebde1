//! Producers, consumers and an operator.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringmq::broker::api::{Peer, PeerId, PullCommand, QueueCommand, QueueOperation};
use ringmq::broker::features::queues::{QueueStats, Reset, Update};
use ringmq::message::{QueueKey, QueueOffset, Timestamp};

use super::messages::{Serial, Wants, body, properties};
use super::process::Process;
use super::request::{Asked, Assignment, Command, Response, STRAY};
use super::shard::Event;
use crate::verdict::{Verdict, ensure};

pub const TOPICS: [&str; 2] = ["A", "B"];
pub const QUEUES: u32 = 2;
const GROUPS: [(&str, Wants); 3] =
    [("all", Wants::Everything), ("tags", Wants::Tags), ("sql", Wants::Sql)];

pub struct Consumer {
    peer: Arc<Peer>,
    /// The queue that the consumer has asked for its offset, and its next offset there.
    pub position: Option<(QueueKey, QueueOffset)>,
    pub is_waiting: bool,
    pub resets_followed: usize,
}

#[derive(Default)]
pub struct Clients {
    pub requests: BTreeMap<u64, Asked>,
    pub responses: VecDeque<(u64, Response)>,
    pub consumers: BTreeMap<Assignment, Consumer>,
    peers: Vec<Arc<Peer>>,
    /// Numbers requests and connections.
    counter: u64,
    pub unapplied_resets: usize,
}

impl Clients {
    pub fn respond(&mut self, number: u64, response: Response) {
        self.responses.push_back((number, response));
    }

    pub fn open_peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.peers
            .iter()
            .chain(self.consumers.values().map(|it| &it.peer))
            .filter(|it| !it.is_closed())
    }

    pub fn check_all_answered(&self) -> Verdict {
        let open = self.requests.iter().find(|(_, it)| !it.peer.is_closed()).map(|(it, _)| it);
        ensure!(open.is_none(), "request {open:?} is never answered");
        Ok(())
    }
}

pub fn pull(group: &'static str, wants: Wants, offset: QueueOffset) -> PullCommand<'static> {
    let (filter, max_wait) = (wants.filter(), Duration::ZERO);
    PullCommand { group, offset: Some(offset), max_records: 1, filter, max_wait, commit: None }
}

impl Process<'_> {
    fn connect(&mut self) -> Arc<Peer> {
        self.clients.counter += 1;
        let (id, shard) =
            (PeerId(self.clients.counter), self.world.random.usize(..self.shards.len()));
        Peer::new(id, ([127, 0, 0, 1], 1).into(), shard, 0, self.budget)
    }

    /// One of the connections that never close.
    pub fn any_peer(&mut self) -> Arc<Peer> {
        while self.clients.peers.len() < 4 {
            let peer = self.connect();
            self.clients.peers.push(peer);
        }
        self.clients.peers[self.world.random.usize(..4)].clone()
    }

    fn any_queue(&mut self) -> (&'static str, u32) {
        // One topic has most of the traffic.
        (TOPICS[usize::from(self.world.random.u8(..6) == 0)], self.world.random.u32(..QUEUES))
    }

    pub fn ask(&mut self, asked: Asked) {
        self.clients.counter += 1;
        self.shards[asked.peer.shard].arrived.push_back(self.clients.counter);
        self.clients.requests.insert(self.clients.counter, asked);
    }

    pub fn produce(&mut self) -> Verdict<bool> {
        let ((topic, queue), peer) = (self.any_queue(), self.any_peer());
        let random = &mut self.world.random;
        let (is_batch, is_torn) = (random.u8(..4) == 0, random.u8(..8) == 0);
        let serials = self.world.messages.new_serials(if is_batch { random.u64(1..6) } else { 1 });
        let queue = if random.u8(..8) == 0 { -1 } else { queue as i32 };
        let (properties, body) = match is_batch {
            false => (properties(serials.start), body(serials.start)),
            true => (Vec::new(), batch_body(serials.clone(), is_torn)),
        };
        self.ask(Asked::new(peer, Command::Send { topic, queue, serials, properties, body }));
        Ok(true)
    }

    /// A consumer starts, pulls, commits or leaves.
    pub fn consume(&mut self) -> Verdict<bool> {
        let (topic, queue) = self.any_queue();
        let assignment = (topic, queue, self.world.random.usize(..GROUPS.len()));
        let (group, wants) = GROUPS[assignment.2];
        if !self.is_running(assignment) {
            // A member that joins during a reset races with the operator, and may win.
            if self.clients.unapplied_resets == 0 {
                let peer = self.connect();
                let new = Consumer { peer, position: None, is_waiting: false, resets_followed: 0 };
                self.clients.consumers.insert(assignment, new);
            }
            return Ok(true);
        }
        let consumer = self.clients.consumers.get_mut(&assignment).unwrap();
        let (random, peer) = (&mut self.world.random, consumer.peer.clone());
        if peer.is_closed() {
            return Ok(false);
        }
        let current = self.catalog.topic(topic).map(|it| it.id);
        let is_stale = consumer.position.is_some_and(|(queue, _)| Some(queue.topic) != current);
        if is_stale || random.u8(..40) == 0 {
            peer.closed.store(true, Relaxed);
            if peer.request_bytes.load(Relaxed) > 0 {
                self.world.disk.note("a connection closes with requests");
                self.post_all(Update::PeerLeft);
            }
            return Ok(true);
        }
        let offset = consumer.position.map(|(_, offset)| offset);
        let operation = match offset {
            Some(_) if random.u8(..4) == 0 => QueueOperation::CommitOffset { group, offset },
            _ if consumer.is_waiting => return Ok(false),
            None => QueueOperation::GroupOffset { group, or_zero: random.bool() },
            Some(from) => QueueOperation::Pull(PullCommand {
                max_records: 1 << random.u32(..6),
                max_wait: Duration::from_millis([0, 30, 400, 5000][random.usize(..4)]),
                commit: offset.filter(|_| random.bool()),
                ..pull(group, wants, from)
            }),
        };
        let is_awaited = !matches!(operation, QueueOperation::CommitOffset { .. });
        consumer.is_waiting |= is_awaited;
        let (awaited_by, resets_followed) =
            (is_awaited.then_some(assignment), consumer.resets_followed);
        let asked = Asked::new(peer, Command::Queue(QueueCommand { topic, queue, operation }));
        self.ask(Asked { group, wants, awaited_by, resets_followed, ..asked });
        Ok(true)
    }

    /// A consumer that has left counts as running while the broker has a request of its.
    fn is_running(&self, assignment: Assignment) -> bool {
        self.clients.consumers.get(&assignment).is_some_and(|Consumer { peer, .. }| {
            let known = self.clients.requests.values().filter(|it| it.peer.id == peer.id).count();
            !peer.is_closed() || Arc::strong_count(peer) > 1 + known
        })
    }

    /// An operator resets a group, or some tool commits or searches at random.
    pub fn administer(&mut self) -> Verdict<bool> {
        let ((topic, queue), peer) = (self.any_queue(), self.any_peer());
        let (random, wall) = (&mut self.world.random, self.world.wall);
        let operation = match random.u8(..4) {
            0 => QueueOperation::CommitOffset {
                group: STRAY,
                offset: Some(QueueOffset(random.u64(..60))),
            },
            1 => QueueOperation::Search {
                time: Timestamp(wall.0 - (1 << random.u32(..14))),
                last_before: false,
            },
            _ => return Ok(self.reset(topic, queue..QUEUES)),
        };
        self.ask(Asked::new(peer, Command::Queue(QueueCommand { topic, queue, operation })));
        Ok(true)
    }

    fn reset(&mut self, name: &'static str, queues: Range<u32>) -> bool {
        let which = self.world.random.usize(..GROUPS.len());
        let found = self.catalog.topic(name).zip(self.catalog.group(GROUPS[which].0));
        let Some((topic, group)) = found.map(|(topic, group)| (topic.id, group.id)) else {
            return false;
        };
        let is_running = queues.clone().any(|queue| self.is_running((name, queue, which)));
        if !is_running {
            self.world.disk.note("an idle group is reset");
        }
        let targets = Vec::from_iter(queues.map(|queue| {
            let key = QueueKey { topic, queue };
            let queues = &self.shards[self.owners.of(key)].queues;
            let QueueStats { bounds, committed, .. } = queues.stats(key, Some(group), self.instant);
            let any = QueueOffset(self.world.random.u64(bounds.start.0..=bounds.end.0 + 2));
            // A reset to the stored offset must be logged too.
            (
                key,
                committed.filter(|_| self.world.random.u8(..3) == 0).unwrap_or(any.min(bounds.end)),
            )
        }));
        let lots = self.owners.deal(targets.into_iter(), |(queue, _)| *queue);
        self.clients.unapplied_resets += lots.len();
        for (shard, offsets) in self.shards.iter_mut().zip(lots) {
            shard.inbox.push_back(Event::Reset(Reset {
                group,
                offsets,
                is_running,
                only_skips: false,
            }));
        }
        true
    }
}

fn batch_body(serials: Range<Serial>, is_torn: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    for serial in serials {
        let (body, properties) = (body(serial), properties(serial));
        bytes.extend([&[0; 16][..], &(body.len() as u32).to_be_bytes(), &body].concat());
        bytes.extend([&(properties.len() as u16).to_be_bytes()[..], &properties].concat());
    }
    bytes.truncate(bytes.len() - usize::from(is_torn));
    bytes
}
