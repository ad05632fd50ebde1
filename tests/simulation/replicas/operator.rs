//! Runs promotions a call at a time, so that anything can happen between two calls, and retires
//! slaves.

use std::time::Duration;

use ringmq::broker::features::replication::{Report, Request, Role};
use ringmq::election;
use ringmq::election::promotion::{Answer, Call, Effect, Plan, Promotion};
use ringmq::store::catalog::Roster;

use super::cluster::{Cluster, OPERATOR};
use super::node::Caller;
use crate::verdict::Verdict;

/// A promotion under way.
pub struct Operation {
    promotion: Promotion,
    /// The number of the call that a node is serving, and the start of that node that took it.
    asked: Option<(u64, u32)>,
}

/// What a promotion knew when it asked its candidate to lead.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Planned,
    Unforced,
    Forced,
    /// There is a slave that nothing could have told it of.
    Blind,
}

impl Kind {
    pub fn may_lose_messages(self) -> bool {
        matches!(self, Self::Forced | Self::Blind)
    }
}

impl Cluster {
    /// With `at_random`, the operator names any node, and otherwise leaves the choice to the tool.
    pub fn begin_promotion(&mut self, force: bool, at_random: bool) {
        let (mut nodes, random) = (self.reports(OPERATOR), &mut self.world.random);
        nodes.sort_by_key(|node| node.state.id);
        let reigning = election::reigning(&nodes).map(|it| &it.address);
        let others = Vec::from_iter(nodes.iter().filter(|it| Some(&it.address) != reigning));
        let id = random.choice(others).filter(|_| at_random).map(|it| it.state.id);
        let [reconnect, catch_up, take_over] =
            [8, 11, 8].map(|bits| Duration::from_millis((1 << random.u32(..bits)) - 1));
        let plan = Plan { broker: "a".into(), id, force, reconnect, catch_up, take_over };
        if let Ok(promotion) = Promotion::begin(plan, nodes, self.world.now) {
            let (candidate, term) = (self.place_of(&promotion.candidate), promotion.term);
            self.nodes[candidate].disk.note(format_args!("is the candidate for term {term}"));
            self.promotion = Some(Operation { promotion, asked: None });
        }
    }

    /// Takes the promotion's next step, if that is with this node.
    pub fn promote(&mut self, at: usize) -> Verdict<bool> {
        let Some(mut operation) = self.promotion.take() else { return Ok(false) };
        let answer = match operation.promotion.effects.front() {
            Some(&Effect::Call(ref address, call, due)) => {
                let is_due = self.place_of(address) == at && due <= self.world.now;
                is_due.then(|| self.call(at, call, &mut operation)).flatten()
            }
            _ => unreachable!("a promotion under way has a call to make"),
        };
        let is_busy = answer.is_some();
        if let Some(answer) = answer {
            let Operation { promotion, asked } = &mut operation;
            (_, *asked) = (promotion.effects.pop_front(), None);
            if let Err(why) = promotion.handle(answer, self.world.now) {
                self.nodes[at].disk.note(format_args!("no promotion: {why}"));
                return Ok(true);
            }
            promotion.effects.retain(|effect| matches!(effect, Effect::Call(..)));
        }
        self.promotion = Some(operation).filter(|it| !it.promotion.effects.is_empty());
        Ok(is_busy)
    }

    /// Makes the call, or looks for its answer.
    fn call(&mut self, at: usize, call: Call, operation: &mut Operation) -> Option<Answer> {
        let (node, world) = (&self.nodes[at], &mut self.world);
        let is_same = operation.asked.is_none_or(|(_, start)| start == node.starts);
        let report = node.report(world).filter(|_| is_same && world.network.reaches(OPERATOR, at));
        let Some(report) = report else { return Some(Answer::Lost("it is silent".into())) };
        if let Some((number, _)) = operation.asked {
            return match self.nodes[at].life().answer.take_if(|it| it.0 == number)?.1 {
                Ok(()) if matches!(call, Call::Promote(_)) => Some(Answer::Promoted),
                Ok(()) => Some(Answer::Report(report.into())),
                Err(why) => Some(Answer::Refused(why)),
            };
        }
        let (request, kind) = match call {
            Call::Report => return Some(Answer::Report(report.into())),
            Call::Fence(term) => (Request::Fence(term), None),
            Call::Promote(term) => (Request::Promote(term), Some(self.kind(&operation.promotion))),
        };
        let (number, node) = (self.world.random.u64(..), &mut self.nodes[at]);
        operation.asked = Some((number, node.starts));
        node.life().requests.push_back((request, Caller::Operator(number, kind)));
        None
    }

    fn kind(&self, promotion: &Promotion) -> Kind {
        match promotion.master {
            _ if !promotion.risks.is_empty() => Kind::Forced,
            Some(_) => Kind::Planned,
            None if self.has_stranger(&promotion.fenced) => Kind::Blind,
            None => Kind::Unforced,
        }
    }

    /// Without the master, nothing tells a promotion of a slave that none of these has heard of.
    /// A slave is no stranger to a log that records its retirement.
    fn has_stranger(&self, fenced: &[Report]) -> bool {
        let longest = election::longest(fenced).expect("the candidate has answered");
        let answered = fenced.iter().map(|it| &it.address);
        let known = Vec::from_iter(longest.roster.addresses.values().chain(answered));
        let end = longest.outline.end;
        let is_recorded = |(term, offset)| end.term == term && end.offset > offset;
        self.nodes
            .iter()
            .any(|it| !known.contains(&&it.address) && !it.retired.is_some_and(is_recorded))
    }

    /// Asks each master to retire this slave. A slave that comes back enrols anew.
    pub fn retire(&mut self, slave: usize) {
        let id = self.nodes[slave].state.id;
        let masters = self.nodes.iter_mut().filter(|it| it.role() == Role::Master);
        for life in masters.filter_map(|it| it.life.as_mut()).filter(|it| it.is_listening) {
            life.requests.push_back((Request::Retire(id), Caller::Retirement));
        }
    }

    /// Notes whom the master at `at` retires or enrols by logging this roster.
    pub fn note_roster(&mut self, at: usize, new: &Roster) {
        let is_retirement = matches!(self.nodes[at].life().caller, Some(Caller::Retirement));
        let process = self.nodes[at].process().expect("it serves");
        let (old, end) = (process.roster.clone(), process.extent.written.offset);
        for node in &mut self.nodes {
            match [&old, new].map(|it| it.addresses.values().any(|it| *it == node.address)) {
                [true, false] if is_retirement => node.retired = Some((new.term, end)),
                [false, true] => node.retired = None,
                _ => {}
            }
        }
        if is_retirement {
            self.nodes[at].disk.note("retires a slave");
        }
    }
}
