//! Why a running broker should not be given work.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::controllers::Controllers;
use super::registration::Registrar;
use crate::broker::STALL;
use crate::broker::features::replication::Role;
use crate::broker::inboxes::{
    ArchiveState, LogEvent, LogInbox, LogStatus, RoleWatch, ShardQuery, Shards,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Health {
    pub role: RoleWatch,
    pub registrar: Rc<Registrar>,
    pub shards: Shards,
    pub log: LogInbox,
    pub controllers: Rc<Controllers>,
    /// Its failure alone is no reason to send work elsewhere.
    pub archive: Option<Arc<ArchiveState>>,
}

impl Health {
    /// Whether this node takes writes itself.
    pub fn is_master(&self) -> bool {
        self.role.check_is_master().is_ok() && self.controllers.destination().is_here()
    }

    /// Each problem begins with words that docs/monitoring.md lists.
    pub async fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(why) = self.controllers.obstacle() {
            problems.push(format!("no master: {why}"));
        } else if self.role.get().role == Role::Fenced && !self.role.get().is_controlled {
            problems.push("fenced: it takes no writes until a promotion has found a master".into());
        }
        problems.extend(self.registrar.problem().map(|why| format!("registered nowhere: {why}")));
        let asking = async {
            self.shards.query(ShardQuery::Uncounted).await;
            self.log.ask(LogEvent::Status).await
        };
        let Ok(LogStatus { shortage, overdue, .. }) = timeout(ANSWER_WITHIN, asking).await else {
            problems.push("stalled: a shard or the log does not answer".into());
            return problems;
        };
        problems.extend(shortage.map(|why| format!("full: {why}")));
        if overdue >= STALL {
            let seconds = overdue.as_secs();
            problems.push(format!("stalled: a write has waited {seconds} s for the disk"));
        }
        problems
    }
}
