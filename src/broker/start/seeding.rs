//! Readies a node's directory before its store is opened: settles its id, cuts what its master
//! lacks, and fetches a seed.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::broker::Config;
use crate::broker::features::replication::identity::adopt_id;
use crate::broker::services::replication::discovery::{Complaint, Discovery, Master, RETRY_EVERY};
use crate::client::request::Request;
use crate::protocol::RequestCode;
use crate::runtime::notify;
use crate::store::disk::Disk;
use crate::store::replica::{self, Installer, ReplicaState};

const SEED_PATIENCE: Duration = Duration::from_secs(30);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// It waits for as long as a slave with no log has no master.
pub async fn prepare(
    disk: &Arc<dyn Disk>,
    config: &Config,
    discovery: &Discovery,
    waiting: &RefCell<String>,
) -> io::Result<ReplicaState> {
    let mut state = ReplicaState::load(&**disk)?;
    let before = state.clone();
    adopt_id(&mut state, config.id).map_err(io::Error::other)?;
    if replica::has_no_log(&**disk)? {
        match state.id {
            0 => check_is_first(discovery).await?,
            _ => state.needs_snapshot = true,
        }
    }
    if state != before {
        state.save(&**disk)?;
    }
    replica::cut(&**disk, &mut state)?;
    let mut complaint = Complaint::default();
    while state.needs_snapshot {
        waiting.replace("seeding: it is copying a seed from its master".into());
        if let Err(error) = fetch_seed(disk, config, discovery, &mut state).await {
            complaint.make("cannot be seeded", &error);
            notify::status(&format!("waiting for a seed: {error}"));
            waiting.replace(format!("seeding: {error}"));
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }
    Ok(state)
}

/// A master that has lost its disk would otherwise draw the clients away from the slaves.
async fn check_is_first(discovery: &Discovery) -> io::Result<()> {
    let others = discovery.all([]).await;
    let Some(other) = others.iter().find(|it| it.state.id > 0 || !it.roster.addresses.is_empty())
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
    discovery: &Discovery,
    state: &mut ReplicaState,
) -> io::Result<()> {
    let master = Master::find(config, discovery, [], state.term).await?;
    // A failure starts the seed anew, so a busy master gets more time than usual.
    let master = Master::with_patience(config, master.address, SEED_PATIENCE)?;
    let welcome = master.greet(config, state, None).await?;
    welcome.amend(state).map_err(io::Error::other)?;
    let manifest: replica::Manifest =
        master.ask(&Request::new(RequestCode::SNAPSHOT)).await?.json().map_err(io::Error::other)?;
    let (total, mut done, mut shown) = (manifest.bytes(), 0, Instant::now());
    tracing::info!("copying a seed of {} from the master at {}", ByteSize(total), master.address);
    notify::status(&format!("copying a seed of {}", ByteSize(total)));
    let mut sowing = Installer::begin(disk.clone(), manifest)?;
    while let Some((part, position)) = sowing.wanted() {
        let request = Request::new(RequestCode::SNAPSHOT_PIECE).field("part", part);
        let piece = master.ask(&request.field("position", position)).await?.body;
        sowing.write(&piece)?;
        done += piece.len() as u64;
        if shown.elapsed() >= PROGRESS_EVERY {
            shown = Instant::now();
            tracing::info!("copying the seed: {} of {}", ByteSize(done), ByteSize(total));
        }
    }
    sowing.finish(state, welcome.end)
}
