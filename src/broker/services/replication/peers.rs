//! Carries out a node's searches for the other replicas, and a slave's calls to its master.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use crate::broker::Config;
use crate::broker::features::replication::{Call, Input, Network, Reply};
use crate::broker::services::lookups::LookupService;
use crate::client::admin::Discovery;
use crate::client::request::{self, Request};
use crate::client::{Client, Error};
use crate::message::LogOffset;
use crate::protocol::RequestCode as Code;
use crate::store::commit_log::Shipment;
use crate::store::replica::{Confirmation, Cursor};

/// The longest address that a master of the first release takes in a greeting.
const SHORT_ADDRESS_BYTES: usize = 64;

pub struct Peers {
    config: Arc<Config>,
    /// `None` while the store is closed.
    lookups: Option<Rc<LookupService>>,
    discovery: Rc<Discovery>,
    master: Option<Rc<Master>>,
    under_way: FuturesUnordered<LocalBoxFuture<'static, Input>>,
}

impl Peers {
    pub fn new(config: Arc<Config>, lookups: Option<Rc<LookupService>>) -> io::Result<Self> {
        let Config { name_servers, cluster, name, security, .. } = &*config;
        let discovery = Discovery::new(name_servers, cluster, name, security.dialer.clone());
        let mut discovery = discovery.map_err(io::Error::other)?;
        discovery.own_addresses = vec![config.route_address(), config.advertise.to_string()];
        let (discovery, under_way) = (discovery.into(), FuturesUnordered::new());
        Ok(Self { config, lookups, discovery, master: None, under_way })
    }

    /// The outcome of the next search or call to end. They advance only while this is awaited.
    pub async fn next(&mut self) -> Input {
        match self.under_way.next().await {
            Some(input) => input,
            None => std::future::pending().await,
        }
    }

    pub fn start(&mut self, effect: Network) {
        match effect {
            Network::Search { known, master_of } => {
                let discovery = self.discovery.clone();
                let search = async move { Input::Found(discovery.search(known, master_of).await) };
                self.under_way.push(Box::pin(search));
            }
            Network::Connect { address, timeout } => {
                self.master = Some(Master::new(&self.config, address, timeout).into());
            }
            Network::Call(call) => {
                let master = self.master.clone().expect("a call follows a connection");
                let (config, lookups) = (self.config.clone(), self.lookups.clone());
                self.under_way.push(Box::pin(async move {
                    // The log runs no further ahead of the index than memory allows.
                    if let (Call::Fetch(_), Some(lookups)) = (&call, lookups) {
                        lookups.await_store(|| config.budget.unapplied.free() > 0).await;
                    }
                    let reply = master.call(call, &config).await;
                    reply.map_or_else(|error| Input::Failed(error.to_string()), Input::Reply)
                }));
            }
            Network::Disconnect => (self.master, self.under_way) = Default::default(),
        }
    }
}

/// A slave's connection to its master. Dropping it closes the connection.
pub struct Master {
    client: Result<Client, Error>,
    address: String,
}

impl Master {
    /// An address that is not valid fails each call.
    pub fn new(config: &Config, address: String, timeout: Duration) -> Self {
        let dialer = config.security.dialer.clone();
        Self { client: Client::builder(&address).timeout(timeout).build_with(dialer), address }
    }

    pub async fn ask(&self, request: &Request) -> Result<request::Reply, Error> {
        self.client.as_ref().map_err(Error::clone)?.call(&self.address, request).await?.ok()
    }

    async fn call(&self, call: Call, config: &Config) -> Result<Reply, Error> {
        Ok(match call {
            Call::Greet(mut hello) => {
                hello.long_address = (hello.address.len() > SHORT_ADDRESS_BYTES)
                    .then(|| std::mem::replace(&mut hello.address, config.advertise.to_string()));
                let request = Request::new(Code::FOLLOW).json(&json!(hello));
                Reply::Welcome(self.ask(&request).await?.json()?)
            }
            Call::Snapshot => {
                Reply::Manifest(self.ask(&Request::new(Code::SNAPSHOT)).await?.json()?)
            }
            Call::Piece { part, position } => {
                let request = Request::new(Code::SNAPSHOT_PIECE).field("part", part);
                Reply::Piece(self.ask(&request.field("position", position)).await?.body)
            }
            Call::Fetch(Cursor { frame, skip }) => {
                let request = Request::new(Code::FETCH).field("from", frame).field("skip", skip);
                let reply = self.ask(&request).await?;
                let (frame, skip) = (LogOffset(reply.field("next")?), reply.field("skip")?);
                let next_segment_bytes = reply.field("nextSegmentBytes")?;
                let shipment = Shipment { frames: reply.body, next_segment_bytes };
                Reply::Fetched(shipment, Cursor { frame, skip })
            }
            Call::Confirm(progress) => {
                let request = Request::new(Code::CONFIRM).field("written", progress.written);
                let reply = self.ask(&request.field("durable", progress.durable)).await?;
                // A master of the first release names no commit mark, and has no controllers.
                let committed = LogOffset(reply.field("committed").unwrap_or_default());
                let bytes_per_second = reply.field("bytesPerSecond")?;
                Reply::Confirmed(Confirmation { bytes_per_second, committed })
            }
            Call::SendOffsets(offsets) => {
                let request = Request::new(Code::HAND_OVER_OFFSETS).json(&json!(offsets));
                Reply::OffsetsTaken(self.ask(&request).await.map_or(Vec::new(), |_| offsets))
            }
        })
    }
}
