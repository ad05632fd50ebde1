//! What a name server tells Prometheus. No label holds text that a broker has chosen.

use std::rc::Rc;

use super::requests::State;
use crate::metrics::{Metric, Page};

const REPLICAS: Metric = ("ringmq_namesrv_replicas", "Registered masters and slaves.");
const MASTERLESS: Metric = ("ringmq_namesrv_masterless_brokers", "Brokers that have only slaves.");
const LOST: Metric = ("ringmq_namesrv_lost_brokers", "Brokers of which no node is left.");
const TOPICS: Metric = ("ringmq_namesrv_topics", "Topics that have a route.");

/// The table of a running name server.
pub struct Routes(pub(super) Rc<State>);

impl Routes {
    pub fn measure(&self, page: &mut Page) {
        let table = self.0.table.borrow();
        let brokers = table.brokers();
        let masters = brokers.values().filter(|it| it.master().is_some()).count();
        let replicas: usize = brokers.values().map(|it| it.replicas.len()).sum();
        page.put(REPLICAS, &[("role", "master")], masters);
        page.put(REPLICAS, &[("role", "slave")], replicas - masters);
        page.put(MASTERLESS, &[], brokers.len() - masters);
        page.put(LOST, &[], table.lost.iter().count());
        page.put(TOPICS, &[], table.topic_count());
    }
}
