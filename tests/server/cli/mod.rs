//! The commands that talk to a running cluster, through pipes and a terminal.

mod copy_config;
mod dead_letters;
mod deferred;
mod drain;
mod groups;
mod outages;
mod pop;
mod runbook;
mod scripts;
mod site;
mod streams;
mod topics;
mod usage;

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::support::request::*;
use crate::support::{Launch, Server, bury, eventually};

/// A command line, split at its spaces. `''` is an empty word.
fn command(server: &Server, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().env("NAMESRV_ADDR", server.launch.name_server_address().to_string());
    command.args(line.split_whitespace().map(|word| if word == "''" { "" } else { word }));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A command that cannot outlive its test, nor hold it up for ever.
struct Running(Child);

struct Ended {
    code: Option<i32>,
    out: Vec<u8>,
    err: String,
}

impl Running {
    fn start(server: &Server, line: &str) -> Self {
        Self(command(server, line).spawn().unwrap())
    }

    fn finish(mut self, input: &[u8]) -> Ended {
        fn drain(pipe: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<Vec<u8>> {
            std::thread::spawn(move || {
                let mut bytes = Vec::new();
                pipe.into_iter().for_each(|mut pipe| drop(pipe.read_to_end(&mut bytes)));
                bytes
            })
        }
        let (out, err) = (drain(self.0.stdout.take()), drain(self.0.stderr.take()));
        let (pipe, input) = (self.0.stdin.take(), input.to_vec());
        // A command may end before it has read everything.
        std::thread::spawn(move || pipe.map(|mut pipe| pipe.write_all(&input)));
        eventually("the command ends", || self.0.try_wait().unwrap().is_some());
        let err = String::from_utf8(err.join().unwrap()).unwrap();
        Ended { code: self.0.wait().unwrap().code(), out: out.join().unwrap(), err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Ended {
    #[track_caller]
    fn expect(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.err);
        mentions(&self.err, parts);
        self
    }
}

#[track_caller]
fn mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

fn feed(server: &Server, line: &str, input: impl AsRef<[u8]>) -> Ended {
    Running::start(server, line).finish(input.as_ref())
}

#[track_caller]
fn ok(server: &Server, line: &str) -> String {
    String::from_utf8(feed(server, line, "").expect(0, &[]).out).unwrap()
}

#[track_caller]
fn fails(server: &Server, line: &str, parts: &[&str]) {
    assert_eq!(feed(server, line, "").expect(1, parts).out, b"");
}

#[track_caller]
fn json_lines(server: &Server, line: &str) -> Vec<Value> {
    let out = ok(server, &format!("{line} --json"));
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn document(server: &Server, line: &str) -> Value {
    serde_json::from_str(&ok(server, &format!("{line} --json"))).unwrap()
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// The exit code, and all that the terminal shows.
fn on_terminal(server: &Server, line: &str, typed: &str) -> (Option<i32>, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let end = || pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    let child = command(server, line).stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    let (mut screen, mut shown) = (File::from(screen), Vec::new());
    screen.write_all(typed.as_bytes()).unwrap();
    let code = Running(child).finish(b"").code;
    // A terminal that its last user has closed gives an error, not an end of file.
    screen.read_to_end(&mut shown).unwrap_err();
    (code, String::from_utf8(shown).unwrap().replace("\r\n", "\n"))
}

#[test]
fn the_flag_beats_the_variable_and_what_is_missing_is_named() {
    let (server, empty) = (Launch::standalone().start(), Launch::name_server().start());
    let address = empty.launch.name_server_address();
    let line = format!("topic list --namesrv {address}");
    fails(&server, &line, &["no broker has registered", "ringmq broker"]);
    let _ports = empty.terminate();
    fails(&server, &line, &[&address.to_string(), "ringmq standalone", "NAMESRV_ADDR"]);
    feed(&server, "cluster --namesrv nowhere", "").expect(2, &["with their ports"]);

    let broker = &document(&server, "cluster")[0];
    assert_eq!(broker["address"], server.launch.broker_address().to_string());
    assert!(broker["error"].is_null() && broker["disk_used_percent"].as_f64() > Some(0.0));
    mentions(&ok(&server, "cluster"), &["DefaultCluster  broker-a  master", " up "]);
    mentions(&ok(&server, "completions bash"), &["dead-letters", "--key-separator"]);
}

#[test]
fn a_broker_that_does_not_answer_fails_the_cluster_check() {
    let unused = Launch::name_server();
    let server = Launch::standalone().set("--advertise", unused.broker_address()).start();
    let ended = feed(&server, "cluster", "").expect(1, &["--advertise"]);
    mentions(&String::from_utf8_lossy(&ended.out), &["no answer"]);
    feed(&server, "group list", "").expect(1, &["no node of broker-a answers", "--advertise"]);
}
