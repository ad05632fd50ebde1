//! The routes of topics in the whole cluster, as the name servers have lately told them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::broker::Config;
use crate::client::Client;
use crate::client::route::Route;

/// Java's consumer gives the broker 3 s to answer, and may ask every second.
const CALL_LIMIT: Duration = Duration::from_secs(1);
const KEPT_FOR: Duration = Duration::from_secs(1);

type Asked = Rc<OnceCell<Option<Rc<Route>>>>;

pub struct RouteService {
    /// `None` if the broker has no name server.
    client: Option<Client>,
    /// All answers are dropped together, at this time. Those who want one route share one request.
    recent: RefCell<(Instant, HashMap<String, Asked>)>,
}

impl RouteService {
    pub fn new(config: &Config) -> Self {
        let client = Client::builder(&config.name_servers.join(";")).timeout(CALL_LIMIT);
        let client = client.build_with(config.security.dialer.clone()).ok();
        Self { client, recent: (Instant::now(), HashMap::new()).into() }
    }

    /// `None` if no name server has the route, or answers.
    pub async fn of(&self, topic: &str) -> Option<Rc<Route>> {
        let asked = {
            let (until, routes) = &mut *self.recent.borrow_mut();
            if *until <= Instant::now() {
                (*until, *routes) = (Instant::now() + KEPT_FOR, HashMap::new());
            }
            routes.entry(topic.into()).or_default().clone()
        };
        let ask = async || self.client.as_ref()?.route(topic).await.ok().map(Rc::new);
        asked.get_or_init(ask).await.clone()
    }
}
