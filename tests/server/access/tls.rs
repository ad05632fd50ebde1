//! TLS on the servers' ports, with the library and the command line as its clients.

use std::net::ToSocketAddrs;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};
use ringmq::client::{Client, Message};
use rustix::process::Signal;

use super::Files;
use crate::support::request::*;
use crate::support::{Launch, MIB, PATIENCE, Server, assert_mentions, payload, ringmq, wall_clock};

const SERVER: &str = "--tls-cert @cert --tls-key @key --tls-ca @ca";

/// Writes a new authority `ca`, and its `cert` and `key` for 127.0.0.1, each name after `prefix`.
pub fn issue(files: &Files, prefix: &str) {
    issue_for(files, prefix, &["127.0.0.1"]);
}

fn issue_for(files: &Files, prefix: &str, hosts: &[&str]) {
    issue_dated(files, prefix, hosts, |_| {});
}

fn issue_dated(files: &Files, prefix: &str, hosts: &[&str], date: impl Fn(&mut CertificateParams)) {
    let [authority_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, format!("{prefix}authority"));
    files.write(&format!("{prefix}ca"), authority.self_signed(&authority_key).unwrap().pem());
    let mut leaf =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
    date(&mut leaf);
    let certificate = leaf.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
    files.write(&format!("{prefix}cert"), certificate.pem());
    files.write(&format!("{prefix}key"), key.serialize_pem());
}

fn start(flags: &str) -> (Files, Server) {
    let files = Files::new();
    issue(&files, "");
    let server = Launch::standalone().with(&files.flags(&format!("{SERVER} {flags}"))).start();
    (files, server)
}

#[tokio::test]
async fn messages_of_every_size_pass_while_another_handshake_stalls() {
    let (files, server) = start("--access @rules --tls-client-ca @ca --shards 1 --memory 64MiB");
    let mut stalled = server.broker();
    stalled.write(&[0x16, 3, 1, 2]).unwrap();
    let read = |name| std::fs::read(files.path(name)).unwrap();
    let builder = Client::builder(&server.launch.name_server_address().to_string())
        .timeout(PATIENCE)
        .credentials("shop", "shop-secret")
        .tls_ca(read("ca"))
        .tls_identity(read("cert"), read("key"));
    assert!(!format!("{builder:?}").contains("-secret"));
    let client = builder.build().unwrap();
    let producer = client.producer().build();
    let sizes = (0..40).map(|step| 16_000 + 11 * step).chain([1, 2000, 300_000, 4 * MIB, 1]);
    let mut bodies = Vec::from_iter(sizes.enumerate().map(|(at, size)| payload(at as u64, size)));
    for body in &bodies {
        producer.send(Message::new("T", body.clone())).await.unwrap();
    }
    let mut consumer = client.consumer("G").subscribe("T").build().await.unwrap();
    while !bodies.is_empty() {
        let delivery = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
        let body = delivery.body().unwrap();
        bodies.swap_remove(bodies.iter().position(|it| it[..] == body[..]).unwrap());
        delivery.ack();
    }
    consumer.shutdown().await.unwrap();
}

#[test]
fn enforcing_closes_plain_connections_and_those_without_a_trusted_certificate() {
    let (files, server) = start("--tls-client-ca @ca");
    issue(&files, "other-");
    assert!(server.broker().try_call(max_offset("T", 0)).is_err());
    assert!(server.name_server().try_call(route("T")).is_err());
    server.process.await_line(&["does not use TLS"]);
    let (broker, name_server) =
        (server.launch.broker_address(), server.launch.name_server_address());
    for command in [format!("latency --broker {broker}"), format!("topic list -n {name_server}")] {
        let run = |flags: &str| ringmq(&files.flags(&format!("{command} {flags}")));
        run(SERVER).expect(0);
        run("--tls-ca @ca").expect(1);
        run("--tls-ca @ca --tls-cert @other-cert --tls-key @other-key").expect(1);
        assert!(run("--tls-ca @other-ca").expect(1).err.contains("UnknownIssuer"));
    }
}

#[test]
fn permissive_takes_both_kinds_and_a_hangup_changes_the_certificate() {
    let (files, server) = start("--tls-mode permissive");
    server.create_topic(1).ok(send("T", 0, "plain"));
    let address = server.launch.name_server_address();
    let consume = |ca: &str| {
        ringmq(&files.flags(&format!("consume T --offset 0 --count 1 -n {address} --tls-ca @{ca}")))
    };
    std::fs::copy(files.path("ca"), files.path("old-ca")).unwrap();
    files.write("key", "-----BEGIN hunter2");
    server.process.signal(Signal::HUP);
    server.process.await_line(&["keeping the old certificates", "no private key"]);
    assert_eq!(consume("old-ca").expect(0).out, "plain\n");
    issue(&files, "");
    server.process.signal(Signal::HUP);
    server.process.await_line(&["reloaded the certificates"]);
    consume("ca").expect(0);
    consume("old-ca").expect(1);
    assert!(!server.process.log().contains("hunter2"));
}

#[test]
fn the_benchmark_signs_and_encrypts() {
    let (files, server) = start("--access @rules");
    let address = server.launch.name_server_address();
    let line =
        format!("bench --json --messages 20k --namesrv {address} --tls-ca @ca --credentials @root");
    let run = ringmq(&files.flags(&line)).expect(0).json();
    assert_eq!([&run["messages"], &run["errors"], &run["lost"]], [20_000, 0, 0]);
}

#[test]
fn routes_carry_the_address_if_the_certificate_lacks_the_name() {
    let files = Files::new();
    let ip = ("localhost", 0).to_socket_addrs().unwrap().next().unwrap().ip();
    let (address, mut launch) = (ip.to_string(), Launch::standalone_on(ip));
    let by_name = format!("localhost:{}", launch.broker_address().port());
    let by_address = launch.broker_address().to_string();
    for (hosts, expected) in [(&[&*address][..], by_address), (&[&address, "localhost"], by_name)] {
        issue_for(&files, "", hosts);
        let flags = format!("{SERVER} --tls-mode permissive --advertise localhost");
        let server = launch.with(&files.flags(&flags)).start();
        server.create_topic(1);
        assert!(server.name_server().ok(route("T")).text().contains(&expected));
        let name_server = server.launch.name_server_address();
        ringmq(&files.flags(&format!("produce T a -n {name_server} --tls-ca @ca"))).expect(0);
        launch = server.terminate();
    }
}

#[test]
fn a_certificate_outside_its_dates_fails_the_checks_and_replaces_no_working_one() {
    let files = Files::new();
    let lasting = |seconds: i64| {
        let end = (wall_clock() / 1000).strict_add_signed(seconds);
        issue_dated(&files, "", &["127.0.0.1"], |it| {
            it.not_after = date_time_ymd(1970, 1, 1) + Duration::from_secs(end)
        });
    };
    lasting(3 * 86_400);
    std::fs::copy(files.path("ca"), files.path("old-ca")).unwrap();
    let server = Launch::standalone().watched().with(&files.flags(SERVER)).start();
    let status = || {
        let line = format!("status -n {} --tls-ca @old-ca", server.launch.name_server_address());
        ringmq(&files.flags(&line)).expect(1).out
    };
    assert_mentions(&status(), &["[certificate]", "has 2days 23h left"]);
    files.write("config", files.flags("tls-cert = '@cert'\ntls-key = '@key'\ndata-dir = '@data'"));
    let checks = ["config check @config", "doctor --listen 127.0.0.1:0 --config @config"];
    let [checked, examined] = checks.map(|line| ringmq(&files.flags(line)).expect(0).out);
    assert!(checked.contains("tls-cert") && examined.contains("warning  certificate"));

    lasting(-60);
    for ended in checks.map(|line| ringmq(&files.flags(line)).expect(1)) {
        assert_mentions(&(ended.out + &ended.err), &["the certificate expired at", "renew it"]);
    }
    server.process.signal(Signal::HUP);
    server.process.await_line(&["keeping the old certificates", "expired at"]);
    assert_mentions(&status(), &["[reload]", "expired at"]);
    let page = server.launch.http().scrape();
    let [left, failed, failures] =
        ["certificate_remaining_seconds", "last_reload_failed", "failed_reloads_total"]
            .map(|name| page.one(&format!("ringmq_{name}"), "node_id=\"broker-a\""));
    assert!((2.9..=3.0).contains(&(left / 86_400.0)) && (failed, failures) == (1.0, 1.0));

    // Java's clients do not check a server's certificate by default, so a start goes on.
    let launch = server.terminate().with("--tls-mode permissive").without("--tls-ca");
    launch.start().process.await_line(&["ERROR", "expired at"]);
}
