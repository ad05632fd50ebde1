//! What a start does before any thread runs: takes the ports, opens the store, settles the role.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use crate::broker::services::controllers::Controllers;
use crate::broker::services::replication::open_store;
use crate::broker::{Config, GrpcConfig};
use crate::bucket::Bucket;
use crate::runtime::host;
use crate::store::Opened;
use crate::store::disk::{Directory, Disk};
use crate::store::replica::ReplicaState;

/// Clients with `vipChannelEnabled` connect this far below the advertised port.
pub const VIP_DISTANCE: u16 = 2;

/// A broker that has its ports, its store and its role, and no thread yet.
pub struct Prepared {
    pub(super) config: Arc<Config>,
    pub(super) listeners: [TcpListener; 2],
    pub(super) grpc_listener: Option<TcpListener>,
    pub(super) store: Opened,
    pub(super) directory: Arc<Directory>,
    pub(super) bucket: Option<Arc<Bucket>>,
    pub(super) state: ReplicaState,
    pub(super) controllers: Rc<Controllers>,
}

impl Prepared {
    /// A slave may wait here for its master, and `waiting` says so. Dropping the future does no harm.
    pub async fn new(mut config: Config, waiting: &RefCell<String>) -> io::Result<Self> {
        let listeners = listen(config.listen)?;
        config.listen = listeners[0].local_addr()?;
        if config.advertise.port() == 0 {
            config.advertise.set_port(config.listen.port());
        }
        let grpc_listener = listen_for_grpc(&mut config.grpc)?;
        let directory = Arc::new(Directory::lock(&config.data_dir)?);
        let bucket = config
            .archive
            .clone()
            .map(|it| it.create().and_then(|()| Bucket::open(it)))
            .transpose()?;
        let (config, disk): (_, Arc<dyn Disk>) = (Arc::new(config), directory.clone());
        let controllers = Controllers::start(config.clone());
        let (store, state) = open_store(&disk, &config, &controllers, waiting).await?;
        Ok(Self { config, listeners, grpc_listener, store, directory, bucket, state, controllers })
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

fn listen_for_grpc(config: &mut Option<GrpcConfig>) -> io::Result<Option<TcpListener>> {
    let Some(GrpcConfig { listen, is_optional, advertise: (_, port) }) = config else {
        return Ok(None);
    };
    // A start waits a while for a port that it needs, and not for one that it can do without.
    let is_free = if *is_optional { TcpListener::bind(*listen).map(drop) } else { Ok(()) };
    let socket = match is_free.and_then(|()| host::listen(*listen, "--grpc-listen")) {
        Err(error) if *is_optional => {
            let cause = error.kind();
            tracing::warn!(
                "gRPC is not served: {listen}: {cause}; choose another with --grpc-listen"
            );
            *config = None;
            return Ok(None);
        }
        socket => socket?,
    };
    *listen = socket.local_addr()?;
    if *port == 0 {
        *port = listen.port();
    }
    Ok(Some(socket))
}
