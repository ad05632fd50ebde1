//! Reads each RingMQ node's histograms at every full second.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::State;
use super::history::History;
use crate::client::admin::Node;
use crate::message::Timestamp;

/// For all nodes together.
const MAX_BYTES: usize = 128 << 20;

/// By each node's address.
pub type Histories = BTreeMap<String, History>;

pub async fn run(state: Arc<State>) {
    // A node that stalls is asked once, and holds up no other.
    let (mut readings, mut awaited) = (FuturesUnordered::new(), HashSet::new());
    loop {
        let survey = state.survey_for_admin().await;
        let nodes = survey.nodes.iter().filter(|it| it.figure("ringmqVersion").is_some());
        for (broker, address) in nodes.filter_map(|it| Some((&it.broker, it.address.as_ref()?))) {
            if awaited.insert(address.clone()) {
                let node = Node::new(&state.client, broker, address);
                readings.push(async move { (node.measurements().await, node.address) });
            }
        }
        let next_second = Instant::now() + Duration::from_millis(1000 - Timestamp::now().0 % 1000);
        loop {
            let (threads, address) = tokio::select! {
                Some(reading) = readings.next() => reading,
                () = sleep_until(next_second) => break,
            };
            awaited.remove(&address);
            let (mut histories, now) = (state.histories.lock(), Timestamp::now());
            histories.retain(|_, it| !it.is_over(now));
            let room = MAX_BYTES / histories.len().max(1);
            if let Ok(threads) = threads {
                histories.entry(address).or_default().note(now, threads, room);
            }
        }
    }
}
