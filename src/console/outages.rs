//! Pages ask the nodes that the latest survey found. If one has died or stalled since, the page is made
//! again after a new survey, which turns that node into a gap that the page names.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;

use super::failure::Failure;
use super::visit::Visit;

/// A page that takes longer may be waiting for a node that has stalled.
const SUSPICIOUS: Duration = Duration::from_millis(700);

pub async fn outlast(visit: Visit, request: Request, next: Next) -> Result<Response, Failure> {
    let (survey, (head, _)) = (visit.watcher.survey().await?, request.into_parts());
    let render = || next.clone().run(Request::from_parts(head.clone(), Body::empty()));
    let attempt = async {
        let response = render().await;
        // A broker that has left is in no route any more, so no request to it fails.
        let is_sound = !response.extensions().get().is_some_and(Failure::is_outage)
            && survey.cluster.has_same_brokers().await;
        is_sound.then_some(response)
    };
    let stall = async {
        tokio::time::sleep(SUSPICIOUS).await;
        visit.watcher.survey_again().await;
        visit.watcher.await_other_readers(&survey.cluster).await;
    };
    tokio::select! {
        sound = attempt => match sound {
            Some(response) => return Ok(response),
            None => visit.watcher.survey_again().await,
        },
        () = stall => {}
    }
    Ok(render().await)
}
