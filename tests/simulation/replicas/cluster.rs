//! One seed: a master and its slaves take turns in an order that the seed picks, between mishaps.

use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq::broker::features::replication::{Mode, Report, Role, SlaveOffset};
use ringmq::message::{QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::runtime::buffers::BLOCK;
use ringmq::store::commit_log::max_append_bytes;
use ringmq::store::shortage::Shortage;
use ringmq::store::{Config, FlushMode};

use super::controllers::Controllers;
use super::model::Model;
use super::network::Network;
use super::node::Node;
use super::operator::Operation;
use super::process::Process;
use super::safeguards::Safeguard;
use crate::disk::{Ignored, SimulatedDisk};
use crate::policy::Policy;
use crate::run::random_config;
use crate::verdict::{Failure, Verdict};
use crate::workload::Workload;

pub const FAILOVER_AFTER: Duration = Duration::from_millis(1500);
/// The operator's place in the network.
pub const OPERATOR: usize = usize::MAX;

/// It takes a turn on a node, and says whether it had anything to do.
type Party = fn(&mut Cluster, usize) -> Verdict<bool>;

/// Those that a prompt node needs, and the largest share of the turns that each may get.
const PARTIES: [(Party, usize); 17] = [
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
    (Cluster::report_status, 6),
    (Cluster::hear_status, 8),
    (Cluster::take_record, 6),
    (|cluster, _| cluster.govern(), 6),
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
    pub controllers: Controllers,
    pub min_copies: Option<u8>,
    pub removed: Option<Safeguard>,
    /// Counts the starts of all nodes.
    pub starts: u64,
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
    /// Whether the seed is one with controllers.
    pub is_controlled: bool,
    /// By their bits, the nodes that stay down, those that get no turn, and those whose disks get none.
    pub kept_down: u8,
    pub paused: u8,
    pub stalled: u8,
    /// A disk has been wiped, or has lost what was not synced.
    pub has_lost_data: bool,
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
        let now = Instant::now();
        let mut world = World {
            now,
            wall,
            network: Network::default(),
            model: Model::default(),
            workload: Workload::new(random.fork(), max_append_bytes(policy.segment_sizes[0])),
            controllers: Controllers::new(now),
            min_copies: None,
            removed: None,
            starts: 0,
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
            is_controlled: false,
            kept_down: 0,
            paused: 0,
            stalled: 0,
            has_lost_data: false,
            is_spiteful: seed.is_multiple_of(2),
            ignored,
            trace,
        }
    }

    /// Two to five nodes. Every fifth seed begins as a manual cluster, and is adopted.
    pub fn with_controllers(seed: u64, removed: Option<Safeguard>) -> Self {
        let mut cluster = Self { is_controlled: true, ..Self::new(seed, None) };
        let (world, is_manual) = (&mut cluster.world, seed.is_multiple_of(5));
        (world.mode, world.removed) = (Mode::Sync, removed);
        world.min_copies = [None, None, Some(1), Some(2)][world.random.usize(..4)];
        let count = [2, 2, 3, 3, 3, 3, 4, 5][world.random.usize(..8)];
        let node = |at| {
            let id = if is_manual { at } else { 0 };
            let mut node = Node::new(format!("node {at}"), id, SimulatedDisk::new(None));
            node.has_controllers = !is_manual;
            node
        };
        cluster.nodes = (0..count).map(node).collect();
        cluster
    }

    /// The last four parties have nothing to do without controllers.
    fn parties(&self) -> &'static [(Party, usize)] {
        &PARTIES[..PARTIES.len() - if self.is_controlled { 0 } else { 4 }]
    }

    pub fn run(&mut self) -> Verdict {
        for _ in 0..self.world.random.u8(4..20) {
            if self.world.random.u8(..3) == 0 {
                self.recover()?;
            }
            self.serve()?;
            if !self.is_controlled {
                self.mishap()?;
                continue;
            }
            self.mishap_under_controllers()?;
            // An election takes many steps in turn, and the time for a silence before them.
            (0..self.world.random.u8(..12).saturating_sub(3)).try_for_each(|_| self.round())?;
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
            for (party, most) in self.parties().iter().copied().chain([(Self::append as Party, 4)])
            {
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
                for &(party, _) in self.parties() {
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
        if self.paused & 1 << at != 0 {
            return Ok(false);
        }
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
        self.gather_trace(0);
        self.gather_trace(at);
        if self.is_controlled && matches!(result, Ok(true)) {
            self.check_sync_set()?;
            self.spite_new_master(at)?;
        }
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
            && !self.is_controlled
            && self.world.random.bool()
        {
            self.nodes[at].disk.note("the master fails out of spite");
            self.gather_trace(at);
            self.fail_over(master)?;
        }
        Ok(())
    }

    /// May end a master that has just written its term's first frame.
    fn spite_new_master(&mut self, at: usize) -> Verdict {
        let is_new = |it: &mut Process| {
            let is_begun = it.state.id == 0 && it.extent.written.run == it.run;
            is_begun && it.replicator.committed() <= it.run_start && it.run_start.0 > BLOCK as u64
        };
        if self.is_spiteful
            && self.nodes[at].process().is_some_and(is_new)
            && self.world.random.u8(..24) == 0
        {
            self.nodes[at].disk.note("a new master fails out of spite");
            self.kept_down = 1 << at;
            self.end(at, false)?;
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
        let process = self.nodes[at].process().filter(|_| self.stalled & 1 << at == 0);
        process.map_or(Ok(false), |it| it.complete(&mut self.world))
    }

    fn keep_up(&mut self, at: usize) -> Verdict<bool> {
        self.nodes[at].process().map_or(Ok(false), |it| it.keep_up(&mut self.world))
    }

    pub fn end(&mut self, at: usize, cuts_power: bool) -> Verdict {
        self.world.network.hang_up(at);
        let node = &self.nodes[at];
        // A host that loses its power closes no connection.
        if let Some(life) = node.life.as_ref().filter(|_| !cuts_power) {
            self.world.controllers.send(at, life.connection, None);
        }
        self.has_lost_data |=
            cuts_power && node.state.control.is_none_or(|it| it.unsynced_in.is_some());
        self.nodes[at].end(&mut self.world, cuts_power)
    }

    pub fn crash(&mut self, at: usize) -> Verdict {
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
        self.arm_crashes();
        Ok(())
    }

    /// Small counts are as likely as large ones, so that crashes strike cuts, snapshots and starts.
    pub fn arm_crashes(&mut self) {
        for node in &self.nodes {
            let (random, most) = (&mut self.world.random, [8, 32, 128]);
            if let Some(&most) = most.get(random.usize(..16)) {
                node.disk.faults(|faults| faults.operations_left = Some(random.u32(..most)));
            }
        }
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
        self.has_lost_data = true;
        let Node { address, state, starts, id, has_controllers, .. } = &self.nodes[at];
        let disk = SimulatedDisk::new(self.ignored.filter(|_| at > 0));
        let mut node =
            Node::new(address.clone(), if *has_controllers { 0 } else { state.id }, disk);
        (node.starts, node.has_controllers) = (*starts, *has_controllers);
        node.id = id.filter(|_| self.world.removed == Some(Safeguard::NewIds));
        node.has_old_id = node.id.is_some();
        self.nodes[at] = node;
        // It is a slave from its first start on.
        self.nodes[at].boot(&mut self.world)?;
        self.drive_once(at).map(drop)
    }

    /// Ends the faults but for the crashes that are armed, and lets a few rounds pass.
    fn recover(&mut self) -> Verdict {
        (self.kept_down, self.paused, self.stalled) = (0, 0, 0);
        self.world.controllers.heal();
        self.world.network.heal();
        self.nodes.iter().for_each(|node| node.disk.free());
        (0..self.world.random.u8(..6)).try_for_each(|_| self.round())?;
        if self.sole_master().is_some_and(|master| self.all_follow(master)) {
            self.world.model.unite();
        }
        Ok(())
    }
}
