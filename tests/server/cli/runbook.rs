//! docs/runbook.md, run as it is written.

use std::path::Path;

use super::site::*;
use super::*;

const PAGE: &str = include_str!("../../../docs/runbook.md");
const ALERTS: &str = include_str!("../../../deploy/prometheus/alerts.yml");
const STATUS: &str = include_str!("../../../src/client/admin/status.rs");

/// The titles of the sections that one test runs, in order.
const FAULTS: [&str; 5] = [
    "A slave is down or behind",
    "A master is down",
    "A synchronous master has no slave",
    "A whole broker is down",
    "A name server is down",
];
const JOBS: [&str; 11] = [
    "A server is not ready",
    "Sends are slow",
    "A limit is near",
    "Certificates and access rules",
    "Trace a message",
    "A group is behind",
    "A group has dead letters",
    "Pending timers and transactions",
    "Copy a topic",
    "Add a broker",
    "Take a broker out, or back",
];

fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    PAGE.split("\n## ").skip(1).map(|section| section.split_once('\n').unwrap())
}

/// Runs a section's commands in one shell, answers yes on its terminal, and returns what they print.
#[track_caller]
fn follow(site: &Site, title: &str, broker: &str, variables: &[(&str, String)]) -> String {
    let (_, text) = sections().find(|it| it.0 == title).expect("the page has the section");
    let script =
        String::from_iter(text.split("```sh").skip(1).map(|it| it.split("```").next().unwrap()));
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let keyboard = pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    let mut screen = File::from(screen);
    screen.write_all("y\n".repeat(10).as_bytes()).unwrap();
    let binary = Path::new(env!("CARGO_BIN_EXE_ringmq"));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-eu", "-c", &script]).env_clear().envs(variables.iter().cloned());
    shell.env("PATH", binary.parent().unwrap()).env("NAMESRV_ADDR", site.name_servers());
    shell.envs([
        ("BROKER", broker),
        ("TOPIC", "T"),
        ("GROUP", "G"),
        ("QUEUE", "a/0"),
        ("KEY", "k"),
    ]);
    let ended =
        shell.current_dir(site.name_servers[0].launch.dir()).stdin(keyboard).output().unwrap();
    let shown = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert!(ended.status.success(), "{title}:\n{shown}");
    shown
}

#[test]
fn the_page_has_every_alert_and_every_kind_and_the_tests_every_section() {
    let alerts = ALERTS.split("- alert: ").skip(1).map(|it| it.lines().next().unwrap());
    let kinds = STATUS.split(".add(").skip(1).map(|it| it.split('"').nth(1).unwrap());
    assert!(alerts.clone().count() > 15 && kinds.clone().count() > 15);
    alerts.chain(kinds).for_each(|name| mentions(PAGE, &[&format!("`{name}`")]));
    sections().for_each(|(title, _)| {
        assert!(FAULTS.contains(&title) || JOBS.contains(&title), "{title}")
    });
}

#[test]
fn its_steps_mend_each_fault() {
    let (mut site, [slave_down, master_down, no_slave, broker_down, name_server_down]) =
        (Site::new(), FAULTS);
    let slave = site.kill(C_SLAVE);
    eventually("the master misses it", || site.problems().contains(&"broker c no_slave".into()));
    follow(&site, slave_down, "c", &[]);
    assert_eq!(site.problems(), ["broker c no_slave"]);
    site.start(C_SLAVE, slave);

    let master = site.kill(A);
    mentions(&follow(&site, master_down, "a", &[]), &["is the master of a", "code 11"]);
    follow(&site, no_slave, "a", &[]);
    site.ok("produce T x --queue a/0");
    assert_eq!(site.problems(), ["broker a alone"]);
    site.start(A, master);
    site.await_code("status", 0);

    let _ports = [site.kill(C), site.kill(C_SLAVE)];
    mentions(&follow(&site, broker_down, "c", &[]), &["All is well"]);
    let _ports = site.name_servers.remove(1).kill();
    mentions(&follow(&site, name_server_down, "a", &[]), &["without a name server", " up "]);
}

#[test]
fn its_steps_do_each_job() {
    let site = Site::new().with_lag();
    let (master, [unready, slow, limit, reload, message, behind, dead, pending, copy, add, drain]) =
        (site.node(A), JOBS);
    let config = master.launch.dir().join("broker.toml");
    let (dir, listen) = (master.launch.dir(), master.launch.broker_address());
    std::fs::write(&config, format!("data-dir = {dir:?}\nlisten = '{listen}'\nshards = 1\n"))
        .unwrap();
    let variables = [
        ("HTTP", master.launch.http().0.to_string()),
        ("PID", master.process.id().to_string()),
        ("CONFIG", config.display().to_string()),
        ("ID", "one".into()),
    ];
    let follow =
        |title, broker, parts: &[&str]| mentions(&follow(&site, title, broker, &variables), parts);
    follow(unready, "a", &["free_space"]);
    follow(slow, "a", &["write", "slave"]);
    follow(limit, "a", &["1,010"]);
    follow(reload, "a", &["All is well"]);
    master.process.await_line(&["nothing to reload"]);

    [("one", "k"), ("two", "j")].iter().for_each(|(id, key)| bury(&mut master.broker(), id, key));
    follow(message, "a", &["G (dead letter)"]);
    follow(behind, "a", &["is on the message", "skip 1 message", "skip 1,011 messages"]);
    follow(dead, "a", &["Sent 1 dead letter", "Discarded 1 dead letter"]);
    site.ok("produce T later --key k --delay 1h");
    master.broker().ok(half_message("half"));
    follow(pending, "a", &["Cancelled 1 timer", "Cancelled 1 undecided transaction"]);
    follow(copy, "a", &["Sent 1,012 messages to T-copy"]);
    let _new = site.launch("d").start();
    follow(add, "d", &["Created T with 2 queues on d", "start at offset 0 there: G"]);
    follow(drain, "d", &["d is safe to switch off", "may write to d again"]);
}
