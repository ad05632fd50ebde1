//! The flags of `consume` and `produce` that scripts need.

use super::*;
use crate::support::wall_clock;

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn the_last_ones_a_time_and_a_key_select_across_queues() {
    let (server, mut client) = Server::with_topic("", 3);
    let mut put = |number: u32| {
        let (tag, key) = (if number < 2 { "rare" } else { "usual" }, format!("k{}", number % 50));
        // The queues fill unevenly.
        let message = send("T", number % 7 % 3, number.to_string());
        client.ok(message.properties(&[("TAGS", tag), ("KEYS", &key)]));
    };
    (0..100).for_each(&mut put);
    let between = wall_clock() + 1;
    eventually("a millisecond has passed", || wall_clock() > between);
    (100..200).for_each(&mut put);
    let table = [
        ("--last 5".into(), numbers(195..200)),
        ("--last 500".into(), numbers(0..200)),
        ("--last 3 --tag rare".into(), numbers(0..2)),
        ("--last 3 --key k7".into(), "57\n107\n157\n".into()),
        ("--last 2 --queue 1".into(), "193\n197\n".into()),
        ("--key k7 --key k8 --offset 0 --count 3".into(), "7\n8\n57\n".into()),
        (format!("--until {between}"), numbers(0..100)),
        (format!("--until {between} --last 2"), numbers(98..100)),
        (format!("--since {between} --until {}", wall_clock() + 500), numbers(100..200)),
        ("--timeout 200ms".into(), String::new()),
    ];
    for (flags, expected) in table {
        let mut lines =
            Vec::from_iter(ok(&server, &format!("consume T {flags}")).lines().map(String::from));
        lines.iter_mut().for_each(|line| line.push('\n'));
        assert_eq!(lines.concat(), expected, "{flags}");
    }
    fails(&server, "consume T --since 1h --until 2h", &["--since must be earlier"]);
}

#[test]
fn a_time_that_passes_while_the_command_starts_still_ends_it() {
    let (server, mut client) = Server::with_topic("", 256);
    client.ok(send("T", 0, "0"));
    // Finding the start of each queue takes longer than the steps between these times.
    std::thread::scope(|scope| {
        for ahead in [10, 20, 40, 80, 160, 320] {
            let (server, line) = (&server, format!("consume T --until {}", wall_clock() + ahead));
            scope.spawn(move || assert_eq!(ok(server, &line), "0\n"));
        }
    });
}

#[test]
fn a_group_is_drained_and_the_command_ends() {
    let (server, _) = Server::with_topic("", 3);
    assert_eq!(ok(&server, "consume T --group G --no-wait"), "");
    feed(&server, "produce T --spread --tag A", numbers(0..700)).expect(0, &[]);
    ok(&server, "produce T other --tag B");
    assert_eq!(ok(&server, "consume T --group G --tag A --no-wait").lines().count(), 700);
    assert_eq!(document(&server, "group describe G")["lag"], 0);
    assert_eq!(ok(&server, "consume T --group G --timeout 200ms"), "");
}

#[test]
fn spread_and_keyed_lines_share_requests_and_keep_their_order_in_each_queue() {
    let server = Launch::standalone().start();
    let ended = feed(&server, "produce T --spread --json", numbers(0..5000));
    let ended = ended.expect(0, &["Created the topic T"]);
    let receipts = String::from_utf8(ended.out).unwrap();
    for (number, line) in receipts.lines().enumerate() {
        let receipt: Value = serde_json::from_str(line).unwrap();
        assert_eq!(json!([receipt["queue"], receipt["offset"]]), json!([number % 4, number / 4]));
    }
    let keyed = String::from_iter((0..5000).map(|number| format!("k{}:{number}\n", number % 10)));
    assert!(
        !feed(&server, "produce T --key-separator :", keyed).expect(0, &[]).err.contains("Created")
    );
    let expected = String::from_iter((0..500).map(|number| format!("{}\n", number * 10 + 3)));
    assert_eq!(ok(&server, "consume T --no-wait --key k3"), expected);
    let figures = server.broker().ok(crate::support::Request::new(28)).json();
    let times = figures["table"]["putMessageDistributeTime"].as_str().unwrap().to_owned();
    let requests =
        times.split(' ').map(|it| it.rsplit(':').next().unwrap().parse::<u64>().unwrap());
    assert!(requests.sum::<u64>() < 500, "{times}");
}

#[test]
fn a_topic_is_copied_through_a_pipe() {
    let (server, mut client) = Server::with_topic("", 2);
    let labels = [
        ("TAGS", "A"),
        ("KEYS", "j k"),
        ("own", "\"v\""),
        ("UNIQ_KEY", "id"),
        ("TIMER_DELAY_MS", "1"),
    ];
    client.ok(send("T", 1, [0xFF, 0, b'\n']).properties(&labels));
    client.await_queue("T", 1, 1);
    client.call_all([send("T", 0, "two\r\nlines"), send("T", 1, vec![1; 3 << 20])]);
    let lines = ok(&server, "consume T --no-wait --json");
    let as_saved_on_windows = format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"));
    feed(&server, "produce copy --from-json", as_saved_on_windows).expect(0, &["Sent 3 messages"]);
    let essence = |topic: &str| {
        let all = json_lines(&server, &format!("consume {topic} --no-wait")).into_iter();
        let fields = ["queue", "offset", "tag", "keys", "body", "body_hex"];
        let mut all = Vec::from_iter(all.map(|it| {
            (json!(fields.map(|name| &it[name])).to_string(), it["properties"]["own"].to_string())
        }));
        all.sort();
        all
    };
    assert!(essence("copy") == essence("T"));
    for (line, why) in [
        ("hello", "line 2: it is not a line of `ringmq consume --json`"),
        (r#"{"tag":"A"}"#, "line 2: it needs one of body and body_hex"),
        (r#"{"body_hex":"xy"}"#, "line 2: body_hex"),
        (r#"{"body":"x","keys":["a b"]}"#, "line 2 could not be stored: the key"),
    ] {
        let input = format!("{{\"body\":\"good\"}}\n{line}\n");
        feed(&server, "produce copy --from-json", input).expect(1, &[why, "1 message was stored"]);
    }
}
