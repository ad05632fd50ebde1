//! Drives a node's state machine while its store is closed, until the store is open and the role
//! is settled.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::peers::Peers;
use crate::broker::features::replication::{
    Context, Effect, Input, Network, Replica, StartupEffect as Step,
};
use crate::broker::{Config, Now};
use crate::runtime::notify;
use crate::store::disk::Disk;
use crate::store::replica::{self, Installer, ReplicaState};
use crate::store::{self, Opened};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// A slave may wait here for its master, and `waiting` says so. Dropping the future does no harm.
pub async fn open_store(
    disk: &Arc<dyn Disk>,
    config: &Arc<Config>,
    waiting: &RefCell<String>,
) -> io::Result<(Opened, ReplicaState)> {
    run(disk, config, waiting).await.map_err(|error| {
        let directory = config.data_dir.display();
        io::Error::new(error.kind(), format!("cannot open the store in {directory}: {error}"))
    })
}

async fn run(
    disk: &Arc<dyn Disk>,
    config: &Arc<Config>,
    waiting: &RefCell<String>,
) -> io::Result<(Opened, ReplicaState)> {
    let (mut state, node) = (ReplicaState::load(&**disk)?, config.node());
    let (mut replica, mut peers) = (Replica::default(), Peers::new(config.clone(), None)?);
    let (mut store, mut installer) = (None::<Opened>, None::<Installer>);
    let (mut effects, mut shown_at) = (VecDeque::new(), Instant::now());
    let mut input = Some(Input::Boot { has_log: replica::has_log(&**disk)? });
    loop {
        if let Some(input) = input.take() {
            let roster = &store.as_ref().map(|it| it.catalog.roster.clone()).unwrap_or_default();
            let (config, now, effects) = (&node, Now::read(), &mut effects);
            let mut cx = Context { config, state: &state, roster, now, effects };
            replica.handle(input, &mut cx).map_err(io::Error::other)?;
        }
        let outcome = match effects.pop_front() {
            None => Ok(Some(match replica.deadline() {
                Some(retry_at) => {
                    let problem = replica.upstream().problem.unwrap_or_default();
                    notify::status(&format!("waiting for a seed: {problem}"));
                    waiting.replace(format!("seeding: {problem}"));
                    tokio::time::sleep_until(retry_at.into()).await;
                    Input::Tick
                }
                None => peers.next().await,
            })),
            Some(Effect::Save(new)) => new.save(&**disk).map(|()| state = new).map(|()| None),
            Some(Effect::Network(effect)) => {
                if state.needs_snapshot && matches!(effect, Network::Search { .. }) {
                    waiting.replace("seeding: it is copying a seed from its master".into());
                }
                peers.start(effect);
                Ok(None)
            }
            Some(Effect::Startup(Step::Cut)) => {
                replica::cut(&**disk, &mut state).map(|()| Some(Input::Prepared))
            }
            Some(Effect::Startup(Step::BeginInstall(manifest))) => {
                let (total, master) = (ByteSize(manifest.bytes()), replica.upstream().master);
                let master = master.unwrap_or_default();
                tracing::info!("copying a seed of {total} from the master at {master}");
                notify::status(&format!("copying a seed of {total}"));
                shown_at = Instant::now();
                let begun = Installer::begin(disk.clone(), manifest);
                begun.map(|it| Some(Input::Wanted(installer.insert(it).wanted())))
            }
            Some(Effect::Startup(Step::Install(piece))) => {
                let installer = installer.as_mut().expect("the installation has begun");
                if shown_at.elapsed() >= PROGRESS_EVERY {
                    let [done, total] = installer.progress().map(ByteSize);
                    tracing::info!("copying the seed: {done} of {total}");
                    shown_at = Instant::now();
                }
                installer.write(&piece).map(|()| Some(Input::Wanted(installer.wanted())))
            }
            Some(Effect::Startup(Step::FinishInstall)) => {
                installer.take().expect("the installation has begun").finish().map(|()| None)
            }
            Some(Effect::Startup(Step::Open)) => {
                waiting.replace("starting: it is recovering its store".into());
                let opened = recover(disk.clone(), config.store).await?;
                Ok(Some(Input::Outline(store.insert(opened).outline.clone())))
            }
            Some(Effect::Startup(Step::Serve)) => {
                return Ok((store.expect("the store has been opened"), state));
            }
            Some(_) => unreachable!("the store is closed"),
        };
        input = outcome.unwrap_or_else(|error| {
            effects.clear();
            Some(Input::Failed(error.to_string()))
        });
    }
}

/// A recovery can be long, and the control thread must answer probes meanwhile.
async fn recover(disk: Arc<dyn Disk>, settings: store::Config) -> io::Result<Opened> {
    let open = move || {
        // Each `RandomState` has its own key, derived from the operating system's randomness.
        let mut store = store::open(disk, settings, &mut || RandomState::new().hash_one(0))?;
        if store.is_new {
            // A later start knows by this that there was a log, if the log's disk is not mounted.
            store.maintenance.checkpoint()?;
        }
        Ok(store)
    };
    tokio::task::spawn_blocking(open).await?
}
