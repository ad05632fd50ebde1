//! `ringmq bench` and `ringmq latency`: their counts and their files, never their speed.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use ringmq::protocol::{Decoder, FrameWriter, RequestCode, Status, frame_len};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::request::*;
use crate::support::{Finished, Launch, Server, assert_mentions, host_has_rings, logged, ringmq};

fn bench(server: &Server, flags: &str) -> Finished {
    ringmq(&format!("bench --json --namesrv {} {flags}", server.launch.name_server_address()))
}

fn faults(run: &Value) -> Value {
    json!(["errors", "lost", "duplicates", "reordered"].map(|name| &run[name]))
}

#[test]
fn one_command_prints_a_result_and_leaves_nothing_behind() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let flags = "--rate 2000 --size 200 --warmup 200ms --duration 1s";
    let run = ringmq(&format!("bench --json {flags} --data-dir {}", dir.path().display()));
    let run = run.expect(0).json();
    assert_eq!(faults(&run), json!([0, 0, 0, 0]));
    assert!(run["messages_per_second"].as_f64().unwrap() > 0.0);
    for latency in [&run["ack_us"], &run["end_to_end_us"]] {
        let figures = ["p50", "p90", "p99", "p999", "p9999", "p99999", "max"];
        let figures = figures.map(|name| latency[name].as_u64().unwrap());
        assert!(figures[0] > 0 && figures.is_sorted(), "{figures:?}");
    }
    assert!(run["broker"]["file_system"].is_string() && run["hardware"]["cpus"].is_u64());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_run_says_what_the_broker_and_the_generator_use() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let line =
        format!("bench --json --messages 100 --io epoll --data-dir {}", dir.path().display());
    let finished = ringmq(&line).expect(0);
    let (run, generator) = (finished.json(), if host_has_rings() { "io_uring" } else { "epoll" });
    assert_eq!([&run["broker"]["io"], &run["generator_io"]], ["epoll", generator]);
    assert_mentions(&finished.err, &[", on epoll", &format!("generator on {generator}")]);
}

#[test]
fn every_group_gets_every_message_however_the_load_is_shaped() {
    let server = Launch::standalone().start();
    for flags in [
        "--batch 10 --topics 3 --queues 2",
        "--threads 3 --connections 7 --in-flight 2",
        "--pop 40 --queues 2",
    ] {
        let run = bench(&server, &format!("--messages 3000 --groups 2 {flags}")).expect(0).json();
        assert_eq!(faults(&run), json!([0, 0, 0, 0]));
        assert_eq!([&run["messages"], &run["end_to_end_us"]["count"]], [3000, 6000]);
    }
    let topics = server.name_server().ok(Request::new(206)).json().to_string();
    assert!(!topics.contains("bench"), "{topics}");
}

#[test]
fn a_run_deletes_the_groups_that_it_has_made_and_no_other() {
    let server = Launch::standalone().start();
    let group = Request::new(200).body(json!({ "groupName": "ringmq-bench-1" }).to_string());
    server.broker().ok(group);
    bench(&server, "--topic T --queues 1 --messages 100 --groups 2").expect(0);
    bench(&server, "--connections 0 --replay T").expect(0);
    let groups = server.broker().ok(Request::new(201)).json();
    let groups = groups["subscriptionGroupTable"].as_object().unwrap().keys();
    assert_eq!(Vec::from_iter(groups.filter(|it| it.contains("bench"))), ["ringmq-bench-1"]);
}

#[test]
fn a_run_has_the_brokers_settings_and_its_stages_for_the_measured_period() {
    let server = Launch::standalone().with("--flush async").start();
    bench(&server, "--messages 500").expect(0);
    let run = bench(&server, "--messages 300").expect(0);
    let broker = &run.json()["broker"];
    let version = format!("RingMQ {}", env!("CARGO_PKG_VERSION"));
    assert_eq!(
        [&broker["flush"], &broker["replication"], &broker["version"]],
        ["async", "none", &version]
    );
    assert_eq!(broker["stages_ns"]["write"]["count"], 300);
    assert!(run.err.contains("flush async, replication none") && run.err.contains("Stage write"));
    // Of 1,200 sends, all but those of the last moment of the warm-up are left out.
    let run = bench(&server, "--rate 1000 --warmup 1s --duration 200ms").expect(0).json();
    let counted = run["broker"]["stages_ns"]["send"]["count"].as_u64().unwrap_or(0);
    assert!(counted < 1200 && !run["warnings"].to_string().contains("not known"), "{run}");
}

#[test]
fn two_runs_compare_and_a_threshold_fails_the_worse_one() {
    let (server, dir) = (Launch::standalone().start(), TempDir::new().unwrap());
    let base = bench(&server, "--messages 100").expect(0).json();
    let mut slow = base.clone();
    slow["ack_us"]["p99"] = (base["ack_us"]["p99"].as_u64().unwrap() * 2).into();
    slow["broker"]["flush"] = "async".into();
    let [base, slow] = [("base", base), ("slow", slow)].map(|(name, run)| {
        fs::write(dir.path().join(name), run.to_string()).unwrap();
        dir.path().join(name).display().to_string()
    });
    let compare = |flags: &str| ringmq(&format!("bench compare {base} {slow} {flags}"));
    let text = compare("").expect(0).out;
    assert!(text.contains("+100.0%") && text.contains("Flush: sync, then async"), "{text}");
    assert!(compare("--threshold 10%").expect(1).err.contains("Ack p99 +100.0%"));
    compare("--threshold 10%,p99=101%").expect(0);
    ringmq(&format!("bench compare {slow} {base} --threshold 0%")).expect(0);
    for (mistake, cause) in [("10", "percentage"), ("p98=1%", "p999"), ("=-1%", "figures")] {
        assert!(compare(&format!("--threshold {mistake}")).expect(2).err.contains(cause));
    }
}

#[test]
fn a_fixed_amount_of_work_is_timed_to_its_last_acknowledgement() {
    let server = Launch::standalone().start();
    let run = bench(&server, "--messages 5 --rate 1000 --groups 0").expect(0).json();
    // The last send is due after 4 ms.
    let [seconds, slowest] =
        [&run["seconds"], &run["ack_us"]["max"]].map(|it| it.as_f64().unwrap());
    assert!((4000.0..4001.0 + slowest).contains(&(seconds * 1e6)), "{run}");
}

#[test]
fn a_named_topic_is_kept_and_can_be_replayed() {
    let server = Launch::standalone().start();
    bench(&server, "--topic T --queues 1 --messages 500 --size 100 --groups 0").expect(0);
    let records = server.broker().read_queue("T", 0);
    assert!(records.len() == 500 && records.iter().all(|record| record.body.len() == 100));
    let run = bench(&server, "--connections 0 --replay T").expect(0).json();
    assert_eq!(run["replay"]["messages"], 500);
}

fn read_frame(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(frame_len(&frame).unwrap().unwrap(), 0);
    stream.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

/// Passes a connection on to the broker. It acknowledges send 10 and drops it, stores 20 twice,
/// refuses 30, and stores 40 after 41.
fn misbehave(mut client: TcpStream, broker: SocketAddr) {
    let mut broker = TcpStream::connect(broker).unwrap();
    let to_client = Arc::new(Mutex::new(client.try_clone().unwrap()));
    let (mut replies, back) = (broker.try_clone().unwrap(), to_client.clone());
    thread::spawn(move || {
        while let Some(frame) = read_frame(&mut replies) {
            let _ = back.lock().unwrap().write_all(&frame);
        }
    });
    let mut held = Vec::new();
    while let Some(frame) = read_frame(&mut client) {
        let (head, mut own_reply) = (Decoder::default().decode(&frame).unwrap().head, Vec::new());
        let mut answer = |status| FrameWriter::new(&mut own_reply, head.reply(status)).finish(&[]);
        match if head.code == RequestCode::SEND_COMPACT.0 { head.opaque } else { 0 } {
            10 => answer(Status::SUCCESS),
            20 => broker.write_all(&frame.repeat(2)).unwrap(),
            30 => answer(Status::UNAVAILABLE),
            40 => held = frame,
            _ => broker.write_all(&[frame, std::mem::take(&mut held)].concat()).unwrap(),
        }
        let _ = to_client.lock().unwrap().write_all(&own_reply);
    }
    let _ = broker.shutdown(Shutdown::Both);
}

#[test]
fn a_broker_that_loses_repeats_refuses_and_reorders_is_found_out() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Launch::standalone().set("--advertise", proxy.local_addr().unwrap()).start();
    let broker = server.launch.broker_address();
    thread::spawn(move || {
        for client in proxy.incoming() {
            thread::spawn(move || misbehave(client.unwrap(), broker));
        }
    });
    let run = bench(&server, "--messages 100 --connections 1 --queues 1").expect(1);
    assert_eq!(faults(&run.json()), json!([1, 1, 1, 1]));
    assert!(run.err.contains("were lost") && run.err.contains("code 14"), "{}", run.err);
    // With no consumer to see the messages, the queue is found to be too short.
    let run = bench(&server, "--messages 15 --connections 1 --groups 0").expect(1);
    assert_eq!(faults(&run.json()), json!([0, 1, 0, 0]));
}

#[test]
fn a_sweep_writes_histograms_and_makes_a_report() {
    let (server, dir) = (Launch::standalone().start(), TempDir::new().unwrap());
    let prefix = dir.path().join("run").display().to_string();
    let flags = format!("--sweep 400,200 --warmup 0s --duration 500ms --output {prefix}");
    let sweep = bench(&server, &flags).expect(0).json();
    assert_eq!([0, 1].map(|run| &sweep["runs"][run]["ack_us"]["count"]), [100, 200]);

    let knee = &sweep["knee_messages_per_second"];
    assert_eq!(sweep["knee_reached"], *knee != 400, "{knee}");
    let log = fs::read(format!("{prefix}-400-ack.hlog")).unwrap();
    assert!(log.starts_with(b"#In microseconds: pass -outputValueUnitRatio 1000 for"));
    assert_eq!(logged(&log, None), 200);
    let table = fs::read_to_string(format!("{prefix}-400-end-to-end.hgrm")).unwrap();
    assert!(table.contains("1.000000000000        200\n"), "{table}");

    ringmq(&format!("bench report {prefix}.json --output {prefix}.html")).expect(0);
    assert!(fs::read_to_string(format!("{prefix}.html")).unwrap().contains("<svg"));
    let wrong = ringmq(&format!("bench report {prefix}.html --output {prefix}.2")).expect(1);
    assert!(wrong.err.contains("run.html"), "{}", wrong.err);
    fs::write(format!("{prefix}.json"), "{\n\"seconds\": \"n/a\"}").unwrap();
    let wrong = ringmq(&format!("bench report {prefix}.json --output {prefix}.2")).expect(1);
    assert!(wrong.err.contains("line 2"), "{}", wrong.err);
}

#[test]
fn a_closed_pipe_does_not_cost_the_result() {
    let (server, dir) = (Launch::standalone().start(), TempDir::new().unwrap());
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command
        .args("bench --sweep 100 --warmup 0s --duration 300ms --output run --namesrv".split(' '));
    command.arg(server.launch.name_server_address().to_string()).current_dir(&dir);
    let unread = std::io::pipe().unwrap().1;
    command.stdout(unread.try_clone().unwrap()).stderr(unread).status().unwrap();
    assert!(dir.path().join("run.json").exists());
}

#[test]
fn a_bench_that_cannot_run_says_why() {
    let name_server = Launch::name_server().start();
    let missing = Launch::name_server().name_server_address();
    for (outcome, code, cause) in [
        (bench(&name_server, ""), 1, "no master broker"),
        (ringmq(&format!("bench --namesrv {missing}")), 1, "cannot connect"),
        (bench(&name_server, "--size 8"), 2, "at least 24"),
        (bench(&name_server, "--rate 0"), 2, "above 0"),
        (bench(&name_server, "--duration 10"), 2, "unit"),
        (bench(&name_server, "--batch 100 --size 1MiB"), 1, "frame"),
        (bench(&name_server, "--output /no/such/run"), 1, "/no/such"),
    ] {
        let outcome = outcome.expect(code);
        assert!(outcome.out.is_empty() && outcome.err.contains(cause), "{}", outcome.err);
    }
}

#[test]
fn a_connect_that_gets_no_answer_is_given_up_in_seconds() {
    // Linux drops the handshakes that come while a listener's backlog is full.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap();
    let _in_backlog = TcpStream::connect(address).unwrap();
    for command in ["bench --namesrv", "latency --broker"] {
        let outcome = ringmq(&format!("{command} {address}")).expect(1);
        assert_eq!(
            outcome.err,
            format!("error: cannot connect to {address}: connection timed out\n")
        );
    }
}

#[test]
fn the_brokers_histograms_count_each_send_and_pull() {
    let (server, mut client) = Server::with_topic("--flush async", 2);
    client.call_all((0..100).map(|n| send("T", n % 2, "x")));
    client.read_queue("T", 1);
    let latency = |server: &Server, flags: &str| {
        ringmq(&format!("latency --broker {} {flags}", server.launch.broker_address())).expect(0)
    };
    let cores = latency(&server, "--json --per-core").json();
    let count = |core: &str, stage: &str| cores[core]["stages_ns"][stage]["count"].as_u64();
    for stage in ["parse", "ring", "write", "reply", "send", "index"] {
        assert_eq!(count("all", stage), Some(100), "{stage}");
    }
    assert_eq!([count("shard-1", "index"), count("all", "pull")], [Some(50), Some(2)]);
    assert_eq!([&cores["all"]["cache_hits"], &cores["all"]["cache_misses"]], [50, 0]);
    assert!(latency(&server, "").out.contains("cache hits: 100.0% of 50"));
    let interval = latency(&server, "--json --interval 10ms").json();
    assert!(interval["all"]["stages_ns"]["send"].is_null());
    let (dir, name_server) = (TempDir::new().unwrap(), server.launch.name_server_address());
    let file = dir.path().join("stages.hlog");
    for broker in ["", "--broker broker-a"] {
        ringmq(&format!("latency -n {name_server} {broker} --per-core --hlog {}", file.display()))
            .expect(0);
        let log = fs::read(&file).unwrap();
        assert_eq!(["send", "shard-1.index"].map(|tag| logged(&log, Some(tag))), [100, 50]);
    }
    let idle = ringmq(&format!("latency -n {name_server} --broker {name_server}")).expect(1);
    assert!(idle.err.contains("no effect"), "{}", idle.err);

    let server = server.terminate().start();
    server.broker().read_queue("T", 1);
    assert_eq!(latency(&server, "--json").json()["all"]["cache_misses"], 50);
}
