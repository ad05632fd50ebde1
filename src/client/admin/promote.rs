//! Runs a promotion against a broker's replicas.

use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::discovery::report_of;
use super::node::Result;
use crate::client::request::Request;
use crate::client::{Client, Error};
use crate::election;
use crate::election::promotion::{ASK_EVERY, Answer, Call, Effect, Plan, Promotion};
use crate::protocol::RequestCode;

const RECONNECT: Duration = Duration::from_secs(3);
const CATCH_UP: Duration = Duration::from_secs(10);
const TAKE_OVER: Duration = Duration::from_secs(60);

/// A promotion that has changed nothing yet.
pub(crate) struct PromotionPlan {
    client: Client,
    broker: String,
    promotion: Promotion,
    /// Why it cannot be shown that nothing is lost.
    pub doubts: Vec<String>,
    /// What the reports so far show that it may lose. Only a forced promotion has any.
    pub risks: Vec<String>,
    /// The risk that only the name servers know of.
    went_alone: Option<String>,
    has_others: bool,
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
            promotion,
            doubts: election::doubts(&nodes),
            risks: risks.into_iter().chain(went_alone.clone()).collect(),
            went_alone,
            has_others: nodes.len() > 1,
        })
    }
}

impl PromotionPlan {
    pub(crate) fn candidate(&self) -> &str {
        &self.promotion.candidate
    }

    /// The master that is to be replaced, if it answers.
    pub(crate) fn master(&self) -> Option<&str> {
        self.promotion.master.as_deref()
    }

    /// `warn` is told of the failures that the promotion outlives.
    pub(crate) async fn carry_out(self, mut warn: impl FnMut(String)) -> Result<Promoted> {
        let Self { client, broker, mut promotion, went_alone, has_others, .. } = self;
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
