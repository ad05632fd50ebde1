//! The latest answer to a question that one loop asks again and again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::console::failure::Failure;

/// A page waits for a first answer until this long after the loop's start, and then says that it is
/// loading. Later pages wait only briefly.
const FIRST_WAIT: Duration = Duration::from_millis(800);
const LATER_WAIT: Duration = Duration::from_millis(150);
/// However often a loop is hurried, it rests this long.
const LEAST_REST: Duration = Duration::from_millis(200);

struct Answer<T> {
    asked_at: Instant,
    value: Result<Arc<T>, Failure>,
}

pub struct Polled<T> {
    latest: watch::Sender<Option<Answer<T>>>,
    hurry: Notify,
    made_at: Instant,
}

impl<T> Default for Polled<T> {
    fn default() -> Self {
        Self { latest: watch::Sender::new(None), hurry: Notify::new(), made_at: Instant::now() }
    }
}

impl<T> Polled<T> {
    pub async fn get(&self) -> Result<Arc<T>, Failure> {
        let deadline = (self.made_at + FIRST_WAIT).max(Instant::now() + LATER_WAIT);
        _ = timeout_at(deadline, self.await_answer(|_| true)).await;
        self.peek().unwrap_or_else(|| Err(Failure::loading()))
    }

    pub fn peek(&self) -> Option<Result<Arc<T>, Failure>> {
        Some(self.latest.borrow().as_ref()?.value.clone())
    }

    pub async fn wait_for(&self, fits: impl Fn(&T) -> bool) -> Arc<T> {
        let answer = self.await_answer(|it| it.value.as_deref().is_ok_and(&fits)).await;
        answer.expect("it fits")
    }

    async fn await_answer(&self, fits: impl Fn(&Answer<T>) -> bool) -> Result<Arc<T>, Failure> {
        let mut answers = self.latest.subscribe();
        let found = answers.wait_for(|it| it.as_ref().is_some_and(&fits)).await;
        found.expect("the sender is here").as_ref().expect("it fits").value.clone()
    }

    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    pub async fn await_hurry(&self) {
        self.hurry.notified().await;
    }

    /// Returns once there is an answer to a question from after this call.
    pub async fn again(&self) {
        let now = Instant::now();
        self.hurry();
        _ = self.await_answer(|it| it.asked_at >= now).await;
    }

    pub fn publish(&self, asked_at: Instant, value: Result<T, Failure>) {
        self.latest.send_replace(Some(Answer { asked_at, value: value.map(Arc::new) }));
    }

    pub fn forget(&self) {
        self.latest.send_replace(None);
    }

    /// Ends early if the loop is hurried.
    pub async fn rest(&self, time: Duration) {
        sleep(LEAST_REST).await;
        _ = timeout(time.saturating_sub(LEAST_REST), self.hurry.notified()).await;
    }
}
