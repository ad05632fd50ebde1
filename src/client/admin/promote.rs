//! Runs a promotion against a broker's replicas.

use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::controllers::Controllers;
use super::discovery::report_of;
use super::node::Result;
use crate::client::request::Request;
use crate::client::{Client, Error};
use crate::election::promotion::{ASK_EVERY, Answer, Call, Effect, Plan, Promotion};
use crate::election::{self, Order};
use crate::protocol::RequestCode;
use crate::store::replica::Report;

const RECONNECT: Duration = Duration::from_secs(3);
const CATCH_UP: Duration = Duration::from_secs(10);
const TAKE_OVER: Duration = Duration::from_secs(60);

/// A promotion that has changed nothing yet.
pub(crate) struct PromotionPlan {
    client: Client,
    broker: String,
    way: Way,
    /// Why it cannot be shown that nothing is lost.
    pub doubts: Vec<String>,
    /// What the reports so far show that it may lose. Only a forced promotion has any.
    pub risks: Vec<String>,
    /// The risk that only the name servers know of.
    went_alone: Option<String>,
    has_others: bool,
}

enum Way {
    /// The tool fences the nodes itself.
    Manual(Promotion),
    /// The controllers do. With the candidate's address, and the master's if that answers.
    Ordered(Controllers, Order, String, Option<String>),
}

pub(crate) struct Promoted {
    pub address: String,
    pub term: u32,
    /// What a forced promotion may have lost.
    pub risks: Vec<String>,
    /// What to do, if the new master acknowledges no sends.
    pub lacks_slave: Option<String>,
}

impl Cluster {
    /// For the slave `id`, or else the one with the longest log.
    pub(crate) async fn plan_promotion(
        &self,
        broker: &str,
        id: Option<u32>,
        force: bool,
    ) -> Result<PromotionPlan> {
        let nodes = self.reports(self.broker(broker)?).await?;
        if let Some(controllers) = self.controllers_of(&nodes) {
            return self.plan_order(controllers, broker, &nodes, (id, force));
        }
        let (reconnect, catch_up, take_over) = (RECONNECT, CATCH_UP, TAKE_OVER);
        let plan = Plan { broker: broker.into(), id, force, reconnect, catch_up, take_over };
        let promotion =
            Promotion::begin(plan, nodes.clone(), Instant::now()).map_err(Error::invalid)?;
        let (notes, address) = (self.notes_of_alone(broker).await, &promotion.candidate);
        let candidate =
            nodes.iter().find(|it| it.address == *address).expect("it was chosen there");
        let has_master = promotion.master.is_some();
        let is_unaware = !has_master && notes.iter().any(|it| it.is_unknown_to(&candidate.outline));
        let went_alone = is_unaware.then(|| {
            format!("the master went on alone, and {address} lacks all that it acknowledged since")
        });
        if let Some(risk) = went_alone.as_ref().filter(|_| !force) {
            return Err(Error::invalid(format_args!(
                "{risk}. It takes --force; nothing was changed"
            )));
        }
        // A master that answers lets the candidate catch up first.
        let risks = if has_master { Vec::new() } else { election::risks(candidate, &nodes, false) };
        Ok(PromotionPlan {
            client: self.client.clone(),
            broker: broker.into(),
            way: Way::Manual(promotion),
            doubts: election::doubts(&nodes),
            risks: risks.into_iter().chain(went_alone.clone()).collect(),
            went_alone,
            has_others: nodes.len() > 1,
        })
    }

    /// The controllers that choose the master among `nodes`, if any do.
    pub(crate) fn controllers_of(&self, nodes: &[Report]) -> Option<Controllers> {
        Controllers::of(nodes.iter().filter(|it| it.state.control.is_some()), self.client.dialer())
    }

    /// The controllers have the last word on what is safe. The plan's risks are for showing.
    fn plan_order(
        &self,
        controllers: Controllers,
        broker: &str,
        nodes: &[Report],
        (id, force): (Option<u32>, bool),
    ) -> Result<PromotionPlan> {
        let master = election::reigning(nodes);
        let slave_id = |it: &Report| it.state.control.map(|it| it.slave_id);
        let is_member = |it: &&Report| {
            let view = master.and_then(|it| it.failover.as_ref());
            view.zip(slave_id(it)).is_some_and(|(view, id)| view.members.contains(&id))
        };
        let may_lead = |it: &&Report| {
            master.is_none_or(|master| master.address != it.address)
                && slave_id(it)
                    .is_some_and(|own| id.is_none_or(|id| id == own || id == it.state.id))
        };
        let candidates = || nodes.iter().filter(may_lead);
        let safe = election::longest(candidates().filter(is_member));
        let chosen = safe.or_else(|| election::longest(candidates())).ok_or_else(|| {
            let which = id.map_or(String::new(), |id| format!(" {id}"));
            let cure = "`ringmq cluster replicas` shows those that do";
            Error::invalid(format_args!("{broker} has no slave{which} that answers; {cure}"))
        })?;
        let address = chosen.address.clone();
        let risk = format!("{address} may lack messages that were acknowledged");
        let order = Order::Promote { id: slave_id(chosen), force };
        Ok(PromotionPlan {
            client: self.client.clone(),
            broker: broker.into(),
            way: Way::Ordered(controllers, order, address, master.map(|it| it.address.clone())),
            doubts: Vec::new(),
            risks: Vec::from_iter(safe.is_none().then_some(risk)),
            went_alone: None,
            has_others: nodes.len() > 1,
        })
    }
}

impl PromotionPlan {
    pub(crate) fn candidate(&self) -> &str {
        match &self.way {
            Way::Manual(Promotion { candidate, .. }) | Way::Ordered(_, _, candidate, _) => {
                candidate
            }
        }
    }

    /// The master that is to be replaced, if it answers.
    pub(crate) fn master(&self) -> Option<&str> {
        match &self.way {
            Way::Manual(Promotion { master, .. }) | Way::Ordered(.., master) => master.as_deref(),
        }
    }

    /// `warn` is told of the failures that the promotion outlives.
    pub(crate) async fn carry_out(self, mut warn: impl FnMut(String)) -> Result<Promoted> {
        let Self { client, broker, way, went_alone, has_others, risks, .. } = self;
        let mut promotion = match way {
            Way::Manual(promotion) => promotion,
            Way::Ordered(controllers, order, address, _) => {
                let record = controllers.order(&broker, order).await?;
                if record.appointee().is_none_or(|it| it.address != address) {
                    return Err(Error::invalid(format_args!(
                        "{address} has not taken over in time; `ringmq cluster replicas` shows who leads"
                    )));
                }
                await_term(&client, &address, record.term).await;
                return Ok(Promoted { address, term: record.term, risks, lacks_slave: None });
            }
        };
        while let Some(effect) = promotion.effects.pop_front() {
            match effect {
                Effect::Call(address, request, at) => {
                    tokio::time::sleep_until(at.into()).await;
                    let answer = call(&client, &address, request).await;
                    promotion.handle(answer, Instant::now()).map_err(Error::invalid)?;
                }
                Effect::Warn(failure) => warn(failure),
            }
        }
        let Promotion { candidate: address, term, mut risks, .. } = promotion;
        risks.extend(went_alone);
        let patience = if has_others { RECONNECT } else { Duration::ZERO };
        let lacks_slave = lacks_slave(&client, &address, patience).await.then(|| {
            format!(
                "{broker} has no slave to wait for, so every send gets code 11; start one, or go on \
                 with one copy by `ringmq cluster go-alone {broker}`"
            )
        });
        Ok(Promoted { address, term, risks, lacks_slave })
    }
}

/// An appointed master takes a moment to begin, and the next command should find that it has.
pub(crate) async fn await_term(client: &Client, master: &str, term: u32) {
    let until = Instant::now() + RECONNECT;
    while report_of(client, master).await.is_ok_and(|it| it.state.led < term)
        && Instant::now() < until
    {
        tokio::time::sleep(ASK_EVERY).await;
    }
}

/// Whether the new master is still waiting for a slave after `patience`.
async fn lacks_slave(client: &Client, master: &str, patience: Duration) -> bool {
    let until = Instant::now() + patience;
    while report_of(client, master).await.is_ok_and(|it| it.lacks_slave()) {
        if until <= Instant::now() {
            return true;
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    false
}

async fn call(client: &Client, address: &str, call: Call) -> Answer {
    let request = match call {
        Call::Report => Request::new(RequestCode::REPLICA_STATE),
        Call::Fence(term) => Request::new(RequestCode::FENCE).field("term", term),
        Call::Promote(term) => Request::new(RequestCode::PROMOTE).field("term", term),
    };
    let answer = match client.call(address, &request).await {
        Err(error) => return Answer::Lost(error.to_string()),
        Ok(reply) if matches!(call, Call::Promote(_)) => reply.ok().map(|_| Answer::Promoted),
        Ok(reply) => reply.ok().and_then(|reply| reply.json()).map(Answer::Report),
    };
    answer.unwrap_or_else(|error| Answer::Refused(error.to_string()))
}
