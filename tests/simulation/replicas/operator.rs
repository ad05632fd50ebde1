//! `ringmq cluster promote`, a step at a time, so that anything can happen between two steps, and
//! `ringmq cluster retire`.

use std::collections::VecDeque;

use ringmq::broker::features::replication::{Report, Role, promotion, roster};

use super::cluster::{Cluster, OPERATOR};
use crate::verdict::Verdict;

pub struct Promotion {
    candidate: usize,
    master: Option<usize>,
    term: u32,
    force: bool,
    /// The master comes first and the candidate last. Then the candidate is promoted.
    unfenced: VecDeque<usize>,
    fenced: Vec<Report>,
    /// The start of the node whose log must settle before it answers.
    asked: Option<u32>,
    /// How many more steps the candidate may take to copy the rest of the master's log.
    patience: u32,
}

impl Promotion {
    fn risks(&self, nodes: &[Report], candidate: &str) -> Vec<String> {
        let own = nodes.iter().find(|it| it.address == candidate).expect("it has answered");
        promotion::risks(own, nodes, self.master.is_some())
    }
}

impl Cluster {
    /// With `at_random`, the operator names any slave, and otherwise leaves the choice to the tool.
    pub fn begin_promotion(&mut self, force: bool, at_random: bool) {
        let mut nodes = self.reports(OPERATOR);
        nodes.sort_by_key(|node| node.state.id);
        let master = promotion::reigning(&nodes).cloned();
        let mut candidates = nodes.clone();
        candidates.retain(|it| master.as_ref().is_none_or(|master| master.address != it.address));
        let named = self.world.random.choice(&candidates).filter(|_| at_random);
        let Some(Report { address, .. }) = named.or(promotion::longest(&candidates)) else {
            return;
        };
        let (candidate, reigning) =
            (self.place_of(address), master.as_ref().map(|it| self.place_of(&it.address)));
        let mut unfenced = Vec::from_iter(nodes.iter().map(|it| self.place_of(&it.address)));
        unfenced.sort_by_key(|&at| (Some(at) != reigning, at == candidate));
        let promotion = Promotion {
            candidate,
            master: reigning,
            term: promotion::next_term(&nodes).expect("terms are left"),
            force,
            unfenced: unfenced.into(),
            fenced: Vec::new(),
            asked: None,
            patience: 1 << self.world.random.u32(..8),
        };
        let mut slaves = master.iter().flat_map(|it| &it.slaves);
        let is_fed = slaves.any(|it| it.address == *address && it.is_in_step);
        if force || is_fed || promotion.risks(&nodes, address).is_empty() {
            let term = promotion.term;
            self.nodes[candidate].disk.note(format_args!("is the candidate for term {term}"));
            self.promotion = Some(promotion);
        }
    }

    /// Has each master retire this slave, unless it follows. A slave that comes back enrols anew.
    pub fn retire(&mut self, slave: usize) {
        let (id, world) = (self.nodes[slave].state.id, &mut self.world);
        let (address, mut retired) = (self.nodes[slave].address.clone(), None);
        for node in self.nodes.iter_mut().filter(|it| it.role() == Role::Master) {
            let Some(life) = node.life.as_mut().filter(|it| it.greetings.is_empty()) else {
                continue;
            };
            let is_ready = life.is_listening;
            let Some(process) = life.process.as_mut().filter(|it| is_ready && !it.is_enrolling)
            else {
                continue;
            };
            let following = process.replicator.slaves(world.now);
            if let Ok(roster) = roster::retire(&process.roster, id, &following) {
                if process.roster.addresses[&id] == address {
                    retired = Some((roster.term, process.extent.written.offset));
                }
                process.enrol(world, roster);
                node.disk.note("retires a slave");
            }
        }
        self.nodes[slave].retired = retired.or(self.nodes[slave].retired);
    }

    /// Takes the promotion's next step, if that is with this node.
    pub fn promote(&mut self, at: usize) -> Verdict<bool> {
        let is_next = |it: &mut Promotion| *it.unfenced.front().unwrap_or(&it.candidate) == at;
        let Some(mut plan) = self.promotion.take_if(is_next) else { return Ok(false) };
        let before = (plan.unfenced.len(), plan.asked);
        let is_finished = if self.lags(&mut plan) {
            false
        } else if plan.unfenced.is_empty() {
            self.crown(&plan).map(|()| true)?
        } else {
            self.fence(&mut plan, at)?
        };
        let has_moved = before != (plan.unfenced.len(), plan.asked);
        self.promotion = Some(plan).filter(|_| !is_finished);
        Ok(has_moved)
    }

    fn lags(&self, plan: &mut Promotion) -> bool {
        let (Some(_), [old], None) = (plan.master, &plan.fenced[..], plan.asked) else {
            return false;
        };
        let own = self.answer_of(plan.candidate);
        plan.patience = plan.patience.saturating_sub(1);
        plan.patience > 0 && own.is_none_or(|it| old.outline.beyond(&it.outline) > 0)
    }

    fn answer_of(&self, at: usize) -> Option<Report> {
        self.nodes[at].report(&self.world).filter(|_| self.world.network.reaches(OPERATOR, at))
    }

    /// True if the promotion has failed.
    fn fence(&mut self, plan: &mut Promotion, at: usize) -> Verdict<bool> {
        let (report, node) = (self.answer_of(at), &mut self.nodes[at]);
        let mut state = node.state.clone();
        let report = report.filter(|_| match plan.asked {
            Some(start) => start == node.starts,
            None => promotion::fence(&mut state, plan.term).is_ok(),
        });
        if let Some(report) = report {
            node.amend(state)?;
            let is_first = plan.asked.replace(node.starts).is_none();
            let process = node.process().expect("it has answered");
            if is_first {
                process.replicator.fence(plan.term, &mut process.writer);
            }
            if is_first || !process.replicator.is_settled(&process.writer) {
                return Ok(false);
            }
            plan.fenced.push(report);
        } else if at == plan.candidate {
            return Ok(true);
        } else {
            plan.master.take_if(|master| *master == at);
        }
        plan.asked = None;
        plan.unfenced.pop_front();
        Ok(false)
    }

    fn crown(&mut self, plan: &Promotion) -> Verdict {
        let risks = plan.risks(&plan.fenced, &self.nodes[plan.candidate].address);
        let is_blind = plan.master.is_none() && self.has_stranger(&plan.fenced);
        let (answers, node) =
            (self.answer_of(plan.candidate).is_some(), &mut self.nodes[plan.candidate]);
        let mut state = node.state.clone();
        let may_lead = [&mut node.acting(), &mut state]
            .into_iter()
            .all(|it| promotion::promote(it, plan.term).is_ok());
        if !(answers && may_lead && (plan.force || risks.is_empty())) {
            node.disk.note(format_args!("no promotion: {risks:?}"));
            return Ok(());
        }
        node.disk.note(match plan.master {
            _ if !risks.is_empty() => "forced promotion",
            _ if is_blind => "blind promotion",
            Some(_) => "planned promotion",
            None => "unforced promotion",
        });
        if is_blind || !risks.is_empty() {
            self.world.model.split();
        }
        node.promoted = Some(plan.term);
        node.amend(state)?;
        node.life.as_mut().expect("it has answered").must_restart = true;
        Ok(())
    }

    /// Without the master, nothing tells a promotion of a slave that none of these has heard of.
    /// A slave is no stranger to a log that records its retirement.
    fn has_stranger(&self, fenced: &[Report]) -> bool {
        let longest = promotion::longest(fenced).expect("the candidate has answered");
        let answered = fenced.iter().map(|it| &it.address);
        let known = Vec::from_iter(longest.roster.addresses.values().chain(answered));
        let end = longest.outline.end;
        let is_recorded = |(term, offset)| end.term == term && end.offset > offset;
        self.nodes
            .iter()
            .any(|it| !known.contains(&&it.address) && !it.retired.is_some_and(is_recorded))
    }
}
