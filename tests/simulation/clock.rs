//! A store under a wall clock that is wrong by a year, and then corrected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq::message::record::{Draft, Record};
use ringmq::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Topic};
use ringmq::store::commit_log::{Batch, Effect, Shipment};
use ringmq::store::deferred::{DeferredId, Kind};
use ringmq::store::disk::Disk;
use ringmq::store::key_index::{Among, Query};
use ringmq::store::replica::Cursor;
use ringmq::store::{self, Config, FlushMode, Opened, Report};

use crate::disk::SimulatedDisk;
use crate::policy::YEAR_MS;
use crate::workload::host;

const QUEUE: QueueKey = QueueKey { topic: TopicId(1), queue: 0 };
const SEGMENT_BYTES: u64 = 64 << 10;
const HOUR_MS: u64 = 3_600_000;
const RETENTION_HOURS: u64 = 72;
/// Each such message takes a segment.
const LARGE: usize = 40 << 10;

struct Node {
    disk: SimulatedDisk,
    store: Opened,
    now: Instant,
    wall: Timestamp,
}

fn open(disk: &SimulatedDisk) -> Opened {
    let retention = Some(Duration::from_millis(RETENTION_HOURS * HOUR_MS));
    let config = Config { retention, ..Config::new(FlushMode::Sync, SEGMENT_BYTES) };
    store::open(Arc::new(disk.clone()), config, &mut || 7).unwrap()
}

impl Node {
    fn empty() -> Self {
        let (disk, wall) = (SimulatedDisk::new(None), Timestamp(1_700_000_000_000));
        Self { store: open(&disk), disk, now: Instant::now(), wall }
    }

    fn new() -> Self {
        let (mut node, mut batch) = (Self::empty(), Batch::default());
        let topic = Topic { id: QUEUE.topic, name: "T".into(), ..Topic::default() };
        batch.push_change(Change::PutTopic(topic.into()));
        node.store.writer.append(0, batch, node.wall);
        node.settle();
        node
    }

    /// Sends a message with the key `k`, and returns the time that the clock shows.
    fn send(&mut self, body_bytes: usize) -> Timestamp {
        self.append(body_bytes, None)
    }

    /// As [`send`](Self::send). With a `timer`, the message is that timer's delivery.
    fn append(&mut self, body_bytes: usize, timer: Option<DeferredId>) -> Timestamp {
        let (mut batch, host) = (Batch::default(), host());
        let draft = Draft {
            topic: "T",
            queue: QUEUE.queue,
            flag: 0,
            sys_flag: 0,
            born_at: 0,
            born_host: &host,
            store_host: &host,
            reconsume_times: 0,
            half_offset: LogOffset(0),
            body: &vec![0; body_bytes],
            properties: [b"KEYS\x01k\x02", if timer.is_some() { b"DELAY\x013\x02" } else { b"" }],
        };
        batch.push_whole_message(QUEUE.topic, &draft);
        match timer {
            Some(deferred_id) => batch.finish_release(QUEUE, deferred_id),
            None => batch.finish_append(QUEUE),
        }
        let sent_at = self.wall;
        self.store.writer.append(0, batch, sent_at);
        self.settle();
        sent_at
    }

    /// Does all that the store has to do, which takes some seconds.
    fn settle(&mut self) {
        let (Opened { writer, indexer, maintenance, .. }, mut effects) =
            (&mut self.store, Vec::new());
        for _ in 0..50 {
            writer.poll(self.now, &mut effects);
            for effect in effects.drain(..) {
                match effect {
                    Effect::Io(io) => self.disk.submit(io),
                    Effect::Index(frames) => {
                        _ = indexer.apply(&frames, self.now, self.wall).unwrap()
                    }
                    Effect::Prepare(request) => maintenance.prepare(request),
                    Effect::Commit(_) | Effect::Answer(..) => {}
                }
            }
            while let Some((id, result)) = self.disk.complete(&mut Rng::with_seed(1)) {
                writer.complete(id, result, self.now, &mut effects).unwrap();
            }
            let mut report = |report| match report {
                Report::Segment(segment) => writer.next_segment(segment, self.wall),
                Report::EndSegment(base) => writer.end_segment(base),
                Report::Admission(_) | Report::Minimums(_) => {}
            };
            maintenance.work(self.now, self.wall, &mut report).unwrap();
            (self.now, self.wall) = (self.now + Duration::from_millis(100), self.wall + 100);
        }
    }

    fn pass_hours(&mut self, hours: u64) {
        self.now += Duration::from_millis(hours * HOUR_MS);
        self.wall += hours * HOUR_MS;
        self.settle();
    }

    fn put_clock_ahead(&mut self) {
        self.wall += YEAR_MS;
    }

    fn correct_clock(&mut self) {
        self.wall.0 -= YEAR_MS;
    }

    fn kill_and_start(&mut self) {
        self.disk.end_process(&mut Rng::with_seed(1));
        self.store = open(&self.disk);
        self.settle();
    }

    fn stop_and_start(&mut self) {
        self.store.maintenance.close().unwrap();
        self.kill_and_start();
    }

    fn oldest(&self) -> u64 {
        self.store.reader.bounds(QUEUE).start.0
    }

    fn offset_at(&self, time: Timestamp) -> u64 {
        let reader = &self.store.reader;
        reader.search(QUEUE, reader.bounds(QUEUE), time).unwrap().0
    }

    /// Message `n` has the time `times[n]`, and is found by it, with its key and without.
    #[track_caller]
    fn assert_finds(&self, times: &[Timestamp]) {
        for (offset, &time) in (0..).zip(times) {
            let (topic, key, among, most) = (QUEUE.topic, b"k".into(), Among::Words, usize::MAX);
            let query = Query { topic, key, among, stored: time..=time, most, most_bytes: most };
            let found = self.store.reader.find(&query, self.store.reader.indexed()).unwrap();
            let found = found.iter().map(|it| Record::parse(it).unwrap().stamps().queue_offset);
            assert_eq!(Vec::from_iter(found), [QueueOffset(offset)]);
            assert_eq!(self.offset_at(time), offset);
        }
    }
}

/// Two messages, three under a clock that is a year ahead, and two more, an hour apart.
fn through_a_wrong_clock(node: &mut Node, body_bytes: usize) -> Vec<Timestamp> {
    let send = |n| {
        match n {
            2 => node.put_clock_ahead(),
            5 => node.correct_clock(),
            _ => {}
        }
        node.pass_hours(1);
        node.send(body_bytes)
    };
    (0..7).map(send).collect()
}

#[test]
fn messages_have_the_clocks_time_and_are_found_by_it_after_restarts_and_a_rebuild() {
    let mut node = Node::new();
    let times = through_a_wrong_clock(&mut node, 10);
    let rebuild = |node: &mut Node| {
        node.disk.remove("keyindex").unwrap();
        node.kill_and_start();
    };
    for restart in [Node::settle, Node::kill_and_start, Node::stop_and_start, rebuild] {
        restart(&mut node);
        node.assert_finds(&times);
        assert_eq!(node.offset_at(Timestamp(0)), 0);
        assert_eq!(node.offset_at(times[1] + 2 * HOUR_MS), 2, "none with a wrong time is passed");
        assert_eq!(node.offset_at(Timestamp(times[5].0 - 1000)), 5);
        assert_eq!(node.offset_at(times[5] + 1), 6);
        assert_eq!(node.offset_at(node.wall + HOUR_MS), 7);
    }
}

#[test]
fn messages_are_found_on_both_sides_of_a_clock_that_fell_to_1970() {
    let mut node = Node::new();
    let mut times = vec![node.send(10), node.send(10)];
    let right = std::mem::replace(&mut node.wall, Timestamp(1000));
    times.push(node.send(10));
    node.wall = right + HOUR_MS;
    times.push(node.send(10));
    node.assert_finds(&times);
    assert_eq!((node.offset_at(times[0] + 1), node.oldest()), (1, 0));
}

#[test]
fn a_retry_that_was_timed_a_year_ahead_is_delivered_with_the_clocks_time() {
    let mut node = Node::new();
    let retry =
        DeferredId { kind: Kind::Timer, due: node.wall + YEAR_MS, log_offset: LogOffset(1) };
    let times = [node.append(10, Some(retry)), node.send(10)];
    node.assert_finds(&times);
}

#[test]
fn a_slave_that_copies_it_all_in_one_write_finds_the_same_and_expires_it() {
    let (mut master, mut slave) = (Node::new(), Node::empty());
    let times = through_a_wrong_clock(&mut master, 10);
    let (start, reader) = (slave.store.outline.end.offset, &master.store.reader);
    let frames = reader.fetch(Cursor::at(start), reader.indexed()).unwrap().bytes.into();
    slave.wall = master.wall;
    slave.store.writer.copy(Shipment { frames, next_segment_bytes: SEGMENT_BYTES });
    slave.settle();
    slave.assert_finds(&times);

    slave.stop_and_start();
    slave.pass_hours(RETENTION_HOURS + 1);
    assert_eq!(slave.oldest(), 7);
}

#[test]
fn each_message_expires_in_its_time_and_those_from_the_future_with_the_next() {
    let mut node = Node::new();
    through_a_wrong_clock(&mut node, LARGE);
    node.pass_hours(RETENTION_HOURS - 7);
    let each_hour = |_| {
        node.send(10);
        node.pass_hours(1);
        node.oldest()
    };
    // The second segment was in use at the jump, an hour after its message.
    assert_eq!(Vec::from_iter((0..6).map(each_hour)), [1, 1, 2, 2, 2, 6]);
}

#[test]
fn a_store_that_was_left_a_year_ahead_recovers() {
    let mut node = Node::new();
    node.put_clock_ahead();
    let mut times = vec![node.send(LARGE), node.send(LARGE)];
    node.store.maintenance.close().unwrap();
    node.correct_clock();
    node.kill_and_start();
    times.push(node.send(10));
    node.assert_finds(&times);
    for (hours, oldest) in [(RETENTION_HOURS - 1, 0), (2, 3)] {
        node.pass_hours(hours);
        assert_eq!(node.oldest(), oldest);
    }
}

#[test]
fn a_clock_that_is_ahead_and_then_corrected_only_in_part_expires_nothing() {
    let mut node = Node::new();
    node.send(10);
    node.put_clock_ahead();
    node.stop_and_start();
    node.wall.0 -= HOUR_MS;
    node.stop_and_start();
    assert_eq!(node.oldest(), 0);
}

#[test]
fn a_clock_that_stays_ahead_expires_nothing_early_whenever_it_jumped() {
    let while_running = |node: &mut Node| node.settle();
    let before_a_restart = |node: &mut Node| {
        node.send(10);
        node.kill_and_start();
    };
    for notice in [while_running, before_a_restart, Node::kill_and_start] {
        let mut node = Node::new();
        node.send(LARGE);
        node.pass_hours(10);
        node.send(LARGE);
        node.put_clock_ahead();
        notice(&mut node);
        for (hours, oldest) in [(RETENTION_HOURS - 11, 0), (2, 1)] {
            node.pass_hours(hours);
            node.kill_and_start();
            assert_eq!(node.oldest(), oldest);
        }
        node.pass_hours(10);
        assert!(node.oldest() >= 2);
    }
}
