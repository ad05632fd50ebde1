//! What a client can ask of a queue's owner, and where each request goes from there.

use std::time::Duration;

use super::pull::pulled;
use super::queue::Parked;
use super::{Effect, Pull, Queues, Task, offsets};
use crate::broker::Now;
use crate::broker::api::Error;
use crate::broker::api::{Answer, Caller, PullResult};
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, Timestamp};

/// Clients give up on a pull after 30 s.
const MAX_HOLD: Duration = Duration::from_secs(60);

/// What a client asks of one queue.
#[derive(Debug)]
pub struct Request {
    pub queue: QueueKey,
    /// An offset to store for a group, before anything else is done.
    pub commit: Option<(GroupId, QueueOffset)>,
    pub ask: Ask,
}

#[derive(Debug)]
pub enum Ask {
    Nothing,
    Pull(GroupId, Pull),
    /// A group's offset. The group, with its creation time, need not exist.
    GroupOffset {
        group: Option<(GroupId, Timestamp)>,
        or_zero: bool,
    },
    Min,
    Max,
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestTime,
}

impl Queues {
    /// `indexed` is the log offset below which readers find every entry by themselves.
    pub fn serve(
        &mut self,
        mut caller: Caller,
        request: Request,
        indexed: LogOffset,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        let Request { queue: key, commit, ask } = request;
        let bounds = self.queues.get(key).map(|queue| queue.bounds.clone()).unwrap_or_default();
        if let Some((group, offset)) = commit
            && self.readings.admits_commit(key, group, offset)
            && let most = self.offsets.get(key, group).map_or(bounds.end, |it| it.max(bounds.end))
            && let Err(refusal) = self.offsets.commit(key, group, offset.min(most), now.instant)
        {
            return effects.push(Effect::Reply(caller.answer(refusal)));
        }
        let task = match ask {
            Ask::Pull(group, pull) => {
                caller.reads = Some((key.topic, group));
                let peer = caller.peer.id;
                if let Some(next) = self.readings.pulled(key, group, peer, pull.offset, now.instant)
                {
                    let moved = pulled(PullResult::Moved, next, bounds);
                    return effects.push(Effect::Reply(caller.answer(moved)));
                }
                let until = now.instant + pull.max_wait.min(MAX_HOLD);
                let waiter = Parked { caller, pull, until, has_skipped: false };
                return self.pull(key, waiter, false, now.instant, effects);
            }
            Ask::Nothing => Err(Answer::Done),
            Ask::Min => Err(Answer::Offset(bounds.start)),
            Ask::Max => Err(Answer::Offset(bounds.end)),
            Ask::Search { .. } if bounds.is_empty() => Err(Answer::Offset(bounds.end)),
            Ask::Search { time, last_before } => {
                let recent = self.queues.get_or_add(key).first_from(indexed);
                return effects.push(self.search_job(caller, key, recent, time, last_before));
            }
            Ask::EarliestTime if bounds.is_empty() => Err(Answer::StoreTime(None)),
            Ask::EarliestTime => Ok(Task::EarliestTime),
            Ask::GroupOffset { group, or_zero } => {
                match group.and_then(|(id, _)| self.offsets.get(key, id)) {
                    Some(offset) => Err(Answer::Offset(offset)),
                    None if !or_zero || bounds.start.0 > 0 => Err(no_offset().into()),
                    None if bounds.is_empty() => Err(Answer::Offset(QueueOffset(0))),
                    None => {
                        let created_at = group.map(|(_, created_at)| created_at);
                        Ok(Task::ZeroIfSince(offsets::new_group_horizon(created_at, now.wall)))
                    }
                }
            }
        };
        effects.push(match task {
            Err(answer) => Effect::Reply(caller.answer(answer)),
            Ok(task) => {
                let from = self.queues.get_or_add(key).first_from(indexed);
                self.job(caller, key, from, 1, task)
            }
        });
    }
}

pub fn no_offset() -> Error {
    Error::NotFound("the group has no offset in this queue".into())
}
