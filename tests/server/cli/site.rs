//! Two name servers, and the synchronous pairs `a` and `c`, which have the topic `T` with two queues.

use std::net::SocketAddr;

use super::*;
use crate::support::{Finished, Request, ringmq};

pub struct Site {
    pub name_servers: Vec<Server>,
    /// The master and the slave of `a`, and those of `c`.
    nodes: [Option<Server>; 4],
    addresses: Vec<SocketAddr>,
}

pub const A: usize = 0;
pub const A_SLAVE: usize = 1;
pub const C: usize = 2;
pub const C_SLAVE: usize = 3;

impl Site {
    pub fn new() -> Self {
        let name_servers = vec![Launch::name_server().start(), Launch::name_server().start()];
        let addresses =
            Vec::from_iter(name_servers.iter().map(|it| it.launch.name_server_address()));
        let mut site = Self { name_servers, nodes: Default::default(), addresses };
        for (at, name) in ["a", "a", "c", "c"].into_iter().enumerate() {
            site.start(at, site.launch(name).with("--replication sync").set("--id", at % 2));
        }
        site.await_code("status", 0);
        site.ok("topic create T --queues 2");
        site
    }

    pub fn launch(&self, name: &str) -> Launch {
        Launch::broker(&self.addresses).with("--shards 1").set("--name", name).watched()
    }

    pub fn name_servers(&self) -> String {
        Vec::from_iter(self.addresses.iter().map(SocketAddr::to_string)).join(";")
    }

    pub fn node(&self, at: usize) -> &Server {
        self.nodes[at].as_ref().expect("it runs")
    }

    pub fn start(&mut self, at: usize, launch: Launch) {
        self.nodes[at] = Some(launch.start());
    }

    /// Returns once no name server lists the node.
    pub fn kill(&mut self, at: usize) -> Launch {
        let launch = self.nodes[at].take().expect("it runs").kill();
        let address = format!("\"{}\"", launch.broker_address());
        for server in &self.name_servers {
            eventually("the node has left the routes", || {
                !String::from_utf8_lossy(&server.name_server().ok(Request::new(106)).body)
                    .contains(&address)
            });
        }
        launch
    }

    pub fn run(&self, line: &str) -> Finished {
        ringmq(&format!("{line} --namesrv {}", self.name_servers()))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).expect(0).out
    }

    /// Returns the output.
    #[track_caller]
    pub fn fails(&self, line: &str, parts: &[&str]) -> String {
        let ended = self.run(line).expect(1);
        mentions(&ended.err, parts);
        ended.out
    }

    #[track_caller]
    pub fn await_code(&self, line: &str, code: i32) {
        eventually(line, || self.run(line).code == Some(code));
    }

    /// Each problem's subject and kind.
    pub fn problems(&self) -> Vec<String> {
        let ended = self.run("status --json");
        let problems = ended.json()["problems"].take();
        let problems = problems.as_array().unwrap();
        assert_eq!(ended.code, Some(i32::from(!problems.is_empty())));
        let text = |it: &Value| it.as_str().unwrap().to_owned();
        problems
            .iter()
            .map(|it| format!("{} {}", text(&it["subject"]), text(&it["kind"])))
            .collect()
    }

    /// Gives the group `G` a lag of 1,000 on `a` and 10 on `c`, and waits until the slaves know.
    pub fn with_lag(self) -> Self {
        for (master, count) in [(A, 1000), (C, 10)] {
            let mut client = self.node(master).broker();
            client.call_all((0..count).map(|number| send("T", 0, number.to_string())));
            client.ok(commit_offset("G", "T", 0, 0));
            eventually("the slave has the offset", || {
                let asked = query_offset("G", "T", 0).with("setZeroIfNotFound", false);
                self.node(master + 1).broker().call(asked).head.code == 0
            });
        }
        self
    }
}

pub fn half_message(body: &str) -> Request {
    let properties = [("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", body)];
    send("T", 0, body).with("f", 4).properties(&properties)
}
