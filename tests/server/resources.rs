//! Threads, memory, processor time and open files, as `/proc` shows them.

use std::time::{Duration, Instant};

use ringmq::runtime::cpus::CpuList;

use crate::support::request::*;
use crate::support::{Launch, MIB, Sandbox, Server, eventually, procfs};

/// Linux's default.
const MEMLOCK: Sandbox = Sandbox::Memlock(8192);

/// Leaves the server alone for a while, and returns its memory and its share of one core.
fn idle(server: &Server) -> (usize, f64) {
    // The first segment is still being prepared when the server turns ready.
    std::thread::sleep(Duration::from_secs(1));
    let (start, used) = (Instant::now(), procfs::cpu_time(&server.process));
    std::thread::sleep(Duration::from_secs(3));
    let share = (procfs::cpu_time(&server.process) - used).div_duration_f64(start.elapsed());
    (procfs::resident_bytes(&server.process), share)
}

#[test]
fn an_idle_broker_takes_under_64_mib_and_a_hundredth_of_a_core() {
    let server = Launch::standalone().without("--segment-size").inside(MEMLOCK).start();
    let (memory, share) = idle(&server);
    assert!(memory < 64 * MIB && share < 0.01, "{memory} bytes and {share} of a core");
}

#[test]
fn an_idle_name_server_takes_under_16_mib_and_a_hundredth_of_a_core() {
    let (memory, share) = idle(&Launch::name_server().inside(MEMLOCK).start());
    assert!(memory < 16 * MIB && share < 0.01, "{memory} bytes and {share} of a core");
}

#[test]
fn sixty_four_shards_fit_the_memlock_limit_and_a_mib_each() {
    let [one, many] =
        [1, 64].map(|n| Launch::standalone().set("--shards", n).inside(MEMLOCK).start());
    let (memory, _) = idle(&many);
    let baseline = procfs::resident_bytes(&one.process);
    assert!(memory <= baseline + 63 * MIB, "{memory} bytes against {baseline}");
    assert!(procfs::affinities(&many.process).contains_key("shard-63"));

    let mut consumer = many.create_topic(64);
    for queue in 0..64 {
        many.broker().ok(send("T", 63 - queue, "x"));
        assert_eq!(consumer.ok(pull("T", 63 - queue, 0)).texts(), ["x"]);
    }
}

/// The CPUs of each shard, in order, and of the log's thread if there is one.
fn placement(launch: Launch) -> (Vec<Vec<usize>>, Option<Vec<usize>>) {
    let mut threads = procfs::affinities(&launch.start().process);
    let shards = (0..).map_while(|n| threads.remove(&format!("shard-{n}"))).collect();
    (shards, threads.remove("log"))
}

#[test]
fn by_default_each_allowed_cpu_has_a_shard_pinned_to_it() {
    let cpus = CpuList::allowed().unwrap();
    let expected = cpus.as_slice().iter().map(|&cpu| vec![cpu]).collect();
    let launch = Launch::standalone().without("--shards").with("--log-thread shared");
    assert_eq!(placement(launch), (expected, None));
}

#[test]
fn shards_and_log_keep_to_the_cores_that_they_are_given() {
    let cpu = *CpuList::allowed().unwrap().as_slice().last().unwrap();
    let launch = Launch::standalone().set("--cores", cpu).with("--shards 3 --log-thread own");
    assert_eq!(placement(launch), (vec![vec![cpu]; 3], Some(vec![cpu])));
}

#[test]
fn other_threads_keep_off_those_cores_and_the_disks_workers_stay_on_them() {
    let allowed = CpuList::allowed().unwrap();
    let cpu = allowed.as_slice()[0];
    let (server, mut client) = Server::with_topic(&format!("--cores {cpu} --flush async"), 1);
    client.ok(send("T", 0, "x"));
    let is_worker = |name: &String| name.starts_with("iou-wrk") || name.starts_with("disk-");
    let mut threads = Default::default();
    eventually("a worker has synced the log", || {
        threads = procfs::affinities(&server.process);
        threads.keys().any(is_worker)
    });
    let others = allowed.without(&[cpu]).unwrap_or(allowed);
    for name in ["indexer", "maintenance", "scheduler", "reader-0", "read-ahead-0"] {
        assert_eq!(threads[name], others.as_slice(), "{name}");
    }
    assert!(threads.iter().any(|(name, cpus)| is_worker(name) && *cpus == [cpu]), "{threads:?}");
}

#[test]
fn the_log_is_written_with_direct_io() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "x"));
    let flags = procfs::writers_flags(&server.process, &server.launch.segment(0));
    assert!(!flags.is_empty(), "the segment is not open for writing");
    assert!(flags.iter().all(|flags| flags & libc::O_DIRECT != 0), "{flags:?}");
}

#[test]
fn the_heap_gets_no_huge_pages_on_any_host_and_the_log_may_ask_for_them() {
    let server = Launch::standalone().start();
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", server.process.id()));
    if std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        assert!(read("status").unwrap().contains("THP_enabled:\t1"));
        // The allocator's arena is the largest mapping.
        let smaps = read("smaps").unwrap();
        let size = |it: &&str| it.split_whitespace().next().and_then(|it| it.parse::<u64>().ok());
        let arena = smaps.split("\nSize:").max_by_key(size).unwrap();
        assert!(arena.lines().any(|it| it.starts_with("VmFlags") && it.contains(" nh")), "{arena}");
    }
}
