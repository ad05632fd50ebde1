//! Counts, lists and cancels pending timers and half messages.
//!
//! A request has a `kind`, which is `timer` or `half`. A page begins at `due` and `logOffset`, and
//! its reply has the same two fields unless it is the last.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::json;

use crate::broker::api::Error;
use crate::broker::features::deferred::DeferredCommand;
use crate::broker::remoting::deferred::write_record;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::deferred::DeferredService;
use crate::message::{LogOffset, Timestamp};
use crate::protocol::{Command, Refusal};
use crate::store::deferred::{DeferredId, Kind};

const MAX_CANCELLED: usize = 1024;

pub async fn count(
    deferred: &DeferredService,
    catalog: &CatalogService,
    request: &Command<'_>,
) -> Served {
    let (page, catalog) = (deferred.page(start(request)?, None).await?, catalog.current());
    // The messages of a deleted topic wait only to be dropped.
    let named = |(id, count)| Some((&catalog.topic_by_id(id)?.name, count));
    let counts = BTreeMap::from_iter(page.counts.into_iter().filter_map(named));
    Ok(going_on(Response::json(counts), page.next))
}

/// The body has the records, and the field `checks` has how often each has been checked.
pub async fn list(
    deferred: &DeferredService,
    catalog: &CatalogService,
    request: &Command<'_>,
) -> Served {
    let topic = catalog.topic(request.text("topic")?)?.id;
    let page = deferred.page(start(request)?, Some(topic)).await?;
    let (mut body, mut checks) = (Vec::new(), Vec::new());
    for (id, encoded, count) in &page.messages {
        let Some(record) = encoded.record() else { continue };
        write_record(*id, &record, &mut body);
        checks.push(count);
    }
    Ok(going_on(Response::body(body).field("checks", json!(checks)), page.next))
}

/// The body lists pairs of due time and log offset. Those that are not pending are passed over.
/// The reply counts the `cancelled`, and has the first `failure` if there is one.
pub async fn cancel(
    deferred: &DeferredService,
    catalog: &CatalogService,
    asker: &str,
    request: &Command<'_>,
) -> Served {
    let (topic, kind) = (catalog.topic(request.text("topic")?)?, kind(request)?);
    let ids: Vec<(Timestamp, LogOffset)> = request.json_body("a list of ids")?;
    if ids.len() > MAX_CANCELLED {
        return Err(Refusal::invalid(format_args!("the limit is {MAX_CANCELLED} ids")));
    }
    let commands = ids.into_iter().map(|(due, log_offset)| DeferredCommand::Cancel {
        id: DeferredId { kind, due, log_offset },
        topic: topic.id,
    });
    let mut outcomes = join_all(commands.map(|it| deferred.submit(it))).await;
    outcomes.retain(|it| !matches!(it, Err(Error::NotFound(_))));
    let is_logged = |it: &&Result<_, _>| matches!(it, Ok(_) | Err(Error::Unreplicated(_)));
    let count = outcomes.iter().filter(is_logged).count();
    let what = if kind == Kind::Timer { "timer(s)" } else { "half message(s)" };
    tracing::info!("{count} {what} of {} are cancelled, by {asker}", topic.name);
    let failure = outcomes.into_iter().find_map(Result::err);
    Ok(failure
        .into_iter()
        .fold(Response::default().field("cancelled", count), |it, why| it.field("failure", why)))
}

fn kind(request: &Command) -> Result<Kind, Refusal> {
    match request.text("kind")? {
        "timer" => Ok(Kind::Timer),
        "half" => Ok(Kind::Half),
        _ => Err(Refusal::invalid("kind is timer or half")),
    }
}

fn start(request: &Command) -> Result<DeferredId, Refusal> {
    let (due, log_offset) = (request.int_or("due", 0)?, request.int_or("logOffset", 0)?);
    let id =
        DeferredId { kind: kind(request)?, due: Timestamp(due), log_offset: LogOffset(log_offset) };
    Ok(id.min(DeferredId::end(id.kind)))
}

fn going_on(response: Response, next: Option<DeferredId>) -> Response {
    match next {
        Some(id) => response.field("due", id.due).field("logOffset", id.log_offset),
        None => response,
    }
}
