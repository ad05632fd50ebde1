//! The one way in which tests start a server. Its flags, ports and directory outlast restarts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::Signal;
use tempfile::TempDir;

use super::ports::Ports;
use super::{Client, Http, Process, Sandbox, chosen_io, request};

/// Keeps a broker small whatever the machine, so that many can run at once.
const SMALL: &str = "--segment-size 8MiB --shards 2";

/// A server that is not running.
pub struct Launch {
    subcommand: &'static str,
    flags: BTreeMap<String, String>,
    sandbox: Sandbox,
    ip: IpAddr,
    ports: Ports,
    dir: TempDir,
}

impl Launch {
    fn new(subcommand: &'static str, ip: IpAddr) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut flags = BTreeMap::from([("--data-dir".into(), dir.path().display().to_string())]);
        flags.extend(chosen_io().map(|io| ("--io".into(), io)));
        Self { subcommand, flags, sandbox: Sandbox::None, ip, ports: Ports::claim(), dir }
    }

    pub fn standalone() -> Self {
        Self::standalone_on(Ipv4Addr::LOCALHOST.into())
    }

    pub fn standalone_on(ip: IpAddr) -> Self {
        let launch = Self::new("standalone", ip).with(SMALL);
        let (broker, name_server) = (launch.broker_address(), launch.name_server_address());
        let launch = launch.set("--listen", broker).set("--namesrv-listen", name_server);
        launch.with("--console off --grpc-listen off")
    }

    pub fn name_server() -> Self {
        let launch = Self::new("namesrv", Ipv4Addr::LOCALHOST.into());
        let address = launch.name_server_address();
        launch.set("--listen", address)
    }

    /// It listens at its [`name_server_address`](Self::name_server_address).
    pub fn controller() -> Self {
        Self { subcommand: "controller", ..Self::name_server() }
    }

    pub fn broker(name_servers: &[SocketAddr]) -> Self {
        let launch = Self::new("broker", Ipv4Addr::LOCALHOST.into()).with(SMALL);
        let address = launch.broker_address();
        let name_servers: Vec<_> = name_servers.iter().map(SocketAddr::to_string).collect();
        launch.set("--listen", address).set("--namesrv", name_servers.join(";"))
    }

    pub fn set(mut self, flag: &str, value: impl Display) -> Self {
        self.flags.insert(flag.into(), value.to_string());
        self
    }

    /// Sets flags that are written as on a command line: `--flush async --shards 1`.
    pub fn with(self, flags: &str) -> Self {
        let words: Vec<_> = flags.split_whitespace().collect();
        words.chunks(2).fold(self, |launch, pair| launch.set(pair[0], pair[1]))
    }

    /// Leaves a flag to the binary's own default.
    pub fn without(mut self, flag: &str) -> Self {
        self.flags.remove(flag);
        self
    }

    pub fn inside(self, sandbox: Sandbox) -> Self {
        Self { sandbox, ..self }
    }

    pub fn broker_address(&self) -> SocketAddr {
        (self.ip, self.ports.broker()).into()
    }

    pub fn vip_address(&self) -> SocketAddr {
        (self.ip, self.ports.vip()).into()
    }

    pub fn name_server_address(&self) -> SocketAddr {
        (self.ip, self.ports.name_server()).into()
    }

    /// Turns on the endpoints that [`http`](Self::http) reaches.
    pub fn watched(self) -> Self {
        let Http(address) = self.http();
        self.set("--http", address)
    }

    pub fn http(&self) -> Http {
        Http((self.ip, self.ports.http()).into())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The log segment that starts at this offset.
    pub fn segment(&self, base: u64) -> PathBuf {
        self.dir().join(format!("commitlog/{base:020}"))
    }

    pub fn spawn(&self) -> Process {
        self.spawn_as(&[self.subcommand], None)
    }

    pub fn spawn_logging_to(&self, log: Option<Stdio>) -> Process {
        self.spawn_as(&[self.subcommand], log)
    }

    /// Runs another command with this server's flags.
    pub fn spawn_as(&self, command: &[&str], log: Option<Stdio>) -> Process {
        let mut arguments = command.to_vec();
        arguments.extend(self.flags.iter().flat_map(|(flag, value)| [flag.as_str(), value]));
        Process::spawn_logging_to(&arguments, self.sandbox, log)
    }

    #[track_caller]
    pub fn start(self) -> Server {
        let mut process = self.spawn();
        assert!(process.becomes_ready(), "the server did not start with {:?}", self.flags);
        Server { process, launch: self }
    }
}

/// A server that is ready. Dropping it kills it, and then removes its directory.
pub struct Server {
    pub process: Process,
    pub launch: Launch,
}

impl Server {
    /// A standalone server, and a connection to its broker, which has the topic `T`.
    #[track_caller]
    pub fn with_topic(flags: &str, queues: u32) -> (Self, Client) {
        let server = Launch::standalone().with(flags).start();
        let client = server.create_topic(queues);
        (server, client)
    }

    /// Creates the topic `T` over a new connection.
    #[track_caller]
    pub fn create_topic(&self, queues: u32) -> Client {
        let mut client = self.broker();
        client.ok(request::put_topic("T", queues));
        client
    }

    pub fn broker(&self) -> Client {
        Client::connect(self.launch.broker_address())
    }

    pub fn name_server(&self) -> Client {
        Client::connect(self.launch.name_server_address())
    }

    /// Sends SIGTERM, and checks for exit code 0.
    #[track_caller]
    pub fn terminate(mut self) -> Launch {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.await_exit().code(), Some(0));
        self.launch
    }

    /// Sends SIGKILL, and checks that this is what ended it.
    #[track_caller]
    pub fn kill(mut self) -> Launch {
        self.process.signal(Signal::KILL);
        assert_eq!(self.process.await_exit().signal(), Some(libc::SIGKILL));
        self.launch
    }
}
