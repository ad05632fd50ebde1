//! Readies a node's directory before its store is opened: settles its id, cuts what its master
//! lacks, and fetches a seed.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::json;

use super::Config;
use super::neighbours::Neighbours;
use super::replication::{Hello, Verdict, Welcome, adopt_id};
use crate::client::Client;
use crate::client::request::{Reply, Request};
use crate::protocol::RequestCode;
use crate::runtime::notify;
use crate::store::disk::Disk;
use crate::store::replica::{self, Outline, Sowing, Standing};

/// A slave tries its master this often.
pub const RETRY_EVERY: Duration = Duration::from_millis(200);
const SEED_PATIENCE: Duration = Duration::from_secs(30);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// It waits for as long as a slave with no log has no master.
pub async fn prepare(
    disk: &Arc<dyn Disk>,
    config: &Config,
    neighbours: &Neighbours,
    waiting: &RefCell<String>,
) -> io::Result<Standing> {
    let mut standing = Standing::load(&**disk)?;
    let before = standing.clone();
    adopt_id(&mut standing, config.id).map_err(io::Error::other)?;
    if replica::is_unsown(&**disk)? {
        match standing.id {
            0 => check_is_first(neighbours).await?,
            _ => standing.needs_seed = true,
        }
    }
    if standing != before {
        standing.save(&**disk)?;
    }
    replica::cut(&**disk, &mut standing)?;
    let mut complaint = Complaint::default();
    while standing.needs_seed {
        waiting.replace("seeding: it is copying a seed from its master".into());
        if let Err(error) = fetch_seed(disk, config, neighbours, &mut standing).await {
            complaint.make("cannot be seeded", &error);
            notify::status(&format!("waiting for a seed: {error}"));
            waiting.replace(format!("seeding: {error}"));
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }
    Ok(standing)
}

/// A master that has lost its disk would otherwise draw the clients away from the slaves.
async fn check_is_first(neighbours: &Neighbours) -> io::Result<()> {
    let others = neighbours.all([]).await;
    let Some(other) =
        others.iter().find(|it| it.standing.id > 0 || !it.roster.addresses.is_empty())
    else {
        return Ok(());
    };
    Err(io::Error::other(format!(
        "it is empty, and {:?} has a log of the broker {}; make a slave the master with `ringmq \
         cluster promote`, and start this node as a slave, with an --id above 0",
        other.address, other.name
    )))
}

async fn fetch_seed(
    disk: &Arc<dyn Disk>,
    config: &Config,
    neighbours: &Neighbours,
    standing: &mut Standing,
) -> io::Result<()> {
    let master = Master::find(config, neighbours, [], standing.term).await?;
    // A failure starts the seed anew, so a busy master gets more time than usual.
    let master = Master::with_patience(config, master.address, SEED_PATIENCE)?;
    let welcome = master.greet(config, standing, None).await?;
    welcome.amend(standing).map_err(io::Error::other)?;
    let manifest: replica::Manifest =
        master.ask(&Request::new(RequestCode::SEED)).await?.json().map_err(io::Error::other)?;
    let (total, mut done, mut shown) = (manifest.bytes(), 0, Instant::now());
    tracing::info!("copying a seed of {} from the master at {}", ByteSize(total), master.address);
    notify::status(&format!("copying a seed of {}", ByteSize(total)));
    let mut sowing = Sowing::begin(disk.clone(), manifest)?;
    while let Some((part, position)) = sowing.wanted() {
        let request = Request::new(RequestCode::SEED_PIECE).field("part", part);
        let piece = master.ask(&request.field("position", position)).await?.body;
        sowing.write(&piece)?;
        done += piece.len() as u64;
        if shown.elapsed() >= PROGRESS_EVERY {
            shown = Instant::now();
            tracing::info!("copying the seed: {} of {}", ByteSize(done), ByteSize(total));
        }
    }
    sowing.finish(standing, welcome.end)
}

/// A slave's connection to its master. Dropping it closes the connection.
pub struct Master {
    client: Client,
    pub address: String,
}

impl Master {
    const PATIENCE: Duration = Duration::from_secs(5);

    pub async fn find(
        config: &Config,
        neighbours: &Neighbours,
        known: impl IntoIterator<Item = String>,
        term: u32,
    ) -> io::Result<Self> {
        let address =
            neighbours.master(known, term).await.map(|it| it.address).ok_or_else(|| {
                let (name, servers) = (&config.name, config.name_servers.join(";"));
                io::Error::other(format!(
                    "{servers} lists no RingMQ master of {name} that answers; \
                     a secured one needs --credentials and --tls-ca"
                ))
            })?;
        Self::at(config, address)
    }

    pub fn at(config: &Config, address: String) -> io::Result<Self> {
        Self::with_patience(config, address, Self::PATIENCE)
    }

    fn with_patience(config: &Config, address: String, patience: Duration) -> io::Result<Self> {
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
        &Standing { id, term, .. }: &Standing,
        outline: Option<Outline>,
    ) -> io::Result<Welcome> {
        let (name, address) = (config.name.clone(), config.advertise.to_string());
        let hello = json!(Hello { name, id, address, term, outline });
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
