//! What the scheduler is asked to do, and the order in which it gets to it.

use std::sync::Arc;

use super::schedule::GroupKey;
use super::transactions::Verdict;
use crate::access::Account;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, EncodedMessage};

#[derive(Debug)]
pub enum DeferredCommand {
    Decide {
        half: DeferredId,
        group: String,
        verdict: Verdict,
        /// Under access control, who says so.
        by: Option<Arc<Account>>,
    },
    Recall {
        timer: DeferredId,
        unique_key: String,
        by: Option<Arc<Account>>,
    },
    /// A message that the broker has made, for its queue at once or when it is due.
    Store {
        encoded: EncodedMessage,
        due: Option<Timestamp>,
    },
}

impl DeferredCommand {
    /// The deferred message that the command is to end.
    pub fn deferred_id(&self) -> Option<DeferredId> {
        match *self {
            Self::Decide { half: deferred_id, .. } | Self::Recall { timer: deferred_id, .. } => {
                Some(deferred_id)
            }
            Self::Store { .. } => None,
        }
    }

    pub(super) fn line(&self) -> Line {
        match self {
            Self::Decide { group, .. } => Line::Decisions(GroupKey::of(group.as_bytes())),
            Self::Recall { .. } => Line::Recalls,
            Self::Store { .. } => Line::Copies,
        }
    }
}

/// Commands wait in lines, which take turns. Each line keeps its order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Line {
    Decisions(GroupKey),
    Recalls,
    Copies,
}
