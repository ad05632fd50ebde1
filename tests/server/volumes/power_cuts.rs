//! The volume loses power while producers send as fast as they can.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::{launch_on, start_on};
use crate::support::ledger::PopLedger;
use crate::support::request::{pull, send};
use crate::support::{Client, FileSystem, Launch, MIB, Producer, Server, Volume, eventually};

const QUEUES: u32 = 3;
const VOLUME_MIB: usize = 4096;
/// Some 12 MiB of log.
const MIN_ACKS_PER_RUN: u64 = 30_000;

struct Layout {
    segment_mib: u64,
    retention_mib: u64,
    cuts: u64,
    expires: bool,
}

const LAYOUTS: [Layout; 2] = [
    // Cuts fall among new segments, checkpoints, expiry and recycling.
    Layout { segment_mib: 4, retention_mib: 24, cuts: 4, expires: true },
    // A roll commits the journal, and a cut spares overwrites such as those of a recycled segment.
    // Only in fresh space does a message depend on the log's own syncs alone.
    Layout { segment_mib: 512, retention_mib: 4096, cuts: 3, expires: false },
];

/// What a device says of its cache, and the way to sync that a broker then takes.
type Way = (&'static str, &'static str);
const FDATASYNC: Way = ("write back", "and then fdatasync");
const DSYNC: Way = ("write through", "O_DSYNC writes");

/// `None` stands for `--flush async`.
fn start_syncing(way: Option<Way>, volume: &Volume, launch: Launch) -> Server {
    let Some((cache, method)) = way else { return launch.set("--flush", "async").start() };
    let _claim = volume.claim_cache(cache);
    let server = launch.set("--flush", "sync").start();
    server.process.await_line(&["the log is synced by", method]);
    server
}

/// What a run came to, up to its power cut.
struct Run {
    cut_at: Instant,
    acks_per_second: f64,
    /// For each queue, the end of what a consumer was given.
    read: Vec<u64>,
}

/// Pulls the newest messages from `next` on until the broker fails, and returns the end of them.
fn follow(mut client: Client, queue: u32, mut next: u64, run: u64) -> u64 {
    let mut read = 0;
    while let Ok(reply) = client.try_call(pull("T", queue, next).waiting(1000)) {
        for record in reply.records() {
            assert_eq!(record.body, Producer::body(run, queue, record.queue_offset));
            read = record.queue_offset + 1;
        }
        if reply.fields.contains_key("maxOffset") {
            next = reply.number("nextBeginOffset").max(reply.number("maxOffset").saturating_sub(1));
        }
    }
    read
}

#[track_caller]
fn stops_by_itself(mut server: Server) -> Launch {
    assert_eq!(server.process.await_exit().code(), Some(1));
    server.process.await_line(&["ERROR", "stopping"]);
    server.launch
}

/// Loads the broker for at least `length`, and cuts the power.
fn load_and_cut(
    server: Server,
    volume: &Volume,
    producers: &mut [Producer],
    (run, length): (u64, Duration),
) -> (Launch, Run) {
    let (acks, started) = (&AtomicU64::new(0), Instant::now());
    let (launch, outcome, dark_from) = std::thread::scope(|scope| {
        // A failure in here must kill the server, or the threads would never end.
        let (server, mut consumers) = (server, Vec::new());
        for producer in producers.iter_mut() {
            let (puller, sender) = (server.broker(), server.broker());
            let (queue, end) = (producer.queue, producer.end());
            consumers.push(scope.spawn(move || follow(puller, queue, end, run)));
            scope.spawn(move || producer.flood(sender, run, acks));
        }
        eventually("the load is acknowledged", || {
            started.elapsed() > length && acks.load(Ordering::Relaxed) > MIN_ACKS_PER_RUN
        });
        assert!(consumers.iter().all(|it| !it.is_finished()), "the broker failed before the cut");
        let acks_per_second = acks.load(Ordering::Relaxed) as f64 / started.elapsed().as_secs_f64();
        let cut_at = Instant::now();
        volume.cut_power();
        let (dark_from, launch) = (Instant::now(), stops_by_itself(server));
        let read = consumers.into_iter().map(|it| it.join().unwrap()).collect();
        (launch, Run { cut_at, acks_per_second, read }, dark_from)
    });
    for producer in producers {
        let sent_at = producer.last_sent_at().expect("each queue had load");
        assert!(sent_at < dark_from, "a message that was sent after the cut was acknowledged");
    }
    (launch, outcome)
}

fn cut_repeatedly(
    file_system: FileSystem,
    way: Option<Way>,
    Layout { segment_mib, retention_mib, cuts, expires }: Layout,
) {
    // How much of the time before a cut is at stake, if any.
    let may_lose = way.is_none().then_some(Duration::from_secs(1));
    let volume = Volume::new(file_system, VOLUME_MIB);
    let flags = format!("--segment-size {segment_mib}MiB --retention-size {retention_mib}MiB");
    let mut server = start_syncing(way, &volume, launch_on(&volume, &flags));
    server.create_topic(QUEUES);
    let mut producers = Vec::from_iter((0..QUEUES).map(Producer::new));
    for run in 0..cuts {
        let length = may_lose.unwrap_or_default() + Duration::from_millis(fastrand::u64(200..600));
        let (launch, outcome) = load_and_cut(server, &volume, &mut producers, (run, length));
        volume.restore_power();
        server = start_syncing(way, &volume, launch);

        // The log may have been up to a segment ahead of its acknowledgements.
        let reach = producers.iter().map(|producer| producer.log_reach).max().unwrap();
        let retained_from = reach.saturating_sub((retention_mib - segment_mib) * MIB as u64);
        let mut lost = 0;
        for (producer, &read) in producers.iter_mut().zip(&outcome.read) {
            assert!(read > 0, "the consumer was given nothing");
            let acknowledged = producer.end();
            let owed = producer.end_below(retained_from)
                ..may_lose
                    .map_or(acknowledged.max(read), |it| producer.end_at(outcome.cut_at - it));
            let held = producer.audit(&mut server.broker(), run);
            assert!(
                held.start <= owed.start && held.end >= owed.end,
                "queue {} holds {held:?} after cut {run}, and owes {owed:?}",
                producer.queue
            );
            lost += acknowledged.saturating_sub(held.end);
        }
        let rate = outcome.acks_per_second;
        let method = way.map_or("async", |(_, method)| method);
        println!(
            "  {method}, {flags}: cut at {rate:.0} sends a second, {lost} acknowledged ones lost"
        );
    }
    assert_eq!(!volume.path(&format!("data/commitlog/{:020}", 0)).exists(), expires);
}

pub fn sync_flush_keeps_all_that_was_acknowledged_or_read(file_system: FileSystem) {
    for layout in LAYOUTS {
        cut_repeatedly(file_system, Some(FDATASYNC), layout);
    }
}

pub fn sync_flush_keeps_as_much_on_a_device_that_needs_no_flush(file_system: FileSystem) {
    for layout in LAYOUTS {
        cut_repeatedly(file_system, Some(DSYNC), layout);
    }
}

pub fn sync_flush_keeps_every_ack_of_a_popped_message(file_system: FileSystem) {
    let (volume, mut ledger) = (Volume::new(file_system, VOLUME_MIB), PopLedger::new(QUEUES));
    let mut server = start_on(&volume, "--flush sync --segment-size 512MiB");
    server.create_topic(QUEUES);
    for _ in 0..3 {
        let launch = ledger.load_until(server, 10_000, |server| {
            volume.cut_power();
            stops_by_itself(server)
        });
        volume.restore_power();
        server = launch.start();
    }
    ledger.audit(&server);
}

pub fn async_flush_keeps_all_but_the_last_second(file_system: FileSystem) {
    for layout in LAYOUTS {
        cut_repeatedly(file_system, None, layout);
    }
}

/// Whether a message is there after a cut that follows its acknowledgement.
fn message_survives(file_system: FileSystem, way: Option<Way>) -> bool {
    // It reaches past the zeros that the log writes ahead, since a cut spares overwrites, and it is
    // too small to start a sync at once under `async`.
    const MESSAGE_BYTES: usize = 900 << 10;
    let volume = Volume::new(file_system, VOLUME_MIB);
    let server = start_on(&volume, "--segment-size 64MiB");
    server.create_topic(1);
    let Server { process, launch } = start_syncing(way, &volume, server.terminate());
    Client::connect(launch.broker_address()).ok(send("T", 0, vec![1; MESSAGE_BYTES]));
    volume.cut_power();
    drop(process);
    volume.restore_power();
    let server = launch.start();
    server.broker().read_queue("T", 0).len() == 1
}

pub fn a_cut_tells_sync_flush_from_async(file_system: FileSystem) {
    // On a busy machine the sync that follows an async write can come before the cut.
    eventually("a cut loses a message that was not synced", || {
        for way in [FDATASYNC, DSYNC] {
            assert!(
                message_survives(file_system, Some(way)),
                "{way:?} lost an acknowledged message"
            );
        }
        !message_survives(file_system, None)
    });
}

/// Under load the broker is gone before the cut is known to be complete. Here it is still there.
pub fn a_broker_stops_when_its_file_system_fails(file_system: FileSystem) {
    for way in [Some(FDATASYNC), Some(DSYNC), None] {
        let volume = Volume::new(file_system, VOLUME_MIB);
        let server = start_syncing(way, &volume, launch_on(&volume, ""));
        let mut client = server.create_topic(1);
        client.ok(send("T", 0, "before"));
        volume.cut_power();
        let reply = client.try_call(send("T", 0, "after"));
        assert!(!reply.is_ok_and(|reply| reply.head.code == 0), "{way:?} acknowledged it");
        stops_by_itself(server);
    }
}

/// The other tests would show nothing if a cut were gentle.
pub fn a_cut_loses_what_was_not_synced(file_system: FileSystem) {
    let volume = Volume::new(file_system, VOLUME_MIB);
    let (synced, unsynced) = (volume.path("synced"), volume.path("unsynced"));
    fs::write(&synced, "text").unwrap();
    rustix::fs::syncfs(fs::File::open(&synced).unwrap()).unwrap();
    fs::write(&unsynced, "text").unwrap();
    volume.cut_power();
    volume.restore_power();
    let survivors = [synced, unsynced].map(|path| fs::read(path).is_ok_and(|it| it == b"text"));
    assert_eq!(survivors, [true, false]);
}
