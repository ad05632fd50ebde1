//! A master that goes on alone, and the note of that at the name servers.
//!
//! Slaves learn from the log that their master no longer waits for them, so one that is stalled or cut
//! off never does. A promotion without the master finds the note instead.

use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, Outcomes};
use super::node::Result;
use crate::client::request::Request;
use crate::message::LogOffset;
use crate::protocol::RequestCode;
use crate::store::replica::Outline;

const NAMESPACE: &str = "RINGMQ_WENT_ALONE";

/// A place in a log just after the record that says that the master goes on alone.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct WentAlone {
    log_id: u64,
    term: u32,
    offset: LogOffset,
}

impl WentAlone {
    /// Whether this is a copy of that log which ends too early to know.
    pub(crate) fn is_unknown_to(&self, log: &Outline) -> bool {
        log.log_id == self.log_id && (log.end.term, log.end.offset) < (self.term, self.offset)
    }
}

fn about(code: RequestCode, broker: &str) -> Request {
    Request::new(code).field("namespace", NAMESPACE).field("key", broker)
}

impl Cluster {
    /// `log` is the master's, once that goes on alone.
    pub(crate) async fn note_alone(&self, broker: &str, log: &Outline) -> Result<()> {
        let note = WentAlone { log_id: log.log_id, term: log.end.term, offset: log.end.offset };
        let request = about(RequestCode::PUT_VALUE, broker).field("value", serde_json::json!(note));
        let mut outcomes = Outcomes::default();
        for server in &self.name_servers {
            let put = async {
                server.brokers.as_ref().map_err(Clone::clone)?;
                self.client.call(&server.address, &request).await?.ok().map(drop)
            };
            outcomes.note(&format!("the name server {}", server.address), put.await);
        }
        outcomes.conclude()
    }

    /// What the name servers that answer have noted.
    pub(crate) async fn notes_of_alone(&self, broker: &str) -> Vec<WentAlone> {
        let mut notes = Vec::new();
        for server in self.name_servers.iter().filter(|it| it.brokers.is_ok()) {
            let reply =
                self.client.call(&server.address, &about(RequestCode::GET_VALUE, broker)).await;
            let text = reply.and_then(|it| it.ok()?.field::<String>("value"));
            notes.extend(text.ok().and_then(|it| serde_json::from_str::<WentAlone>(&it).ok()));
        }
        notes
    }
}
