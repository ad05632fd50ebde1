//! What a service manager hears on its NOTIFY_SOCKET.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::Signal;

use crate::support::request::route;
use crate::support::{Client, Launch, PATIENCE, Sandbox, ringmq};

struct Manager {
    socket: UnixDatagram,
    sandbox: Sandbox,
}

impl Manager {
    /// The name is abstract, since a path under `target` may be too long for a socket.
    fn new(test: &str) -> Self {
        let name = format!("ringmq-{test}-{}", std::process::id());
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, sandbox: Sandbox::Managed(format!("@{name}").leak()) }
    }

    fn next(&self) -> String {
        let mut bytes = [0; 4096];
        let length = self.socket.recv(&mut bytes).expect("a notice");
        String::from_utf8(bytes[..length].into()).unwrap()
    }

    /// The next notice that is more than a status.
    fn next_state(&self) -> String {
        let notice = std::iter::repeat_with(|| self.next()).find(|it| !it.starts_with("STATUS="));
        notice.unwrap().lines().next().unwrap().into()
    }
}

#[test]
fn a_server_answers_once_it_is_ready_outlasts_a_reload_and_says_when_it_stops() {
    let manager = Manager::new("stop");
    let launch = Launch::standalone().inside(manager.sandbox);
    let mut process = launch.spawn();
    assert_eq!(manager.next_state(), "READY=1");
    process.signal(Signal::HUP);
    Client::connect(launch.name_server_address()).ok(route("TBW102"));
    process.signal(Signal::TERM);
    assert_eq!(manager.next_state(), "STOPPING=1");
    assert_eq!(process.await_exit().code(), Some(0));
}

#[test]
fn a_slave_says_what_it_waits_for_and_a_change_of_role_is_no_stop() {
    let (manager, name_server) = (Manager::new("role"), Launch::name_server().start());
    let address = name_server.launch.name_server_address();
    let node = |id| Launch::broker(&[address]).with("--name a --shards 1").set("--id", id);
    let slave = node(1).inside(manager.sandbox);
    let process = slave.spawn();
    let waiting = manager.next();
    assert!(waiting.starts_with("STATUS=waiting for a seed: "), "{waiting}");

    let master = node(0);
    let _master_process = master.spawn();
    assert_eq!(manager.next_state(), "READY=1");
    // A slave is ready before its master or the name server knows of it.
    process.await_line(&["following"]);
    ringmq(&format!("cluster promote a -n {address}")).expect(0);
    process.await_line(&["it is the master of term 1"]);
    // The manager has heard of no reload and no stop before this one.
    process.signal(Signal::TERM);
    assert_eq!(manager.next_state(), "STOPPING=1");
    process.await_line(&["stopped"]);
}

#[test]
fn a_manager_that_is_not_there_costs_only_a_warning() {
    let server = Launch::name_server().inside(Sandbox::Managed("/nonexistent/notify")).start();
    server.process.await_line(&["cannot notify", "/nonexistent/notify"]);
    server.terminate();
}
