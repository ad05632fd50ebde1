//! What a broker says of itself: its settings, its version and its stage histograms.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;

use super::cluster::{Cluster, Master};
use super::remote::Remote;
use super::result::BrokerFacts;
use crate::metrics::Snapshot;
use crate::protocol::{RequestCode, bodies};

/// Each thread's name, and its histograms since the broker started.
pub type Threads = Vec<(String, Snapshot)>;

pub fn threads(remote: &mut Remote) -> io::Result<Threads> {
    Ok(serde_json::from_slice(&remote.call(RequestCode::STAGE_HISTOGRAMS, &[("version", "2")])?)?)
}

/// Its version, start time and so on, by Apache's names.
pub fn runtime_info(remote: &mut Remote) -> io::Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Body {
        table: BTreeMap<String, String>,
    }
    Ok(bodies::from_fastjson::<Body>(&remote.call(RequestCode::RUNTIME_INFO, &[])?)?.table)
}

/// The histograms of all masters together.
pub(super) fn stages(cluster: &Cluster) -> io::Result<Snapshot> {
    let masters = cluster.masters.iter().map(|master| threads(&mut master.connect()?));
    let all = masters.collect::<io::Result<Vec<_>>>()?;
    Ok(Snapshot::sum(all.iter().flatten().map(|(_, snapshot)| snapshot)))
}

/// Fills in the flush mode, the replication and the version. Where masters differ, it lists each
/// value.
pub(super) fn describe(cluster: &Cluster, facts: &mut BrokerFacts) -> io::Result<()> {
    let all = cluster.masters.iter().map(settings).collect::<io::Result<Vec<_>>>()?;
    [facts.flush, facts.replication, facts.version] = [0, 1, 2].map(|fact| {
        let mut values = Vec::from_iter(all.iter().map(|master| master[fact].as_str()));
        values.sort_unstable();
        values.dedup();
        Some(values.join(", "))
    });
    Ok(())
}

fn settings(master: &Master) -> io::Result<[String; 3]> {
    const UNKNOWN: &str = "unknown";
    let mut remote = master.connect()?;
    let (config, info) =
        (remote.call(RequestCode::BROKER_CONFIG, &[])?, runtime_info(&mut remote)?);
    let config = String::from_utf8_lossy(&config);
    let setting = |key| config.lines().find_map(|line| line.strip_prefix(key));
    let flush = match setting("flushDiskType=") {
        Some("SYNC_FLUSH") => "sync",
        Some("ASYNC_FLUSH") => "async",
        _ => UNKNOWN,
    };
    let replication = match setting("brokerRole=") {
        Some("SYNC_MASTER") => "sync",
        Some("ASYNC_MASTER") if master.has_slaves => "async",
        Some("ASYNC_MASTER") => "none",
        _ => UNKNOWN,
    };
    let version = match (info.get("ringmqVersion"), info.get("brokerVersionDesc")) {
        (Some(version), _) => format!("RingMQ {version}"),
        (_, Some(name)) => format!("RocketMQ {}", name.trim_start_matches('V').replace('_', ".")),
        _ => UNKNOWN.into(),
    };
    Ok([flush.into(), replication.into(), version])
}
