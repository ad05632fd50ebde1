//! The brokers of which no process is left. They are in no route, so without this list a tool could
//! not tell that its answer lacks them.

use std::collections::{BTreeMap, VecDeque};

use crate::protocol::bodies::BrokerData;

/// Beyond this many, the broker that was lost first is forgotten.
const MAX_LOST: usize = 256;
/// A broker whose names and address are longer together is not remembered.
const MAX_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub struct Lost(VecDeque<BrokerData>);

impl Lost {
    /// `last` is the id and the address of the broker's last process.
    pub fn add(&mut self, name: &str, cluster: String, last: (i64, String)) {
        if name.len() + cluster.len() + last.1.len() <= MAX_BYTES {
            let broker_addrs = BTreeMap::from([last]);
            self.0.push_back(BrokerData {
                grpc_addrs: None,
                cluster,
                broker_name: name.into(),
                broker_addrs,
            });
            self.0.drain(..self.0.len().saturating_sub(MAX_LOST));
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|it| it.broker_name != name);
    }

    pub fn iter(&self) -> impl Iterator<Item = &BrokerData> {
        self.0.iter()
    }
}
