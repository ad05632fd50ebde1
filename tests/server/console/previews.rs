//! A change does what its preview has said, however long somebody takes to confirm it.

use super::*;
use crate::support::{bury, wall_clock};

/// What the page's last form would post unseen.
fn hidden_fields(page: Answer) -> String {
    let form = page.body.rsplit_once("<form").unwrap().1;
    let pairs = between(form, "type=\"hidden\" name=\"", "\">");
    let pairs = pairs.iter().map(|it| it.split_once("\" value=\"").unwrap());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

#[test]
fn a_skip_is_of_one_message_and_a_reset_of_the_topics_shown() {
    let (_server, mut client, browser) = standalone(1);
    client.ok(put_topic("U", 1));
    client.call_all((0..9).flat_map(|_| [send("T", 0, "m"), send("U", 0, "m")]));
    client.ok(commit_offset("G", "T", 0, 5));
    let skip = browser.get("/groups/G/reset?topic=T&queue=broker-a/0&offset=6&one=1");
    let skip = hidden_fields(skip.expect(200, &["skip 1 message"])) + "&confirm=G";
    let to_end = hidden_fields(browser.get("/groups/G/reset?to=latest")) + "&confirm=G";
    for moved_to in [2, 7] {
        client.ok(commit_offset("G", "T", 0, moved_to));
        browser.post("/groups/G/reset", &skip).expect(400, &["no longer on that message"]);
    }
    client.ok(commit_offset("G", "U", 0, 1));
    browser.change("/groups/G/reset", &to_end).expect(200, &["skip 2 messages of T."]);
    assert_eq!(["T", "U"].map(|it| client.offset(query_offset("G", it, 0))), [9, 1]);
}

#[test]
fn letters_that_die_after_the_preview_stay_and_no_link_types_the_name() {
    let (_server, mut client, browser) = standalone(1);
    ["a", "b"].iter().for_each(|body| bury(&mut client, body, "k"));
    let preview = browser.get("/groups/G/dispose?how=discard&all=on&confirm=G");
    let discard = hidden_fields(preview.expect(200, &["discard 2 dead letters"]));
    browser.post("/groups/G/dispose", &format!("{discard}&confirm=no")).expect(400, &[]);

    browser.change("/groups/G/dispose", "how=resend&all=on").expect(200, &["Sent 2 dead"]);
    let then = wall_clock();
    eventually("a millisecond has passed", || wall_clock() > then);
    bury(&mut client, "unseen", "k");
    let after = browser.change("/groups/G/dispose", &format!("{discard}&confirm=G"));
    assert_eq!(after.expect(200, &["Discarded 0 dead letters"]).previews(), ["unseen"]);
}

#[test]
fn a_promotion_that_is_confirmed_twice_happens_once() {
    let name_server = Launch::name_server().start();
    let address = name_server.launch.name_server_address();
    let [_master, slave] = [0, 1].map(|id| Launch::broker(&[address]).set("--id", id).start());
    slave.process.await_line(&["following"]);
    let (_process, browser) = console(address, "");
    let preview = browser.sees("/promote?broker=broker-a", &["This will make"]);
    let form = hidden_fields(preview) + "&confirm=broker-a";
    let promoted = format!("{} is the master of broker-a", slave.launch.broker_address());
    browser.change("/promote", &form).expect(200, &[&promoted]);
    browser.sees("/promote?broker=broker-a", &["This will make"]);
    browser.post("/promote", &form).expect(400, &["no longer as shown"]);
}
