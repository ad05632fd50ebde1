//! Polls the cluster for all the viewers of one account, and keeps a bounded history.
//!
//! Each kind of question has a loop of its own, so a slow one holds up no other. A loop that asks much
//! rests for many times as long as its last round took.

mod census;
mod history;
mod latency;
mod polled;
mod survey;
mod trend;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::census::Trends;
pub use self::census::{Census, Counted, DeferredCounts};
pub use self::history::Interval;
use self::latency::Histories;
use self::polled::Polled;
use self::survey::Rates;
pub use self::survey::{Rate, Survey};
use super::failure::Failure;
use crate::client::Client;
use crate::client::admin::Cluster;

/// How long the page after a change waits for the watcher to have seen it.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Dropping it ends the polling.
pub struct Watcher {
    state: Arc<State>,
    _loops: JoinSet<()>,
}

pub struct State {
    pub client: Client,
    pub max_lag: Duration,
    /// The access rules turn the client away.
    is_shut_out: AtomicBool,
    survey: Polled<Survey>,
    census: Polled<Census>,
    deferred: Polled<DeferredCounts>,
    /// Timers and transactions take long to count, so they are counted only while somebody looks.
    deferred_wanted_at: Mutex<Option<Instant>>,
    pub rates: Mutex<Rates>,
    pub trends: Mutex<Trends>,
    pub histories: Mutex<Histories>,
}

impl Watcher {
    pub fn start(client: Client, max_lag: Duration) -> Arc<Self> {
        let (is_shut_out, survey, census, deferred, deferred_wanted_at) = Default::default();
        let (rates, trends, histories) = Default::default();
        let state = Arc::new(State {
            client,
            max_lag,
            is_shut_out,
            survey,
            census,
            deferred,
            deferred_wanted_at,
            rates,
            trends,
            histories,
        });
        let mut loops = JoinSet::new();
        loops.spawn(survey::run(state.clone()));
        loops.spawn(census::run(state.clone()));
        loops.spawn(census::count_deferred(state.clone()));
        loops.spawn(latency::run(state.clone()));
        Arc::new(Self { state, _loops: loops })
    }
}

impl Deref for Watcher {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl State {
    pub fn is_shut_out(&self) -> bool {
        self.is_shut_out.load(Relaxed)
    }

    pub async fn survey(&self) -> Result<Arc<Survey>, Failure> {
        self.survey.get().await
    }

    pub async fn census(&self) -> Result<Arc<Census>, Failure> {
        self.survey().await?.check_is_admin()?;
        self.census.get().await
    }

    /// For a page that can do without.
    pub fn latest_census(&self) -> Option<Arc<Census>> {
        self.survey.peek()?.ok().filter(|it| it.is_admin)?;
        self.census.peek()?.ok()
    }

    pub async fn deferred(&self) -> Result<Arc<DeferredCounts>, Failure> {
        if self.deferred_wanted_at.lock().replace(Instant::now()).is_none() {
            self.deferred.hurry();
        }
        self.deferred.get().await
    }

    /// The survey, once it has found brokers that answer this account's questions.
    async fn survey_for_admin(&self) -> Arc<Survey> {
        self.survey.wait_for(|it| it.is_admin).await
    }

    pub async fn survey_again(&self) {
        self.survey.again().await;
    }

    pub async fn await_other_readers(&self, cluster: &Cluster) {
        self.survey.wait_for(|it| !survey::reads_alike(&it.cluster, cluster)).await;
    }

    pub async fn catch_up(&self) {
        let both = async {
            self.survey.again().await;
            if self.survey().await.is_ok_and(|it| it.is_admin) {
                self.census.again().await;
            }
        };
        _ = timeout(CATCH_UP, both).await;
    }
}
