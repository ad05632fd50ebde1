//! What producers, consumers and an operator ask.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringmq::broker::api::{
    AckCommand, Caller, Extension, Peer, PeerId, PopAction, PopCommand, RequestTag,
};
use ringmq::broker::features::groups::subscriptions::Subscriptions;
use ringmq::broker::features::queues::{Reset, Update};
use ringmq::broker::features::routing::{AutoCreate, Route, Tables};
use ringmq::message::record::Draft;
use ringmq::message::{LogOffset, QueueKey, QueueOffset, Timestamp};
use ringmq::store::catalog::Catalog;
use ringmq::store::commit_log::Batch;
use ringmq::store::pop::AttemptId;

use super::model::{Group, Held, QUEUES, TOPIC, tag};
use super::process::Process;
use super::shards::Event;
use crate::verdict::Verdict;
use crate::workload::host;

#[derive(Clone)]
pub enum Asked {
    Pop {
        group: Group,
        queue: Option<u32>,
        topic: QueueKey,
        may_repeat: bool,
        /// The group's resets of each queue when the POP was made.
        resets: Vec<u32>,
        peer: Arc<Peer>,
    },
    /// With the group's resets when each ack was sent.
    Acks {
        acks: Vec<(Held, u32)>,
        is_batch: bool,
    },
    /// With the version of the message's fate, and the time that it is hidden until.
    Extend(Held, u32, Timestamp),
    Notify,
}

impl fmt::Display for Asked {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pop { group, queue, may_repeat, .. } => {
                write!(out, "{group:?} POPs {queue:?}{}", if *may_repeat { " again" } else { "" })
            }
            Self::Acks { acks, .. } => write!(out, "{acks:?}"),
            Self::Extend(held, _, until) => write!(out, "{held:?} until {}", until.0),
            Self::Notify => write!(out, "a notification"),
        }
    }
}

impl Process<'_> {
    fn connect(&mut self) -> Arc<Peer> {
        self.counter += 1;
        Peer::new(PeerId(self.counter), ([127, 0, 0, 1], 1).into(), 0, 0, self.budget)
    }

    fn any_group(&mut self) -> Group {
        Group::ALL[self.world.random.usize(..Group::ALL.len())]
    }

    pub fn produce(&mut self) -> Verdict<bool> {
        let Some(topic) = self.catalog.topic(TOPIC) else { return self.prepare() };
        let (mut batch, host, random) = (Batch::default(), host(), &mut self.world.random);
        for _ in 0..random.u8(1..6) {
            self.world.model.last_serial += 1;
            let (serial, queue) = (self.world.model.last_serial, random.u32(..QUEUES));
            let body = serial.to_be_bytes().repeat(1 << random.u8(..8));
            let properties = format!("TAGS\x01{}\x02", tag(serial));
            let draft = Draft {
                topic: TOPIC,
                queue,
                flag: 0,
                sys_flag: 0,
                born_at: 0,
                born_host: &host,
                store_host: &host,
                reconsume_times: 0,
                half_offset: LogOffset(0),
                body: &body,
                properties: [properties.as_bytes(), &[]],
            };
            batch.push_whole_message(topic.id, &draft);
            batch.finish_append(QueueKey { topic: topic.id, queue });
        }
        self.log.writer.append(self.shards.len() + 1, batch, self.world.wall);
        Ok(true)
    }

    pub fn pop_anything(&mut self) -> Verdict<bool> {
        let (group, random) = (self.any_group(), &mut self.world.random);
        let queue = (random.u8(..6) == 0).then(|| random.u32(..QUEUES));
        let wait = Duration::from_millis([0, 30, 400, 5000][random.usize(..4)]);
        let action = match random.u8(..12) {
            0 => PopAction::Notify,
            _ => {
                let invisible = Duration::from_millis([0, 50, 300, 2000][random.usize(..4)]);
                PopAction::Take { max_records: 1 << random.u8(..6), invisible, from_first: true }
            }
        };
        self.pop(group, queue, action, wait)
    }

    pub fn pop(
        &mut self,
        group: Group,
        queue: Option<u32>,
        action: PopAction,
        max_wait: Duration,
    ) -> Verdict<bool> {
        let (Some(topic), Some(_)) = (self.catalog.topic(TOPIC), self.catalog.group(group.name()))
        else {
            return self.prepare();
        };
        let (topic, peer) = (QueueKey { topic: topic.id, queue: 0 }, self.connect());
        let may_repeat = group == Group::Ordered && self.world.random.u8(..4) == 0;
        let command = PopCommand {
            drops_last_failure: true,
            topic: TOPIC,
            group: group.name(),
            queue,
            action,
            filter: (group.filter().0.into(), group.filter().1.into()),
            max_wait,
            is_ordered: group == Group::Ordered,
            attempt: may_repeat.then(|| AttemptId::of(b"shared")),
        };
        let resets =
            (0..QUEUES).map(|queue| self.world.model.resets(group, QueueKey { queue, ..topic }));
        let asked = match action {
            PopAction::Notify => Asked::Notify,
            _ => Asked::Pop {
                group,
                queue,
                topic,
                may_repeat,
                resets: resets.collect(),
                peer: peer.clone(),
            },
        };
        let (mut random, subscriptions) = (self.world.random.fork(), Subscriptions::default());
        let route = tables(&self.catalog, &subscriptions).route_pop(
            command,
            &mut self.filters,
            &mut random,
        );
        self.send(route.unwrap(), asked, peer)
    }

    /// A consumer acknowledges one message or several, extends one, or forgets one.
    pub fn settle_one(&mut self) -> Verdict<bool> {
        let random = &mut self.world.random;
        let Some(at) = random.choice(0..self.held.len()) else { return Ok(false) };
        // A handle may be used again.
        let held = if random.u8(..8) == 0 { self.held[at] } else { self.held.swap_remove(at) };
        match random.u8(..8) {
            0 => Ok(true),
            1 | 2 => {
                let invisible = Duration::from_millis([0, 100, 3000][random.usize(..3)]);
                let extension = Extension { invisible, is_uncounted: random.u8(..4) == 0 };
                self.acknowledge(vec![held], Some(extension))
            }
            3 => {
                let others = self.held.drain(self.held.len().saturating_sub(8)..);
                let all = others.chain([held]).collect();
                self.acknowledge(all, None)
            }
            _ => self.acknowledge(vec![held], None),
        }
    }

    pub fn acknowledge(
        &mut self,
        mut all: Vec<Held>,
        extension: Option<Extension>,
    ) -> Verdict<bool> {
        let Some(topic) = self.catalog.topic(TOPIC).map(|it| it.id) else { return Ok(false) };
        let command = |Held { key: (group, queue, offset), handle, .. }: &Held| {
            let (group, queue) = (group.name(), queue.queue.into());
            AckCommand { topic: TOPIC, group, queue, offset: *offset, handle: *handle, other: None }
        };
        let subscriptions = Subscriptions::default();
        let tables = tables(&self.catalog, &subscriptions);
        let route = match &all[..] {
            [one] => tables.route_ack(command(one), extension),
            all => tables.route_acks(all.iter().map(command), self.owners),
        };
        // The handle of a deleted topic must do nothing to its namesake.
        let is_batch = all.len() > 1;
        all.retain(|it| it.key.1.topic == topic);
        let model = &mut self.world.model;
        let asked = match (extension, all.first()) {
            (Some(Extension { invisible, .. }), Some(held)) => {
                let until = self.world.wall.after(invisible);
                Asked::Extend(*held, model.fate(held.key).extension_arrives(until), until)
            }
            _ => {
                all.iter().for_each(|held| model.fate(held.key).ack_arrives());
                let acks = all.into_iter().map(|it| (it, model.resets(it.key.0, it.key.1)));
                Asked::Acks { acks: acks.collect(), is_batch }
            }
        };
        let peer = self.connect();
        self.send(route.unwrap(), asked, peer)
    }

    fn send(&mut self, route: Route, asked: Asked, peer: Arc<Peer>) -> Verdict<bool> {
        match route {
            Route::Create(request) => self.create(request),
            Route::Owner(request) => {
                let caller = Caller::new(peer, RequestTag(self.counter), 256, self.instant);
                let (number, now) = (self.counter, self.world.wall.0);
                self.world.disk.note(format_args!("request {number} at {now}: {asked}"));
                self.asked.insert(number, asked);
                self.shards[self.owners.of(request.queue)]
                    .inbox
                    .push_back(Event::Request(caller, request));
            }
        }
        Ok(true)
    }

    /// A consumer leaves with a POP under way.
    pub fn leave(&mut self) -> Verdict<bool> {
        let any = self.world.random.choice(self.asked.values());
        if let Some(Asked::Pop { peer, .. }) = any {
            peer.closed.store(true, Relaxed);
            self.post_all(Update::PeerLeft);
        }
        Ok(true)
    }

    pub fn reset(&mut self) -> Verdict<bool> {
        let group = self.any_group();
        let Some((topic, id)) = self.catalog.topic(TOPIC).zip(self.catalog.group(group.name()))
        else {
            return Ok(false);
        };
        let queue = QueueKey { topic: topic.id, queue: self.world.random.u32(..QUEUES) };
        let shard = &mut self.shards[self.owners.of(queue)];
        let bounds = shard.queues.stats(queue, None, self.instant).bounds;
        let offsets =
            vec![(queue, QueueOffset(self.world.random.u64(bounds.start.0..=bounds.end.0)))];
        let reset = Reset { group: id.id, offsets, is_running: true, only_skips: false };
        shard.inbox.push_back(Event::Reset(group, reset));
        Ok(true)
    }
}

fn tables<'a>(catalog: &'a Catalog, subscriptions: &'a Subscriptions) -> Tables<'a> {
    Tables::new(catalog, subscriptions, AutoCreate { topics: false, groups: false })
}
