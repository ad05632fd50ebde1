//! One seed: a master and its slaves take turns in an order that the seed picks, between mishaps.

use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq::broker::features::replication::{Mode, Report, Role, SlaveOffset};
use ringmq::message::{QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::store::commit_log::max_append_bytes;
use ringmq::store::shortage::Shortage;
use ringmq::store::{Config, FlushMode};

use super::model::Model;
use super::network::Network;
use super::node::Node;
use super::operator::Operation;
use crate::disk::{Ignored, SimulatedDisk};
use crate::policy::Policy;
use crate::run::random_config;
use crate::verdict::{Failure, Verdict};
use crate::workload::Workload;

/// The operator's place in the network.
pub const OPERATOR: usize = usize::MAX;

/// It takes a turn on a node, and says whether it had anything to do.
type Party = fn(&mut Cluster, usize) -> Verdict<bool>;

/// Those that a prompt node needs, and the largest share of the turns that each may get.
const PARTIES: [(Party, usize); 13] = [
    (Cluster::start, 3),
    (Cluster::step, 4),
    (Cluster::complete, 16),
    (Cluster::keep_up, 6),
    (Cluster::take_call, 10),
    (Cluster::send_reply, 10),
    (Cluster::take_reply, 10),
    (Cluster::take_event, 6),
    (Cluster::finish_search, 3),
    (Cluster::tell_progress, 8),
    (Cluster::tick, 3),
    (Cluster::drive, 20),
    (Cluster::promote, 6),
];

/// All but the nodes.
pub struct World {
    pub random: Rng,
    /// Only distances between instants reach the product, so they do not spoil a replay.
    pub now: Instant,
    pub wall: Timestamp,
    pub network: Network,
    pub model: Model,
    pub workload: Workload,
    pub mode: Mode,
    /// Otherwise each start picks one.
    flush: Option<FlushMode>,
    policy: Policy,
}

impl World {
    pub fn config(&mut self) -> Config {
        let config = random_config(&mut self.random, &self.policy);
        Config { flush: self.flush.unwrap_or(config.flush), ..config }
    }

    pub fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        self.wall += millis;
    }
}

pub struct Cluster {
    pub world: World,
    pub nodes: Vec<Node>,
    pub promotion: Option<Operation>,
    /// Nodes that stay down, by their bits.
    kept_down: u8,
    /// The master tends to fail just as a slave starts to catch up after a snapshot or a cut.
    is_spiteful: bool,
    /// What the disks of those that began as slaves ignore.
    ignored: Option<Ignored>,
    trace: Vec<(usize, String)>,
}

impl Cluster {
    pub fn new(seed: u64, ignored: Option<Ignored>) -> Self {
        let (mut random, wall) = (Rng::with_seed(seed), Timestamp(1_700_000_000_000));
        let policy = Policy::new(&mut random, wall);
        let nodes = (0..random.u32(2..=3)).map(|configured_id| {
            let disk = SimulatedDisk::new(ignored.filter(|_| configured_id > 0));
            Node::new(format!("node {configured_id}"), configured_id, disk)
        });
        let mut world = World {
            now: Instant::now(),
            wall,
            network: Network::default(),
            model: Model::default(),
            workload: Workload::new(random.fork(), max_append_bytes(policy.segment_sizes[0])),
            mode: if random.u8(..3) == 0 { Mode::Async } else { Mode::Sync },
            flush: [Some(FlushMode::Sync), Some(FlushMode::Async), None][random.usize(..3)],
            policy,
            random,
        };
        world.workload.uses_format_2 = seed.is_multiple_of(3);
        let (nodes, trace) = (nodes.collect(), vec![(0, format!("replication {:?}", world.mode))]);
        Self {
            world,
            nodes,
            promotion: None,
            kept_down: 0,
            is_spiteful: seed.is_multiple_of(2),
            ignored,
            trace,
        }
    }

    pub fn run(&mut self) -> Verdict {
        for _ in 0..self.world.random.u8(4..20) {
            if self.world.random.u8(..3) == 0 {
                self.recover()?;
            }
            self.serve()?;
            self.mishap()?;
        }
        self.is_spiteful = false;
        self.recover()?;
        self.converge()
    }

    /// Each event, with the node that it happened on.
    pub fn into_trace(mut self) -> Vec<(usize, String)> {
        (0..self.nodes.len()).for_each(|at| self.gather_trace(at));
        self.trace
    }

    fn gather_trace(&mut self, at: usize) {
        self.trace.extend(self.nodes[at].disk.take_trace().into_iter().map(|line| (at, line)));
    }

    pub fn place_of(&self, address: &str) -> usize {
        self.nodes.iter().position(|node| node.address == address).expect("it is a node's")
    }

    /// What those say of themselves that `from` can reach.
    pub fn reports(&self, from: usize) -> Vec<Report> {
        let reached = (0..self.nodes.len()).filter(|&at| self.world.network.reaches(from, at));
        reached.filter_map(|at| self.nodes[at].report(&self.world)).collect()
    }

    /// The shares of the turns differ from spell to spell, so any party may fall far behind.
    fn serve(&mut self) -> Verdict {
        let mut lots = Vec::new();
        for at in 0..self.nodes.len() {
            for (party, most) in PARTIES.into_iter().chain([(Self::append as Party, 4)]) {
                lots.extend(std::iter::repeat_n((party, at), self.world.random.usize(1..=most)));
            }
        }
        for _ in 0..1 << self.world.random.u32(5..11) {
            let random = &mut self.world.random;
            let (party, at) = lots[random.usize(..lots.len())];
            let pause = match random.u16(..1000) {
                0 => random.u64(..6000),
                1..100 => random.u64(..100),
                _ => 0,
            };
            self.world.pass(pause);
            self.turn(party, at)?;
        }
        Ok(())
    }

    /// Lets all parties work until none has anything to do, and then a little time pass.
    pub fn round(&mut self) -> Verdict {
        for _ in 0..1000 {
            let mut is_busy = false;
            for at in 0..self.nodes.len() {
                for (party, _) in PARTIES {
                    is_busy |= self.turn(party, at)?;
                }
            }
            if !is_busy {
                break;
            }
        }
        self.world.pass(250);
        Ok(())
    }

    /// A disk that has stopped takes its process with it.
    fn turn(&mut self, party: Party, at: usize) -> Verdict<bool> {
        let result = party(self, at).and_then(|is_busy| {
            // The log may take several inputs before it polls.
            let polls = is_busy && self.world.random.u8(..4) != 0;
            let process = self.nodes[at].process().filter(|_| polls);
            process.map_or(Ok(()), |it| it.step(&mut self.world)).map(|()| is_busy)
        });
        let result = match result {
            Err(Failure::Store(_)) if self.nodes[at].disk.faults(|it| it.stopped) => {
                self.crash(at).map(|()| true)
            }
            // Without space, a start, a snapshot or a change of the state can only be tried again.
            Err(Failure::Store(error)) if Shortage::of(&error).is_some() => {
                self.nodes[at].disk.free();
                self.end(at, false).map(|()| true)
            }
            result => result,
        };
        self.gather_trace(at);
        result
    }

    fn start(&mut self, at: usize) -> Verdict<bool> {
        if self.nodes[at].life.is_some() || self.kept_down & 1 << at != 0 {
            return Ok(false);
        }
        self.nodes[at].boot(&mut self.world).map(|()| true)
    }

    /// May fail the master over, if this node has just started and has yet to catch up.
    pub fn spite(&mut self, at: usize) -> Verdict {
        let end = self.nodes[at].state.catch_up_to;
        let is_behind = self.nodes[at].process().is_some_and(|it| it.extent.written.offset < end);
        if let Some(master) = self.master().filter(|_| self.is_spiteful && is_behind)
            && self.world.random.bool()
        {
            self.nodes[at].disk.note("the master fails out of spite");
            self.gather_trace(at);
            self.fail_over(master)?;
        }
        Ok(())
    }

    /// Clients send to a master, and commit offsets on a slave.
    pub fn append(&mut self, at: usize) -> Verdict<bool> {
        let node = &mut self.nodes[at];
        if !node.life.as_ref().is_some_and(|it| it.is_listening) {
            return Ok(false);
        }
        if node.role() == Role::Slave {
            let queue = QueueKey { topic: TopicId(1), queue: self.world.random.u32(..4) };
            let offset = QueueOffset(self.world.random.u64(..));
            node.offsets.add(SlaveOffset { group: "G".into(), id: None, resets: 0, queue, offset });
        } else {
            node.process().expect("it listens").append(&mut self.world);
        }
        Ok(true)
    }

    fn step(&mut self, at: usize) -> Verdict<bool> {
        self.nodes[at].process().map_or(Ok(()), |it| it.step(&mut self.world)).map(|()| false)
    }

    fn complete(&mut self, at: usize) -> Verdict<bool> {
        self.nodes[at].process().map_or(Ok(false), |it| it.complete(&mut self.world))
    }

    fn keep_up(&mut self, at: usize) -> Verdict<bool> {
        self.nodes[at].process().map_or(Ok(false), |it| it.keep_up(&mut self.world))
    }

    pub fn end(&mut self, at: usize, cuts_power: bool) -> Verdict {
        self.world.network.hang_up(at);
        self.nodes[at].end(&mut self.world, cuts_power)
    }

    fn crash(&mut self, at: usize) -> Verdict {
        let cuts_power = self.world.random.u8(..3) != 0;
        self.end(at, cuts_power)
    }

    fn mishap(&mut self) -> Verdict {
        let (count, random) = (self.nodes.len(), &mut self.world.random);
        let (at, other, coin) = (random.usize(..count), random.usize(..count), random.bool());
        let master = self.master().unwrap_or(at);
        match self.world.random.u8(..16) {
            0 => self.world.network.lose(at),
            1 => self.world.network.sever(at, if coin { other } else { OPERATOR }),
            2..=4 => {
                self.kept_down |= u8::from(coin) << at;
                self.crash(at)?;
            }
            5 => (0..count).try_for_each(|at| self.end(at, true))?,
            6 if self.may_wipe(at) => self.wipe(at)?,
            7 if coin => self.nodes[at].disk.fill(0),
            8 => (0..count).for_each(|at| self.retire(at)),
            6 | 7 => {}
            9..=11 => self.fail_over(master)?,
            12 | 13 => {
                let parties = [OPERATOR, at].into_iter().chain((0..count).filter(|_| coin));
                parties.for_each(|party| self.world.network.sever(master, party));
                self.try_promotion();
            }
            _ => self.try_promotion(),
        }
        // Small counts are as likely as large ones, so that crashes strike cuts, snapshots and starts.
        for node in &self.nodes {
            let (random, most) = (&mut self.world.random, [8, 32, 128]);
            if let Some(&most) = most.get(random.usize(..16)) {
                node.disk.faults(|faults| faults.operations_left = Some(random.u32(..most)));
            }
        }
        Ok(())
    }

    fn master(&self) -> Option<usize> {
        self.nodes.iter().position(|it| it.role() == Role::Master)
    }

    fn fail_over(&mut self, master: usize) -> Verdict {
        self.kept_down |= 1 << master;
        self.crash(master).map(|()| self.try_promotion())
    }

    fn try_promotion(&mut self) {
        let (force, at_random) = (self.world.random.u8(..4) == 0, self.world.random.bool());
        if self.promotion.is_none() {
            self.begin_promotion(force, at_random);
        }
    }

    /// A wiped slave has forgotten the term, so it would serve a master that has been deposed.
    fn may_wipe(&self, at: usize) -> bool {
        let states = || self.nodes.iter().map(|node| &node.state);
        let term = states().map(|it| it.term).max().unwrap_or(0);
        let is_deposed = |it: &Node| it.role() != Role::Slave && it.acting().led < term;
        self.nodes[at].state.id > 0
            && self.promotion.is_none()
            && !self.nodes.iter().any(is_deposed)
    }

    pub fn wipe(&mut self, at: usize) -> Verdict {
        self.end(at, false)?;
        self.nodes[at].disk.note("wiped");
        self.gather_trace(at);
        let Node { address, state, starts, .. } = &self.nodes[at];
        let disk = SimulatedDisk::new(self.ignored.filter(|_| at > 0));
        let (mut node, starts) = (Node::new(address.clone(), state.id, disk), *starts);
        node.starts = starts;
        self.nodes[at] = node;
        // It is a slave from its first start on.
        self.nodes[at].boot(&mut self.world)?;
        self.drive_once(at).map(drop)
    }

    /// Ends the faults but for the crashes that are armed, and lets a few rounds pass.
    fn recover(&mut self) -> Verdict {
        self.kept_down = 0;
        self.world.network.heal();
        self.nodes.iter().for_each(|node| node.disk.free());
        (0..self.world.random.u8(..6)).try_for_each(|_| self.round())?;
        if self.sole_master().is_some_and(|master| self.all_follow(master)) {
            self.world.model.unite();
        }
        Ok(())
    }
}
