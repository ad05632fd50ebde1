//! One send, from its first attempt to its receipt. A send needs a task only after a failure.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::encoded::EncodedSend;
use super::targets::Targets;
use super::{Pace, Producer, Receipt};
use crate::client::connection::Call;
use crate::client::message::Placement;
use crate::client::{Error, ErrorKind, Queue};
use crate::message::LogOffset;
use crate::protocol::{Command, Status};

/// Before the same broker is tried again: this long for each attempt so far, up to the most.
const BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub(super) struct Sending {
    pub producer: Producer,
    pub encoded: EncodedSend,
    pub pace: Pace,
    pub queue: Queue,
    pub attempts: u32,
    /// An earlier attempt may have stored the message.
    pub may_be_stored: bool,
    pub _room: OwnedSemaphorePermit,
    pub done: oneshot::Sender<Result<Receipt, Error>>,
}

impl Sending {
    pub(super) fn start(mut self: Box<Self>, targets: &Targets) {
        self.attempts += 1;
        match targets.route.address(&self.queue) {
            Ok(address) => self.producer.clone().0.pool.get(address).submit(self),
            Err(error) => self.fail(error),
        }
    }

    fn receipt(&self, server: &Arc<str>, reply: &Command) -> Result<Receipt, Error> {
        if reply.status() != Status::SUCCESS {
            return Err(Error::refused(server, reply.status(), &reply.remark()));
        }
        let read = || {
            let digits = str::from_utf8(reply.field("msgId")?.last_chunk::<16>()?).ok()?;
            Some(Receipt {
                id: self.encoded.id,
                server: server.clone(),
                queue: self.queue.with_id(reply.int("queueId").ok()?),
                offset: reply.int("queueOffset").ok()?,
                log_offset: LogOffset(u64::from_str_radix(digits, 16).ok()?),
                recall_handle: reply
                    .field("recallHandle")
                    .map(|it| String::from_utf8_lossy(it).into()),
            })
        };
        read().ok_or_else(|| {
            Error::malformed(format_args!("{server} did not say where it stored the message"))
                .stored_if(true)
        })
    }

    fn fail(mut self: Box<Self>, error: Error) {
        self.may_be_stored |= error.may_be_stored();
        let inner = &self.producer.0;
        // The last two statuses can mean that the route is out of date.
        let can_pass = error.is_transient()
            || matches!(error.status(), Some(Status::NO_PERMISSION | Status::INVALID_PARAMETER));
        // A broker that could not confirm the message has stored it, and would only store it twice.
        let can_pass = can_pass || (error.kind() == ErrorKind::Unconfirmed && self.can_leave());
        let keeps_order = self.pace == Pace::Awaited || self.encoded.placement == Placement::Any;
        if can_pass && keeps_order && self.attempts < inner.settings.attempts {
            tracing::debug!("a send to {} is tried again: {error}", self.encoded.topic);
            tokio::spawn(self.retry());
            return;
        }
        if can_pass && let Some(targets) = inner.directory.known(&self.encoded.topic) {
            inner.directory.refresh(&self.encoded.topic, &targets);
        }
        _ = self.done.send(Err(error.stored_if(self.may_be_stored)));
    }

    /// Whether the message may go to another broker, and there is one.
    fn can_leave(&self) -> bool {
        self.encoded.placement == Placement::Any
            && self.producer.0.directory.known(&self.encoded.topic).is_some_and(|targets| {
                targets.instead_of(&self.queue).is_some_and(|it| it.broker() != self.queue.broker())
            })
    }

    async fn retry(mut self: Box<Self>) {
        let directory = self.producer.0.directory.clone();
        let can_move = self.encoded.placement == Placement::Any;
        if !self.can_leave() {
            tokio::time::sleep((BACKOFF * self.attempts).min(MAX_BACKOFF)).await;
        }
        match directory.fetch(&self.encoded.topic).await {
            Ok(targets) => {
                if can_move && let Some(queue) = targets.instead_of(&self.queue) {
                    self.queue = queue.clone();
                }
                self.start(&targets);
            }
            Err(error) => _ = self.done.send(Err(error.stored_if(self.may_be_stored))),
        }
    }
}

impl Call for Sending {
    fn write(&self, opaque: i32, out: &mut Vec<u8>) {
        self.encoded.write(&self.producer.0.group, self.queue.id(), opaque, out);
    }

    fn finish(self: Box<Self>, server: &Arc<str>, reply: Result<&Command, Error>) {
        match reply.and_then(|reply| self.receipt(server, reply)) {
            Ok(receipt) => _ = self.done.send(Ok(receipt)),
            Err(error) => self.fail(error),
        }
    }
}
