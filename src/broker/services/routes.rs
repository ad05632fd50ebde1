//! What other servers of the cluster have lately said: the routes of topics, and where a group has
//! messages waiting.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use crate::broker::Config;
use crate::broker::api::{Error, PopCommand};
use crate::client::request::Request;
use crate::client::route::Route;
use crate::client::{Client, ErrorKind};
use crate::protocol::RequestCode;

/// Java's consumer gives the broker 3 s to answer, and may ask every second.
const CALL_LIMIT: Duration = Duration::from_secs(1);
const ROUTES_KEPT_FOR: Duration = Duration::from_secs(1);
/// A consumer waits for this answer, so it is old, and a master is late, after this time.
const BACKLOGS_KEPT_FOR: Duration = Duration::from_millis(50);

pub struct RouteService {
    /// `None` if the broker has no name server.
    client: Option<Client>,
    routes: Recent<Result<Rc<Route>, Error>>,
    backlogs: Recent<bool>,
}

/// Answers by their question. Those who ask the same share one request, and all answers are dropped
/// together.
struct Recent<T> {
    kept_for: Duration,
    state: RefCell<(Instant, Answers<T>)>,
}

type Answers<T> = HashMap<String, Rc<OnceCell<T>>>;

impl<T: Clone> Recent<T> {
    fn new(kept_for: Duration) -> Self {
        Self { kept_for, state: (Instant::now(), HashMap::new()).into() }
    }

    async fn get(&self, question: String, ask: impl Future<Output = T>) -> T {
        let answer = {
            let (until, answers) = &mut *self.state.borrow_mut();
            if *until <= Instant::now() {
                (*until, *answers) = (Instant::now() + self.kept_for, HashMap::new());
            }
            answers.entry(question).or_default().clone()
        };
        answer.get_or_init(|| ask).await.clone()
    }
}

impl RouteService {
    pub fn new(config: &Config) -> Self {
        let client = Client::builder(&config.name_servers.join(";")).timeout(CALL_LIMIT);
        let client = client.build_with(config.security.dialer.clone()).ok();
        Self {
            client,
            routes: Recent::new(ROUTES_KEPT_FOR),
            backlogs: Recent::new(BACKLOGS_KEPT_FOR),
        }
    }

    /// [`Error::NoTopic`] if the name servers answer, and have no route.
    pub async fn of(&self, topic: &str) -> Result<Rc<Route>, Error> {
        let ask = async {
            let client =
                self.client.as_ref().ok_or_else(|| Error::failed("there is no name server"))?;
            client.route(topic).await.map(Rc::new).map_err(|error| match error.kind() {
                ErrorKind::NoRoute => Error::NoTopic(topic.into(), ""),
                _ => Error::unavailable(format_args!("the route of {topic} is not known: {error}")),
            })
        };
        self.routes.get(topic.into(), ask).await
    }

    /// Whether one of the `masters` has a message for this POP. One that is slow to say has none.
    pub async fn has_messages(&self, masters: &[String], pop: &PopCommand<'_>) -> bool {
        let Some(client) = &self.client else { return false };
        let ask = async {
            let request = Request::new(RequestCode::NOTIFICATION)
                .field("topic", pop.topic)
                .field("consumerGroup", pop.group)
                .field("queueId", -1)
                .field("pollTime", 0)
                .field("bornTime", 0)
                .field("order", pop.is_ordered)
                .field("expType", &pop.filter.0)
                .field("exp", &pop.filter.1);
            let calls =
                masters.iter().map(|it| timeout(BACKLOGS_KEPT_FOR, client.call(it, &request)));
            let mut replies = join_all(calls).await.into_iter().flatten().flatten();
            replies.any(|reply| reply.field("hasMsg").unwrap_or(false))
        };
        self.backlogs.get(format!("{} {}", pop.topic, pop.group), ask).await
    }
}
