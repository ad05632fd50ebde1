//! The front end for RocketMQ 5's gRPC clients: calls to commands, and answers to replies.
//!
//! Each gRPC thread has some connections, and a task for each of their calls. Sends, POPs and acks
//! go to the shards, and the rest to the control thread or the scheduler.

// One thread's state.
mod call;
mod cluster;
mod connection;
mod engine;
mod front;
mod leases;
mod workers;

// The wire.
mod errors;
pub mod handle;
pub mod incoming;
pub mod outgoing;
mod transport;
mod wire;

// The methods.
mod acks;
mod clients;
mod context;
mod deferred;
mod dispatch;
mod receive;
mod reply_writer;
mod routes;
mod send;
mod settings;
mod telemetry;

mod sweep;

use std::rc::Rc;

use tokio::runtime;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;

pub(super) use self::engine::Handles;
use self::front::Front;
use super::inboxes::GrpcEvent;

/// The life of one gRPC thread.
pub(super) async fn run(
    handles: Handles,
    helper: runtime::Handle,
    mut events: UnboundedReceiver<GrpcEvent>,
) {
    let front = Rc::new(Front::new(handles, helper));
    spawn_local(front.engine.clone().flush_forever());
    spawn_local(sweep::forever(front.clone()));
    while let Some(event) = events.recv().await {
        match event {
            GrpcEvent::Replies(replies) => replies.into_iter().for_each(|it| front.engine.take(it)),
            GrpcEvent::Connect(accepted) => {
                drop(spawn_local(transport::serve(front.clone(), accepted)))
            }
            GrpcEvent::Notify(peer, notice) => telemetry::notify(&front, &peer, &notice),
            GrpcEvent::EndLease(holder, ack) => front.end_lease(holder, &ack),
            GrpcEvent::Ask(peer, client_id, question, responder) => {
                let asking = telemetry::ask(front.clone(), peer, client_id, question);
                spawn_local(async { responder.send(asking.await) });
            }
            GrpcEvent::Count(responder) => drop(responder.send(front.counts())),
            GrpcEvent::Finish(responder) => {
                spawn_local(sweep::finish(front.clone(), responder));
            }
        }
    }
}
