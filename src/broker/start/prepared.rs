//! What a start does before any thread runs: takes the ports, opens the store, settles the role.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use super::seeding;
use crate::broker::Config;
use crate::broker::features::replication::identity::{Own, demote};
use crate::broker::services::replication::discovery::Discovery;
use crate::runtime::host;
use crate::store::disk::{Directory, Disk};
use crate::store::replica::ReplicaState;
use crate::store::{self, Opened, Pace};

/// Clients with `vipChannelEnabled` connect this far below the advertised port.
pub const VIP_DISTANCE: u16 = 2;

/// A broker that has its ports, its store and its role, and no thread yet.
pub struct Prepared {
    pub(super) config: Config,
    pub(super) listeners: [TcpListener; 2],
    pub(super) store: Opened,
    pub(super) pace: Arc<Pace>,
    pub(super) replica: (Arc<dyn Disk>, ReplicaState, Discovery),
}

impl Prepared {
    /// A slave may wait here for its master, and `waiting` says so. Dropping the future does no harm.
    pub async fn new(mut config: Config, waiting: &RefCell<String>) -> io::Result<Self> {
        let listeners = listen(config.listen)?;
        config.listen = listeners[0].local_addr()?;
        if config.advertise.port() == 0 {
            config.advertise.set_port(config.listen.port());
        }
        let directory = Directory::lock(&config.data_dir)?;
        let (pace, disk): (_, Arc<dyn Disk>) = (directory.pace.clone(), Arc::new(directory));
        let discovery = Discovery::of(&config).map_err(io::Error::other)?;
        let (store, state) = open_store(&disk, &config, &discovery, waiting).await?;
        Ok(Self { config, listeners, store, pace, replica: (disk, state, discovery) })
    }
}

/// The listeners on the broker's port and on its VIP port.
fn listen(address: SocketAddr) -> io::Result<[TcpListener; 2]> {
    let attempt = || {
        let main = host::listen(address, "--listen")?;
        let vip_port = main.local_addr()?.port().saturating_sub(VIP_DISTANCE);
        let vip = SocketAddr::new(address.ip(), vip_port);
        Ok([main, host::listen(vip, "--listen (this is the VIP port, 2 below that one)")?])
    };
    // When the kernel chooses the port, the one below it may happen to be taken.
    let retries = if address.port() == 0 { 8 } else { 0 };
    (0..retries).fold(attempt(), |result, _| result.or_else(|_: io::Error| attempt()))
}

/// Cuts or replaces the log if the replica state asks for that, and recovers the store.
pub(super) async fn open_store(
    disk: &Arc<dyn Disk>,
    config: &Config,
    discovery: &Discovery,
    waiting: &RefCell<String>,
) -> io::Result<(Opened, ReplicaState)> {
    let opened = recover(disk, config, discovery, waiting).await;
    opened.map_err(|error| {
        let directory = config.data_dir.display();
        io::Error::new(error.kind(), format!("cannot open the store in {directory}: {error}"))
    })
}

async fn recover(
    disk: &Arc<dyn Disk>,
    config: &Config,
    discovery: &Discovery,
    waiting: &RefCell<String>,
) -> io::Result<(Opened, ReplicaState)> {
    let mut state = seeding::prepare(disk, config, discovery, waiting).await?;
    waiting.replace("starting: it is recovering its store".into());
    let (own_disk, settings) = (disk.clone(), config.store);
    // Each `RandomState` has its own key, derived from the operating system's randomness.
    let open = move || {
        let mut store = store::open(own_disk, settings, &mut || RandomState::new().hash_one(0))?;
        if store.is_new {
            // A later start knows by this that there was a log, if the log's disk is not mounted.
            store.maintenance.checkpoint()?;
        }
        io::Result::Ok(store)
    };
    // A recovery can be long, and this thread must answer probes meanwhile.
    let store = tokio::task::spawn_blocking(open).await??;
    let (before, known) = (state.clone(), &store.catalog.roster.addresses);
    if state.id == 0 {
        // A backup need not have the standing.
        state.led = state.led.max(store.outline.end.term);
        state.term = state.term.max(state.led);
    }
    if state.id == 0 && !known.is_empty() {
        // Producers with old routes must not be served by a master that has been replaced.
        let others = discovery.all(known.values().cloned()).await;
        let (address, roster) = (&config.route_address(), &store.catalog.roster);
        demote(&mut state, Own { address, log_id: store.outline.log_id, roster }, &others);
    }
    if state != before {
        state.save(&**disk)?;
    }
    Ok((store, state))
}
