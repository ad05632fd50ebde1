//! What a method knows of its call: who has made it, and over which connection.

use std::sync::Arc;

use super::call::Call;
use super::cluster::Layout;
use super::connection::Connection;
use super::errors::{Outcome, ensure};
use super::front::Front;
use crate::access::{Account, Right};
use crate::broker::api::Software;
use crate::message::names;
use crate::protocol::grpc::{Code, Header, Headers, Method, Response, Status};
use crate::protocol::{LANGUAGES, Refusal, VERSION};

const MAX_RELEASE_BYTES: usize = 32;

pub struct Context<'a> {
    pub front: &'a Front,
    pub connection: &'a Connection,
    pub method: Method,
    pub headers: &'a Headers,
    pub client_id: &'a str,
    /// `None` without access control.
    pub account: Option<&'a Arc<Account>>,
}

/// Checks who has made a call, before any of its request is kept.
pub fn admit(front: &Front, connection: &Connection, call: &mut Call) -> Outcome<()> {
    let context = Context::new(front, connection, call);
    let (headers, client_id, peer) = (context.headers, context.client_id, &connection.peer);
    let account = front.config().security.rules().map(|rules| {
        let (signature, date) = (&headers[Header::Authorization], &headers[Header::DateTime]);
        let account = rules.authenticate_call(signature, date).map_err(|it| context.denial(it))?;
        peer.account.get_or_init(|| account.clone());
        Outcome::Ok(account.clone())
    });
    let account = account.transpose()?;
    ensure(!client_id.is_empty(), Code::ClientIdRequired, "the header x-mq-client-id is missing")?;
    names::client_id(client_id).map_err(|why| Status::new(Code::BadRequest, why))?;
    peer.software.get_or_init(|| {
        let language = LANGUAGES.into_iter().find(|it| *it == &headers[Header::Language]);
        let release = &headers[Header::ClientVersion];
        let release = release[..release.floor_char_boundary(MAX_RELEASE_BYTES)].into();
        Software { language: language.unwrap_or("OTHER"), version: VERSION, release: Some(release) }
    });
    call.account = account;
    Ok(())
}

impl<'a> Context<'a> {
    pub fn new(front: &'a Front, connection: &'a Connection, call: &'a Call) -> Self {
        let (method, headers, account) = (call.method, &call.headers, call.account.as_ref());
        Self { front, connection, method, headers, client_id: &headers[Header::ClientId], account }
    }

    pub fn check_topic(&self, right: Right, topic: &str) -> Outcome<()> {
        self.check(|account| account.check_topic(right, topic.as_bytes()))
    }

    pub fn check_group(&self, group: &str) -> Outcome<()> {
        self.check(|account| account.check_group(Right::Subscribe, group.as_bytes()))
    }

    pub fn check_consumes(&self, group: &str, topic: &str) -> Outcome<()> {
        self.check_group(group).and_then(|()| self.check_topic(Right::Subscribe, topic))
    }

    fn check(&self, check: impl FnOnce(&Account) -> Result<(), Refusal>) -> Outcome<()> {
        self.account.map_or(Ok(()), |account| check(account)).map_err(|it| self.denial(it))
    }

    #[cold]
    fn denial(&self, Refusal { remark, .. }: Refusal) -> Status {
        let (method, address) = (self.method.name(), self.connection.peer.address);
        self.front.config().security.count_denial(format_args!("{method} from {address}"), &remark);
        Status::new(Code::Unauthorized, remark)
    }

    /// Passes the call on to the broker that a handle names. `unknown` is the code if the topic has
    /// no such broker.
    pub async fn forward<R: Response>(
        &self,
        topic: &str,
        broker: &str,
        unknown: Code,
        request: &impl prost::Message,
    ) -> Outcome<R> {
        let cluster = &self.front.cluster;
        let Layout(shares) = &*cluster.layout(topic).await?;
        let share = shares.iter().find(|it| *it.name == *broker).ok_or_else(|| {
            Status::new(unknown, "the call names a broker that does not have the topic, or is down")
        })?;
        cluster.forward(share, self.method, self.headers, request).await
    }
}
