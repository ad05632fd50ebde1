//! The log's formats and limits.

use std::io::{PipeReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ringmq::watch::logs;
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde_json::Value;

use crate::support::request::{heartbeat, literal, send};
use crate::support::{Client, Launch, Process};

/// Each costs the shard that gets it a warning.
fn send_garbage(address: SocketAddr, times: usize) {
    for _ in 0..times {
        let mut client = Client::connect(address);
        client.write(&literal(0, b"no JSON", b"")).unwrap();
        assert!(client.is_closed());
    }
}

/// Starts a server whose standard error is a pipe that is full.
fn start_unheard(launch: &Launch) -> (Process, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    let process = launch.spawn_logging_to(Some(writer.into()));
    launch.http().await_readiness(200, "ok");
    (process, reader)
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_shards_nor_the_exit() {
    let launch = Launch::standalone().watched();
    let (mut process, _reader) = start_unheard(&launch);
    send_garbage(launch.broker_address(), 150);
    Client::connect(launch.broker_address()).ok(send("DefaultCluster", 0, "m"));
    assert!(launch.http().scrape().one("ringmq_log_dropped_lines_total", "") >= 50.0);
    process.signal(Signal::TERM);
    assert_eq!(process.await_exit().code(), Some(0));
}

#[test]
fn every_line_is_written_or_counted_by_the_exit() {
    let launch = Launch::standalone().watched();
    let (process, mut reader) = start_unheard(&launch);
    send_garbage(launch.broker_address(), 150);
    process.signal(Signal::TERM);
    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    let written = log.matches("closing the connection from").count();
    assert!(
        written < 150 && log.contains(&format!("dropped {} log lines", 150 - written)),
        "{log}"
    );
    assert!(log.contains("is ready") && log.contains("INFO stopped"), "{log}");
}

#[test]
fn no_text_begins_a_line_of_its_own() {
    const FORGED: &str = "x\"}\r\n\u{1b}[2K\u{85}\u{2028}ERROR forged";
    for format in ["text", "json"] {
        let launch = Launch::standalone().set("--log-format", format);
        // A path reaches the formatter as it is.
        let directory = launch.dir().join(FORGED);
        let server = launch.set("--data-dir", directory.display()).start();
        let mut twins = [server.create_topic(1), server.broker()];
        twins.iter_mut().for_each(|twin| drop(twin.ok(heartbeat(FORGED, "G"))));
        server.process.await_line(&["WARN", "both use the client id", "forged"]);
        server.process.await_line(&["INFO", "data directory", "forged"]);
        let log = server.process.log();
        assert!(!log.contains(['\r', '\u{1b}', '\u{85}', '\u{2028}']), "{log}");
        if format == "text" {
            assert!(log.lines().all(|line| line.starts_with("20")), "{log}");
        } else {
            let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let has_path = |line: &Value| line["message"].as_str().unwrap().contains(FORGED);
            assert_eq!(lines.filter(has_path).count(), 1);
        }
    }
}

#[test]
fn the_level_leaves_lines_out_and_a_last_error_is_json_too() {
    let launch = Launch::standalone().with("--log-level warn --log-format json").watched();
    let mut process = launch.set("--data-dir", "/dev/null/data").spawn();
    assert_eq!(process.await_exit().code(), Some(1));
    let line: Value = serde_json::from_str(&process.log()).unwrap();
    assert_eq!(line["level"], "ERROR");
    assert!(line["message"].as_str().unwrap().contains("/dev/null/data"));
}

/// No input makes a server panic, so this test runs itself as the process that does.
#[test]
fn a_panic_is_logged_after_all_that_came_before_it() {
    if std::env::var_os("PANICS").is_some() {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        logs::install();
        logs::detach(logs::Format::Json, tracing::Level::INFO).unwrap();
        (0..90).for_each(|number| tracing::info!("line {number}"));
        panic!("the cause");
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.arg("a_panic_is_logged").env_clear().env("PANICS", "1").output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    let lines = serde_json::Deserializer::from_slice(&output.stderr).into_iter::<Value>();
    let lines = Vec::from_iter(lines.map(Result::unwrap));
    assert_eq!(lines.len(), 91);
    assert!(lines[90]["message"].as_str().unwrap().contains("the cause"));
}
