//! Choosing dead letters, and what can be done with those.

use super::*;
use crate::support::wall_clock;

fn listed(server: &Server, flags: &str) -> String {
    let letters = json_lines(server, &format!("group dead-letters G {flags}"));
    letters.iter().map(|it| it["body"].as_str().unwrap()).collect()
}

#[test]
fn some_are_sent_again_exported_or_discarded_and_the_others_stay() {
    let (server, mut client) = Server::with_topic("", 1);
    ["a", "b", "c"].iter().for_each(|body| bury(&mut client, body, "early"));
    let between = wall_clock() + 1;
    eventually("a millisecond has passed", || wall_clock() > between);
    ["d", "e", "f"].iter().for_each(|body| bury(&mut client, body, &format!("late {body}")));
    let (since, until) = (format!("--since {between}"), format!("--until {between}"));
    let choices =
        ["--id b --id e", "--key late", "--count 2", &since, &until, "--key late --count 1"];
    assert_eq!(choices.map(|flags| listed(&server, flags)), ["be", "def", "ab", "def", "abc", "d"]);
    let letter = &json_lines(&server, "group dead-letters G --id b")[0];
    assert_eq!(
        json!([letter["topic"], letter["stored_in"], letter["offset"]]),
        json!(["T", "%DLQ%G", 1])
    );
    mentions(
        &ok(&server, "message get %DLQ%G --id b"),
        &["topic       %DLQ%G\n", "sent to     T\n"],
    );

    assert_eq!(
        ok(&server, "group dead-letters G --key e --resend --yes"),
        "Sent 1 dead letter to G again.\n"
    );
    fails(&server, "group dead-letters G --id e --resend --yes", &["no such dead letter"]);
    server.process.await_line(&["1 dead letter(s) of group G are to be sent again, by 127.0.0.1:"]);
    let file = server.launch.dir().join("dead.jsonl").display().to_string();
    let discard = format!("group dead-letters G --id b --id c --discard --export {file}");
    fails(&server, &discard, &["discard 2 dead letters", "--yes"]);
    assert_eq!(document(&server, &format!("{discard} --yes"))["discarded"], 2);
    fails(&server, &format!("group dead-letters G --discard --yes --export {file}"), &["exists"]);
    feed(&server, "produce saved --from-json", std::fs::read(&file).unwrap()).expect(0, &[]);
    assert_eq!(ok(&server, "consume saved --no-wait"), "b\nc\n");

    let server = server.kill().start();
    assert_eq!(listed(&server, ""), "adf");
    assert_eq!(document(&server, "group describe G")["dead_letters"], 3);
    ok(&server, "group dead-letters G --resend --yes");
    let resent = server.broker().read_queue("%RETRY%G", 0);
    assert_eq!(String::from_iter(resent.iter().map(|it| it.text())), "eadf");
    assert_eq!(listed(&server, ""), "");
    assert_eq!(column(&document(&server, "topic list"), "topic"), json!(["T", "saved"]));
}

#[test]
fn marks_do_not_outlive_their_letters() {
    let (server, mut client) = Server::with_topic("", 1);
    ["a", "b"].iter().for_each(|body| bury(&mut client, body, "k"));
    ok(&server, "group dead-letters G --id b --discard --yes");
    ok(&server, "topic delete %DLQ%G --yes");
    ["c", "d", "e"].iter().for_each(|body| bury(&mut client, body, "k"));
    assert_eq!(listed(&server, ""), "cde");
    ok(&server, "group dead-letters G --id d --discard --yes");
    mentions(&ok(&server, "group delete G --yes"), &["2 dead letters"]);
    server.name_server().call(route("%DONE%G")).expect(17);
}
