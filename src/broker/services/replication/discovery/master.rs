//! How a slave reaches and greets its master, for a seed or to follow it.

use std::io;
use std::time::Duration;

use serde_json::json;

use super::Discovery;
use crate::broker::Config;
use crate::broker::features::replication::{Hello, Report, Verdict, Welcome};
use crate::client::Client;
use crate::client::request::{Reply, Request};
use crate::protocol::RequestCode;
use crate::store::replica::{Outline, ReplicaState};

/// A slave tries its master this often.
pub const RETRY_EVERY: Duration = Duration::from_millis(200);
/// The longest address that a master of the first release takes in a greeting.
const SHORT_ADDRESS_BYTES: usize = 64;

/// A slave's connection to its master. Dropping it closes the connection.
pub struct Master {
    client: Client,
    pub address: String,
}

impl Master {
    const PATIENCE: Duration = Duration::from_secs(5);

    /// The report of the master to follow, for a slave that has heard of `term`.
    pub async fn find(
        config: &Config,
        discovery: &Discovery,
        known: impl IntoIterator<Item = String>,
        term: u32,
    ) -> io::Result<Report> {
        discovery.master(known, term).await.ok_or_else(|| {
            let (name, servers) = (&config.name, config.name_servers.join(";"));
            io::Error::other(format!(
                "{servers} lists no RingMQ master of {name} that answers; \
                 a secured one needs --credentials and --tls-ca"
            ))
        })
    }

    pub fn at(config: &Config, address: String) -> io::Result<Self> {
        Self::with_patience(config, address, Self::PATIENCE)
    }

    pub fn with_patience(config: &Config, address: String, patience: Duration) -> io::Result<Self> {
        let client =
            Client::builder(&address).timeout(patience).build_with(config.security.dialer.clone());
        Ok(Self { client: client.map_err(io::Error::other)?, address })
    }

    pub async fn ask(&self, request: &Request) -> io::Result<Reply> {
        self.client.call(&self.address, request).await.and_then(Reply::ok).map_err(io::Error::other)
    }

    /// A verdict that refuses is an error.
    pub async fn greet(
        &self,
        config: &Config,
        &ReplicaState { id, term, .. }: &ReplicaState,
        outline: Option<Outline>,
    ) -> io::Result<Welcome> {
        let (name, mut address) = (config.name.clone(), config.route_address());
        let long_address = (address.len() > SHORT_ADDRESS_BYTES)
            .then(|| std::mem::replace(&mut address, config.advertise.to_string()));
        let hello = json!(Hello {
            name,
            id,
            address,
            long_address,
            term,
            outline,
            reads: Hello::own_reads()
        });
        let reply = self.ask(&Request::new(RequestCode::FOLLOW).json(&hello)).await?;
        match reply.json().map_err(io::Error::other)? {
            Welcome { verdict: Verdict::Refuse(why), .. } => {
                Err(io::Error::other(format!("{} refuses: {why}", self.address)))
            }
            welcome => Ok(welcome),
        }
    }
}

/// Logs a failure that goes on only when its cause changes.
#[derive(Default)]
pub struct Complaint(Option<String>);

impl Complaint {
    pub fn make(&mut self, what: &str, error: &io::Error) {
        let cause = error.to_string();
        if self.0.as_ref() != Some(&cause) {
            tracing::warn!("{what}: {cause}; will keep trying");
        }
        self.0 = Some(cause);
    }
}
