//! Three controllers with the product's supervisor. Raft is one ordered log here: a command takes
//! its time or is lost, a controller lags behind the log, and a deposed leader goes on deciding.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq::broker::features::replication::{Assignment, Input};
use ringmq::election::{ConnectionId, Decision, Order, Record, Status, Supervisor};
use ringmq::store::replica::ControllerGroupId;

use super::cluster::Cluster;
use crate::verdict::Verdict;

pub const BROKER: &str = "a";
/// The places of the controllers in the network.
pub const CONTROLLERS: [usize; 3] = [100, 101, 102];
const REPORT_EVERY: Duration = Duration::from_millis(200);
/// What a connection holds while nothing passes.
const MAX_IN_FLIGHT: usize = 4;

pub struct Controller {
    supervisor: Supervisor,
    /// How much of the log it has applied.
    applied: usize,
    pub leads: bool,
    pub is_paused: bool,
    /// From each node, the statuses on their way. `None` is the end of the connection.
    inbox: [VecDeque<(ConnectionId, Option<Status>)>; 5],
}

pub struct Controllers {
    pub all: [Controller; 3],
    /// Every version of the record.
    pub log: Vec<Record>,
    /// With the controller that has proposed each, and its reason.
    proposed: Vec<(usize, Record, String)>,
    pub has_quorum: bool,
    pub obstacle: Option<String>,
}

impl Controller {
    fn new(leads: bool, now: Instant) -> Self {
        let (supervisor, inbox) = (Supervisor::new(now), Default::default());
        Self { supervisor, applied: 0, leads, is_paused: false, inbox }
    }

    pub fn restart(&mut self, now: Instant) {
        *self = Self::new(self.leads, now);
    }
}

impl Controllers {
    pub fn new(now: Instant) -> Self {
        let all = [true, false, false].map(|leads| Controller::new(leads, now));
        Self { all, log: Vec::new(), proposed: Vec::new(), has_quorum: true, obstacle: None }
    }

    /// One leads, and all are well.
    pub fn heal(&mut self) {
        let leader = self.all.iter().position(|it| it.leads).unwrap_or(0);
        for (number, it) in self.all.iter_mut().enumerate() {
            (it.leads, it.is_paused) = (number == leader, false);
        }
        self.has_quorum = true;
    }

    pub fn send(&mut self, node: usize, connection: ConnectionId, status: Option<Status>) {
        for inbox in self.all.iter_mut().map(|it| &mut it.inbox[node]) {
            inbox.truncate(MAX_IN_FLIGHT);
            inbox.push_back((connection, status.clone()));
        }
    }

    /// False if the leader refuses the order.
    pub fn order(&mut self, order: Order, now: Instant) -> bool {
        let Some(number) = self.all.iter().position(|it| it.leads) else { return false };
        let Controller { supervisor, applied, .. } = &self.all[number];
        let record = supervisor.obey(BROKER, self.log[..*applied].last(), order, now);
        record.map(|it| self.proposed.push((number, it, format!("{order:?}")))).is_ok()
    }
}

// Each of these is a party, and says whether it had anything to do.
impl Cluster {
    pub fn report_status(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let Some(mut status) = node.status(world) else { return Ok(false) };
        let is_due =
            |(last, at): &(Status, Instant)| *last != status || *at + REPORT_EVERY <= world.now;
        if !node.life().reported.as_ref().is_none_or(is_due) {
            return Ok(false);
        }
        (node.id, node.life().reported) = (Some(status.node), Some((status.clone(), world.now)));
        world.falsify_status(&mut status, node);
        if let Some(proposal) = &status.proposal {
            node.note_proposal(world, proposal);
        }
        let connection = node.life().connection;
        world.controllers.send(at, connection, Some(status));
        Ok(true)
    }

    pub fn hear_status(&mut self, at: usize) -> Verdict<bool> {
        let (world, mut is_busy) = (&mut self.world, false);
        for (controller, place) in world.controllers.all.iter_mut().zip(CONTROLLERS) {
            let is_reached = !controller.is_paused && world.network.carries(at, place);
            is_busy |= is_reached && !controller.inbox[at].is_empty();
            match controller.inbox[at].pop_front_if(|_| is_reached && world.random.u8(..4) != 0) {
                Some((from, Some(status))) => {
                    _ = controller.supervisor.hear(status, from, world.now)
                }
                Some((from, None)) => controller.supervisor.close(BROKER, from),
                None => {}
            }
        }
        Ok(is_busy)
    }

    pub fn take_record(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let Some(life) = node.life.as_mut().filter(|it| it.reported.is_some()) else {
            return Ok(false);
        };
        let known = life.assignment.as_ref().map_or(0, |it| it.record.version as usize);
        let Controllers { all, log, .. } = &world.controllers;
        let sources = all.iter().zip(CONTROLLERS).filter(|&(it, place)| {
            !it.is_paused && it.applied > known && world.network.carries(place, at)
        });
        if let Some((source, _)) = world.random.choice(Vec::from_iter(sources)) {
            let record = log[source.applied - 1].clone();
            life.assignment = Some(Assignment { quorum: ControllerGroupId(1), record });
            life.has_news = true;
            return Ok(true);
        }
        match node.idle().is_some_and(|it| std::mem::take(&mut it.has_news)) {
            true => node.feed(world, Input::Assigned).map(|()| true),
            false => Ok(false),
        }
    }

    /// The controllers' own turn, whichever node's it is.
    pub fn govern(&mut self) -> Verdict<bool> {
        let (random, now) = (&mut self.world.random, self.world.now);
        let Controllers { all, log, proposed, has_quorum, obstacle } = &mut self.world.controllers;
        let mut is_busy = false;
        for (number, it) in all.iter_mut().enumerate().filter(|(_, it)| !it.is_paused) {
            it.supervisor.tick(now);
            is_busy |= it.applied < log.len();
            it.applied += usize::from(it.applied < log.len() && random.bool());
            if it.leads && proposed.iter().all(|(by, ..)| *by != number) {
                *obstacle = None;
                match it.supervisor.decide(BROKER, log[..it.applied].last(), now) {
                    Decision::Change(record, why) => proposed.push((number, record, why)),
                    Decision::Blocked(why) => *obstacle = Some(why),
                    Decision::Wait => {}
                }
            }
        }
        if !*has_quorum || proposed.is_empty() {
            return Ok(is_busy);
        }
        if random.bool() {
            let (_, record, why) = proposed.swap_remove(random.usize(..proposed.len()));
            if record.version == log.len() as u64 + 1 && random.u8(..16) != 0 {
                self.nodes[0].disk.note(format_args!("controllers: {why}: {record:?}"));
                self.check_record(&record)?;
                self.world.controllers.log.push(record);
            }
        }
        Ok(true)
    }
}
