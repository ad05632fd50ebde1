//! A shard's work for the gRPC threads: their sends join its batch, and their replies go back to
//! them, in one event a turn.

use std::collections::VecDeque;
use std::sync::Arc;

use super::SEND_BYTES_PER_TURN;
use super::appends::Appends;
use super::slowed::Due;
use crate::broker::Now;
use crate::broker::api::{Answer, Caller, Error, Notice, OwnedSend, Peer, Reply};
use crate::broker::features::routing::Tables;
use crate::broker::features::send::{Admission, SendLimits, Submitted};
use crate::broker::inboxes::{GrpcEvent, GrpcThreads};

pub struct Relay {
    threads: GrpcThreads,
    /// The sends that wait for their turn, or for credit. Their threads have charged them to the budget.
    sends: VecDeque<(Caller, OwnedSend)>,
    /// The callers of the sends that are on their way to the disk, in order.
    admitted: VecDeque<Caller>,
    /// This turn's, for each thread.
    replies: Vec<Vec<Reply>>,
}

impl Relay {
    pub fn new(threads: GrpcThreads) -> Self {
        let replies = threads.0.iter().map(|_| Vec::new()).collect();
        Self { threads, sends: VecDeque::new(), admitted: VecDeque::new(), replies }
    }

    pub fn take_send(&mut self, caller: Caller, send: OwnedSend) {
        self.sends.push_back((caller, send));
    }

    #[inline]
    pub fn has_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    /// Adds one turn's share of the waiting sends to the batch.
    pub fn admit(
        &mut self,
        admission: &mut Admission,
        tables: &Tables,
        appends: &mut Appends,
        now: Now,
    ) {
        if appends.is_stalled(now.instant) {
            return self.refuse_sends(&Appends::stalled());
        }
        let most = appends.batch.bytes().len() + SEND_BYTES_PER_TURN;
        while let Some((mut caller, send)) =
            self.sends.pop_front_if(|_| appends.has_credit() && appends.batch.bytes().len() < most)
        {
            let account = caller.limiter.take();
            let limits = SendLimits::of(tables, send.topic.as_bytes(), account.as_deref());
            if let Some(over) = limits.as_ref().and_then(|it| it.far_over(now.instant)) {
                appends.slowed.add(over.until, Due::Reply(caller, over.refuse().into()));
                continue;
            }
            let host = caller.peer.address.into();
            match admission.submit(&send.borrowed(), tables, &host, &mut appends.batch, now.wall) {
                Ok(Submitted::Admitted(admitted)) => {
                    if let Some(due) =
                        limits.and_then(|it| it.charge(1, send.body.len(), now.instant))
                    {
                        appends.wait_until(caller, admitted, due);
                        continue;
                    }
                    appends.wait(caller.reply_to, admitted, caller.since);
                    self.admitted.push_back(caller);
                }
                Ok(_) => self.reply(caller.answer(Error::NoTopic(send.topic.to_string(), ""))),
                Err(error) => self.reply(caller.answer(error)),
            }
        }
    }

    pub fn refuse_sends(&mut self, why: &Error) {
        while let Some((caller, _)) = self.sends.pop_front() {
            self.reply(caller.answer(why.clone()));
        }
    }

    /// Takes the log's answer to the oldest admitted send.
    pub fn answer_send(&mut self, answer: Answer) {
        let caller = self.admitted.pop_front().expect("each relayed append has its caller");
        self.reply(caller.answer(answer));
    }

    pub fn reply(&mut self, reply: Reply) {
        self.replies[reply.caller.peer.grpc_thread.expect("the peer is relayed")].push(reply);
    }

    pub fn notify(&self, peer: Arc<Peer>, notice: Notice) {
        self.threads.post(self.threads.of(peer.id), GrpcEvent::Notify(peer, notice));
    }

    #[inline]
    pub fn flush(&mut self) {
        for (thread, replies) in self.replies.iter_mut().enumerate().filter(|it| !it.1.is_empty()) {
            self.threads.post(thread, GrpcEvent::Replies(std::mem::take(replies)));
        }
    }
}
