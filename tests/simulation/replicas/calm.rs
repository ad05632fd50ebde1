//! The end of a seed: with no more faults, all replicas must come to hold the same.

use std::collections::BTreeSet;

use ringmq::broker::features::replication::Role;
use ringmq::election::{Record, Trouble};
use ringmq::runtime::buffers::BLOCK;
use ringmq::store::replica::Cursor;

use super::cluster::Cluster;
use super::driver::ID_IS_TAKEN;
use super::node::{Life, Node};
use super::process::Process;
use crate::verdict::{Verdict, ensure};

const MAX_ROUNDS: usize = 300;
/// The operator lets the nodes sort themselves out for this many rounds.
const LOOK_EVERY: usize = 8;

impl Cluster {
    pub fn converge(&mut self) -> Verdict {
        self.nodes.iter().for_each(|node| node.disk.faults(|it| it.operations_left = None));
        // A node that was told to stop has done so by now, and has been started again.
        for at in (0..self.nodes.len()).filter(|_| self.is_controlled).collect::<Vec<_>>() {
            self.round()?;
            if self.nodes[at]
                .status(&self.world)
                .is_some_and(|it| it.trouble == Some(Trouble::Leaving))
            {
                self.end(at, false)?;
            }
        }
        let master = self.settle()?;
        let term = self.nodes[master].state.term;
        let before = self.process(master).acknowledged;
        for _ in 0..MAX_ROUNDS {
            if self.process(master).acknowledged == before {
                self.append(master)?;
                self.round()?;
            }
        }
        ensure!(self.process(master).acknowledged > before, "the master acknowledges nothing");
        ensure!(self.settle()? == master, "the master changes without a cause");
        ensure!(self.nodes[master].state.term == term, "a healthy master is elected again");
        let ids = BTreeSet::from_iter(self.nodes.iter().map(|it| it.state.id));
        ensure!(ids.len() == self.nodes.len(), "two nodes share one of the ids {ids:?}");
        for at in 0..self.nodes.len() {
            ensure!(self.process(at).shows_all(&self.world), "node {at} hides messages");
            let offsets = self.nodes[at].offsets.all();
            ensure!(offsets.is_empty(), "node {at} never hands over {offsets:?}");
            compare(self.process(master), self.process(at))?;
        }
        // Each start checks the catalog, the offsets and all messages against the one lineage.
        (0..self.nodes.len()).try_for_each(|at| self.end(at, true))?;
        self.round()
    }

    fn process(&self, at: usize) -> &Process {
        self.nodes[at].life.as_ref().and_then(|life| life.process.as_ref()).expect("it serves")
    }

    /// Returns the master, once all slaves have its whole log.
    fn settle(&mut self) -> Verdict<usize> {
        for round in 1..MAX_ROUNDS {
            self.round()?;
            let master = self.sole_master();
            if let Some(master) = master.filter(|&master| self.all_follow(master)) {
                let end = self.process(master).extent.written;
                let has_all = |it: &Process| it.is_idle() && it.extent.durable == end;
                let is_full =
                    |it: &Record| it.members.len() == self.nodes.len() && it.intent.is_none();
                let is_full =
                    !self.is_controlled || self.world.controllers.log.last().is_some_and(is_full);
                if is_full && (0..self.nodes.len()).all(|at| has_all(self.process(at))) {
                    return self.round().map(|()| master);
                }
            }
            if round % LOOK_EVERY == 0 && self.promotion.is_none() {
                self.intervene(master.is_some())?;
            }
        }
        let nodes =
            Vec::from_iter(self.nodes.iter().map(|it| (it.report(&self.world), &it.refusal)));
        Err(format!("the replicas never agree: {nodes:?}").into())
    }

    /// Does what the messages tell an operator to do. The model has checked each refusal.
    fn intervene(&mut self, has_master: bool) -> Verdict {
        if self.is_controlled {
            return self.intervene_under_controllers();
        } else if !has_master {
            self.begin_promotion(true, false);
        }
        for at in 0..self.nodes.len() {
            match self.nodes[at].refusal.take().filter(|_| has_master).as_deref() {
                // Any other clash of ids comes from promotions, and the nodes must settle it.
                Some(ID_IS_TAKEN) if !self.shares_its_flag(at) => {}
                Some(ID_IS_TAKEN) => {
                    self.nodes[at].disk.note("gets another id");
                    self.nodes[at].configured_id = 10 + at as u32;
                    self.end(at, false)?;
                }
                Some(_) if self.nodes[at].state.id > 0 => self.wipe(at)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the operator has given this node's id to another node too, as `wipe` may.
    fn shares_its_flag(&self, at: usize) -> bool {
        let id = self.nodes[at].state.id;
        self.nodes.iter().filter(|it| it.configured_id == id && it.state.id == id).count() > 1
    }

    /// The one master, unless a promotion has been begun against it.
    pub fn sole_master(&self) -> Option<usize> {
        let reports = Vec::from_iter(self.nodes.iter().filter_map(|it| it.report(&self.world)));
        let term = reports.iter().map(|it| it.state.term).max()?;
        let mut masters = reports.iter().filter(|it| it.role() == Role::Master);
        let (master, rival) = (masters.next()?, masters.next());
        let is_sole = rival.is_none() && master.state.term == term && self.promotion.is_none();
        is_sole.then(|| self.place_of(&master.address))
    }

    pub fn all_follow(&self, master: usize) -> bool {
        let term = self.nodes[master].state.term;
        let is_in_place = |(at, node): (usize, &Node)| match &node.life {
            _ if node.state.term != term || (at == master) != (node.state.id == 0) => false,
            Some(Life { link: Some(it), .. }) => it.master == master && it.has_resumed,
            _ => at == master,
        };
        self.nodes.iter().enumerate().all(is_in_place)
    }
}

/// The frames that both retain must be the same, byte for byte.
fn compare(master: &Process, slave: &Process) -> Verdict {
    ensure!(master.roster == slave.roster, "{:?} is copied as {:?}", master.roster, slave.roster);
    let start = master.reader.log_start().max(slave.reader.log_start());
    let (mut from, end) = (Cursor::at(start + BLOCK as u64), master.extent.written.offset);
    while from.frame < end {
        let (ours, theirs) = (master.reader.fetch(from, end)?, slave.reader.fetch(from, end)?);
        ensure!(ours.bytes == theirs.bytes, "the frames from {from:?} on differ");
        from = ours.next;
    }
    Ok(())
}
