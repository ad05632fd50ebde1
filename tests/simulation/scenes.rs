//! Courses of events that are too particular for the usual seeds to find.

use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq::broker::features::deferred::{CheckPolicy, Scheduler};
use ringmq::message::record::Record;
use ringmq::message::{LogOffset, QueueKey, Timestamp, TopicId};
use ringmq::store::catalog::{Catalog, Change, Topic};
use ringmq::store::commit_log::{Batch, Effect, SegmentRequest, Writer};
use ringmq::store::deferred::{Deferral, DeferredId, Kind};
use ringmq::store::disk::Disk;
use ringmq::store::{self, Config, FlushMode, Indexer, Opened};

use crate::deferred::step;
use crate::disk::SimulatedDisk;
use crate::workload::{Workload, host};

pub fn topic() -> Topic {
    Topic { id: TopicId(1), name: "T".into(), write_queues: 1, ..Topic::default() }
}

fn hold(kind: Kind) -> Deferral {
    let hold = Workload::new(Rng::with_seed(1), 1000).hold(&topic(), kind, Timestamp(0));
    Deferral { due: Timestamp(0), ..hold }
}

pub fn open(disk: &SimulatedDisk) -> Opened {
    try_open(disk).unwrap()
}

pub fn try_open(disk: &SimulatedDisk) -> std::io::Result<Opened> {
    let config = Config::new(FlushMode::Sync, 512 << 10);
    let config = Config { reserve_bytes: 4096, deferred_bytes: 256 << 10, ..config };
    store::open(Arc::new(disk.clone()), config, &mut || 7)
}

/// Makes the changes durable and indexes them, and returns the ids of the deferrals among them.
pub fn log(disk: &SimulatedDisk, store: &mut Opened, changes: Vec<Change>) -> Vec<DeferredId> {
    let mut batch = Batch::default();
    changes.into_iter().for_each(|change| batch.push_change(change));
    let (deferred_ids, request) = write(disk, &mut store.writer, &mut store.indexer, batch);
    request.into_iter().for_each(|request| store.maintenance.prepare(request));
    store.maintenance.work(Instant::now(), Timestamp(0), &mut drop).unwrap();
    deferred_ids
}

/// All of [`log`] that needs no maintenance.
fn write(
    disk: &SimulatedDisk,
    writer: &mut Writer,
    indexer: &mut Indexer,
    batch: Batch,
) -> (Vec<DeferredId>, Option<SegmentRequest>) {
    let (mut effects, mut deferred_ids, mut request) = (Vec::new(), Vec::new(), None);
    writer.append(0, batch, Timestamp(0));
    let (mut now, mut random) = (Instant::now(), Rng::with_seed(0));
    loop {
        writer.poll(now, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Io(io) => disk.submit(io),
                Effect::Commit(it) => {
                    deferred_ids.extend(it.contents.deferred.iter().map(|it| it.0))
                }
                Effect::Index(frames) => _ = indexer.apply(&frames, now, Timestamp(0)).unwrap(),
                Effect::Prepare(new) => request = Some(new),
                Effect::Answer(..) => {}
            }
        }
        match (disk.complete(&mut random), writer.deadline()) {
            (Some((id, result)), _) => writer.complete(id, result, now, &mut effects).unwrap(),
            (None, Some(deadline)) => now = deadline,
            (None, None) => return (deferred_ids, request),
        }
    }
}

fn finish(deferred_ids: &[DeferredId]) -> Vec<Change> {
    deferred_ids.iter().copied().map(Change::Finish).collect()
}

#[test]
fn indexing_goes_on_while_maintenance_is_blocked_in_any_file_operation() {
    let disk = SimulatedDisk::new(None);
    let Opened { mut writer, mut indexer, mut maintenance, reader, deferred, .. } = open(&disk);
    let (timer, queue) = (hold(Kind::Timer), QueueKey { topic: topic().id, queue: 0 });
    let (record, host) = (timer.encoded.record().unwrap(), host());
    let mut batch = Batch::default();
    batch.push_change(Change::PutTopic(topic().into()));
    (0..200).for_each(|_| batch.push_change(Change::Defer(timer.clone())));
    let (mut timers, request) = write(&disk, &mut writer, &mut indexer, batch);

    let ((blocked, blockages), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    disk.between_operations(Some(Box::new(move || {
        blocked.send(()).unwrap();
        resumed.recv_timeout(Duration::from_secs(30)).expect("the indexer waits for file work")
    })));
    let own_disk = disk.clone();
    let thread = std::thread::spawn(move || {
        maintenance.prepare(request.unwrap());
        maintenance.work(Instant::now(), Timestamp(0), &mut drop).unwrap();
        maintenance.close().unwrap();
        own_disk.between_operations(None);
    });
    let mut sent = 0;
    for () in blockages {
        let mut batch = Batch::default();
        batch.push_whole_message(queue.topic, &record.draft(&host, &host));
        batch.finish_release(queue, timers.pop().unwrap());
        write(&disk, &mut writer, &mut indexer, batch);
        sent += 1;
        assert_eq!(reader.bounds(queue).end.0, sent);
        resume.send(()).unwrap();
    }
    thread.join().unwrap();

    let trace = disk.take_trace();
    for work in
        ["Allocate commitlog/spare", "Sync consumequeue/T", "Sync held/0", "Sync checkpoint/"]
    {
        assert!(trace.iter().any(|line| line.starts_with(work)), "{work} is not among the work");
    }
    for deferred in [deferred, open(&disk).deferred] {
        let mut left = deferred.list(DeferredId::first(Kind::Timer)).unwrap().deferred_ids;
        left.sort();
        assert_eq!(left, timers);
    }
}

#[test]
fn a_full_disk_puts_off_a_merge_and_not_the_checkpoint() {
    let disk = SimulatedDisk::new(None);
    let mut store = open(&disk);
    let deferred_ids = log(&disk, &mut store, vec![Change::Defer(hold(Kind::Timer)); 600]);
    store.maintenance.close().unwrap();
    // It is as small as after any checkpoint that has had to use it.
    disk.remove("reserve").unwrap();
    let mut store = open(&disk);
    log(&disk, &mut store, finish(&deferred_ids[150..]));

    let before = disk.list("checkpoint").unwrap();
    disk.fill(0);
    store.maintenance.close().unwrap();
    assert_ne!(disk.list("checkpoint").unwrap(), before);
    assert_eq!(disk.list("held").unwrap().len(), 1);
    disk.free();
    store.maintenance.close().unwrap();
    assert_eq!(disk.list("held").unwrap().len(), 2);
}

#[test]
fn a_checkpoint_whose_saving_was_cut_short_keeps_its_files() {
    for seed in 0..100 {
        let disk = SimulatedDisk::new(None);
        let mut store = open(&disk);
        let deferred_ids = log(&disk, &mut store, vec![Change::Defer(hold(Kind::Timer)); 40]);
        disk.faults(|it| (it.no_descriptor_percent, it.random) = (25, Rng::with_seed(seed)));
        store.maintenance.close().unwrap();
        disk.faults(|faults| faults.no_descriptor_percent = 0);
        log(&disk, &mut store, finish(&deferred_ids));
        store.maintenance.close().unwrap();

        let newest = disk.list("checkpoint").unwrap().pop().unwrap();
        disk.remove(&format!("checkpoint/{newest}")).unwrap();
        assert!(
            open(&disk)
                .deferred
                .list(DeferredId::first(Kind::Timer))
                .unwrap()
                .deferred_ids
                .is_empty()
        );
    }
}

#[test]
fn checks_that_the_store_does_not_know_of_yet_count_toward_the_limit() {
    let interval = Duration::from_millis(10);
    let policy = CheckPolicy { timeout: interval, interval, limit: 3 };
    let mut scheduler = Scheduler::new(open(&SimulatedDisk::new(None)).deferred, host(), policy);
    let (half, mut catalog, mut sent) = (hold(Kind::Half), Catalog::default(), 0);
    catalog.apply(&Change::PutTopic(topic().into()));
    scheduler.written(&[(half.deferred_id(LogOffset(5000)), half.encoded)]);
    for round in 0..40 {
        // Its producer comes and goes.
        let check = |_, _: &Record| {
            sent += u32::from(round % 3 == 0);
            round % 3 == 0
        };
        let now = Timestamp(10 * round);
        let batch = step(&mut scheduler, &catalog, now, check);
        batch.into_iter().for_each(|batch| scheduler.appended(batch, now));
    }
    assert_eq!(sent, 3);
}

#[test]
fn a_write_that_is_turned_back_for_half_a_minute_ends_the_log() {
    let disk = SimulatedDisk::new(None);
    let (mut writer, mut batch, mut effects) = (open(&disk).writer, Batch::default(), Vec::new());
    batch.push_change(Change::PutTopic(topic().into()));
    writer.append(0, batch, Timestamp(0));
    let start = Instant::now();
    writer.poll(start, &mut effects);
    let failed_after = (0..100).find(|&seconds| {
        let [Effect::Io(io)] = &std::mem::take(&mut effects)[..] else { panic!("not one write") };
        let (error, now) = (ErrorKind::WouldBlock.into(), start + Duration::from_secs(seconds));
        writer.complete(io.id, Err(error), now, &mut effects).is_err()
    });
    assert_eq!(failed_after, Some(30));
}
