//! One client's connection to the master, and the requests that are under way on it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::broker::Config;
use crate::broker::api::{Answer, Caller, Error, Notice, Peer};
use crate::broker::inboxes::Shards;
use crate::protocol::signature::Signer;
use crate::protocol::{Decoder, FrameWriter, Head, RequestCode, frame_len};

const READ_BYTES: usize = 4 << 10;
/// Copies are dropped while this much waits to be written.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// How long the sends that an old master has may hold up later ones.
const DRAIN_WITHIN: Duration = Duration::from_secs(1);
/// Nothing announces that a client has read its replies.
const LOOK_EVERY: Duration = Duration::from_millis(5);

pub struct Forwarded {
    pub caller: Caller,
    pub head: Head,
    pub frame: Vec<u8>,
}

impl Forwarded {
    fn is_send(&self) -> bool {
        RequestCode(self.head.code).is_send()
    }

    /// The answer also lets the connection's shard look at the connection again.
    pub fn answer(self, answer: impl Into<Answer>, shards: &Shards) {
        self.caller.peer.forwarded_sends.fetch_sub(self.is_send().into(), Relaxed);
        shards.reply(self.caller.answer(answer));
    }
}

/// Dropping it closes the connection, and fails what is under way.
pub struct Upstream {
    address: String,
    shared: Rc<Shared>,
    task: AbortHandle,
}

struct Shared {
    shards: Shards,
    output: RefCell<Vec<u8>>,
    has_output: Notify,
    /// By opaque, the requests that await a reply.
    awaited: RefCell<FxHashMap<i32, Forwarded>>,
    /// The one-way requests that are not yet written.
    unwritten: RefCell<Vec<Forwarded>>,
    /// The sends among both.
    sends: Cell<usize>,
    has_no_sends: Notify,
}

impl Upstream {
    pub async fn open(
        address: &str,
        client: &Arc<Peer>,
        config: &Config,
        shards: &Shards,
    ) -> io::Result<Self> {
        let (dialer, mut greeting) = (&config.security.dialer, Vec::new());
        FrameWriter::new(&mut greeting, Head::one_way(RequestCode::FORWARD_FOR))
            .text("client", &client.address.to_string())
            .int("hops", client.hops + 1)
            .finish(&[]);
        dialer.sign(&mut Signer::default(), &mut greeting)?;
        let (input, output) = tokio::io::split(dialer.open(address, &[]).await?);
        let (has_output, awaited, unwritten, sends, has_no_sends) = Default::default();
        let shared = Rc::new(Shared {
            shards: shards.clone(),
            output: greeting.into(),
            has_output,
            awaited,
            unwritten,
            sends,
            has_no_sends,
        });
        let (this, client) = (shared.clone(), client.clone());
        let task = tokio::task::spawn_local(async move {
            let Err(error) = tokio::select! {
                ended = this.read(input, &client) => ended,
                ended = this.write(output) => ended,
            };
            this.fail_all(&error.to_string());
        });
        Ok(Self { address: address.into(), shared, task: task.abort_handle() })
    }

    pub fn leads_to(&self, address: &str) -> bool {
        self.address == address && !self.task.is_finished()
    }

    pub fn send(&self, mut request: Forwarded) {
        let shared = &self.shared;
        shared.output.borrow_mut().extend(std::mem::take(&mut request.frame));
        shared.has_output.notify_one();
        shared.sends.update(|count| count + usize::from(request.is_send()));
        if request.head.is_one_way() {
            return shared.unwritten.borrow_mut().push(request);
        }
        let replaced = shared.awaited.borrow_mut().insert(request.head.opaque, request);
        if let Some(replaced) = replaced {
            shared.finish(replaced, Error::invalid("a later request has the same opaque"));
        }
    }

    pub fn copy(&self, frame: &[u8]) {
        if self.shared.output.borrow().len() < MAX_BACKLOG_BYTES && !self.task.is_finished() {
            self.shared.output.borrow_mut().extend_from_slice(frame);
            self.shared.has_output.notify_one();
        }
    }

    /// Gives the sends that are under way a moment to be answered, so that none is overtaken.
    pub async fn close(self) {
        let Shared { sends, unwritten, has_no_sends, .. } = &*self.shared;
        let drained = async {
            while sends.get() > 0 || !unwritten.borrow().is_empty() {
                has_no_sends.notified().await;
            }
        };
        _ = timeout(DRAIN_WITHIN, drained).await;
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.fail_all("it has been replaced");
    }
}

impl Shared {
    fn finish(&self, request: Forwarded, answer: impl Into<Answer>) {
        self.sends.update(|count| count - usize::from(request.is_send()));
        request.answer(answer, &self.shards);
        if self.sends.get() == 0 {
            self.has_no_sends.notify_one();
        }
    }

    fn fail_all(&self, cause: &str) {
        let error = Error::unavailable(format_args!(
            "the master may or may not have served this, and gives no answer: {cause}"
        ));
        for request in self.awaited.take().into_values().chain(self.unwritten.take()) {
            self.finish(request, error.clone());
        }
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        loop {
            self.has_output.notified().await;
            let (bytes, one_way) = (self.output.take(), self.unwritten.borrow().len());
            socket.write_all(&bytes).await?;
            socket.flush().await?;
            let written = Vec::from_iter(self.unwritten.borrow_mut().drain(..one_way));
            written.into_iter().for_each(|it| self.finish(it, Answer::Encoded(Vec::new())));
        }
    }

    async fn read(
        &self,
        mut socket: impl AsyncRead + Unpin,
        client: &Arc<Peer>,
    ) -> io::Result<Infallible> {
        let (mut input, mut decoder) = (BytesMut::new(), Decoder::default());
        loop {
            while let Some(length) = frame_len(&input).map_err(io::Error::other)? {
                let Some(frame) = input.get(..length) else { break };
                let head = decoder.decode(frame).map_err(io::Error::other)?.head;
                let request =
                    head.is_reply().then(|| self.awaited.borrow_mut().remove(&head.opaque));
                match request {
                    Some(Some(request)) => self.finish(request, Answer::Encoded(frame.into())),
                    Some(None) => {}
                    None => self.shards.notify(client.clone(), Notice::Encoded(frame.into())),
                }
                input.advance(length);
            }
            while client.is_congested() && !client.is_closed() {
                sleep(LOOK_EVERY).await;
            }
            input.reserve(READ_BYTES.max(input.len()));
            if socket.read_buf(&mut input).await? == 0 {
                return Err(io::Error::other("it has closed the connection"));
            }
        }
    }
}
