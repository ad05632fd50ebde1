//! Pages while servers are away.

use rustix::process::Signal;

use super::*;

#[test]
fn a_console_waits_for_its_cluster_and_says_what_to_start() {
    let name_server = Launch::name_server();
    let address = name_server.name_server_address();
    let (_process, browser) = console(address, "");
    browser.sees("/", &["No name server answers at", &address.to_string(), "tries again"]);
    let _name_server = name_server.start();
    browser.sees("/", &["No broker has registered", "ringmq broker"]);
    let _broker = Launch::broker(&[address]).start();
    browser.sees("/", &["All is well"]);
    browser.sees("/topics", &["There are no topics yet", "ringmq produce"]);
}

#[test]
fn a_broker_that_stalls_or_dies_leaves_the_rest_and_is_named() {
    let name_server = Launch::name_server().start();
    let address = name_server.launch.name_server_address();
    let [_a, b] = ["a", "b"].map(|name| {
        let broker = Launch::broker(&[address]).set("--name", name).start();
        let mut client = broker.create_topic(1);
        client.ok(send("T", 0, format!("on {name}")));
        client.ok(commit_offset("G", "T", 0, 0));
        broker
    });
    let (_process, browser) = console(address, "");
    let check_partial = || {
        const PARTIAL: &str = "This is partial. No node of b answers";
        browser.sees("/", &[PARTIAL, "1 of 2", "broker down"]);
        assert_eq!(browser.sees("/topics/T/messages", &[PARTIAL]).previews(), ["on a"]);
        browser.sees("/topics", &[PARTIAL, "T 1 1 "]);
        browser.sees("/groups", &[PARTIAL, "G T 0 1 "]);
        browser.sees("/groups/G", &[PARTIAL, "≥ 1"]);
    };
    browser.sees("/topics", &["T 2 2 "]);
    b.process.signal(Signal::STOP);
    check_partial();
    b.process.signal(Signal::CONT);
    assert!(!browser.sees("/topics/T/messages", &["on a", "on b"]).text().contains("partial"));

    let _b = b.kill();
    browser.get("/topics/T").expect(200, &["This is partial"]);
    check_partial();
    assert_ne!(browser.post("/topics/T/delete", "confirm=T").status, 303);
    assert_eq!(browser.get("/topics/T/messages").previews(), ["on a"]);
}
