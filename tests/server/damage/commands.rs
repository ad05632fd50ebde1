//! The tools as commands: what they refuse, print and exit with.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use super::*;

const TOOLS: [&str; 4] = ["verify", "dump", "rebuild-index", "repair"];

fn command(launch: &Launch, tool: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().args(["store", tool, "--data-dir"]).arg(launch.dir());
    command
}

fn dump(launch: &Launch, flags: &str, code: i32) -> Vec<Value> {
    let dumped = store(launch, &format!("dump --json {flags}")).expect(code);
    dumped.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_running_brokers_directory_is_refused() {
    let (server, mut client) = start();
    let launch = &server.launch;
    std::thread::scope(|scope| {
        for tool in TOOLS {
            scope.spawn(move || assert_mentions(&store(launch, tool).expect(1).err, &["in use"]));
        }
    });
    client.ok(send("T", 0, "still served"));
}

#[test]
fn what_is_not_a_store_is_refused_and_left_alone() {
    let launch = Launch::standalone();
    let foreign = [(PathBuf::from(segment_name(0)), payload(0, 8192))].into();
    for files in [BTreeMap::new(), foreign] {
        restore(&launch, &files);
        for tool in TOOLS {
            assert_mentions(&store(&launch, tool).expect(1).err, &["not a RingMQ store"]);
            assert!(contents(launch.dir()) == files);
        }
    }
}

#[test]
fn a_segment_of_another_log_is_refused() {
    let [(launch, _), (other, _)] = [stopped(60, 8000), stopped(60, 8000)];
    fs::copy(other.segment(SEGMENT), launch.segment(SEGMENT)).unwrap();
    assert_mentions(&store(&launch, "repair").expect(1).err, &[&segment_name(SEGMENT), "another"]);
}

#[test]
fn a_store_with_expired_segments_and_deleted_topics_is_intact() {
    let (server, mut client) = Server::with_topic("--segment-size 1MiB --retention-size 2MiB", 2);
    for _ in 0..2 {
        client.call_all((0..600).map(|n| send("T", 0, payload(n, 5000))));
        client.ok(delete_topic("T"));
        client.ok(put_topic("T", 2));
    }
    let records = fill(&mut client, 4, 200);
    let launch = server.kill();
    assert!(!launch.segment(0).exists());
    let before = contents(launch.dir());
    let verified = store(&launch, "verify").expect(0);
    assert_mentions(&verified.out, &["Checked 12 message(s)", "no damage"]);
    assert_eq!(verified.err, "", "only a terminal gets a progress bar");
    store(&launch, "dump").expect(0);
    store(&launch, "repair").expect(0);
    assert!(contents(launch.dir()) == before);
    store(&launch, "rebuild-index").expect(0);
    assert_serves(&mut launch.start().broker(), &records);
}

#[test]
fn dump_prints_each_kind_of_record_and_no_control_character() {
    let (server, mut client) = start();
    let at = client.ok(send("T", 1, "red \u{1b}[31m \u{9b}").tagged("tag")).log_offsets()[0];
    let binary = client.ok(send("T", 0, [0xFF, 0x01])).log_offsets()[0];
    client.ok(commit_offset("G", "T", 1, 1));
    client.ok(put_topic("U", 1));
    client.ok(delete_topic("U"));
    drop(client);
    let launch = server.terminate();

    let kinds = |flags| Vec::from_iter(dump(&launch, flags, 0).iter().map(|it| it["kind"].clone()));
    assert_eq!(kinds("--topic T"), ["topic", "message", "message", "offset"]);
    assert_eq!(kinds("--topic U"), ["topic", "delete-topic"]);
    assert!(kinds("").contains(&json!("group")));
    assert!(kinds(&format!("--from {}", u64::MAX)).is_empty());
    let [first, second] = &dump(&launch, &format!("--from {at} --to {}", binary + 1), 0)[..] else {
        panic!("two records lie in that range");
    };
    assert_eq!(
        [&first["log_offset"], &first["queue"], &first["queue_offset"]],
        [at, 1, 0].map(Value::from).each_ref()
    );
    assert_eq!([&first["body"], &first["properties"]["TAGS"]], ["red \u{1b}[31m \u{9b}", "tag"]);
    assert_eq!(second["body_hex"], "ff01");

    let text = store(&launch, "dump").expect(0).out;
    assert_mentions(&text, &[&format!("{at} message topic=\"T\" queue=1 queue_offset=0")]);
    assert!(text.chars().all(|it| it == '\n' || !it.is_control()), "{text:?}");
}

#[test]
fn dump_goes_on_past_damage_and_fails() {
    let (launch, mut records) = stopped(4, 200);
    flip_body(&launch, &records.remove(4));
    let messages = dump(&launch, "", 1).into_iter().filter(|it| it["kind"] == "message");
    let offsets = Vec::from_iter(messages.map(|it| it["log_offset"].as_u64().unwrap()));
    assert_eq!(offsets, Vec::from_iter(records.iter().map(|it| it.log_offset)));
    let place = format!("byte {}", frame_of(&records[3]));
    assert_mentions(&store(&launch, "dump").err, &[&segment_name(0), &place]);
}

#[test]
fn a_closed_pipe_changes_neither_the_work_nor_the_exit_code() {
    let (launch, records) = stopped(4, 200);
    let unread = |tool| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = command(&launch, tool);
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    assert_eq!(TOOLS.map(unread), [0, 0, 0, 0].map(Some));
    flip_body(&launch, &records[4]);
    assert_eq!(TOOLS.map(unread), [1, 1, 1, 0].map(Some));
    assert_mentions(&store(&launch, "verify").expect(0).out, &["gave up 1 message(s)"]);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let (launch, _) = stopped(4, 200);
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    let mut tool = command(&launch, "rebuild-index");
    let mut child =
        tool.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
    drop(tool);
    let mut shown = Vec::new();
    // A terminal that its last user has closed gives an error, not an end of file.
    File::from(screen).read_to_end(&mut shown).unwrap_err();
    assert!(child.wait().unwrap().success());
    assert_mentions(&String::from_utf8_lossy(&shown), &["checking", "indexing", "left"]);
}
