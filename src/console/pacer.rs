//! Keeps what open tabs cost within a bound, however many there are.
//!
//! Tabs of one account that show the same view share one answer. The refreshes of different views
//! take turns, with a pause after each that grows with what it took. Slow views, such as a search of
//! a long queue, take turns among themselves, so they hold up no others. A refresh that gets no turn
//! soon is told to keep what it has. A person who opens a page never waits for a turn.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::failure::Failure;
use super::html::Page;
use super::visit::Visit;

/// The header by which the script marks a refresh.
const REFRESH: &str = "x-refresh";
/// A browser has only six connections for all its tabs, so none may wait for long.
const PATIENCE: Duration = Duration::from_millis(700);
/// A view is slow if it took longer the last time. Beyond the limit, all count as quick again.
const QUICK: Duration = Duration::from_millis(50);
const MAX_SLOW_VIEWS: usize = 256;
/// The longest time that a pause is reckoned from. A view that takes longer has mostly waited.
const SLOWEST: Duration = Duration::from_millis(600);

/// An account, and an address.
type View = (Option<String>, String);

pub struct Pacer {
    /// A pause lasts so many times as long as its refresh took, and no less than the least.
    factor: u32,
    least_pause: Duration,
    /// Of the quick views, and of the slow ones.
    next_turns: [tokio::sync::Mutex<Instant>; 2],
    slow: Mutex<HashSet<View>>,
    /// Each with the time until which it is fresh.
    recent: Mutex<HashMap<View, (Instant, Page)>>,
}

impl Pacer {
    pub fn new(factor: u32, least_pause: Duration) -> Arc<Self> {
        let (next_turns, (slow, recent)) =
            ([Instant::now(); 2].map(Into::into), Default::default());
        Arc::new(Self { factor, least_pause, next_turns, slow, recent })
    }

    fn fresh(&self, view: &View) -> Option<Response> {
        let mut recent = self.recent.lock();
        recent.retain(|_, (until, _)| Instant::now() < *until);
        Some(recent.get(view)?.1.clone().into_response())
    }

    fn note(&self, view: &View, took: Duration) {
        let mut slow = self.slow.lock();
        if slow.len() == MAX_SLOW_VIEWS {
            slow.clear();
        }
        _ = if took > QUICK { slow.insert(view.clone()) } else { slow.remove(view) };
    }
}

pub async fn pace(
    State(pacer): State<Arc<Pacer>>,
    visit: Visit,
    request: Request,
    next: Next,
) -> Response {
    let view = (visit.account.clone(), visit.address.to_string());
    let is_refresh = request.headers().contains_key(REFRESH);
    let render = async {
        let start = Instant::now();
        let response = next.run(request).await;
        pacer.note(&view, start.elapsed());
        (response, start.elapsed())
    };
    if !is_refresh {
        return render.await.0;
    } else if let Some(page) = pacer.fresh(&view) {
        return page;
    }
    let is_slow = pacer.slow.lock().contains(&view);
    let waiting = async {
        let turn = pacer.next_turns[usize::from(is_slow)].lock().await;
        if let Some(page) = pacer.fresh(&view) {
            return Err(page);
        }
        sleep_until(*turn).await;
        Ok(turn)
    };
    let mut next_turn = match timeout(PATIENCE, waiting).await {
        Ok(Ok(turn)) => turn,
        Ok(Err(page)) => return page,
        Err(_) => return StatusCode::NO_CONTENT.into_response(),
    };
    let (response, took) = render.await;
    let has_failed = response.extensions().get::<Failure>().is_some();
    let cost = took.min(if is_slow && !has_failed { SLOWEST } else { QUICK });
    *next_turn = Instant::now() + (cost * pacer.factor).max(pacer.least_pause);
    if let Some(page) = response.extensions().get::<Page>() {
        let until = Instant::now() + page.refresh.unwrap_or_default() * 9 / 10;
        pacer.recent.lock().insert(view, (until, page.clone()));
    }
    response
}
