//! Every address of the console.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};

use super::failure::Failure;
use super::html::assets;
use super::pacer::{Pacer, pace};
use super::pages::*;
use super::visit::{Console, Visit};
use super::{door, outages};

pub fn all(console: Arc<Console>) -> Router {
    let from_memory = Router::new()
        .route("/", get(overview::show))
        .route("/latency", get(latency::show))
        .route("/topics", get(lists::topics))
        .route("/groups", get(lists::groups))
        .route("/failures", get(failures::show))
        .route_layer(from_fn_with_state(Pacer::new(4, Duration::ZERO), pace));
    let from_brokers = Router::new()
        .route("/topics/{name}", get(topic::show))
        .route("/topics/{name}/producers", get(topic::producers))
        .route("/topics/{name}/messages", get(messages::show))
        .route("/topics/{name}/message", get(message::show))
        .route("/topics/{name}/timers", get(deferred::timers))
        .route("/topics/{name}/transactions", get(deferred::transactions))
        .route("/groups/{name}", get(group::show))
        .route("/groups/{name}/dead-letters", get(dead_letters::show))
        .route("/accounts", get(accounts::list))
        .route_layer(from_fn(outages::outlast))
        .route_layer(from_fn_with_state(Pacer::new(100, Duration::from_millis(250)), pace));
    let downloads = Router::new()
        .route("/latency.hlog", get(latency::export))
        .route("/topics/{name}/body", get(message::download))
        .route("/groups/{name}/dead-letters.jsonl", get(dead_letters::export));
    let changes = Router::new()
        .route("/new-topic", get(topic_changes::new).post(topic_changes::create))
        .route("/topics/{name}/settings", get(topic_changes::settings).post(topic_changes::update))
        .route("/topics/{name}/delete", post(topic_changes::delete))
        .route("/topics/{name}/send", get(send::form).post(send::send))
        .route("/new-group", get(group_changes::new).post(group_changes::create))
        .route("/groups/{name}/settings", get(group_changes::settings).post(group_changes::update))
        .route("/groups/{name}/delete", post(group_changes::delete))
        .route("/groups/{name}/reset", get(reset::preview).post(reset::carry_out))
        .route("/groups/{name}/dispose", get(disposal::preview).post(disposal::carry_out))
        .route("/new-account", get(accounts::new).post(accounts::create))
        .route("/account", get(accounts::settings).post(accounts::change))
        .route("/promote", get(promote::preview).post(promote::carry_out))
        .route_layer(from_fn(unless_read_only));
    let open = Router::new()
        .route("/sign-in", get(sign_in::form).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{file}", get(assets::serve))
        .with_state(console.clone());
    [from_brokers, downloads, changes]
        .into_iter()
        .fold(from_memory, Router::merge)
        .fallback(async || Failure::absent("the console has no such page"))
        .layer(from_fn_with_state(console.clone(), door::admit))
        .merge(open)
        .layer(from_fn_with_state(console, door::guard))
}

async fn unless_read_only(visit: Visit, request: Request, next: Next) -> Result<Response, Failure> {
    match visit.may_change {
        true => Ok(next.run(request).await),
        false => Err(Failure::denied("this console was started with `--read-only`")),
    }
}
