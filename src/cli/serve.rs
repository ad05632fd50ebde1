//! Runs a name server, a broker or both, until a signal ends them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::broker_flags::BrokerFlags;
use crate::broker::Broker;
use crate::namesrv::NameServer;
use crate::runtime::host;
use crate::runtime::listener::Places;

/// `name_server` is its address, the flag that sets it, and its data directory.
pub fn serve(
    name_server: Option<(SocketAddr, &str, PathBuf)>,
    broker: Option<BrokerFlags>,
) -> io::Result<()> {
    host::raise_file_limit();
    host::uring_runtime()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let bind = |(address, flag, dir)| NameServer::bind(address, flag).map(|it| (it, dir));
        let name_server = name_server.map(bind).transpose()?;
        let address = name_server.as_ref().map(|(server, _)| server.local_addr());
        let config = broker.map(|flags| flags.into_config(address.map(reachable))).transpose()?;
        // A shard has a ring and a doorbell.
        let places = config.as_ref().map_or(Places::new(usize::MAX, 0), |config| {
            Places::new(config.budget.max_connections(), 2 * config.placement.shards.len())
        });
        if let Some((server, data_dir)) = name_server {
            server.start(places.clone(), &data_dir)?;
        }
        let broker = match config {
            Some(config) => Some(Broker::start(config, &places).await?),
            None => None,
        };
        if let Some(address) = address {
            tracing::info!("name server listening on {address}");
        }
        tracing::info!("RingMQ {} is ready", env!("CARGO_PKG_VERSION"));

        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if let Some(broker) = broker {
            tracing::info!("shutting down");
            broker.shut_down().await;
        }
        tracing::info!("stopped");
        Ok(())
    })
}

/// How this host reaches a server that listens on `address`.
fn reachable(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address.to_string()
}
