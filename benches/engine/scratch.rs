//! A real store in a temporary directory, driven on one thread.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ringmq::message::Timestamp;
use ringmq::store::catalog::{Change, Topic};
use ringmq::store::commit_log::{Batch, Effect, Io, IoKind};
use ringmq::store::disk::Directory;
use ringmq::store::{self, Config, FlushMode, Opened, Report};
use tempfile::TempDir;

use crate::sample::{Message, QUEUES, TOPIC, TOPIC_ID};

const SEGMENT_BYTES: u64 = 256 << 20;
const FILL_BATCH_MESSAGES: u32 = 1024;

/// Under `target`, because `/tmp` is often in memory and has no O_DIRECT.
pub fn directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn open(directory: &Path) -> Opened {
    open_with(directory, SEGMENT_BYTES)
}

fn open_with(directory: &Path, segment_bytes: u64) -> Opened {
    let disk = Arc::new(Directory::lock(directory).unwrap());
    let config = Config::new(FlushMode::Sync, segment_bytes);
    store::open(disk, config, &mut || fastrand::u64(..)).unwrap()
}

/// A new store that holds the sample topic.
pub fn create(directory: &Path, segment_bytes: u64) -> Opened {
    let mut store = open_with(directory, segment_bytes);
    let topic = Topic {
        id: TOPIC_ID,
        name: TOPIC.into(),
        read_queues: QUEUES,
        write_queues: QUEUES,
        ..Topic::default()
    };
    let mut batch = Batch::default();
    batch.push_change(Change::PutTopic(topic.into()));
    store.writer.append(0, batch, Timestamp::now());
    settle(&mut store);
    store
}

/// A new store whose log holds `count` messages, a multiple of 1024, and is closed.
/// It has no checkpoint until its maintenance is closed too.
pub fn filled(directory: &Path, body_bytes: usize, count: u32) -> Opened {
    let (mut store, message) = (create(directory, SEGMENT_BYTES), Message::new(body_bytes));
    for _ in 0..count / FILL_BATCH_MESSAGES {
        let mut batch = Batch::default();
        message.fill(&mut batch, FILL_BATCH_MESSAGES);
        store.writer.append(0, batch, Timestamp::now());
        settle(&mut store);
    }
    store.writer.close();
    settle(&mut store);
    assert!(store.writer.is_closed());
    store
}

/// Does all that the writer asks for, until it asks for nothing. Nothing is synced: these files
/// need not survive a power cut.
fn settle(store: &mut Opened) {
    let (mut effects, mut pending) = (Vec::new(), VecDeque::new());
    loop {
        store.writer.poll(Instant::now(), &mut effects);
        pending.extend(effects.drain(..));
        match pending.pop_front() {
            Some(Effect::Io(Io { id, segment, kind })) => {
                let result = match kind {
                    IoKind::Write { position, data, .. } => {
                        segment.file().write_at(&data, position).map(|()| data.len())
                    }
                    IoKind::Sync => Ok(0),
                };
                store.writer.complete(id, result, Instant::now(), &mut effects).unwrap();
            }
            Some(Effect::Index(frames)) => {
                store.indexer.apply(&frames, Instant::now(), Timestamp::now()).unwrap();
                maintain(store);
            }
            Some(Effect::Prepare(request)) => {
                store.maintenance.prepare(request);
                maintain(store);
            }
            Some(Effect::Answer(_, batch)) => assert!(batch.outcomes().iter().all(Result::is_ok)),
            Some(Effect::Commit(_)) => {}
            None => return,
        }
    }
}

fn maintain(Opened { writer, maintenance, .. }: &mut Opened) {
    let mut report = |report| {
        if let Report::Segment(segment) = report {
            writer.next_segment(segment, Timestamp::now());
        }
    };
    maintenance.work(Instant::now(), Timestamp::now(), &mut report).unwrap();
}
