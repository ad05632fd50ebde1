//! The control thread's two loops: one accepts connections, and one hands each event to the
//! service or the front end that it is for.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;

use crate::access::Security;
use crate::broker::api::{Answer, PeerId};
use crate::broker::inboxes::{Accepted, ControlEvent, ShardEvent, Shards};
use crate::broker::remoting::{self, Applications, Tools};
use crate::broker::services::replication::ReplicationService;
use crate::net::listener::Listener;

/// Connections are dealt round-robin, and never move. All listeners count in `accepted`.
pub async fn accept(
    mut listener: Listener,
    accepted: Rc<Cell<u64>>,
    security: Arc<Security>,
    shards: Shards,
) {
    loop {
        let (stream, address, permit) = listener.accept().await;
        match security.accept() {
            Ok(tls) => {
                let id = PeerId(accepted.replace(accepted.get() + 1));
                let connection = Accepted { stream, tls, permit, id, address };
                shards[id.0 as usize % shards.len()].post(ShardEvent::Connect(connection));
            }
            Err(error) => tracing::warn!("closing the connection from {address}: {error}"),
        }
    }
}

/// Each event becomes a task. Tasks start in the order of their spawning, so a client's last
/// request is served before its departure.
pub async fn run(
    mut events: UnboundedReceiver<ControlEvent>,
    shards: Shards,
    applications: Rc<Applications>,
    tools: Rc<Tools>,
    replication: Rc<ReplicationService>,
) {
    while let Some(event) = events.recv().await {
        let (shards, applications) = (shards.clone(), applications.clone());
        let replication = replication.clone();
        match event {
            ControlEvent::Request(caller, frame) => {
                let tools = tools.clone();
                spawn_local(async move {
                    let serving =
                        remoting::serve(&caller.peer, &frame, &applications, &tools, &replication);
                    let response = serving.await;
                    shards.reply(caller.answer(Answer::Encoded(response)));
                });
            }
            ControlEvent::Create(peer, request) => {
                spawn_local(async move {
                    let result = applications.catalog.create(&request).await;
                    match (peer, result) {
                        (Some(peer), result) => {
                            shards[peer.shard].post(ShardEvent::Created(peer, result))
                        }
                        (None, Err(error)) => tracing::warn!("cannot create {request:?}: {error}"),
                        (None, Ok(())) => {}
                    }
                });
            }
            ControlEvent::Transacting(caller, group) => {
                spawn_local(async move {
                    // Without room for the producer, checks wait for its heartbeat.
                    let _ = applications.membership.add_producer(&caller.peer, &group, None);
                    shards.reply(caller.answer(Answer::Done));
                });
            }
            ControlEvent::Disconnected(peer) => {
                spawn_local(async move {
                    applications.disconnected(peer);
                    replication.disconnected(peer);
                });
            }
            ControlEvent::ColdFetch(caller, from, end, size) => {
                spawn_local(async move {
                    let answer = replication.fetch(&caller.peer, from, end, size).await;
                    shards
                        .reply(caller.answer(answer.map_or_else(Answer::Failed, Answer::Fetched)));
                });
            }
            ControlEvent::Copied(change) => applications.catalog.publish(&change),
            ControlEvent::Flush(responder) => drop(spawn_local(async { responder.send(()) })),
        }
    }
}
