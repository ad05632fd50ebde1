//! Makes a connection's clients members of their groups, for as long as they are heard.
//!
//! A client's Settings say what it does. They come again only every few minutes, so after a restart
//! its other calls stand in for them.

use std::rc::Rc;

use super::connection::{Client, Connection};
use super::context::Context;
use super::errors::{Outcome, ensure, group_name};
use super::front::Front;
use crate::broker::api::{ClientRole, Error, Membership, Subscribe};
use crate::broker::inboxes::ServiceCommand;
use crate::message::Timestamp;
use crate::protocol::grpc::*;

pub fn consumer(group: &str, is_push: bool, subscriptions: Vec<Subscribe>) -> ClientRole {
    ClientRole::Consumer(Membership {
        group: group.into(),
        broadcasting: false,
        subscriptions,
        consume_type: Some(if is_push { "CONSUME_PASSIVELY" } else { "CONSUME_ACTIVELY" }),
        starting_point: Some("CONSUME_FROM_LAST_OFFSET"),
    })
}

pub fn subscription(topic: &str, (kind, expression): (&str, &str)) -> Subscribe {
    let version = Timestamp::now().0 as i64;
    Subscribe { topic: topic.into(), kind: kind.into(), expression: expression.into(), version }
}

/// Gives the calling client `role`, in place of any other.
pub async fn join(context: &Context<'_>, role: ClientRole) -> Result<(), Error> {
    let Context { front, connection, client_id, .. } = *context;
    // The control thread has been told of a closed connection's end, and is not told again.
    if connection.peer.is_closed() {
        return Ok(());
    }
    let old = connection.hear(client_id, |_, client| {
        client.account = context.account.cloned();
        client.set_role(role.clone())
    })??;
    match (old, &role) {
        (Some(ClientRole::Consumer(old)), ClientRole::Consumer(new)) if old.group == new.group => {}
        (Some(old @ ClientRole::Consumer(_)), _) => leave(front, connection, client_id, old),
        _ => {}
    }
    let command = ServiceCommand::Join(connection.peer.clone(), client_id.into(), role);
    front.engine.handles.control.serve(command).await
}

fn leave(front: &Front, connection: &Connection, client_id: &str, role: ClientRole) {
    drop(front.engine.handles.control.serve(ServiceCommand::Leave(
        connection.peer.id,
        client_id.into(),
        role,
    )));
}

/// Ends all that a client has had. It must be out of its connection's table.
pub fn remove(front: &Front, connection: &Connection, client_id: &str, client: &Client) {
    front.release(connection, |lease| *lease.client_id == *client_id);
    client.role().inspect(|&role| leave(front, connection, client_id, role.clone()));
}

pub async fn heartbeat(
    context: &Context<'_>,
    request: HeartbeatRequest,
) -> Outcome<StatusResponse> {
    let known = context.connection.hear(context.client_id, |_, client| client.role().cloned())?;
    let role = match (known, request.client_type()) {
        (Some(role), _) => role,
        (None, ClientType::Producer) => ClientRole::Producer([].into()),
        (None, kind) => {
            let is_consumer = matches!(kind, ClientType::PushConsumer | ClientType::SimpleConsumer);
            // Older consumers name their group, and no type.
            let is_older = kind == ClientType::Unspecified && request.group.is_some();
            ensure(
                is_consumer || is_older,
                Code::UnrecognizedClientType,
                "the client is no producer, push consumer or simple consumer",
            )?;
            consumer(group_name(&request.group)?, kind == ClientType::PushConsumer, Vec::new())
        }
    };
    if let ClientRole::Consumer(Membership { group, .. }) = &role {
        context.check_group(group)?;
        context.front.engine.group_or_new(group).await?;
    }
    join(context, role).await?;
    Ok(Status::ok().into())
}

pub async fn terminate(
    context: &Context<'_>,
    _: NotifyClientTerminationRequest,
) -> Outcome<StatusResponse> {
    let Context { front, connection, client_id, .. } = *context;
    let gone = connection.clients.borrow_mut().remove(client_id);
    gone.inspect(|client| remove(front, connection, client_id, client));
    Ok(Status::ok().into())
}

/// Makes sure that the calling client is known to subscribe to `topic`, and returns its id.
pub async fn note_receive(
    context: &Context<'_>,
    group: &str,
    topic: &str,
    filter: (&str, &str),
    is_push: bool,
) -> Result<Rc<str>, Error> {
    let (id, lacking) = context.connection.hear(context.client_id, |id, client| {
        let known = match client.role() {
            Some(ClientRole::Consumer(it)) if it.group == group => &it.subscriptions[..],
            _ => &[],
        };
        (id.clone(), known.iter().all(|it| it.topic != topic).then(|| known.to_vec()))
    })?;
    if let Some(mut subscriptions) = lacking {
        subscriptions.push(subscription(topic, filter));
        Box::pin(join(context, consumer(group, is_push, subscriptions))).await?;
    }
    Ok(id)
}

/// Makes sure that the calling producer can be asked about its transactions in `topic`.
pub async fn note_transaction(context: &Context<'_>, topic: &str) {
    let clients = || context.connection.clients.borrow();
    let known = clients()
        .get(context.client_id)
        .filter(|it| it.telemetry.is_some())
        .and_then(Client::topics)
        .cloned();
    if let Some(mut topics) = known
        && topics.insert(topic.into())
    {
        // Without room for the producer, checks wait for its next Settings.
        _ = join(context, ClientRole::Producer(topics)).await;
    }
}
