//! `ringmq cluster local`: a small cluster of child processes, to try things on.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::bench::cannot_write;
use crate::cli::broker_flags::DEFAULT_NAME_SERVER;
use crate::cli::session::{Outcome, fail, interruption, note};
use crate::cli::table::{listing, print};
use crate::cli::values;
use crate::runtime::cpus::CpuList;
use crate::runtime::host::OwnedChild;

const PORTS: u16 = 10;
/// Each broker's name, its id, and how far its port is from the first. A broker also takes the port
/// 2 below its own.
const BROKERS: [(&str, u8, u16); 4] = [("a", 0, 4), ("a", 1, 5), ("b", 0, 8), ("b", 1, 9)];
/// With `--failover`: one broker's three nodes, and the controllers.
const REPLICAS: [u16; 3] = [4, 5, 8];
const CONTROLLERS: [u16; 3] = [1, 7, 9];
const SMALL: &str = "--replication sync --memory 64MiB --segment-size 16MiB";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(after_help = "\
Its servers are open and its own, so it refuses --namesrv, --json and the flags for security.

Examples:
  ringmq cluster local
  ringmq cluster local --failover
  ringmq cluster local --listen 127.0.0.1:20000 --data-dir /tmp/trial")]
pub struct LocalCommand {
    /// Where the first name server listens. The other servers take the next nine ports, and gRPC any that are free
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_NAME_SERVER, value_parser = first_address)]
    listen: SocketAddr,

    /// Where each server gets a directory and a log. They are kept for the next run
    #[arg(long, value_name = "DIR", default_value = "ringmq-cluster")]
    data_dir: PathBuf,

    /// Run a name server, three controllers, and one broker of three nodes that heals itself
    #[arg(long)]
    failover: bool,
}

fn first_address(text: &str) -> Result<SocketAddr, String> {
    let (address, last) = (values::address(text)?, u16::MAX - (PORTS - 1));
    if address.ip().is_unspecified() || !(1..=last).contains(&address.port()) {
        return Err(format!("write one address of this host, with a port from 1 to {last}"));
    }
    Ok(address)
}

impl LocalCommand {
    pub async fn run(self) -> Outcome {
        let (interrupted, mut nodes) = (interruption()?, Vec::new());
        let outcome = tokio::select! {
            _ = interrupted => Ok(()),
            outcome = self.serve(&mut nodes) => outcome,
        };
        // The brokers go first, while they have name servers to take leave of.
        let first_broker = nodes.iter().take_while(|it| !it.is_broker).count();
        let (others, brokers) = nodes.split_at_mut(first_broker);
        stop(brokers).await;
        stop(others).await;
        outcome
    }

    async fn serve(&self, nodes: &mut Vec<Node>) -> Outcome {
        let dir = std::path::absolute(&self.data_dir)?;
        fs::create_dir_all(&dir)
            .map_err(|error| fail(format!("cannot make {}: {error}", dir.display())))?;
        if self.failover {
            return self.serve_with_controllers(&dir, nodes).await;
        }
        for at in 0..2 {
            let name = format!("namesrv-{}", at + 1);
            nodes.push(Node::spawn(&dir, name, self.address(at), "namesrv")?);
        }
        // Until the name servers have their ports, a broker could register with somebody else's.
        await_ready(nodes).await?;
        let name_servers = format!("{};{}", self.address(0), self.address(1));
        let (cores, any_port) = (CpuList::allowed()?, SocketAddr::new(self.listen.ip(), 0));
        for ((name, id, at), core) in BROKERS.into_iter().zip(cores.as_slice().iter().cycle()) {
            let words = format!(
                "broker --name {name} --id {id} --namesrv {name_servers} --grpc-listen {any_port} --cores {core} {SMALL}"
            );
            nodes.push(Node::spawn(&dir, format!("{name}-{id}"), self.address(at), &words)?);
        }
        await_ready(nodes).await?;
        print(&(table(nodes) + &manual_guide(&name_servers, &dir)))?;
        watch(nodes).await
    }

    async fn serve_with_controllers(&self, dir: &Path, nodes: &mut Vec<Node>) -> Outcome {
        let name_server = self.address(0);
        nodes.push(Node::spawn(dir, "namesrv-1".into(), name_server, "namesrv")?);
        let controllers = CONTROLLERS.map(|at| self.address(at).to_string()).join(";");
        for (number, at) in (1..).zip(CONTROLLERS) {
            let words = format!("controller --controllers {controllers}");
            nodes.push(Node::spawn(dir, format!("controller-{number}"), self.address(at), &words)?);
        }
        await_ready(nodes).await?;
        let (cores, any_port) = (CpuList::allowed()?, SocketAddr::new(self.listen.ip(), 0));
        for ((number, at), core) in (1..).zip(REPLICAS).zip(cores.as_slice().iter().cycle()) {
            let words = format!(
                "broker --name a --controllers {controllers} --namesrv {name_server} --grpc-listen {any_port} --cores {core} {SMALL}"
            );
            nodes.push(Node::spawn(dir, format!("a-node-{number}"), self.address(at), &words)?);
        }
        await_ready(nodes).await?;
        print(&(table(nodes) + &failover_guide(name_server, dir)))?;
        watch(nodes).await
    }

    fn address(&self, distance: u16) -> SocketAddr {
        SocketAddr::new(self.listen.ip(), self.listen.port() + distance)
    }
}

struct Node {
    name: String,
    address: SocketAddr,
    is_broker: bool,
    /// The command line that starts the node, quoted for a shell.
    line: String,
    child: OwnedChild,
    /// Open at what this run has logged and nobody has read.
    log: File,
    logged: String,
}

impl Node {
    fn spawn(dir: &Path, name: String, address: SocketAddr, words: &str) -> io::Result<Self> {
        let path = dir.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&path);
        let output = output.map_err(|error| cannot_write(&path, error))?;
        let mut log = File::open(&path)?;
        log.seek(SeekFrom::End(0))?;
        let mut command = Command::new(std::env::current_exe()?);
        // Variables such as RINGMQ_HTTP or RINGMQ_TLS_CA are meant for other servers and commands.
        command.env_clear();
        command.args(words.split(' ')).args(["--listen", &address.to_string(), "--data-dir"]);
        command.arg(dir.join(&name)).stdin(Stdio::null()).stdout(Stdio::null()).stderr(output);
        let line = [command.get_program()].into_iter().chain(command.get_args());
        let line = Vec::from_iter(line.map(|word| quoted(&word.to_string_lossy()))).join(" ");
        let child = OwnedChild::spawn(&mut command)?;
        Ok(Self {
            name,
            address,
            is_broker: words.starts_with("broker"),
            line,
            child,
            log,
            logged: String::new(),
        })
    }

    fn is_ready(&mut self) -> Outcome<bool> {
        let (has_ended, mut bytes) = (self.has_ended(), Vec::new());
        self.log.read_to_end(&mut bytes)?;
        self.logged += &String::from_utf8_lossy(&bytes);
        if has_ended {
            return Err(fail(format!("{} did not start: {}", self.name, self.last_words())));
        }
        Ok(self.logged.contains("is ready"))
    }

    fn grpc_address(&self) -> Option<&str> {
        self.logged.split_once("gRPC on ")?.1.split(' ').next()
    }

    fn last_words(&self) -> &str {
        self.logged.lines().last().unwrap_or("it said nothing").trim_start_matches("error: ")
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.0.try_wait(), Ok(None))
    }
}

fn quoted(word: &str) -> String {
    match word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:".contains(it)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

async fn await_ready(nodes: &mut [Node]) -> Outcome {
    let began = Instant::now();
    loop {
        // All nodes are asked, since one may be waiting for another that has failed.
        let ready = nodes.iter_mut().map(Node::is_ready).collect::<Outcome<Vec<_>>>()?;
        let Some(late) = ready.iter().position(|it| !it).map(|at| &nodes[at]) else {
            return Ok(());
        };
        if began.elapsed() > START_LIMIT {
            return Err(fail(format!("{} is still not ready: {}", late.name, late.last_words())));
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Reports each node that ends, for as long as one is left.
async fn watch(nodes: &mut [Node]) -> Outcome {
    let mut running = Vec::from_iter(nodes);
    while !running.is_empty() {
        sleep(POLL_INTERVAL * 10).await;
        for Node { name, line, .. } in running.extract_if(.., |node| node.has_ended()) {
            note(&format!("{name} has ended. This starts it again, in another terminal:"));
            note(&format!("  {line}"));
        }
    }
    Err(fail("all the servers have ended"))
}

async fn stop(nodes: &mut [Node]) {
    let began = Instant::now();
    while !nodes.iter_mut().all(Node::has_ended) && began.elapsed() < STOP_LIMIT {
        // A further signal keeps a master from staying on for its clients.
        for node in nodes.iter_mut() {
            // The id of a child that has been waited for may be another process's by now.
            if !node.has_ended() {
                for signal in [Signal::TERM, Signal::CONT] {
                    let _ = kill_process(Pid::from_child(&node.child.0), signal);
                }
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn table(nodes: &[Node]) -> String {
    let row = |it: &Node| {
        let grpc = it.grpc_address().unwrap_or("-").into();
        vec![it.name.clone(), it.address.to_string(), grpc, it.child.0.id().to_string()]
    };
    listing(&["server", "address", "gRPC", ">pid"], nodes.iter().map(row))
}

fn failover_guide(name_server: SocketAddr, dir: &Path) -> String {
    let dir = dir.display();
    format!(
        "
The controllers have made one of the three nodes of broker a its master. Their data and logs are in
{dir}. Try this in another terminal:

  export NAMESRV_ADDR={name_server}
  ringmq produce orders one two three
  ringmq cluster replicas            # shows which address is the master's
  kill -9 PID                        # that of the master
  ringmq produce orders four         # another node has taken over
  ringmq consume orders --no-wait    # nothing is lost
  ringmq cluster replicas
  ringmq console                     # prints a link for your browser

The cluster is ready. Ctrl-C ends it.
"
    )
}

fn manual_guide(name_servers: &str, dir: &Path) -> String {
    let dir = dir.display();
    format!(
        "
Brokers a and b have a master and a slave each. Their data and logs are in {dir}.
Try this in another terminal:

  export NAMESRV_ADDR='{name_servers}'
  ringmq topic create orders
  ringmq produce orders --spread one two three four five six seven eight
  ringmq cluster replicas
  kill -9 PID                        # that of the master of a
  ringmq consume orders --no-wait    # its slave serves its queues
  ringmq cluster promote a
  ringmq console                     # prints a link for your browser

The cluster is ready. Ctrl-C ends it.
"
    )
}
