//! The control thread's loops: some accept connections, and one hands each event to the service or
//! the front end that it is for.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;

use crate::access::Security;
use crate::broker::api::{Answer, ClientRole, Error, PeerId, SendBack};
use crate::broker::features::retention;
use crate::broker::inboxes::{
    Accepted, ControlEvent, GrpcAccepted, GrpcEvent, GrpcThreads, ServiceCommand, ShardEvent,
    Shards,
};
use crate::broker::remoting::{self, Applications, Forwarder, Tools};
use crate::broker::services::replication::ReplicationService;
use crate::net::listener::{ConnectionLimit, Listener, PAUSE_AFTER_ERROR};

/// Remoting connections are numbered from 0.
const FIRST_GRPC_PEER: PeerId = PeerId(1 << 48);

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

/// A gRPC connection counts against all of `limits`, and is dealt to the gRPC threads in turn.
pub async fn accept_grpc(socket: TcpListener, limits: [ConnectionLimit; 2], threads: GrpcThreads) {
    for id in (FIRST_GRPC_PEER.0..).map(PeerId) {
        let (stream, address) =
            match socket.accept().await.and_then(|it| Ok((it.0.into_std()?, it.1))) {
                Ok(arrival) => arrival,
                Err(error) => {
                    tracing::warn!("cannot accept gRPC connections: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
        let (permits, refusal) = match limits.iter().map(|it| it.take().ok_or(it)).collect() {
            Ok(permits) => (permits, None),
            Err(full) => {
                tracing::warn!("cannot accept gRPC connections: {}", full.cause());
                let Some(permit) = full.take_to_explain() else { continue };
                (vec![permit], Some(full.cause().into()))
            }
        };
        let accepted = GrpcAccepted { stream, id, address, permits, refusal };
        threads.post(threads.of(id), GrpcEvent::Connect(accepted));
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
    forwarder: Rc<Forwarder>,
) {
    while let Some(event) = events.recv().await {
        let (shards, applications) = (shards.clone(), applications.clone());
        let replication = replication.clone();
        match event {
            ControlEvent::Forward(caller, frame) => forwarder.forward(caller, frame),
            ControlEvent::Request(caller, frame) => {
                forwarder.copy(caller.peer.id, &frame);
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
            ControlEvent::Serve(command, responder) => {
                let tools = tools.clone();
                spawn_local(async move {
                    _ = responder.send(serve(command, &applications, &tools).await)
                });
            }
            ControlEvent::Disconnected(peer) => {
                forwarder.disconnected(peer);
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

async fn serve(
    command: ServiceCommand,
    services: &Applications,
    tools: &Tools,
) -> Result<(), Error> {
    let Applications { catalog, membership, deferred, lookups, .. } = services;
    match command {
        ServiceCommand::Create(request) => catalog.create(&request).await,
        ServiceCommand::Join(peer, id, ClientRole::Producer(groups)) => {
            groups.iter().try_for_each(|group| membership.add_producer(&peer, group, Some(&id)))
        }
        ServiceCommand::Join(peer, id, ClientRole::Consumer(data)) => {
            membership.join(&peer, &id, &data)?;
            // Tools find a group's brokers by the route of its retry topic.
            catalog.ensure_consumer_group(&data.group).await
        }
        ServiceCommand::Leave(peer, id, role) => {
            match role {
                ClientRole::Producer(groups) => {
                    groups.iter().for_each(|it| membership.producers().leave(peer, it))
                }
                ClientRole::Consumer(data) => membership.leave(peer, &id, &data.group),
            }
            Ok(())
        }
        ServiceCommand::Archive(change) => catalog.edit(|it| retention::archive(it, &change)).await,
        ServiceCommand::Commit => tools.log.await_commit(&tools.role).await,
        ServiceCommand::DeadLetter { group, offset, by } => {
            let command = SendBack {
                group: &group,
                offset,
                level: -1,
                max_retries: None,
                is_always_kept: true,
                by,
            };
            deferred.send_back(command, catalog, lookups).await
        }
    }
}
