//! Checks what clients are told.

use ringmq::broker::api::{Answer, Error, PullResult, Pulled, QueueCommand, QueueOperation};
use ringmq::message::{QueueKey, QueueOffset};
use ringmq::store::commit_log::Refused;

use super::clients::pull;
use super::messages::Wants;
use super::process::Process;
use super::request::{Asked, Command, Response, STRAY};
use crate::verdict::{Verdict, ensure};

impl Process<'_> {
    /// One response reaches its client.
    pub fn deliver(&mut self) -> Verdict<bool> {
        let Some((number, response)) = self.clients.responses.pop_front() else { return Ok(false) };
        let asked = self.clients.requests.remove(&number);
        let asked = asked.ok_or_else(|| format!("request {number} is answered twice"))?;
        let mut moved_to = None;
        match response {
            _ if asked.peer.is_closed() => return Ok(true),
            Response::AskAgain => {}
            Response::Stored(queue, offset) => self.acknowledged(&asked, queue, offset)?,
            Response::Answer(Answer::Failed(Error::NotFound(_))) if self.is_promised(&asked) => {
                ensure!(asked.stored_then.is_none(), "{:?} is said to have no offset", asked.key);
                moved_to = Some((QueueOffset(0), true));
            }
            Response::Refused(error) | Response::Answer(Answer::Failed(error)) => {
                self.check_failure(&asked, &error)?
            }
            Response::Answer(_) if !self.is_promised(&asked) => {}
            Response::Answer(Answer::Pulled(pulled)) => {
                moved_to = Some(self.pulled(&asked, pulled)?)
            }
            Response::Answer(Answer::Offset(offset)) => {
                self.check_offset(&asked, offset)?;
                moved_to = Some((offset, true));
            }
            Response::Answer(Answer::Done) => {}
            Response::Answer(answer) => {
                return Err(format!("nobody has asked for {answer:?}").into());
            }
        }
        let Some(consumer) = asked.awaited_by.and_then(|it| self.clients.consumers.get_mut(&it))
        else {
            return Ok(true);
        };
        consumer.is_waiting = false;
        if let Some((queue, (offset, has_followed))) = asked.queue.zip(moved_to) {
            consumer.position = Some((queue, offset));
            if has_followed {
                consumer.resets_followed = asked.resets_then;
            }
        }
        Ok(true)
    }

    /// Nothing is promised of a topic that is missing or is being deleted.
    fn is_promised(&self, asked: &Asked) -> bool {
        let topic = asked.queue.map(|queue| queue.topic);
        topic.is_some_and(|id| {
            self.catalog.topic_by_id(id).is_some() && !self.world.messages.doomed.contains(&id)
        })
    }

    /// Another client at once pulls the message, through any shard.
    fn acknowledged(&mut self, asked: &Asked, key: QueueKey, offset: QueueOffset) -> Verdict {
        self.world.messages.check_acknowledged(key, offset, asked.serials())?;
        let Command::Send { topic, .. } = asked.command else {
            return Err("a stray receipt".into());
        };
        let operation = QueueOperation::Pull(pull(STRAY, Wants::Everything, offset));
        let command = Command::Queue(QueueCommand { topic, queue: key.queue, operation });
        let probe = Asked { proves: Some(key), ..Asked::new(self.any_peer(), command) };
        self.ask(probe);
        Ok(())
    }

    fn check_failure(&self, asked: &Asked, error: &Error) -> Verdict {
        let is_send = matches!(asked.command, Command::Send { .. });
        let what = if is_send { "a send is refused" } else { "a request fails" };
        self.world.disk.note(format_args!("{what}: {error}"));
        let has_cause = match error {
            Error::NoTopic(..) => asked.queue.is_none(),
            Error::IllegalMessage(why) => why.starts_with("the batch entry"),
            Error::Refused(Refused::Shortage(_)) => is_send,
            Error::Refused(Refused::TopicDeleted) => !self.world.messages.doomed.is_empty(),
            Error::TooManyParkedPulls | Error::NoMemory(_) => self.is_tight,
            _ if *error == Error::index_is_behind() => {
                matches!(asked.operation(), Some(QueueOperation::Search { .. }))
            }
            _ => asked.queue.is_some() && !self.is_promised(asked),
        };
        ensure!(has_cause, "{what} for no reason: {error}");
        Ok(())
    }

    fn check_offset(&self, asked: &Asked, offset: QueueOffset) -> Verdict {
        let queue = asked.queue.unwrap();
        let is_right = match asked.operation() {
            Some(&QueueOperation::Search { time, .. }) => {
                let (earlier, later) = self.world.messages.of(queue).split_at(offset.0 as usize);
                let is_first = offset <= self.log.reader.bounds(queue).start;
                // A message at the offset may have been stored after the search.
                (is_first || earlier.last().is_none_or(|it| it.at < time))
                    && later.first().is_none_or(|it| it.at >= time || offset >= asked.end_then)
            }
            _ => offset == asked.stored_then.unwrap_or_default(),
        };
        ensure!(is_right, "{:?} of {queue:?} is answered with {offset}", asked.operation());
        Ok(())
    }

    /// Returns where the consumer goes on, and whether it has thereby followed the latest reset.
    fn pulled(
        &self,
        asked: &Asked,
        Pulled { result, next, .. }: Pulled,
    ) -> Verdict<(QueueOffset, bool)> {
        let ((from, _), key @ (queue, _)) = asked.pull().zip(asked.key).ok_or("a stray reply")?;
        let target = self.world.offsets.resets(key)[..asked.resets_then].last();
        let has_expired = from < next && next <= self.log.reader.bounds(queue).start;
        let is_readable = match result {
            PullResult::Found(_) => true,
            PullResult::Again => self.is_tight,
            PullResult::Moved => has_expired,
            PullResult::Nothing => false,
        };
        let is_probe = asked.proves == Some(queue);
        ensure!(
            is_readable || !is_probe,
            "{from} of {queue:?} is acknowledged, and a pull gets {result:?}"
        );
        let records = match result {
            PullResult::Moved => {
                let cause = if has_expired { "expiry" } else { "a reset" };
                self.world.disk.note(format_args!("a pull is moved by {cause}"));
                // A request may reach a topic that has taken the name of the one it was meant for.
                let is_past_end = from > asked.end_then && next == asked.end_then;
                let has_cause = has_expired || is_past_end || target == Some(&next);
                ensure!(
                    has_cause,
                    "a pull of {key:?} is moved from {from} to {next} for no reason"
                );
                return Ok((next, true));
            }
            PullResult::Found(records) => records,
            PullResult::Again | PullResult::Nothing => Vec::new(),
        };
        self.world.messages.check_pulled(queue, asked.wants, from..next, &records)?;
        Ok((next, target.is_some_and(|target| (from..=next).contains(target))))
    }
}
