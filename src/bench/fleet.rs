//! All the producers and consumers of one run, dealt over its threads.

use std::io;
use std::sync::Arc;

use super::cluster::{Cluster, Queue, block_on, offsets, place_group};
use super::connection::Connection;
use super::consumer::{Consumer, Ledger, Purpose};
use super::producer::{Producer, Share};
use super::result::{Faults, Settings};
use super::tally::Tally;
use super::worker::{Link, Role, Worker};
use crate::client::admin::Node;
use crate::message::{QueueOffset, Timestamp};
use crate::protocol::RequestCode;

/// An offset for each of the run's queues, on each master.
pub type Offsets = Vec<Vec<QueueOffset>>;

const REPLAY_GROUP: &str = "ringmq-bench-replay";

fn following_groups(settings: &Settings) -> impl Iterator<Item = String> {
    (0..settings.groups).map(|group| format!("ringmq-bench-{group}"))
}

/// All the groups that a run consumes as.
pub fn groups(settings: &Settings) -> Vec<String> {
    following_groups(settings)
        .chain(settings.replay.as_ref().map(|_| REPLAY_GROUP.into()))
        .collect()
}

pub struct Fleet<'a> {
    pub workers: Vec<Worker>,
    pub cluster: &'a Cluster,
    queues: Arc<[Queue]>,
    starts: Offsets,
}

impl<'a> Fleet<'a> {
    pub fn connect(
        cluster: &'a Cluster,
        queues: Arc<[Queue]>,
        settings: &Settings,
    ) -> io::Result<Self> {
        let mut fleet = Self { workers: Vec::new(), cluster, queues, starts: Vec::new() };
        fleet.starts = fleet.ends()?;
        let mut roles = fleet.senders_and_followers(settings);
        if let Some(topic) = &settings.replay {
            roles.extend(fleet.replayers(topic, settings)?);
        }
        let topic = fleet.queues.first().map(|it| &*it.topic).or(settings.replay.as_deref());
        let grpc_addresses = match settings.grpc_port.zip(topic) {
            Some((port, topic)) => cluster.grpc_addresses(topic, port)?,
            None => Vec::new(),
        };
        fleet.workers.resize_with(settings.threads.min(roles.len()), Worker::default);
        for ((master, role), worker) in roles.into_iter().zip(fleet.workers.iter().cycle()) {
            let node @ Node { address, name, .. } = &cluster.masters[master];
            let role = match (role, settings.pop) {
                (Role::Consumer(consumer), Some(consumers)) => {
                    let (group, offsets) = consumer.position();
                    block_on(place_group(node, group, offsets))?;
                    Role::Consumer(consumer.popping(name, consumers))
                }
                (role, _) => role,
            };
            let dialer = &cluster.client.dialer();
            let link = match grpc_addresses.get(master) {
                Some(address) => Link::by_grpc(role, master, address, dialer)?,
                None => Link::new(role, master, Connection::new(address, dialer)?),
            };
            worker.lock().links.push(link);
        }
        Ok(fleet)
    }

    fn senders_and_followers(&self, settings: &Settings) -> Vec<(usize, Role)> {
        let (run, connections, mut roles) = (fastrand::u32(..), settings.connections, Vec::new());
        let producers = connections * self.cluster.masters.len();
        for (at, master) in self.cluster.masters.iter().enumerate() {
            for producer in 0..connections {
                let share = Share {
                    run,
                    producer: producer as u32,
                    broker_name: master.name.as_str().into(),
                    queues: self.queues.clone(),
                    place: ((at * connections + producer) as u64, producers as u64),
                    started_at: Timestamp::now(),
                };
                roles.push((at, Role::Producer(Producer::new(share, settings))));
            }
            for group in following_groups(settings) {
                let purpose = Purpose::Follow(Ledger::new(run, self.queues.len(), connections));
                let (queues, starts) = (self.queues.clone(), self.starts[at].clone());
                roles.push((at, Role::Consumer(Consumer::new(group, queues, starts, purpose))));
            }
        }
        roles
    }

    fn replayers(&self, topic: &str, settings: &Settings) -> io::Result<Vec<(usize, Role)>> {
        let masters = &self.cluster.masters;
        let rate = settings.replay_bytes_per_second.map(|rate| rate.div_ceil(masters.len() as u64));
        let shares = masters.iter().zip(self.cluster.route(topic)?).enumerate();
        shares
            .map(|(at, (master, queues))| {
                let starts = offsets(master, RequestCode::MIN_OFFSET, &queues)?;
                let ends = offsets(master, RequestCode::MAX_OFFSET, &queues)?;
                let purpose = Purpose::Replay { ends, bytes_per_second: rate };
                let group = REPLAY_GROUP.into();
                Ok((at, Role::Consumer(Consumer::new(group, queues, starts, purpose))))
            })
            .collect()
    }

    /// Asks the brokers where the run's queues end.
    pub fn ends(&self) -> io::Result<Offsets> {
        let masters = self.cluster.masters.iter();
        masters.map(|master| offsets(master, RequestCode::MAX_OFFSET, &self.queues)).collect()
    }

    /// How many messages the queues have gained in the run.
    pub fn growth(&self, ends: &Offsets) -> u64 {
        let bounds = ends.iter().flatten().zip(self.starts.iter().flatten());
        bounds.map(|(end, start)| *end - *start).sum()
    }

    /// What has happened since the last call.
    pub fn take_tally(&self) -> Tally {
        let mut sum = Tally::default();
        for worker in &self.workers {
            // The new histograms are allocated outside the lock.
            let fresh = Tally::default();
            let taken = std::mem::replace(&mut worker.lock().tally, fresh);
            sum.add(&taken);
        }
        sum
    }

    /// Adds up a count over all connections.
    pub fn sum(&self, mut count: impl FnMut(&mut Role, usize) -> u64) -> u64 {
        let mut of_worker = |worker: &Worker| -> u64 {
            worker.lock().links.iter_mut().map(|link| count(&mut link.role, link.master)).sum()
        };
        self.workers.iter().map(&mut of_worker).sum()
    }

    pub fn sum_producers(&self, mut count: impl FnMut(&mut Producer) -> u64) -> u64 {
        self.sum(|role, _| if let Role::Producer(producer) = role { count(producer) } else { 0 })
    }

    /// Compares what was acknowledged with what was delivered or, with no group, with the growth
    /// of the queues up to `ends`.
    pub fn audit(&self, ends: &Offsets) -> Faults {
        let states: Vec<_> = self.workers.iter().map(Worker::lock).collect();
        let links = || states.iter().flat_map(|state| &state.links);
        let (mut faults, mut ledgers) = (Faults::default(), Vec::new());
        for link in links() {
            if let Role::Consumer(Consumer { purpose: Purpose::Follow(ledger), .. }) = &link.role {
                faults.duplicates += ledger.duplicates;
                faults.reordered += ledger.reordered;
                ledgers.push((link.master, ledger));
            }
        }
        let mut acknowledged = 0;
        for link in links() {
            let Role::Producer(producer) = &link.role else { continue };
            faults.errors += producer.unanswered();
            acknowledged += producer.acknowledged.count_ones(..) as u64;
            for (_, ledger) in ledgers.iter().filter(|(master, _)| *master == link.master) {
                let seen = &ledger.seen[producer.number()];
                faults.lost += producer.acknowledged.difference_count(seen) as u64;
            }
        }
        if ledgers.is_empty() {
            faults.lost = acknowledged.saturating_sub(self.growth(ends));
        }
        faults
    }
}
