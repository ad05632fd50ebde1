//! A promotion, as whoever runs it sees it: fences a broker's replicas, and makes one the master.
//!
//! **Fed** the replicas' reports to begin with, and then the [`Answer`] to each call. One call is
//! under way at a time. The candidate is the master when no call is left and nothing has failed.
//!
//! **Promises** to fence nothing for a promotion that is bound to be refused, and to promote
//! without force only if the reports of the fenced nodes show that nothing acknowledged is lost.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::election::{self, MAX_TERM_STEP};
use super::report::{Report, Role};

/// A node announces nothing to a tool, so one that is awaited is asked this often.
pub const ASK_EVERY: Duration = Duration::from_millis(20);
const AGAIN: &str = "the broker takes no writes until this command has succeeded";

pub struct Plan {
    pub broker: String,
    /// The node to promote, or else the one with the longest log.
    pub id: Option<u32>,
    pub force: bool,
    /// How long the candidate may take to find a master that it has lost, to copy the rest of the
    /// fenced master's log, and to take the role.
    pub reconnect: Duration,
    pub catch_up: Duration,
    pub take_over: Duration,
}

pub enum Effect {
    /// Calls the node at this address, no sooner than this instant.
    Call(String, Call, Instant),
    /// A failure that the promotion outlives.
    Warn(String),
}

#[derive(Clone, Copy)]
pub enum Call {
    Report,
    Fence(u32),
    Promote(u32),
}

pub enum Answer {
    Report(Box<Report>),
    Promoted,
    Refused(String),
    /// The call may have been carried out.
    Lost(String),
}

pub struct Promotion {
    plan: Plan,
    phase: Phase,
    pub candidate: String,
    pub term: u32,
    /// The reigning master, unless it cannot be fenced.
    pub master: Option<String>,
    /// The master comes first. The candidate comes last, so that no other can gain on it afterwards.
    unfenced: VecDeque<Report>,
    pub fenced: Vec<Report>,
    /// What a forced promotion may lose.
    pub risks: Vec<String>,
}

/// Those that wait have their deadline.
#[derive(Clone, Copy)]
enum Phase {
    Reconnecting(Instant),
    /// The first unfenced node, for this term.
    Fencing(u32),
    CatchingUp(Instant),
    Promoting,
    TakingOver(Instant),
}

/// An error ends the promotion, and says why.
type Step = Result<(), String>;

impl Promotion {
    /// `nodes` are those that answer, in the order of their ids.
    pub fn begin(
        plan: Plan,
        mut nodes: Vec<Report>,
        now: Instant,
        effects: &mut VecDeque<Effect>,
    ) -> Result<Self, String> {
        let master = election::reigning(&nodes).map(|it| it.address.clone());
        let may_lead = |it: &&Report| {
            Some(&it.address) != master.as_ref() && plan.id.is_none_or(|id| id == it.state.id)
        };
        let chosen = election::longest(nodes.iter().filter(may_lead)).ok_or_else(|| {
            let which = plan.id.map_or(String::new(), |id| format!(" {id}"));
            let cure = "`ringmq cluster replicas` shows those that do";
            format!("{} has no slave{which} that answers; {cure}", plan.broker)
        })?;
        let (candidate, log_id) = (chosen.address.clone(), chosen.outline.log_id);
        nodes.retain(|node| node.outline.log_id == log_id);
        let master = master.filter(|master| nodes.iter().any(|it| it.address == *master));
        let term = election::next_term(&nodes)?;
        nodes.sort_by_key(|it| (Some(&it.address) != master.as_ref(), it.address == candidate));
        let (phase, unfenced) = (Phase::Reconnecting(now + plan.reconnect), nodes.into());
        let (fenced, risks) = Default::default();
        let mut this = Self { plan, phase, candidate, term, master, unfenced, fenced, risks };
        match &this.master {
            Some(master) => effects.push_back(Effect::Call(master.clone(), Call::Report, now)),
            None => this.fence_if_safe(now, effects)?,
        }
        Ok(this)
    }

    pub fn handle(&mut self, answer: Answer, now: Instant, effects: &mut VecDeque<Effect>) -> Step {
        let shows =
            |test: &dyn Fn(&Report) -> bool| matches!(&answer, Answer::Report(it) if test(it));
        let ask_again =
            |address: &String| Effect::Call(address.clone(), Call::Report, now + ASK_EVERY);
        match self.phase {
            Phase::Reconnecting(until) => {
                let (master, candidate) =
                    (&self.unfenced[0], &self.unfenced[self.unfenced.len() - 1]);
                if shows(&|it| {
                    it.slaves.iter().any(|it| candidate.is_at(&it.address) && it.is_in_step)
                }) {
                    self.fence_next(now, effects)?;
                } else if now < until {
                    effects.push_back(ask_again(&master.address));
                } else {
                    self.fence_if_safe(now, effects)?;
                }
            }
            Phase::Fencing(term) => self.take_fence(term, answer, now, effects)?,
            Phase::CatchingUp(until) => {
                match now < until && !shows(&|it| self.fenced[0].outline.beyond(&it.outline) == 0) {
                    true => effects.push_back(ask_again(&self.candidate)),
                    false => self.fence_next(now, effects)?,
                }
            }
            Phase::Promoting => {
                if let Answer::Refused(why) = answer {
                    return Err(format!("{why}; {AGAIN}"));
                }
                self.phase = Phase::TakingOver(now + self.plan.take_over);
                effects.push_back(Effect::Call(self.candidate.clone(), Call::Report, now));
            }
            _ if shows(&|it| it.role() == Role::Master && it.state.term == self.term) => {}
            Phase::TakingOver(until) if now < until => {
                effects.push_back(ask_again(&self.candidate))
            }
            Phase::TakingOver(_) => {
                let address = &self.candidate;
                return Err(format!("{address} has not come back as the master; see its log"));
            }
        }
        Ok(())
    }

    /// For a candidate that no master feeds, and that therefore will get no more.
    fn fence_if_safe(&mut self, now: Instant, effects: &mut VecDeque<Effect>) -> Step {
        let nodes = Vec::from(self.unfenced.clone());
        self.weigh(&nodes, "nothing was changed")?;
        self.fence_next(now, effects)
    }

    /// Promotes the candidate once all nodes are fenced.
    fn fence_next(&mut self, now: Instant, effects: &mut VecDeque<Effect>) -> Step {
        let (address, call) = if let Some(node) = self.unfenced.front() {
            // A node that is far behind in terms takes several fences.
            let term = self.term.min(node.state.term.saturating_add(MAX_TERM_STEP));
            self.phase = Phase::Fencing(term);
            (&node.address, Call::Fence(term))
        } else {
            (self.risks, self.phase) = (self.weigh(&self.fenced, AGAIN)?, Phase::Promoting);
            (&self.candidate, Call::Promote(self.term))
        };
        effects.push_back(Effect::Call(address.clone(), call, now));
        Ok(())
    }

    fn take_fence(
        &mut self,
        term: u32,
        answer: Answer,
        now: Instant,
        effects: &mut VecDeque<Effect>,
    ) -> Step {
        let mut node = self.unfenced.pop_front().expect("the node being fenced comes first");
        match answer {
            Answer::Report(_) if term < self.term => {
                node.state.term = term;
                self.unfenced.push_front(node);
            }
            Answer::Report(report) => {
                let is_master = self.master.as_ref() == Some(&node.address);
                self.fenced.push(Report {
                    address: node.address,
                    aliases: node.aliases,
                    ..*report
                });
                if is_master {
                    self.phase = Phase::CatchingUp(now + self.plan.catch_up);
                    effects.push_back(Effect::Call(self.candidate.clone(), Call::Report, now));
                    return Ok(());
                }
            }
            Answer::Refused(why) | Answer::Lost(why) => {
                let failure = format!("cannot fence {}: {why}", node.address);
                if node.address == self.candidate {
                    return Err(failure);
                }
                // The node's disk may have failed. It counts as one that does not answer.
                self.master.take_if(|master| *master == node.address);
                effects.push_back(Effect::Warn(failure));
            }
            Answer::Promoted => unreachable!("a fence is answered with a report"),
        }
        self.fence_next(now, effects)
    }

    /// The risks among `nodes`, of which the candidate is the last. `state` is for a refusal.
    fn weigh(&self, nodes: &[Report], state: &str) -> Result<Vec<String>, String> {
        let candidate = nodes.last().expect("the candidate has answered");
        assert_eq!(candidate.address, self.candidate, "the candidate is fenced last");
        let risks = election::risks(candidate, nodes, self.master.is_some());
        if risks.is_empty() || self.plan.force {
            return Ok(risks);
        }
        let (address, risks) = (&self.candidate, risks.join("; "));
        Err(format!("promoting {address} may lose messages: {risks}. It takes --force; {state}"))
    }
}
