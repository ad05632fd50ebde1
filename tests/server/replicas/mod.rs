//! Masters and slaves.

mod archive;
mod following;
mod identity;
mod in_place;
mod names;
mod offsets;
mod pop;
mod promotion;
mod restoring;
mod waiting;

use serde_json::Value;

use crate::support::request::*;
use crate::support::{
    Backup, Client, Finished, Launch, MIB, Request, Server, eventually, payload, ringmq,
};

const SYNC: &str = "--replication sync";
/// Every few large messages fill a segment, and push an older one out.
const SHORT_LOG: &str = "--segment-size 1MiB --retention-size 2MiB";

/// A name server, and the flags that its nodes share.
struct Site {
    name_server: Server,
    flags: String,
}

impl Site {
    fn new(flags: &str) -> Self {
        Self { name_server: Launch::name_server().start(), flags: flags.into() }
    }

    fn node(&self, id: u32) -> Launch {
        let launch = Launch::broker(&[self.name_server.launch.name_server_address()]);
        launch.with("--name a --shards 1").with(&self.flags).set("--id", id)
    }

    /// A master with the topic `T` of one queue, and a slave that follows it.
    fn pair(&self) -> (Server, Server) {
        let master = self.node(0).start();
        master.create_topic(1);
        let slave = self.node(1).start();
        await_level(&master, &slave);
        (master, slave)
    }

    fn cluster(&self, line: &str) -> Finished {
        ringmq(&format!("cluster {line} -n {}", self.name_server.launch.name_server_address()))
    }

    fn await_route(&self, id: u32, node: &Server) {
        eventually("the route has the node", || {
            let reply = self
                .name_server
                .name_server()
                .call(route("T").with("acceptStandardJsonOnly", true));
            let address = state(node)["address"].take();
            reply.head.code == 0
                && address.is_string()
                && reply.json()["brokerDatas"][0]["brokerAddrs"][id.to_string()] == address
        });
    }
}

/// `Null` while the node is down, or has closed its store.
fn state(node: &Server) -> Value {
    let reply = Client::try_connect(node.launch.broker_address())
        .and_then(|mut client| client.try_call(Request::new(30_010)));
    reply.ok().filter(|it| it.head.code != 14).map_or(Value::Null, |reply| reply.json())
}

/// Waits until the slave has confirmed the master's whole log.
#[track_caller]
fn await_level(master: &Server, slave: &Server) {
    eventually("the slave has the master's log", || {
        let (master, slave) = (state(master), state(slave));
        let mut slaves = master["slaves"].as_array().into_iter().flatten();
        slaves.any(|it| it["address"] == slave["address"] && it["lag_bytes"] == 0)
            && master["outline"]["end"] == slave["outline"]["end"]
            && slave["upstream"]["problem"].is_null()
    });
}

fn send_all(node: &Server, texts: &[&str]) {
    node.broker().call_all(texts.iter().map(|text| send("T", 0, *text)));
}

fn texts(node: &Server) -> Vec<String> {
    node.broker().read_queue("T", 0).iter().map(|record| record.text().into()).collect()
}

fn fill(node: &Server, mebibytes: u64) {
    node.broker().call_all((0..mebibytes * 8).map(|n| send("T", 0, payload(n, MIB / 8))));
}
