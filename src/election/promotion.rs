//! A promotion, as whoever runs it sees it: fences a broker's replicas, and makes one the master.
//!
//! **Fed** the replicas' reports to begin with, and then the [`Answer`] to each call. One call is
//! under way at a time. The candidate is the master when no call is left and nothing has failed.
//!
//! **Promises** to fence nothing for a promotion that is bound to be refused, and to promote
//! without force only if the reports of the fenced nodes show that nothing acknowledged is lost.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::rules::{self, MAX_TERM_STEP};
use crate::store::replica::{Report, Role};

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
    pub effects: VecDeque<Effect>,
}

/// A phase that waits for a node has its deadline.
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
    pub fn begin(plan: Plan, mut nodes: Vec<Report>, now: Instant) -> Result<Self, String> {
        let master = rules::reigning(&nodes).map(|it| it.address.clone());
        let may_lead = |it: &&Report| {
            Some(&it.address) != master.as_ref() && plan.id.is_none_or(|id| id == it.state.id)
        };
        let chosen = rules::longest(nodes.iter().filter(may_lead)).ok_or_else(|| {
            let which = plan.id.map_or(String::new(), |id| format!(" {id}"));
            let cure = "`ringmq cluster replicas` shows those that do";
            format!("{} has no slave{which} that answers; {cure}", plan.broker)
        })?;
        let (candidate, log_id) = (chosen.address.clone(), chosen.outline.log_id);
        nodes.retain(|node| node.outline.log_id == log_id);
        let master = master.filter(|master| nodes.iter().any(|it| it.address == *master));
        let term = rules::next_term(&nodes)?;
        nodes.sort_by_key(|it| (Some(&it.address) != master.as_ref(), it.address == candidate));
        let (phase, unfenced) = (Phase::Reconnecting(now + plan.reconnect), nodes.into());
        let (fenced, risks, effects) = Default::default();
        let mut this =
            Self { plan, phase, candidate, term, master, unfenced, fenced, risks, effects };
        match this.master {
            Some(_) => this.ask(now),
            None => this.fence_if_safe(now)?,
        }
        Ok(this)
    }

    pub fn handle(&mut self, answer: Answer, now: Instant) -> Step {
        let has_arrived = matches!(&answer, Answer::Report(report) if self.is_awaited(report));
        match self.phase {
            Phase::Reconnecting(until) | Phase::CatchingUp(until) | Phase::TakingOver(until)
                if !has_arrived && now < until =>
            {
                self.ask(now + ASK_EVERY);
            }
            Phase::Reconnecting(_) if !has_arrived => self.fence_if_safe(now)?,
            Phase::Reconnecting(_) | Phase::CatchingUp(_) => self.fence_next(now)?,
            Phase::Fencing(term) => self.take_fence(term, answer, now)?,
            Phase::Promoting => {
                if let Answer::Refused(why) = answer {
                    return Err(format!("{why}; {AGAIN}"));
                }
                self.phase = Phase::TakingOver(now + self.plan.take_over);
                self.ask(now);
            }
            Phase::TakingOver(_) if has_arrived => {}
            Phase::TakingOver(_) => {
                let address = &self.candidate;
                return Err(format!("{address} has not come back as the master; see its log"));
            }
        }
        Ok(())
    }

    /// Asks the node that this phase waits for.
    fn ask(&mut self, at: Instant) {
        let master = self.master.as_ref().filter(|_| matches!(self.phase, Phase::Reconnecting(_)));
        let address = master.unwrap_or(&self.candidate).clone();
        self.effects.push_back(Effect::Call(address, Call::Report, at));
    }

    fn is_awaited(&self, report: &Report) -> bool {
        match (self.phase, self.unfenced.back()) {
            (Phase::Reconnecting(_), Some(candidate)) => {
                report.slaves.iter().any(|it| candidate.is_at(&it.address) && it.is_in_step)
            }
            (Phase::CatchingUp(_), _) => self.fenced[0].outline.beyond(&report.outline) == 0,
            _ => report.role() == Role::Master && report.state.term == self.term,
        }
    }

    /// For a candidate that no master feeds, and that therefore will get no more.
    fn fence_if_safe(&mut self, now: Instant) -> Step {
        self.weigh(&Vec::from(self.unfenced.clone()), "nothing was changed")?;
        self.fence_next(now)
    }

    /// Promotes the candidate once all nodes are fenced.
    fn fence_next(&mut self, now: Instant) -> Step {
        let (address, call) = if let Some(node) = self.unfenced.front() {
            // A node that is far behind in terms takes several fences.
            let term = self.term.min(node.state.term.saturating_add(MAX_TERM_STEP));
            self.phase = Phase::Fencing(term);
            (&node.address, Call::Fence(term))
        } else {
            (self.risks, self.phase) = (self.weigh(&self.fenced, AGAIN)?, Phase::Promoting);
            (&self.candidate, Call::Promote(self.term))
        };
        self.effects.push_back(Effect::Call(address.clone(), call, now));
        Ok(())
    }

    fn take_fence(&mut self, term: u32, answer: Answer, now: Instant) -> Step {
        let mut node = self.unfenced.pop_front().expect("the node being fenced comes first");
        let is_master = self.master.as_ref() == Some(&node.address);
        match answer {
            Answer::Report(_) if term < self.term => {
                node.state.term = term;
                self.unfenced.push_front(node);
            }
            Answer::Report(report) => {
                let Report { address, aliases, .. } = node;
                self.fenced.push(Report { address, aliases, ..*report });
                if is_master {
                    self.phase = Phase::CatchingUp(now + self.plan.catch_up);
                    self.ask(now);
                    return Ok(());
                }
            }
            Answer::Refused(why) | Answer::Lost(why) => {
                let failure = format!("cannot fence {}: {why}", node.address);
                if node.address == self.candidate {
                    return Err(failure);
                }
                // The node's disk may have failed. It counts as one that does not answer.
                self.master.take_if(|_| is_master);
                self.effects.push_back(Effect::Warn(failure));
            }
            Answer::Promoted => unreachable!("a fence is answered with a report"),
        }
        self.fence_next(now)
    }

    /// The risks among `nodes`, of which the candidate is the last. `state` is for a refusal.
    fn weigh(&self, nodes: &[Report], state: &str) -> Result<Vec<String>, String> {
        let candidate = nodes.last().expect("the candidate has answered");
        assert_eq!(candidate.address, self.candidate, "the candidate is fenced last");
        let risks = rules::risks(candidate, nodes, self.master.is_some());
        if risks.is_empty() || self.plan.force {
            return Ok(risks);
        }
        let (address, risks) = (&self.candidate, risks.join("; "));
        Err(format!("promoting {address} may lose messages: {risks}. It takes --force; {state}"))
    }
}
