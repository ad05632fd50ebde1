//! Writes the reply to a receive. A reply that takes long is written on a helper thread, so that the
//! gRPC thread's other calls do not wait for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::handle::ReceiptHandle;
use super::outgoing;
use crate::broker::Config;
use crate::broker::api::{Handle, Peer, PeerId, PoppedMessage, Seal};
use crate::message::Timestamp;
use crate::message::record::Record;
use crate::protocol::grpc::{Code, ReceiveMessageResponse, Status, StatusResponse, Time, framing};
use crate::runtime::memory::Charge;

/// Each body gets an MD5 digest. For so many bytes, that takes about a tenth of a millisecond.
const QUICK_BYTES: usize = 64 << 10;
/// Once unpacked bodies have made a reply this long, the other messages are left for the next.
const REPLY_BYTES: usize = 1 << 20;

/// Writes the messages of one POP.
pub struct ReplyWriter {
    pub config: Arc<Config>,
    pub handle: Handle,
    pub seal: Seal,
    /// The connection that is to have a lease on the messages.
    pub holder: Option<PeerId>,
}

/// Messages that wait to be written count against their connection, as its unsent replies do.
struct Unwritten(Arc<Peer>, Charge);

impl Unwritten {
    fn charge(peer: &Arc<Peer>, bytes: usize) -> Self {
        peer.in_transit.fetch_add(bytes, Relaxed);
        Self(peer.clone(), peer.budget.output.charge(bytes))
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.0.in_transit.fetch_sub(self.1.bytes(), Relaxed);
    }
}

impl ReplyWriter {
    /// Returns the reply, and how many of the messages are in it.
    pub async fn write(
        self,
        messages: Vec<PoppedMessage>,
        context: &Context<'_>,
    ) -> (Vec<u8>, usize) {
        let bytes = messages.iter().map(|it| it.record.len()).sum();
        let unpacks =
            messages.iter().any(|it| outgoing::is_compressed(&Record::stored(&it.record)));
        if bytes <= QUICK_BYTES && !unpacks {
            return self.write_here(&messages);
        }
        let (front, unwritten) =
            (context.front, Unwritten::charge(&context.connection.peer, bytes));
        let turn = if unpacks { front.unpacking.clone().acquire_owned().await.ok() } else { None };
        // The helper keeps the charge and the turn, since it goes on if the client cancels the receive.
        let writing =
            front.helper.spawn_blocking(move || (self.write_here(&messages), unwritten, turn));
        writing.await.expect("a panic ends the process").0
    }

    fn write_here(&self, messages: &[PoppedMessage]) -> (Vec<u8>, usize) {
        let (mut frames, mut count) = (begun(Status::ok()), 0);
        frames.reserve(messages.iter().map(|it| it.record.len() + 128).sum());
        while let Some(popped) =
            messages.get(count).filter(|_| count == 0 || frames.len() < REPLY_BYTES)
        {
            let handle = ReceiptHandle {
                broker: &self.config.name,
                queue: popped.queue,
                offset: popped.offset,
                log_offset: Record::stored(&popped.record).stamps().log_offset,
                pop_time: self.handle.pop_time,
                seal: self.seal,
                is_ordered: self.handle.is_ordered(),
                holder: self.holder,
            };
            let mut message = outgoing::message(&popped.record);
            let system = message.system_properties.get_or_insert_default();
            system.receipt_handle = Some(handle.text());
            system.invisible_duration = Some(self.handle.invisible.into());
            system.delivery_attempt = Some(i32::from(popped.earlier_deliveries) + 1);
            framing::write(
                &ReceiveMessageResponse { message: Some(message), ..Default::default() },
                &mut frames,
            );
            count += 1;
        }
        (ended(frames), count)
    }
}

/// The reply to a receive whose wait has run out.
pub fn no_message() -> Vec<u8> {
    ended(begun(Status::new(Code::MessageNotFound, "no new message")))
}

fn begun(status: Status) -> Vec<u8> {
    framing::framed(&StatusResponse::from(status))
}

fn ended(mut frames: Vec<u8>) -> Vec<u8> {
    let delivery_timestamp = Some(Time::from_millis(Timestamp::now().0 as i64));
    framing::write(
        &ReceiveMessageResponse { delivery_timestamp, ..Default::default() },
        &mut frames,
    );
    frames
}
