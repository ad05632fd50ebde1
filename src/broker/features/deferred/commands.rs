//! What the scheduler is asked to do, and the order in which commands run.

use std::sync::Arc;

use super::quota::Quota;
use super::schedule::GroupKey;
use super::timers::Timers;
use super::transactions::{Transactions, Verdict};
use super::turn::{Message, Turn};
use crate::access::{Account, Right};
use crate::broker::api::Error;
use crate::message::{Timestamp, TopicId};
use crate::store::catalog::Change;
use crate::store::deferred::{Deferral, DeferredId, EncodedMessage, Kind};

/// Under access control, `by` is the account that asks. `Store` takes a message that the broker has
/// made, for its queue at once or when it is due. `Cancel` is an operator's, and ends a message of
/// either kind with no delivery.
#[derive(Debug)]
pub enum DeferredCommand {
    Decide { half: DeferredId, group: String, verdict: Verdict, by: Option<Arc<Account>> },
    Recall { timer: DeferredId, unique_key: String, by: Option<Arc<Account>> },
    Cancel { id: DeferredId, topic: TopicId },
    Store { encoded: EncodedMessage, due: Option<Timestamp> },
}

/// The classes of commands take turns, and each keeps its order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Decisions(GroupKey),
    Recalls,
    Cancellations,
    Copies,
}

impl DeferredCommand {
    /// The deferred message that the command is to end.
    pub(super) fn target(&self) -> Option<DeferredId> {
        match *self {
            Self::Decide { half: id, .. }
            | Self::Recall { timer: id, .. }
            | Self::Cancel { id, .. } => Some(id),
            Self::Store { .. } => None,
        }
    }

    pub(super) fn class(&self) -> Class {
        match self {
            Self::Decide { group, .. } => Class::Decisions(GroupKey::of(group.as_bytes())),
            Self::Recall { .. } => Class::Recalls,
            Self::Cancel { .. } => Class::Cancellations,
            Self::Store { .. } => Class::Copies,
        }
    }

    /// Adds at most one append to the turn's batch, and none if the command fails.
    pub(super) fn run(
        self,
        timers: &mut Timers,
        transactions: &mut Transactions,
        turn: &mut Turn,
        quota: &mut Quota,
    ) -> Result<(), Error> {
        // Only those who may publish to a message's topic may end the message.
        let mut find = |id, by: Option<Arc<Account>>| {
            let encoded = turn.pending.get(id);
            quota.spend(encoded.as_ref().ok().and_then(Option::as_ref));
            let encoded = encoded.map_err(Error::failed)?;
            if let Some((account, message)) = by.zip(Message::parse(id, &encoded)) {
                account.check_found(Right::Publish, message.record.topic_name())?;
            }
            Ok::<_, Error>(encoded)
        };
        match self {
            Self::Decide { half, group, verdict, by } => {
                transactions.decide(half, &find(half, by)?, &group, verdict, turn)
            }
            Self::Recall { timer, unique_key, by } => {
                timers.recall(timer, &find(timer, by)?, &unique_key, turn)
            }
            Self::Cancel { id, topic } => {
                let encoded = find(id, None)?;
                let message = Message::parse(id, &encoded).filter(|it| it.topic == topic);
                if message.is_none() || transactions.is_decided(id) {
                    return Err(Error::NotFound("the message is not pending".into()));
                }
                timers.cursor.remove(id);
                turn.discard(id);
                Ok(())
            }
            Self::Store { encoded, due } => {
                quota.spend(Some(&encoded));
                match (due, encoded.record()) {
                    (None, Some(record)) => turn.append(encoded.topic, &record),
                    (None, None) => return Err(Error::failed("the record is malformed")),
                    (Some(due), _) => {
                        turn.change(Change::Defer(Deferral { kind: Kind::Timer, due, encoded }))
                    }
                }
                Ok(())
            }
        }
    }
}
