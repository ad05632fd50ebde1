//! `ringmq produce` and `ringmq consume`.

use std::io::{BufRead, BufReader};

use super::*;
use crate::support::{MIB, payload, wall_clock};

const ALL: &str = "--offset 0 --no-wait";

#[test]
fn a_newcomer_sends_and_reads_and_lines_keep_their_order() {
    let server = Launch::standalone().start();
    fails(&server, "consume orders", &["no topic orders", "ringmq topic create orders"]);
    feed(&server, "produce orders hello", "").expect(0, &["Sent 1 message to orders"]);
    assert_eq!(ok(&server, "consume orders --offset 0 --count 1"), "hello\n");

    let lines: String = (0..3000).map(|number| format!("{number}\n")).collect();
    feed(&server, "produce fresh", &lines).expect(0, &["3,000 messages"]);
    assert_eq!(ok(&server, &format!("consume fresh {ALL}")), lines);
    assert_eq!(ok(&server, "consume fresh --offset 2998 --no-wait"), "2998\n2999\n");
    assert_eq!(ok(&server, "consume fresh --offset 5000 --no-wait"), "");
}

#[test]
fn keys_pick_queues_and_the_queues_are_merged_in_order() {
    let (server, mut client) = Server::with_topic("", 4);
    let words: String = (0..200).map(|number| format!(" {}:{number}:", number % 7)).collect();
    ok(&server, &format!("produce T --key-separator : {words}"));
    let bodies: String = (0..200).map(|number| format!("{number}:\n")).collect();
    assert_eq!(ok(&server, &format!("consume T {ALL}")), bodies);
    // Java's hash of "3" is 51.
    assert!(client.read_queue("T", 3).iter().all(|it| it.properties["KEYS"] == "3"));
    assert_eq!(ok(&server, "consume T --queue 3 --offset 0 --count 2"), "3:\n10:\n");

    ok(&server, "topic create U --queues 3");
    ok(&server, "produce U --spread a b c");
    ok(&server, "produce U --queue 2 d");
    let queues = &document(&server, "topic describe U")["queues"];
    assert_eq!(column(queues, "end_offset"), json!([1, 1, 2]));
    fails(&server, "produce U --queue 3 e", &["no queue 3", "ringmq topic describe U"]);
    feed(&server, "produce U --key-separator :", "k:1\nbare\nk:3\n")
        .expect(1, &["line 2 is not KEY:BODY", "1 message was stored"]);
    assert_eq!(document(&server, "topic describe U")["messages"], 5);
}

#[test]
fn bodies_pass_through_pipes_byte_for_byte() {
    let server = Launch::standalone().start();
    let read = |line: &str| feed(&server, &format!("consume {line} {ALL}"), "").expect(0, &[]).out;
    // One of them shrinks when compressed.
    let (noise, zeros) = (payload(1, MIB), vec![0; MIB]);
    let path = server.launch.dir().join("zeros");
    std::fs::write(&path, &zeros).unwrap();
    feed(&server, &format!("produce whole --file - --file {}", path.display()), &noise)
        .expect(0, &[]);
    assert!(read("whole --delimiter ''") == [noise, zeros].concat());

    let odd = b"\xFF\xFE\x00\x1b[2J\r\n \t\n";
    feed(&server, "produce odd", odd).expect(0, &["line 1 ends with a carriage return"]);
    assert_eq!(read("odd"), odd);
    assert_eq!(
        json_lines(&server, &format!("consume odd {ALL}"))[0]["body_hex"],
        "fffe001b5b324a0d"
    );

    feed(&server, r"produce windows --delimiter \r\n", "\u{feff}a\nb\r\n\r\nc")
        .expect(0, &["2 messages", "1 empty line"]);
    assert_eq!(read(r"windows --delimiter \0"), b"a\nb\0c\0");
}

#[test]
fn input_that_cannot_be_sent_is_named() {
    let (server, mut client) = Server::with_topic("--max-message-size 64KiB", 1);
    feed(&server, "produce T", b"\xFF\xFEa\0\n\0").expect(1, &["UTF-16", "iconv"]);
    feed(&server, "produce T", vec![b'x'; 17 * MIB]).expect(1, &["line 1 has 16 MiB"]);
    feed(&server, "produce T --file -", payload(1, MIB)).expect(1, &["--max-message-size"]);
    fails(&server, "produce T a ''", &["body 2 is empty"]);
    fails(&server, "produce T --file absent", &["cannot read the file absent"]);
    fails(&server, "produce T a --property TAGS=x", &["reserved"]);
    feed(&server, "produce T a --delay 5", "").expect(2, &["with its unit"]);
    feed(&server, "consume T --since 2026-03-01", "").expect(2, &["with its zone"]);
    assert_eq!(client.offset(max_offset("T", 0)), 0);
}

#[test]
fn tags_delays_and_times_select_messages() {
    let (server, _) = Server::with_topic("", 2);
    ok(&server, "produce T old --tag A");
    let between = wall_clock() + 1;
    eventually("the clock has moved", || wall_clock() >= between);
    ok(&server, "produce T new --tag B --property size=7");
    assert_eq!(ok(&server, &format!("consume T --since {between} --no-wait")), "new\n");
    assert_eq!(ok(&server, &format!("consume T {ALL} --tag A --tag C")), "old\n");
    assert_eq!(ok(&server, &format!("consume T {ALL} --where size>5")), "new\n");
    feed(&server, &format!("consume T {ALL} --where size>"), "").expect(1, &["code 23"]);
    ok(&server, "produce T late --tag C --delay 300ms");
    let late = &json_lines(&server, "consume T --offset 0 --tag C --count 1")[0];
    assert!(late["stored_at"].as_u64().unwrap() >= late["sent_at"].as_u64().unwrap() + 300);
}

#[test]
fn a_tail_prints_what_arrives_while_its_producer_still_runs() {
    let (server, _) = Server::with_topic("", 2);
    ok(&server, "produce T old");
    let mut tail = Running::start(&server, "consume T");
    let mut lines = BufReader::new(tail.0.stdout.take().unwrap()).lines();
    let first = std::thread::spawn(move || lines.next().unwrap().unwrap());
    let mut producer = Running::start(&server, "produce T");
    eventually("the tail prints", || {
        producer.0.stdin.as_mut().unwrap().write_all(b"new\n").unwrap();
        first.is_finished()
    });
    assert_eq!(first.join().unwrap(), "new");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_loses_nothing() {
    let (server, mut client) = Server::with_topic("", 1);
    let unread = |line: &str| {
        let writer = std::io::pipe().unwrap().1;
        Running(command(&server, line).stdout(writer).spawn().unwrap())
            .finish(b"")
            .expect(0, &[])
            .err
    };
    unread("produce T a b c --json");
    assert_eq!(client.offset(max_offset("T", 0)), 3);
    for line in ["consume T --offset 0", "consume T --group G", "topic list", "completions zsh"] {
        assert_eq!(unread(line), "", "{line}");
    }
    assert_eq!(ok(&server, "consume T --group G --count 3"), "a\nb\nc\n");
}

#[test]
fn a_terminal_gets_no_control_characters() {
    let (server, mut client) = Server::with_topic("", 1);
    let body = ["订单\x1b[2J\n\u{9b}".as_bytes(), b"\xFF"].concat();
    client.ok(send("T", 0, body).properties(&[("KEYS", "k"), ("TAGS", "\x07\u{9b}")]));
    let escaped = "订单\\u001b[2J\\u000a\\u009b\\xff\n";
    assert_eq!(on_terminal(&server, &format!("consume T {ALL}"), ""), (Some(0), escaped.into()));
    for line in ["message get T --key k", "message get T --key k --json"] {
        let (code, shown) = on_terminal(&server, line, "");
        mentions(&shown, &["\\u0007\\u009b"]);
        assert!(code == Some(0) && !shown.contains(|c: char| c.is_control() && c != '\n'));
    }
}
