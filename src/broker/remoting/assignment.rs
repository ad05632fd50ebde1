//! Tells a member which queues are its own, and whether to pull or to POP them.

use serde_json::json;

use super::response::{Response, Served};
use crate::broker::Config;
use crate::broker::features::assignment::{Assigned, Strategy, assign};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::membership::MembershipService;
use crate::broker::services::routes::RouteService;
use crate::client::Queue;
use crate::message::names::RETRY_PREFIX;
use crate::protocol::Command;
use crate::protocol::bodies::{AssignmentQuery, MessageQueue};
use crate::store::pop::ConsumeMode;

pub async fn query(
    config: &Config,
    catalog: &CatalogService,
    membership: &MembershipService,
    routes: &RouteService,
    request: &Command<'_>,
) -> Served {
    let query: AssignmentQuery = request.json_body("a query for an assignment")?;
    let AssignmentQuery { client_id, consumer_group: group, topic, .. } = &query;
    let chosen = catalog.group(group).ok().and_then(|it| it.pop_settings().modes.remove(&**topic));
    let mode = match chosen.unwrap_or(config.consume_mode) {
        _ if query.broadcasting || topic.starts_with(RETRY_PREFIX) => ConsumeMode::Pull,
        mode => mode,
    };
    let strategy = match &*query.strategy_name {
        "AVG_BY_CIRCLE" => Some(Strategy::Circle),
        "AVG" => Some(Strategy::Blocks),
        _ => query.broadcasting.then_some(Strategy::Blocks),
    };
    let route = routes.of(topic).await.ok();
    let members = membership.members();
    let ids = members.client_ids(group);
    let place = match ids.iter().position(|id| id == client_id) {
        _ if query.broadcasting => Some((0, 1)),
        found => found.map(|own| (own, ids.len())),
    };
    // With this answer a client keeps what it has, and asks again in a second.
    let (Some(route), Some(strategy), Some((own, members))) = (route, strategy, place) else {
        return Ok(Response::json(json!({})));
    };
    let mut queues = route.readable();
    let own = match assign(mode, strategy, queues.len(), own, members) {
        Assigned::Queues(places) => {
            Vec::from_iter(places.into_iter().map(|at| (&queues[at], queues[at].id().into())))
        }
        Assigned::Everything => {
            queues.dedup_by(|a, b| a.broker() == b.broker());
            queues.iter().map(|queue| (queue, -1)).collect()
        }
    };
    let assignment = |(queue, queue_id): (&Queue, i64)| {
        let queue =
            MessageQueue { broker_name: queue.broker().into(), queue_id, topic: topic.clone() };
        json!({ "messageQueue": queue, "mode": mode_name(mode) })
    };
    Ok(Response::json(
        json!({ "messageQueueAssignments": Vec::from_iter(own.into_iter().map(assignment)) }),
    ))
}

pub fn mode_name(mode: ConsumeMode) -> &'static str {
    if mode == ConsumeMode::Pull { "PULL" } else { "POP" }
}
