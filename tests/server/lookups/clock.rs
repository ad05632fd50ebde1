//! A broker on a store whose last message was sent while the clock was a year ahead.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq::message::record::Draft;
use ringmq::message::{LogOffset, QueueKey, Timestamp};
use ringmq::store::commit_log::{Batch, Effect, Io, IoKind};
use ringmq::store::disk::Directory;
use ringmq::store::{self, Config, FlushMode};

use super::*;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Adds to a stopped broker's queue 0 of `T` what a send would under such a clock.
fn send_a_year_ahead(launch: &Launch) {
    let (disk, config) = (Directory::lock(launch.dir()).unwrap(), Config::new(FlushMode::Sync, 0));
    let config = Config { segment_bytes: MIB as u64, ..config };
    let mut store = store::open(Arc::new(disk), config, &mut || 7).unwrap();
    let (mut batch, topic) = (Batch::default(), store.catalog.topic("T").unwrap().id);
    let host = SocketAddr::from(([127, 0, 0, 1], 1)).into();
    let draft = Draft {
        topic: "T",
        queue: 0,
        flag: 0,
        sys_flag: 0,
        born_at: 0,
        born_host: &host,
        store_host: &host,
        reconsume_times: 0,
        half_offset: LogOffset(0),
        body: b"ahead",
        properties: [b"KEYS\x01k\x02", b""],
    };
    batch.push_whole_message(topic, &draft);
    batch.finish_append(QueueKey { topic, queue: 0 });
    store.writer.append(0, batch, Timestamp::now().after(YEAR));
    let mut effects = Vec::new();
    store.writer.poll(Instant::now(), &mut effects);
    for effect in effects {
        if let Effect::Io(Io { segment, kind: IoKind::Write { position, data, .. }, .. }) = effect {
            segment.file().write_at(&data, position).unwrap();
        }
    }
}

/// Queue 0 of `T` holds `before`, `ahead` and `after`.
fn recovered(flags: &str) -> (Server, Client) {
    let (server, mut client) = Server::with_topic("--segment-size 1MiB", 1);
    client.ok(keyed("k", "before"));
    let launch = server.terminate();
    send_a_year_ahead(&launch);
    let server = launch.start().terminate().with(flags).start();
    server.process.await_line(&["WARN", "store time is", "ahead of the clock"]);
    let mut client = server.broker();
    client.ok(keyed("k", "after"));
    server.process.await_line(&["WARN", "store times go back by"]);
    (server, client)
}

#[test]
fn a_new_message_has_the_right_time_and_is_found_by_it() {
    let (mut server, mut client) = recovered("");
    let times = Vec::from_iter(client.read_queue("T", 0).iter().map(|it| it.stored_at));
    assert!(times[0] < times[2] && times[2] <= wall_clock() && wall_clock() < times[1]);
    for _ in 0..2 {
        let until_now = by_key("k").with("endTimestamp", wall_clock());
        assert_eq!(found(&mut client, until_now), ["after", "before"]);
        for (offset, &time) in (0..).zip(&times) {
            eventually("it is found", || client.offset(search_offset("T", 0, time)) == offset);
        }
        assert_eq!(client.offset(search_offset("T", 0, wall_clock() + 1)), 3);
        let launch = server.terminate();
        store(&launch, "verify").expect(0);
        store(&launch, "rebuild-index").expect(0);
        server = launch.start();
        client = server.broker();
    }
}

#[test]
fn all_its_messages_expire() {
    let (_server, mut client) = recovered("--retention 3s");
    eventually("the queue is empty", || client.offset(min_offset("T", 0)) == 3);
}
