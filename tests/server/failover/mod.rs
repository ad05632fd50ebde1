//! Brokers under controllers.

mod adoption;
mod controllers;
mod elections;
mod forwarding;
mod obstacles;
mod settings;

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::request::*;
use crate::support::{Client, Finished, Launch, Request, Server, eventually, ringmq};

pub const BROKER: &str = "broker-a";

/// A name server, controllers, and the flags that the nodes of one broker share.
pub struct Site {
    name_server: Server,
    pub controllers: Vec<Server>,
    /// As `--controllers` has them.
    pub addresses: String,
    flags: String,
}

/// The nodes of the broker, once all are in its sync set.
pub struct Nodes {
    pub master: Server,
    pub slaves: Vec<Server>,
}

fn start_controllers(launches: Vec<Launch>) -> (Vec<Server>, String) {
    let addresses = Vec::from_iter(launches.iter().map(|it| it.name_server_address().to_string()));
    let addresses = addresses.join(";");
    let start = |it: Launch| it.set("--controllers", &addresses).watched().start();
    (launches.into_iter().map(start).collect(), addresses)
}

impl Site {
    pub fn new(controllers: usize, flags: &str) -> Self {
        let launches = (0..controllers).map(|_| Launch::controller());
        let (controllers, addresses) = start_controllers(launches.collect());
        Self {
            name_server: Launch::name_server().start(),
            controllers,
            addresses,
            flags: flags.into(),
        }
    }

    /// A node without `--controllers`.
    fn manual(&self) -> Launch {
        let launch = Launch::broker(&[self.name_server.launch.name_server_address()]);
        launch.with("--shards 1 --memory 64MiB --replication sync").with(&self.flags).watched()
    }

    fn node(&self) -> Launch {
        self.manual().set("--controllers", &self.addresses)
    }

    /// With the topic `T`, of one queue.
    pub fn start(&self, count: usize) -> Nodes {
        let nodes = settle((0..count).map(|_| self.node().start()).collect());
        nodes.master.create_topic(1);
        nodes
    }

    pub fn run(&self, line: &str) -> Finished {
        ringmq(&format!("{line} -n {}", self.name_server.launch.name_server_address()))
    }

    /// Waits until `ringmq status` has a problem of this kind, and returns its cause and its cure.
    #[track_caller]
    fn await_problem(&self, kind: &str) -> String {
        let mut found = None;
        eventually(&format!("the status has {kind}"), || {
            let status = self.run("status --json").json();
            found = status["problems"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["kind"] == kind)
                .cloned();
            found.is_some()
        });
        found.map(|it| format!("{}; {}", it["cause"], it["cure"])).unwrap()
    }

    fn routed_master(&self) -> Value {
        let reply =
            self.name_server.name_server().ok(route("T").with("acceptStandardJsonOnly", true));
        reply.json()["brokerDatas"][0]["brokerAddrs"]["0"].take()
    }
}

/// `Null` while the node is down, or has closed its store.
fn state(node: &Server) -> Value {
    let reply = Client::try_connect(node.launch.broker_address())
        .and_then(|mut client| client.try_call(Request::new(30_010)));
    reply.ok().filter(|it| it.head.code == 0).map_or(Value::Null, |reply| reply.json())
}

fn term(node: &Server) -> u64 {
    state(node)["standing"]["term"].as_u64().unwrap()
}

fn address(node: &Server) -> String {
    node.launch.broker_address().to_string()
}

fn leads(node: &Server) -> bool {
    node.launch.http().get("/readyz?master").is_some_and(|(status, _)| status == 200)
}

/// Waits until one of `nodes` leads, and they are the whole sync set, sound and level.
#[track_caller]
pub fn settle(mut nodes: Vec<Server>) -> Nodes {
    let mut master = None;
    eventually("the nodes are the sync set", || {
        master = nodes.iter().position(leads);
        let Some(own) = master.map(|at| state(&nodes[at])) else { return false };
        let members = own["failover"]["members"].as_array().cloned().unwrap_or_default();
        members.len() == nodes.len()
            && nodes.iter().map(state).all(|it| {
                let control = &it["standing"]["control"];
                it["outline"]["end"] == own["outline"]["end"]
                    && control["is_unsound"] == false
                    && members.contains(&control["slave_id"])
            })
    });
    Nodes { master: nodes.remove(master.unwrap()), slaves: nodes }
}

pub fn with(mut nodes: Vec<Server>, other: Server) -> Vec<Server> {
    nodes.push(other);
    nodes
}

fn wipe(node: Launch) -> Launch {
    fs::remove_dir_all(node.dir()).unwrap();
    node
}

pub fn send_all(node: &Server, texts: &[&str]) {
    node.broker().call_all(texts.iter().map(|text| send("T", 0, *text)));
}

/// Waits until the node shows so many messages.
#[track_caller]
fn texts(node: &Server, count: usize) -> Vec<String> {
    let mut client = node.broker();
    eventually("the node shows the messages", || {
        let reply = client.call(max_offset("T", 0));
        reply.head.code == 0 && reply.number("offset") >= count as u64
    });
    client.read_queue("T", 0).iter().map(|record| record.text().into()).collect()
}
