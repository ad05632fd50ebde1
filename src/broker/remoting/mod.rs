//! The Remoting front end: frames to commands, replies to frames, and errors to codes.
//!
//! A shard reads the requests of the hot path with [`read`], and writes their replies with a
//! [`ReplyWriter`]. Every other request goes to the control thread, to [`serve`].

mod applications;
mod asker;
mod assignment;
mod calls;
mod deferred;
mod errors;
mod fairness;
mod forwarding;
mod lookups;
mod pop_reply;
mod pop_request;
mod queue_request;
mod replicas;
mod reply;
mod request_reply;
mod response;
mod send_request;
mod tools;

use std::sync::Arc;

pub use self::applications::Applications;
pub use self::calls::Calls;
use self::fairness::Weight;
pub use self::forwarding::Forwarder;
pub use self::reply::{ReplyWriter, request_tag};
pub use self::send_request::topic_template;
pub use self::tools::Tools;
use super::api::{AckCommand, Extension, Peer, PopCommand, QueueCommand, Send};
use super::features::replication::Progress;
use super::refusals::RequestKind;
use super::services::replication::ReplicationService;
use crate::message::Timestamp;
use crate::protocol::{Command, Decoder, Refusal, RequestCode as Code};
use crate::store::replica::Cursor;

/// Bodies on the control thread are JSON, which takes many times its size once it is parsed.
const MAX_CONTROL_FRAME_BYTES: usize = 2 << 20;

/// What a frame asks for.
pub enum Inbound<'a> {
    Send(Send<'a>),
    Queue(QueueCommand<'a>),
    Pop(PopCommand<'a>),
    Ack(AckCommand<'a>, Option<Extension>),
    Acks(pop_request::Acks),
    // A slave's requests, which go from its shard straight to the log.
    Fetch(Cursor),
    Confirm(Progress),
    /// Anything that is off the hot path.
    Control,
}

/// `broker` is this broker's name.
#[inline(always)]
pub fn read<'a>(
    request: &Command<'a>,
    frame_bytes: usize,
    broker: &str,
    now: Timestamp,
) -> Result<Inbound<'a>, Refusal> {
    Ok(match request.code() {
        _ if request.head.is_reply() => Inbound::Control,
        Code::SEND | Code::SEND_COMPACT | Code::SEND_BATCH => {
            Inbound::Send(send_request::send(request)?)
        }
        Code::POP | Code::NOTIFICATION | Code::POLLING_INFO => {
            Inbound::Pop(pop_request::pop(request, now)?)
        }
        Code::ACK | Code::CHANGE_INVISIBLE_TIME => pop_request::ack(request, broker)
            .map(|(ack, extension)| Inbound::Ack(ack, extension))?,
        Code::ACK_BATCH => Inbound::Acks(pop_request::Acks::read(request, broker)?),
        Code::FETCH => Inbound::Fetch(replicas::fetch(request)?),
        Code::CONFIRM => Inbound::Confirm(replicas::confirm(request)?),
        Code::SEND_REPLY | Code::SEND_REPLY_COMPACT => Inbound::Control,
        _ => match queue_request::queue_command(request)? {
            Some(command) => Inbound::Queue(command),
            None if frame_bytes <= MAX_CONTROL_FRAME_BYTES => Inbound::Control,
            None => {
                return Err(Refusal::invalid("a request that is not a send has a limit of 2 MiB"));
            }
        },
    })
}

/// Serves a frame on the control thread, and returns the frame that answers it, if any.
pub async fn serve(
    peer: &Arc<Peer>,
    frame: &[u8],
    applications: &Applications,
    tools: &Tools,
    replication: &ReplicationService,
) -> Vec<u8> {
    let mut decoder = Decoder::default();
    let request = decoder.decode(frame).expect("its shard has decoded the frame once");
    if request.head.is_reply() {
        applications.calls.answered(peer.id, &request);
        return Vec::new();
    }
    let turns = applications.fairness.turns_of(peer.id);
    let _turn = turns.take(Weight::of(request.code())).await;
    // The rare kinds are boxed, or the task of every heartbeat would have room for the largest.
    let served = if replicas::is_for_replication(request.code(), replication) {
        Box::pin(replicas::serve(replication, peer, &request)).await
    } else if let Some(served) = applications.serve(peer, &turns, &request).await.transpose() {
        served
    } else {
        Box::pin(async {
            let response = tools.serve(peer, &request).await?;
            if request.code().is_a_tools_change() {
                tools.log.await_commit(&tools.role).await?;
            }
            Ok(response)
        })
        .await
    };
    if let Err(refusal) = &served {
        tools.config.refusals.count(RequestKind::Other, refusal.status);
    }
    response::encode(request.head, served)
}
