//! What a command does before it starts its work.

use std::fs::File;
use std::io::Write;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use super::*;
use crate::support::{ringmq, ringmq_with};

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    // Should one be taken, these end the command before it starts or calls anything.
    let local = "local --data-dir /dev/null/none";
    let bench = "bench --output /dev/null/none/run";
    let replay = format!("{bench} --namesrv 127.0.0.1:1 --connections 0 --replay T");
    let table = [
        (format!("cluster {local} --namesrv 127.0.0.1:1"), "--namesrv"),
        (format!("cluster --json {local}"), "--json"),
        (format!("cluster {local} --tls-ca ca.pem"), "--tls-ca"),
        (format!("{bench} --credentials shop.toml"), "--credentials"),
        (format!("{replay} --rate 10"), "--rate"),
        (format!("{replay} --in-flight 1"), "--in-flight"),
    ];
    for (line, flag) in table {
        mentions(&ringmq(&line).expect(2).err, &[&format!("{flag} would have no effect")]);
    }
    // A variable is meant for other commands.
    let variables = [("NAMESRV_ADDR", "127.0.0.1:1"), ("RINGMQ_TLS_CA", "ca.pem")];
    for line in [&format!("cluster {local}"), bench, &replay] {
        mentions(&ringmq_with(line, &variables).expect(1).err, &["/dev/null/none"]);
    }

    let server = Launch::standalone().start();
    feed(&server, "group dead-letters G --yes", "").expect(2, &["--resend"]);
}

#[test]
fn a_hangup_does_not_end_a_server_that_is_still_reading_its_settings() {
    let launch = Launch::name_server();
    let pipe = launch.dir().join("namesrv.toml");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let launch = launch.set("--config", pipe.display());
    let mut process = launch.spawn();
    // This returns once the server has opened the other end.
    let mut settings = File::options().write(true).open(&pipe).unwrap();
    process.signal(Signal::HUP);
    settings.write_all(b"log-level = 'info'").unwrap();
    drop(settings);
    assert!(process.becomes_ready());
}
