//! A little store, written by the real code: a few segments, index files, deferred messages and two
//! checkpoints, with every kind of record both before and after the newer one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use ringmq::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Group, GroupOffset, Topic};
use ringmq::store::commit_log::{Batch, Effect, Io, IoKind};
use ringmq::store::deferred::{Deferral, EncodedMessage, Kind};
use ringmq::store::format::Tagged;
use ringmq::store::pop::{AttemptId, Delivery, OrderedBatch, PopChange};
use ringmq::store::{self, Config, FlushMode, Opened, Report};

use super::super::bodies::draft;
use super::disk::{Files, MemoryDisk};

const SEGMENT_BYTES: u64 = 16 << 10;
const ROUNDS: u64 = 22;
const KEPT: TopicId = TopicId(1);
/// The time of a message in the middle of the log.
pub const MIDDLE: Timestamp = Timestamp(ROUNDS * 2 / 3);

pub struct Sample {
    pub config: Config,
    pub files: Files,
    /// The next offset of each queue.
    pub ends: BTreeMap<QueueKey, QueueOffset>,
}

/// A body tells where its message belongs.
pub fn body(queue: QueueKey, offset: QueueOffset) -> Vec<u8> {
    format!("{}/{}/{offset};", queue.topic.0, queue.queue).repeat(8).into()
}

/// A deferred message tells when it is due.
pub fn encoded(due: Timestamp) -> EncodedMessage {
    let (host, body) = (SocketAddr::from(([127, 0, 0, 1], 1)).into(), due.to_string());
    EncodedMessage::of(KEPT, &draft(&host, 0, body.as_bytes()), Timestamp(0))
}

/// The round in which each message is held. The first two end up in a file.
pub const HELD: [(u64, Kind); 4] =
    [(0, Kind::Timer), (1, Kind::Half), (ROUNDS - 2, Kind::Timer), (ROUNDS - 1, Kind::Half)];

impl Sample {
    /// With `expiry`, the log's first segments are gone. With `format_2`, the later rounds need that.
    pub fn new((expiry, format_2): (bool, bool)) -> Self {
        let mut config = Config::new(FlushMode::Sync, SEGMENT_BYTES);
        config.retention_bytes = expiry.then_some(SEGMENT_BYTES);
        (config.checkpoint_bytes, config.inline_entries) = (SEGMENT_BYTES, 8);
        (config.reserve_bytes, config.deferred_bytes) = (0, 16 << 10);
        let (disk, mut ends) = (MemoryDisk::containing(Files::new()), BTreeMap::new());
        let mut store = store::open(disk.clone(), config, &mut || 7).unwrap();
        let mut now = Instant::now();
        for round in 0..ROUNDS {
            let mut batch = Batch::default();
            changes(round, format_2 && round > ROUNDS / 4)
                .into_iter()
                .for_each(|change| batch.push_change(change));
            for (_, kind) in HELD.into_iter().filter(|(held_in, _)| *held_in == round) {
                let due = Timestamp(1000 + round);
                batch.push_change(Change::Defer(Deferral { kind, due, encoded: encoded(due) }));
            }
            // The entries of a quiet queue stay inline in the checkpoint, and a busy one's go to a file.
            // The last queue has no message to replay, so only a checkpoint tells where it ends.
            let queues = [0, 0, 0, 1].into_iter().chain((round % 4 == 0).then_some(2));
            for queue in queues.chain((round == 0).then_some(3)) {
                let queue = QueueKey { topic: KEPT, queue };
                push_message(&mut batch, queue, ends.entry(queue).or_default());
            }
            store.writer.append(0, batch, Timestamp(round));
            settle(&mut store, &mut now, Timestamp(round));
        }
        // The reserve and the spare segment are never read.
        let mut files = disk.files();
        files.retain(|path, _| path.contains('/') && !path.ends_with("spare-segment"));
        assert_eq!(!files.contains_key(&format!("commitlog/{:020}", 0)), expiry);
        assert!(files.contains_key(&format!("held/{:020}", 0)));
        Self { config, files, ends }
    }
}

pub fn changes(round: u64, format_2: bool) -> Vec<Change> {
    let later = format_2.then(|| Tagged::optional("later", &round));
    let put_topic = |id, name: &str| {
        let (read_queues, write_queues, name) = (4, 4, name.into());
        Change::PutTopic(Arc::new(Topic {
            id,
            name,
            read_queues,
            write_queues,
            extensions: Vec::from_iter(later.clone()),
            ..Topic::default()
        }))
    };
    let group = Group {
        id: GroupId(1),
        name: "G".into(),
        created_at: Timestamp(round),
        may_consume: true,
        may_broadcast: false,
        notify_members: true,
        retry_queues: 1,
        max_retries: 16,
        notes: Default::default(),
        resets: 0,
        extensions: Vec::from_iter(later.clone()),
    };
    let (queue, passing) = (QueueKey { topic: KEPT, queue: 0 }, TopicId(round as u32 + 2));
    let changes = [
        put_topic(KEPT, "T"),
        put_topic(passing, "passing"),
        Change::DeleteTopic { id: passing, name: "passing".into() },
        Change::Offsets(vec![GroupOffset { queue, group: group.id, offset: QueueOffset(round) }]),
        Change::PutGroup(Arc::new(group)),
    ];
    let popped = format_2.then(|| Change::Pop(deliveries(queue, round)));
    changes.into_iter().chain(later.map(Change::Tagged)).chain(popped).collect()
}

/// Of the round's two messages, one is in flight in an ordered batch, and one is acknowledged.
fn deliveries(queue: QueueKey, round: u64) -> Vec<PopChange> {
    let (floor, end, pop_time) = (QueueOffset(round), QueueOffset(round + 2), Timestamp(round));
    let batch = Some(OrderedBatch { attempt: Some(AttemptId::of(b"a")), pop_time, end });
    let head = PopChange { queue, floor, advance: floor..end, batch, ..PopChange::default() };
    let hidden = Delivery { visible_at: pop_time + 9, count: 2, is_uncounted: true };
    let marks = [(floor, Some(hidden)), (floor + 1, None)].into_iter();
    PopChange { group: GroupId(1), ..head }.with_marks(marks).collect()
}

fn push_message(batch: &mut Batch, queue: QueueKey, next: &mut QueueOffset) {
    let (host, body) = (SocketAddr::from(([127, 0, 0, 1], 1)).into(), body(queue, *next));
    let draft = draft(&host, queue.queue, &body);
    batch.push_whole_message(queue.topic, &draft);
    batch.finish_append(queue);
    *next += 1;
}

/// Does the writer's I/O and the store's other work, and lets time pass, until it has nothing left to do.
fn settle(
    Opened { writer, indexer, maintenance, .. }: &mut Opened,
    now: &mut Instant,
    wall: Timestamp,
) {
    let mut effects = Vec::new();
    loop {
        writer.poll(*now, &mut effects);
        if effects.is_empty() {
            let Some(deadline) = writer.deadline() else { return };
            *now = deadline;
        }
        for effect in std::mem::take(&mut effects) {
            match effect {
                Effect::Io(io) => writer.complete(io.id, perform(&io), *now, &mut effects).unwrap(),
                Effect::Index(frames) => _ = indexer.apply(&frames, *now, wall).unwrap(),
                Effect::Prepare(request) => maintenance.prepare(request),
                Effect::Commit(_) | Effect::Answer(..) => {}
            }
            let mut report = |report| {
                if let Report::Segment(segment) = report {
                    writer.next_segment(segment, wall);
                }
            };
            maintenance.work(*now, wall, &mut report).unwrap();
        }
    }
}

fn perform(Io { segment, kind, .. }: &Io) -> std::io::Result<usize> {
    let IoKind::Write { position, data, .. } = kind else { return Ok(0) };
    segment.file().write_at(data, *position).map(|()| data.len())
}
