//! `ringmq cluster local`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{Process, Sandbox, eventually, ringmq};

/// An address that no other test or run has, since a cluster takes more ports than a claim gives.
fn own_address(port: u16) -> SocketAddr {
    (Ipv4Addr::from(127 << 24 | 1 << 23 | std::process::id()), port).into()
}

fn spawn(address: SocketAddr, dir: &TempDir) -> Process {
    spawn_with(address, dir, &[])
}

fn spawn_with(address: SocketAddr, dir: &TempDir, flags: &[&str]) -> Process {
    let (address, dir) = (address.to_string(), dir.path().to_str().unwrap());
    let words = ["cluster", "local", "--listen", &address, "--data-dir", dir];
    Process::spawn(&[&words, flags].concat(), Sandbox::None)
}

/// The cluster, and the ids of its two name servers and four brokers.
fn start(address: SocketAddr, dir: &TempDir) -> (Process, [i32; 6]) {
    let cluster = spawn(address, dir);
    cluster.await_line(&["The cluster is ready"]);
    let pid = |row: &str| row.rsplit(' ').next()?.parse().ok();
    let pids = Vec::from_iter(cluster.log().lines().take(7).filter_map(pid));
    (cluster, pids.try_into().unwrap())
}

/// What a command prints once it succeeds, which it may not while slaves and routes catch up.
fn persist(name_server: SocketAddr, line: &str) -> String {
    let mut printed = String::new();
    eventually(line, || {
        let finished = ringmq(&format!("{line} --namesrv {name_server}"));
        printed = finished.out;
        finished.code == Some(0)
    });
    printed
}

fn is_running(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn it_survives_a_failover_and_its_children_end_with_it() {
    let (address, dir) =
        (own_address(23_900), TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let run = |line| persist(address, line);
    let (mut cluster, pids) = start(address, &dir);
    run("topic create orders");
    run("produce orders --queue a/0 kept");
    let on_own_address = format!(" {}:", address.ip());
    let row = cluster.log().lines().find(|it| it.starts_with("b-1")).unwrap().to_owned();
    assert_eq!(row.matches(&on_own_address).count(), 2, "it has no gRPC address: {row}");

    kill_process(Pid::from_raw(pids[2]).unwrap(), Signal::KILL).unwrap();
    cluster.await_line(&["a-0 has ended"]);
    cluster.await_line(&["broker --name a --id 0", &format!("--namesrv '{address};")]);
    assert!(run("consume orders --no-wait").starts_with("kept\n"));
    run("cluster promote a");
    cluster.signal(Signal::INT);
    assert_eq!(cluster.await_exit().code(), Some(0));
    assert_eq!(pids.map(is_running), [false; 6]);
    assert!(std::fs::read_to_string(dir.path().join("b-0.log")).unwrap().contains("stopped"));

    // A promotion makes both of a pair replace their processes, which must stay tied.
    let (cluster, pids) = start(address, &dir);
    assert!(run("consume orders --no-wait").starts_with("kept\n"));
    run("cluster promote b");
    cluster.signal(Signal::KILL);
    eventually("no child is left", || !pids.into_iter().any(is_running));
}

#[test]
fn with_controllers_it_heals_by_itself() {
    let (address, dir) =
        (own_address(23_700), TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let run = |line| persist(address, line);
    let mut cluster = spawn_with(address, &dir, &["--failover"]);
    cluster.await_line(&["The cluster is ready"]);
    run("topic create orders");
    run("status");
    run("produce orders --queue a/0 before");

    let replicas = run("cluster replicas");
    let master = replicas.lines().find(|it| it.contains(" master ")).unwrap();
    let master = master.split(' ').find(|it| it.contains(':')).unwrap();
    let row = cluster.log().lines().find(|it| it.contains(master)).unwrap().to_owned();
    let pid = Pid::from_raw(row.rsplit(' ').next().unwrap().parse().unwrap());
    kill_process(pid.unwrap(), Signal::KILL).unwrap();
    cluster.await_line(&["has ended"]);
    run("produce orders --queue a/0 after");
    assert!(run("consume orders --no-wait").starts_with("before\nafter\n"));
    cluster.signal(Signal::INT);
    assert_eq!(cluster.await_exit().code(), Some(0));
}

#[test]
fn a_port_that_is_taken_ends_all_of_it() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let taken = TcpListener::bind(own_address(23_928)).unwrap();
    let failure = spawn(own_address(23_920), &dir).into_failure();
    let cause = format!("b-0 did not start: cannot listen on {}", taken.local_addr().unwrap());
    assert!(failure.contains(&cause), "{failure}");
    eventually("the name server has gone", || TcpListener::bind(own_address(23_920)).is_ok());
}
